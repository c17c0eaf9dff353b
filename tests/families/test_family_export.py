"""Darknet's networks through export and the runtime, as a user calls them."""

import json

import numpy as np
import pytest
from families.small_networks import V1, V3, from_text, scrambled

from litedet import Detector
from litedet.core.manifest import Thresholds
from litedet.models.darknet.weights import save_darknet
from litedet.models.detector import TorchDetector
from litedet.runtime.images import read_image

# With every activation, and the pool that pads one edge only.
VARIED = V3.replace("=relu", "=mish").replace("=leaky", "=swish").replace("from=-3", "from=-3\nactivation=logistic")
VARIED = VARIED.replace("[dropout]\nprobability=.25", "[maxpool]\nsize=2\nstride=1")


def test_yolo_fastest_finds_the_dog_the_bicycle_and_the_car(cli, shared, tmp_path):
    stem = shared / "weights/yolo-fastest-1.1"
    cli("export", "-f", f"{stem}.cfg", "-c", f"{stem}.weights", "--export-det", "--output-name", tmp_path / "m.onnx")
    detect = Detector(tmp_path / "m.onnx", threads=1, conf=0.5)
    found = detect(read_image(shared / "data/dog.jpg"))
    for name, point in {"dog": (220, 400), "bicycle": (450, 300), "car": (570, 120)}.items():
        boxes = found.boxes[found.labels == detect.classes.index(name)]
        assert ((boxes[:, :2] < point) & (boxes[:, 2:] > point)).all(1).any(), name
    assert "CENTER_SIZE_EXP" in (tmp_path / "m.prototxt").read_text()
    assert json.loads((tmp_path / "m.report.json").read_text())["tidl"]["meta_arch_type"] == 4


@pytest.mark.parametrize("flags", [(), ("--export-det", "--dynamic"), ("--export-det", "--no-onnxsim")], ids=" ".join)
@pytest.mark.parametrize("text", [VARIED, V1], ids=["v3", "v1"])
def test_every_kind_of_file_gives_pytorchs_boxes(cli, tmp_path, text, flags):
    model = scrambled(from_text(tmp_path, text))
    save_darknet(tmp_path / "net.weights", model)
    names = [f"class {index}" for index in range(len(model.manifest.classes))]
    (tmp_path / "net.names").write_text("\n".join(names))
    files = ("-f", tmp_path / "net.cfg", "-c", tmp_path / "net.weights", "--classes", tmp_path / "net.names")
    printed = cli("export", *files, *flags, "--conf", 0.01, "--output-name", tmp_path / "m.onnx")
    assert (tmp_path / "m.prototxt").exists() == (bool(flags) and text == VARIED)
    assert ("no meta-architecture" in printed) == (bool(flags) and text == V1)

    detect = Detector(tmp_path / "m.onnx", threads=1)
    assert list(detect.classes) == names
    photos = list(np.random.default_rng(0).integers(0, 256, (3, 50, 90, 3), np.uint8))
    for photo, found in zip(photos, detect.batch(photos), strict=True):
        expected = TorchDetector(model, Thresholds(conf=0.01))(photo)
        assert len(found) == len(expected) > 0
        assert expected.found_in(found, 0.99).all()
