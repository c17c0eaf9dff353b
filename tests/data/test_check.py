import json
import logging
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from data.kit import IMAGES, LABELS, SPELLINGS, TRUTH, coco, found, kinds, put, voc
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from litedet.core.errors import LitedetError
from litedet.core.manifest import Preprocess
from litedet.data.anchors import fit_anchors
from litedet.data.check import check_dataset, require_usable
from litedet.data.dataset import Dataset, Sample
from litedet.data.load import load_dataset
from litedet.runtime.images import read_image

BOX = [("cat", 10, 10, 50, 50)]


def test_check_lists_each_problem_with_its_file(tmp_path, cli):
    odd = [("cat", 5, 5, 5, 9), ("cat", 150, 50, 250, 90), ("cat", 300, 0, 400, 50), ("dog", 1, 1, 9, 9)]
    labels = {"good": BOX, "odd": odd, "gone": BOX, "cut": BOX, "junk": BOX}
    put(tmp_path, {f"train/{stem}.xml": voc(f"{stem}.jpg", boxes) for stem, boxes in labels.items()})
    put(tmp_path, {"train/good.jpg": None, "train/odd.jpg": None, "train/junk.jpg": b"junk", "train/small.jpg": None})
    put(tmp_path, {"train/small.xml": voc("small.jpg", BOX, size=(400, 200)), "val/copy.xml": voc("copy.jpg", BOX)})
    photo = cv2.imencode(".jpg", np.random.default_rng(0).integers(256, size=(100, 200, 3), dtype=np.uint8))[
        1
    ].tobytes()
    put(
        tmp_path,
        {"train/cut.jpg": photo[: len(photo) // 2], "val/copy.jpg": (tmp_path / "train/good.jpg").read_bytes()},
    )

    printed = cli("data", "check", tmp_path, "--json", tmp_path / "out.json")
    summary = json.loads((tmp_path / "out.json").read_text())
    assert sorted((one["kind"], Path(one["file"]).name) for one in summary["problems"]) == [
        ("class absent from validation", tmp_path.name),
        ("corrupt image", "cut.jpg"),
        ("corrupt image", "junk.jpg"),
        ("degenerate box", "odd.xml"),
        ("image in two splits", "copy.jpg"),
        ("missing image", "gone.jpg"),
        ("out-of-frame box", "odd.xml"),
        ("out-of-frame box", "odd.xml"),
        ("stated size differs from the real one", "small.jpg"),
    ]
    assert all(one["file"] in printed for one in summary["problems"])
    assert (summary["images"], summary["boxes"], summary["classes"]) == (3, 4, ["cat", "dog"])
    assert (summary["boxes_dropped"], summary["boxes_changed"]) == (6, 1)  # of the ten in the files
    assert summary["splits"]["train"]["by_class"] == {"cat": 2, "dog": 1}
    assert summary["box_sizes"] == {"small": 1, "medium": 3, "large": 0}


def test_a_report_never_replaces_the_labels(tmp_path, refused):
    put(tmp_path, SPELLINGS["coco"])
    assert "would be overwritten" in refused("data", "check", tmp_path, "--json", tmp_path / "pets.json")
    assert "would be overwritten" in refused("data", "preview", tmp_path, "-o", tmp_path / "images/a.jpg")


def test_a_file_name_that_is_no_unicode_can_be_reported(tmp_path, cli):
    put(tmp_path, SPELLINGS["yolo"])
    (tmp_path / os.fsdecode(b"images/\xb0\xa1.jpg")).write_bytes((tmp_path / "images/a.jpg").read_bytes())
    cli("data", "check", tmp_path, "--json", tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text())["images"] == 3


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"train.json": coco(), "val.json": coco({"b.jpg": []})}, "'val' has no usable box$"),
        ({"train.json": coco({"a.jpg": [("cat", 5, 5, 5, 5)]}), "val.json": coco()}, "'train' .*degenerate box"),
        ({"pets.json": coco({"gone.jpg": BOX})}, "missing image.*gone.jpg.*--images"),
        ({"data.yaml": "train: gone\nval: images\nnc: 2", "labels/a.txt": LABELS["a"]}, "'train' .*'gone'"),
    ],
)
def test_a_split_with_no_usable_box_is_refused(tmp_path, refused, files, cause):
    with pytest.raises(LitedetError, match=cause):
        require_usable(load_dataset(put(tmp_path, {**files, **IMAGES})))
    assert "no usable" in refused("data", "check", tmp_path)


def test_an_unlabelled_test_split_and_an_unused_class_do_not_stop_training(tmp_path):
    train = coco({"a.jpg": BOX}, (("pets", 0), ("cat", 1)))
    put(tmp_path, {"train.json": train, "test.json": coco({"b.jpg": []}, ()), **IMAGES})
    assert kinds(require_usable(load_dataset(tmp_path))) == ["unused class"]


