import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask

from litedet import Detector, LitedetError
from litedet.core.boxes import box_iou, nms
from litedet.core.classes import COCO_CLASSES, match_classes, read_classes
from litedet.core.files import atomic, refuse_overwrite, staged, write_text
from litedet.core.manifest import Manifest, parse_size
from litedet.models.checkpoint import load_checkpoint
from litedet.models.detector import TorchDetector
from litedet.models.table import MODELS
from litedet.runtime.images import read_image

MANIFEST = MODELS["yolox-s-ti-lite"].manifest
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["conf", "keep", "stride"]), inner),
    max_leaves=6,
)


def random_boxes(seed, count):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 60, (count, 2))
    return np.hstack([corners, corners + random.uniform(5, 40, (count, 2))]), random


@given(st.integers(0, 99))
def test_iou_equals_pycocotools(seed):
    boxes, _ = random_boxes(seed, 12)
    xywh = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    np.testing.assert_allclose(box_iou(boxes, boxes), mask.iou(xywh, xywh, [0] * 12), atol=1e-9)


@given(st.integers(0, 99), st.integers(0, 400), st.floats(0.1, 0.9), st.integers(1, 300))
def test_nms_is_greedy_within_each_class(seed, count, iou, keep):
    boxes, random = random_boxes(seed, count)
    scores, labels = random.random(count), random.integers(3, size=count)
    rivals, expected = (box_iou(boxes, boxes) > iou) & (labels[:, None] == labels), []
    for index in np.argsort(-scores):
        if not rivals[index, expected].any():
            expected.append(index)
    assert nms(boxes, scores, labels, iou, keep).tolist() == expected[:keep]


@pytest.mark.parametrize("name", MODELS)
def test_manifest_round_trips(name):
    assert Manifest.from_json(MODELS[name].manifest.to_json(), "m") == MODELS[name].manifest


@given(st.sampled_from(Manifest.__struct_fields__), JSON)
def test_any_manifest_is_read_or_refused_by_name(key, value):
    try:
        manifest = Manifest.from_json(json.dumps(json.loads(MANIFEST.to_json()) | {key: value}), "m.onnx")
    except LitedetError as error:
        assert str(error).startswith("m.onnx: ")
    else:
        assert Manifest.from_json(manifest.to_json(), "m.onnx") == manifest


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"version": 2, "new": 1}', "version 2"), ('{"a":' * 100_000, "broken"), (" " * 5_000_000, "longer than")],
    ids=["newer", "nested", "huge"],
)
def test_manifests_past_the_limits_are_refused(text, cause):
    with pytest.raises(LitedetError, match=cause):
        Manifest.from_json(text, "m.onnx")


def test_version_1_files_open_and_find_the_stored_boxes(tiny):
    expected = np.loadtxt(tiny.photo.with_suffix(".txt"))
    for detect in (Detector(tiny.onnx), TorchDetector(load_checkpoint(tiny.checkpoint))):
        found = detect(read_image(tiny.photo))
        assert detect.classes == ("red", "green", "blue")
        np.testing.assert_allclose(np.column_stack([found.scores, found.labels, found.boxes]), expected, atol=0.1)


def test_sizes():
    assert [parse_size(text) for text in ("256,416", "256x416", "(256, 416)", "64")] == [(256, 416)] * 3 + [(64, 64)]
    with pytest.raises(LitedetError, match="use 1088 or 1056"):
        MANIFEST.resized((1080, 1920))
    with pytest.raises(LitedetError, match="outside"):
        MANIFEST.resized((32, 32_000))


def test_class_files_as_windows_saves_them(tmp_path):
    (path := tmp_path / "names.txt").write_bytes("\ufeffcafé\r\n\r\n hex nut \r\n".encode())
    assert read_classes(path) == ("café", "hex nut")
    with pytest.raises(LitedetError, match="the model has 3"):
        read_classes(path, 3)


def test_classes_match_across_spellings():
    assert match_classes(("motorbike", "pottedplant", "Dog", "nut"), COCO_CLASSES) == [3, 58, 16, None]
    assert match_classes(("a", "A"), ("a",)) == [0, None]


@pytest.mark.parametrize("writer", ["atomic", "staged"])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, writer):
    write_text(path := tmp_path / "file", "old")
    with (
        pytest.raises(LitedetError, match="No space"),
        atomic(path) if writer == "atomic" else staged(tmp_path, "job") as place,
    ):
        (place if writer == "atomic" else place / "file").write_text("new")
        raise OSError(28, "No space left on device")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file", "old")]


def test_an_input_is_recognised_through_a_link(tmp_path):
    write_text(tmp_path / "real" / "a", "")
    (tmp_path / "link").symlink_to(tmp_path / "real")
    with pytest.raises(LitedetError, match="is an input"):
        refuse_overwrite([tmp_path / "link" / "a"], [tmp_path / "real" / "a"])
