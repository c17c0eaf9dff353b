import contextlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from litedet import LitedetError
from litedet.models.checkpoint import save_checkpoint, untrained
from litedet.models.table import MODELS
from litedet.train.optimise import Schedule
from litedet.train.recipe import Recipe, make_recipe
from litedet.train.select import load_selected, select

RECIPES = sorted((Path(__file__).parents[2] / "models").glob("yolox*.toml"))
NANO = MODELS["yolox-nano-ti-lite"].manifest
EXP = '''#!/usr/bin/env python3
import os
from yolox.exp import Exp as MyExp

SIDE = 320
open("ran", "w")

class Exp(MyExp):
    """Mine."""
    def __init__(self):
        super(Exp, self).__init__()
        self.depth = 0.33
        self.width = 0.25
        self.act = "relu"
        self.num_classes = 3
        self.input_size = (SIDE, 2 * SIDE)
        self.test_size = self.input_size
        self.basic_lr_per_img = 0.02 / 64.0
        self.enable_mixup = False
        self.seed = None
        self.exp_name = os.path.split(os.path.realpath(__file__))[1].split(".")[0]

    def get_model(self):
        from yolox.models import YOLOX, YOLOPAFPN, YOLOXHead
        backbone = YOLOPAFPN(self.depth, self.width, act=self.act, conv_focus=True, split_max_pool_kernel=True)
        self.model = YOLOX(backbone, YOLOXHead(self.num_classes, self.width, act=self.act))
        return self.model
'''


def written(folder, name, text, **options):
    (folder / name).write_text(text, **options)
    return folder / name


def test_from_scratch_the_recipe_is_upstreams():
    small, nano = make_recipe(MODELS["yolox-s-ti-lite"].manifest), make_recipe(NANO)
    assert (small.max_epoch, small.batch_size, small.peak_lr, small.optimizer) == (300, 64, 0.01, "sgd")
    assert (small.mosaic_prob, small.mosaic_scale, small.enable_mixup, small.no_aug_epochs) == (1, (0.1, 2), True, 15)
    assert (nano.mosaic_prob, nano.mosaic_scale, nano.enable_mixup) == (0.5, (0.5, 1.5), False)
    assert nano.random_size == (10, 20)


def test_a_small_set_gets_adamw_from_scratch_unless_a_rate_is_chosen():
    assert make_recipe(NANO, small_set=True).optimizer == "adamw"
    assert make_recipe(NANO, {"optimizer": "sgd"}, small_set=True) == make_recipe(NANO)
    assert make_recipe(NANO, fine_tuning=True, small_set=True) == make_recipe(NANO, fine_tuning=True)


def test_a_models_name_never_becomes_a_path():
    assert make_recipe(NANO.replace(model="../../etc")).folder == Path("YOLOX_outputs", "__.._etc")


def test_a_default_never_masks_a_given_key():
    assert make_recipe(NANO, {"multiscale_range": 0}).random_size is None
    recipe = make_recipe(NANO, {"basic_lr_per_img": 1e-4, "batch_size": 8}, fine_tuning=True)
    assert (recipe.optimizer, recipe.peak_lr) == ("sgd", 8e-4)


def test_schedules_worked_by_hand():
    upstream = Schedule(Recipe(), 300)
    assert [upstream.rate(at) for at in (2.5, 5, 145, 285, 300)] == pytest.approx([0.0025, 0.01, 0.00525, 5e-4, 5e-4])
    assert [upstream.is_closing(epoch) for epoch in (284, 285)] == [False, True]
    steps = Schedule(Recipe(scheduler="multistep", lr=1, warmup_epochs=2), 100)
    assert [steps.rate(at) for at in (1, 80, 81, 91)] == pytest.approx([0.5, 1, 0.1, 0.01])
    short = Schedule(Recipe(), 10)
    assert short.closing_epochs == 2 and short.rate(2.5) == 0.01


@pytest.mark.parametrize("options", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}])
def test_an_exp_file_is_read_and_not_run(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    chosen = select("yolox-x", written(tmp_path, "mine.py", EXP, **options))
    assert chosen.manifest == NANO.replace(classes=("0", "1", "2"), input_size=(320, 640))
    assert chosen.settings == {
        "input_size": (320, 640),
        "basic_lr_per_img": 0.02 / 64,
        "enable_mixup": False,
        "exp_name": "mine",
    }
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("self.seed = None", "self.input_scale = (416, 416)", "unknown key 'input_scale'; did you mean input_size"),
        ("self.seed = None", "self.seed = os.getpid()", r"line 20: `os.getpid\(\)` is no plain value"),
        ("self.seed = None", "if SIDE: self.seed = 1", "line 20: only plain assignments"),
        ("self.seed = None", "self.seed = 9 ** 9 ** 9", "line 20"),
        ("self.seed = None", "self.seed = 'x' * 10000000000", "is no number"),
        ("self.seed = None", "self.seed = 1 / 0", "line 20: cannot be worked out"),
        ("self.seed = None", "self.seed = " + "-" * 100_000 + "1", "not a readable Exp file"),
        ("self.seed = None", "self.object_pose = True", "object_pose True is not supported"),
        ("get_model", "get_optimizer", "get_optimizer is code"),
        ("yolox.exp", "my_base", "inherits from another Exp"),
        ("class Exp", "class Other", "no class named Exp"),
    ],
    ids=lambda text: text[:30],
)
def test_an_exp_file_that_would_be_misread_is_refused(tmp_path, old, new, message):
    with pytest.raises(LitedetError, match=message):
        select(None, written(tmp_path, "mine.py", EXP.replace(old, new)))


