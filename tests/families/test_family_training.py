"""YOLOv3 and YOLOv1 through the one trainer, as a user calls it."""

from pathlib import Path

import pytest
import torch
from families.small_networks import V1, V3, from_text, run, scrambled

from litedet.core.classes import read_classes
from litedet.core.errors import LitedetError
from litedet.core.manifest import Head
from litedet.data.sample import write_sample_set
from litedet.models.checkpoint import load_checkpoint
from litedet.models.darknet.cfg import manifest_from_cfg
from litedet.models.darknet.features import with_features
from litedet.models.darknet.weights import load_darknet, save_darknet
from litedet.models.table import MODELS, family_of
from litedet.train.optimise import Schedule
from litedet.train.recipe import make_recipe
from litedet.train.select import select

RECIPES = Path(__file__).parents[2] / "models"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "sample"
    write_sample_set(folder, {"train": 4, "val": 2})
    return folder


def test_yolov3_trains_from_a_backbone_file_and_leaves_darknets_files(cli, data, tmp_path):
    save_darknet(tmp_path / "whole.weights", scrambled(from_text(tmp_path, V3)))
    (tmp_path / "net.conv.3").write_bytes((tmp_path / "whole.weights").read_bytes()[: 20 + 4 * (124 + 76)])
    start = (
        "-f",
        tmp_path / "net.cfg",
        "-c",
        tmp_path / "net.conv.3",
        "--data",
        data,
        "--output-dir",
        tmp_path / "run",
    )
    cli("train", *start, "--epochs", 2, "--fit-anchors", "save_history_ckpt", "true", "eval_interval", 1)

    best = tmp_path / "run/best_ckpt.pth"
    model = load_checkpoint(best)
    coarse, fine = model.manifest.heads
    assert fine != Head(16, ((4, 6),))
    assert max(w * h for w, h in fine.anchors) <= min(w * h for w, h in coarse.anchors)
    assert len(list(best.parent.glob("epoch_*_ckpt.pth"))) == 2
    described = manifest_from_cfg(best.with_suffix(".cfg"), read_classes(best.with_suffix(".names")))
    darknet = load_darknet(best.with_suffix(".weights"), described)
    assert darknet.manifest.replace(model="net") == model.manifest
    torch.testing.assert_close(run(darknet.network, (64, 64)), run(model.network, (64, 64)))


def test_yolov1_trains_on_frozen_features(cli, refused, data, tmp_path):
    manifest = from_text(tmp_path, V1)
    network = ("-f", tmp_path / "net.cfg")
    # Any two folders of images make a classification set.
    images = next(data.rglob("*.jpg")).parent
    for name in ("a", "b"):
        (tmp_path / "classes").mkdir(exist_ok=True)
        (tmp_path / "classes" / name).symlink_to(images)
    pretrain = ("--data", tmp_path / "classes", "--epochs", 1, "--size", 32, "--output-dir", tmp_path / "features")
    assert "top-5 100.0" in cli("pretrain", *network, *pretrain)
    features = tmp_path / "features/best_ckpt.pth"
    train = ("train", *network, "--features", features, "--data", data, "--epochs", 2, "--output-dir", tmp_path / "run")
    assert "no anchors" in refused(*train, "--fit-anchors")
    cli(*train, "--freeze")

    before, after = with_features(manifest, str(features)), load_checkpoint(tmp_path / "run/best_ckpt.pth")
    torch.testing.assert_close(*(run(model.network.backbone[0], (64, 64)) for model in (before, after)))
    assert (tmp_path / "run/predictions.jpg").is_file()


def test_yolov1s_grid_and_normalisation_are_settings():
    manifest = select("yolov1", None, ["input_size", "320", "side", "10", "boxes", "3", "batch_norm", "true"]).manifest
    assert (manifest.heads, manifest.fixed_size) == ((Head(32, ((320, 320),) * 3),), True)
    with torch.device("meta"):
        network = family_of(manifest).build(manifest)
    assert sum(key.endswith("bn.weight") for key in network.state_dict()) == 24
    assert [*network.units()][-1].conv.out_channels == 10 * 10 * (3 * 5 + 20)
    assert select("yolov1", None, ["input_size", "224"]).manifest.heads[0].stride == 32


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("yolov1", ["side", "9"], "9x9 cells, which do not cut the 448x448 input"),
        ("yolov1", ["input_size", "448,896"], "do not cut the 448x896 input"),
        ("yolov1", ["head", "[{'type': 'connected', 'outputs': 5}]"], "unknown field `outputs`"),
        ("yolov3", ["side", "7"], "settings of YOLOv1"),
    ],
)
def test_impossible_settings_are_refused(name, overrides, message):
    with pytest.raises(LitedetError, match=message):
        select(name, None, overrides)


@pytest.mark.parametrize("name", ["yolov1", "yolov3"])
def test_the_shipped_recipes_describe_the_built_in_models(name):
    assert select(None, RECIPES / f"{name}.toml").manifest == MODELS[name].manifest


@pytest.mark.parametrize("fine_tuning", [False, True])
def test_yolov1_follows_the_papers_schedule(fine_tuning):
    settings = select(None, RECIPES / "yolov1.toml").settings if fine_tuning else {}
    recipe = make_recipe(MODELS["yolov1"].manifest, settings, fine_tuning=fine_tuning)
    rates = [Schedule(recipe, recipe.max_epoch).rate(epoch) for epoch in (0.5, 74.5, 75.5, 104.5, 105.5)]
    assert (recipe.max_epoch, recipe.batch_size, recipe.optimizer) == (135, 64, "sgd")
    assert rates == pytest.approx([1e-3, 1e-2, 1e-3, 1e-3, 1e-4])


def test_adam_slows_the_layers_that_sum_many_inputs():
    manifest = MODELS["yolov1"].manifest
    rates = family_of(manifest).adam_rates(manifest)
    assert rates["backbone.0.conv.weight"] == 1
    assert rates["head.4.conv.weight"] == pytest.approx(200 / (1024 * 7 * 7))