def test_labels_are_of_the_upright_image_and_a_swapped_size_is_reported(tmp_path):
    stored, exif = np.zeros((200, 100, 3), np.uint8), Image.Exif()
    stored[150:, :25], exif[0x0112] = 255, 6
    Image.fromarray(stored).save(tmp_path / "b.jpg", exif=exif)
    put(tmp_path, {"b.txt": LABELS["b"], "b.xml": voc("b.jpg", BOX, size=(100, 200))})
    (sample,) = require_usable(load_dataset(tmp_path / "b.txt"))
    left, top, right, bottom = sample.boxes[0].astype(int)
    assert read_image(sample.image)[top:bottom, left:right].mean() > 245
    (problem, _) = check_dataset(load_dataset(tmp_path / "b.xml")).problems
    assert "swapped" in problem.detail and problem.dropped == 1


def test_unusual_images(tmp_path):
    pictures = {
        "회색 1.0.PNG": "L",
        "alpha.png": "RGBA",
        "deep.png": "I;16",
        "deep 2.TIF": "I;16",
        "print.JPEG": "CMYK",
    }
    for name, mode in pictures.items():
        Image.new(mode, (200, 100)).save(tmp_path / name)
        put(tmp_path, {f"{Path(name).stem}.txt": LABELS["a"], "classes.txt": "cat\ndog"})
    assert found(require_usable(load_dataset(tmp_path))) == dict.fromkeys(pictures, TRUTH["a.jpg"])


def in_memory(classes_by_image):
    samples = [
        Sample.plain(Path(f"{at}.jpg"), 9, 9, [[0, 0, 5, 5]] * len(labels), list(labels))
        for at, labels in enumerate(classes_by_image)
    ]
    return Dataset(tuple("abcde"), {"all": samples})


@given(st.lists(st.integers(0, 4), min_size=2, max_size=60), st.integers(0, 99))
def test_a_split_loses_nothing_and_puts_each_class_on_both_sides(labels, seed):
    train, val = in_memory([[label] for label in labels]).training_splits(seed)
    assert train and val
    assert sorted(int(sample.image.stem) for sample in [*train, *val]) == list(range(len(labels)))
    for side in (train, val):
        assert {sample.labels[0] for sample in side} >= {label for label in labels if labels.count(label) > 1}


def test_the_default_split_is_80_20_seeded_and_announced(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("litedet"), "propagate", True)
    dataset = in_memory([{at % 3, 4} for at in range(100)])
    with caplog.at_level(logging.INFO, "litedet"):
        first, again, other = ([one.image for one in dataset.training_splits(seed)[1]] for seed in (0, 0, 1))
    assert len(first) == 20 and first == again != other
    assert "80/20" in caplog.text


def test_which_split_is_meant():
    train, val, test = ([sample] for sample in in_memory([[0]] * 3))
    assert Dataset(("a",), {"train": train, "val": val, "test": test}).training_splits() == (train, val)
    assert Dataset(("a",), {"train": train, "test": test}).split() == test
    assert Dataset(("a",), {"train": train}).split() == train
    with pytest.raises(LitedetError, match="has no split 'test'; it has train"):
        Dataset(("a",), {"train": train}).split("test")


def test_anchors_find_the_sizes_that_the_network_sees():
    sizes = np.repeat([[20, 40], [100, 60], [300, 300]], 50, axis=0) * np.random.default_rng(0).uniform(
        0.97, 1.03, (150, 2)
    )
    samples = [Sample.plain(Path("a.jpg"), 832, 416, np.hstack([sizes * 0, sizes]), [0] * 150)]
    fitted = fit_anchors(samples, 3)
    np.testing.assert_allclose(fitted.sizes, [[10, 20], [50, 30], [150, 150]], rtol=0.02)
    assert fitted.recall == 1 and fitted.mean_iou > 0.95
    assert fit_anchors(samples, 1).recall == pytest.approx(1 / 3)
    stretched = fit_anchors(samples, 3, preprocess=Preprocess(resize="stretch"))
    np.testing.assert_allclose(stretched.sizes[0], [10, 40], rtol=0.02)


def test_anchors_command(tmp_path, cli, refused):
    put(tmp_path, SPELLINGS["coco"])
    printed = cli("data", "anchors", tmp_path, "-k", 3, "--input-size", "800,800")
    assert "anchors = 200,100,  200,200,  400,200" in printed and "recall 100.0%" in printed
    assert "the data has 3" in refused("data", "anchors", tmp_path)


def test_preview_draws_boxes_where_they_are(tmp_path, cli):
    put(tmp_path / "set", {"pets.json": coco({"a.jpg": [("cat", 50, 50, 150, 75)]}), **IMAGES})
    cli("data", "preview", tmp_path / "set", "-o", tmp_path / "sheet.png")
    sheet = read_image(tmp_path / "sheet.png")[2:-2, 2:-2].astype(int)
    rows, columns = np.nonzero(np.abs(sheet - sheet[0, 0]).sum(axis=2) > 50)
    zoom = sheet.shape[1] / 200
    np.testing.assert_allclose([columns.min(), columns.max(), rows.max()], np.array([50, 150, 75]) * zoom, atol=2)
