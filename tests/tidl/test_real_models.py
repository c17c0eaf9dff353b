"""Whole exports against TI's rules and the reference of the device's post-processing."""

import json

import numpy as np
import pytest
from tidl.tidl_graphs import assert_same_detections
from tidl.tidl_stand_in import open_heads

from litedet import Detector
from litedet.core.targets import SOCS
from litedet.runtime.images import find_images, read_image
from litedet.tidl.check import check_model
from litedet.tidl.device import device_outputs

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("size", [None, "256,416"])
@pytest.mark.parametrize("name", ["nano", "tiny", "s", "m"])
def test_every_ti_lite_model_passes_on_every_soc(tmp_path, cli, name, size):
    model, resize = tmp_path / "m.onnx", ["--input-size", size, "--det-layout", "dets_labels"] if size else []
    cli("export", "-n", f"yolox-{name}-ti-lite", "-c", "random", "--output-name", model, "--export-det", *resize)
    assert [check_model(model, model.with_suffix(".prototxt"), soc) for soc in SOCS] == [[]] * 5


def test_the_prototxt_and_the_tail_agree_on_every_coco_image(tmp_path, cli, shared):
    model = tmp_path / "m.onnx"
    cli("export", "-c", shared / "weights/yolox_nano_ti_lite.pth", "--output-name", model, "--export-det")
    detector, (layer, heads) = Detector(model, 1), open_heads(model, model.with_suffix(".prototxt"))
    counts = []
    for image in find_images(shared / "data/coco"):
        tensor = detector.prepare([read_image(image)])[0]
        device = device_outputs(layer, heads({"images": tensor}))
        counts.append(assert_same_detections(list(device.values()), detector.infer(tensor)))
    assert len(counts) == 256 and sum(counts) > 1000


def test_megviis_nano_keeps_its_answers_under_the_new_tail(tmp_path, cli, shared):
    source, model, dog = shared / "weights/yolox_nano.onnx", tmp_path / "m.onnx", shared / "data/dog.jpg"
    cli("prototxt", source, "-o", model)
    rules = {finding.rule for finding in check_model(model, model.with_suffix(".prototxt"), SOCS[2])}
    assert rules == {"slice-step", "pool-kernel"}
    np.testing.assert_allclose(Detector(model, 1)(dog).boxes, Detector(source, 1)(dog).boxes, atol=1e-2)
    reference = np.load(shared / "reference/yolox_nano_dog.npz")
    heads = open_heads(model, model.with_suffix(".prototxt"))[1]({"images": np.float32(reference["images"])})
    for stride in (8, 16, 32):
        np.testing.assert_allclose(heads[f"head_stride{stride}"], reference[f"stride{stride}"], atol=1e-3)


def test_export_for_a_soc_writes_the_folder_and_the_heads_survive_int8(tmp_path, cli, photos):
    model = tmp_path / "onnx" / "m.onnx"
    options = ("--input-size", "64,96", "--target", "tda4vm", "--calib", photos[0].parent)
    cli("export", "-n", "yolox-nano-ti-lite", "-c", "random", "--output-name", model, "--export-det", *options)
    folder = model.with_suffix(".am68pa")
    job = json.loads((folder / "compile_options.json").read_text())
    assert job["calibration"] and all((folder / frame).is_file() for frame in job["calibration"])
    assert "conforms" in cli("check", folder / job["model"], "--target", "tda4vm")
    findings = check_model(model.with_suffix(".int8.onnx"), model.with_suffix(".prototxt"), SOCS[2])
    assert {finding.rule for finding in findings} <= {"quantized", "opset", "static-shape"}


def test_a_broken_rule_fails_the_export_only_for_a_soc(tmp_path, cli, refused):
    command = ("export", "-n", "yolox-nano", "-c", "random", "--input-size", "64", "--export-det", "--output-name")
    assert "slice-step" in refused(*command, tmp_path / "m.onnx", "--target", "am68a")
    assert not list(tmp_path.iterdir())
    cli(*command, tmp_path / "m.onnx")
    assert "slice-step" in (tmp_path / "m.report.json").read_text()
