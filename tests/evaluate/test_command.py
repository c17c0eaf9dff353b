import json

import pytest
from data.kit import SPELLINGS, coco, put

from litedet.data.load import load_dataset
from litedet.evaluate.job import load_subject

TINY = ("-n", "yolox-nano-ti-lite", "-c", "random", "--tsize", 64)


@pytest.fixture
def pets(tmp_path):
    return put(tmp_path / "pets", SPELLINGS["coco"])


def figures(cli, folder, *arguments):
    cli("eval", *arguments, "--json", folder / "figures.json")
    return json.loads((folder / "figures.json").read_text())


def test_upstreams_flags_parse_and_every_file_is_written(cli, pets, tmp_path):
    flags = (
        "-b 2 -d 1 -w 2 --conf 0.0 --nms 0.5 --seed 1 --fuse --fp16 --legacy --not-strict --dataset coco --task 2dod"
    )
    flags += " --dist-backend gloo --dist-url auto --num_machines 1 --machine_rank 0 -expn run --val_ann pets.json"
    result = figures(cli, tmp_path, *TINY, *flags.split(), "--visualize", "-o", tmp_path / "out", "data_dir", pets)
    assert result["images"] == 2 and set(result["by_class"]) == {"cat", "dog"} and 0 <= result["ap"] <= result["ap50"]
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"pr_curves.png", "confusion.png", "predictions.jpg"}


def test_speed_needs_no_weights(cli, pets):
    assert "ms an image" in cli("eval", "-n", "yolox-nano-ti-lite", "--tsize", 64, "--speed", "--data", pets)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "name what to evaluate"),
        ((*TINY, "--trt"), "--trt is not supported"),
        ((*TINY, "--task", "human_pose"), "--task human_pose is not supported"),
        ((*TINY, "--test"), "has no split 'test'"),
        ((*TINY, "--conf", 25), "between 0 and 1"),
        ((*TINY, "-b", 0), "batch size"),
        ((*TINY[:4], "--tsize", 100), "no multiple of 32"),
        (("-m", "m.onnx", "-c", "coco"), "give one of them"),
        (("-m", "absent.onnx"), "absent.onnx: no such file"),
    ],
)
def test_refusals(refused, pets, arguments, cause):
    assert cause in refused("eval", *arguments, "--data", pets)


def test_figures_never_replace_the_labels(refused, pets):
    assert "would be overwritten" in refused("eval", *TINY, "--data", pets, "--json", pets / "pets.json")


def test_split_val_of_unsplit_data_is_what_training_holds_out(tmp_path):
    truth = {f"{at}.jpg": [("cat", 1, 1, 9, 9)] for at in range(10)}
    put(tmp_path, {"pets.json": coco(truth), **dict.fromkeys(truth)})
    held = [sample.image for sample in load_dataset(tmp_path).training_splits()[1]]
    assert [sample.image for sample in load_subject(tmp_path, "val").dataset] == held
    assert len(held) == 2 and len(load_subject(tmp_path).dataset.split()) == 10


def test_a_classes_file_names_the_side_that_has_no_names(pets, tmp_path):
    names = put(tmp_path / "yolo", SPELLINGS["yolo"]).joinpath("classes.txt").rename(tmp_path / "names.txt")
    numbered, named = (load_subject(data, classes=names) for data in (tmp_path / "yolo", pets))
    assert (numbered.dataset.classes, numbered.model_classes, named.model_classes) == (("cat", "dog"), None, names)


def test_a_checkpoint_and_its_onnx_file_agree_in_batches_too(cli, shared, tmp_path):
    data = ("--data", shared / "data/voc100/labelme")
    onnx = figures(cli, tmp_path, "-m", shared / "weights/yolox_nano.onnx", "--threads", 1, *data)
    checkpoint = figures(cli, tmp_path, "-c", shared / "weights/yolox_nano.pth", "-b", 4, "--fuse", *data)
    assert onnx["ap"] > 30 and checkpoint["by_class"] == pytest.approx(onnx["by_class"], abs=0.1)


def test_stretching_gives_other_boxes_that_still_fit(cli, shared, tmp_path):
    common = ("-m", shared / "weights/yolox_nano.onnx", "--threads", 1, "--data", shared / "data/voc100/labelme")
    own, boxed, stretched = (
        figures(cli, tmp_path, *common, *flag)["ap"]
        for flag in ((), ("--resize", "letterbox"), ("--resize", "stretch"))
    )
    assert own == boxed != stretched > 30


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "name", "ap"), [("-c", "yolox_nano_ti_lite.pth", 29.9), ("-m", "yolox_nano.onnx", 28.4)]
)
def test_reference_ap(cli, shared, tmp_path, flag, name, ap):
    result = figures(cli, tmp_path, flag, shared / "weights" / name, "--data", shared / "data/coco")
    assert result["ap"] == pytest.approx(ap, abs=0.15)