def test_overrides_keep_their_types_and_win(tmp_path):
    recipe = written(tmp_path, "a.toml", 'model = "yolox-s"\nema = true\ntest_size = 320\n[architecture]\ndepth = 0.67')
    pairs = [
        "ema",
        "False",
        "mosaic_scale",
        "(0.5, 1.5)",
        "test_size",
        "256x416",
        "exp_name",
        "007",
        "width",
        "0.75",
        "act",
        "SiLU",
    ]
    chosen = select(None, recipe, pairs)
    assert chosen.settings == {"ema": False, "mosaic_scale": (0.5, 1.5), "exp_name": "007"}
    assert chosen.manifest == MODELS["yolox-m"].manifest.replace(input_size=(256, 416))


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ("max_epochs 3", "unknown key 'max_epochs'; did you mean max_epoch"),
        ("ema", "KEY VALUE pairs"),
        ("ema maybe", r"Expected `bool`.*\$.ema"),
        ("lr nan", r"\$.lr"),
        ("test_size 1080,1920", "use 1088 or 1056"),
        ("mosaic_scale 2,1", "from low to high"),
        ("width 1000", "architecture is not valid"),
        ("data_set ycbv", "data_set 'ycbv' is not supported"),
    ],
)
def test_bad_overrides_are_refused(pairs, message):
    with pytest.raises(LitedetError, match=message):
        select("yolox-s", None, pairs.split())


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.name)
def test_the_shipped_recipes_are_valid(path):
    chosen = select(None, path)
    assert make_recipe(chosen.manifest, chosen.settings).exp_name == path.stem


def test_a_checkpoint_takes_another_size_and_names_but_not_another_class_count(tmp_path, tiny):
    path = tmp_path / "m.pth"
    save_checkpoint(path, untrained(select(None, tiny, ["num_classes", "2"]).manifest))
    assert load_selected(select(None), str(path)).manifest.input_size == (64, 96)
    names = written(tmp_path, "names", "a\nb\n")
    model = load_selected(select(None, None, ["test_size", "96,64"], classes=names), str(path))
    assert (model.manifest.input_size, model.manifest.classes) == ((96, 64), ("a", "b"))
    with pytest.raises(LitedetError, match="have 2 classes, not the 3"):
        load_selected(select(None, None, ["num_classes", "3"]), str(path))


def test_published_weights_never_stand_in_for_a_trained_experiment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(LitedetError, match="LITEDET_OFFLINE"):
        load_selected(select("yolox-s", experiment_name="mine"), None)
    (tmp_path / "YOLOX_outputs" / "mine").mkdir(parents=True)
    (tmp_path / "YOLOX_outputs" / "mine" / "best_ckpt.pth").touch()
    with pytest.raises(LitedetError, match=r"-c YOLOX_outputs.mine.best_ckpt.pth or -c coco"):
        load_selected(select("yolox-s", experiment_name="mine"), None)


KEYS = st.sampled_from([*Recipe.__struct_fields__, "model", "test_size", "num_classes", "architecture", "width", "act"])
ATOMS = ["0", "-1", "2", "0.5", "1e400", "9" * 5000, "'a'", "''", "'\\0'", "'\\ud800'", "True", "true", "nan", "None"]
ATOMS += ["b''", "1j", "{}", "{1}", "{a = 1}", "{1: 2}", "1979-05-27", "self.width", "SIDE", "...", "0x" + "f" * 5000]
VALUES = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.builds(str.format, st.sampled_from(["[{}, {}]", "{} * {}", "{} // {}", "-{}"]), inner, inner),
    max_leaves=4,
)


def read_or_refuse(name, path, overrides=()):
    with contextlib.suppress(LitedetError):
        chosen = select(name, path, overrides)
        assert make_recipe(chosen.manifest, chosen.settings).peak_lr > 0


@settings(max_examples=300)
@given(KEYS, VALUES, st.sampled_from(["yolox-s", "yolov3-tiny", "yolov1-tiny"]))
def test_any_setting_is_read_or_refused(tmp_path_factory, key, value, name):
    folder = tmp_path_factory.getbasetemp()
    read_or_refuse(name, None, [key, value])
    read_or_refuse(name, written(folder, "fuzz.toml", f"{key} = {value}"))
    read_or_refuse(None, written(folder, "fuzz.py", EXP.replace("self.seed = None", f"self.{key} = {value}")))


@settings(max_examples=150)
@given(st.sampled_from([".py", ".toml"]), st.integers(0, 900), st.integers(0, 40), st.binary(max_size=4))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, suffix, start, length, patch):
    content = EXP.encode() if suffix == ".py" else RECIPES[0].read_bytes()
    path = tmp_path_factory.getbasetemp() / f"damaged{suffix}"
    path.write_bytes(content[:start] + patch + content[start + length :])
    read_or_refuse("yolox-s", path)
