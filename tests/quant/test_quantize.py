import json
import shutil

import cv2
import numpy as np
import onnx
import pytest
import torch

from litedet import Detector
from litedet.graph.edit import array_of, operand
from litedet.graph.io import load_graph
from litedet.models.checkpoint import load_checkpoint, save_checkpoint
from litedet.quant.budget import SCORE_ERROR_PER_POINT
from litedet.quant.learned import Learned
from litedet.runtime.images import read_image


def report_of(model):
    return json.loads(model.with_suffix(".report.json").read_text())


def test_a_foreign_file_with_nms_inside_needs_no_exclusion_list(tiny, discs, tmp_path, cli):
    proto = onnx.load(tiny.onnx)
    del proto.metadata_props[:]
    for node in proto.graph.node:
        for names in (node.input, node.output):
            names[:] = [name.replace("head_stride", "") for name in names]
        node.name = ""
    onnx.save(proto, tmp_path / "theirs.onnx")
    cli("quantize", tmp_path / "theirs.onnx", "--calib", discs, "-o", output := tmp_path / "q.onnx", "--max-drop", 3)
    exact, rounded, photo = Detector(tiny.onnx), Detector(output), read_image(tiny.photo)
    assert abs(exact(photo).scores[0] - rounded(photo).scores[0]) < 0.1
    assert len(rounded(np.full_like(photo, 114))) == 0
    assert report_of(output)["int8"]["float_convolutions"] == 0
    assert [value.name for value in onnx.load(output).graph.output] == ["detections"]


def test_a_missed_budget_fails_and_leaves_nothing(tiny, discs, tmp_path, refused):
    error = refused("quantize", tiny.onnx, "--calib", discs, "-o", tmp_path / "q.onnx", "--max-drop", 0)
    assert "misses its budget" in error and "--qat" in error
    assert not list(tmp_path.iterdir())


def test_a_model_that_detects_nothing_is_an_error(tiny, tmp_path, refused):
    for name in "ab":
        cv2.imwrite(str(tmp_path / f"{name}.png"), np.full((64, 64, 3), 114, np.uint8))
    assert "detects nothing" in refused("quantize", tiny.onnx, "--calib", tmp_path, "-o", tmp_path / "q.onnx")
    assert not (tmp_path / "q.onnx").exists()


def test_the_input_is_never_the_output(tiny, discs, tmp_path, refused):
    path = shutil.copy(tiny.onnx, tmp_path)
    assert "is an input" in refused("quantize", path, "--calib", discs, "-o", path)


@pytest.mark.slow
def test_the_layer_that_does_the_damage_is_the_one_left_in_float(tiny, discs, tmp_path, cli):
    model = load_checkpoint(tiny.checkpoint)
    first, second = (model.network.head.cls_convs[0][1].pconv, model.network.head.cls_preds[0])
    with torch.no_grad():  # a huge offset, which the next layer takes off again, drowns two channels' signal
        first.bn.bias[:2] += 3000
        second.bias -= 3000 * second.weight[:, :2].sum(dim=(1, 2, 3))
    save_checkpoint(tmp_path / "c.pth", model)
    cli("export", "-c", tmp_path / "c.pth", "--calib", discs, "--max-drop", 1, "--output-name", tmp_path / "m.onnx")
    int8 = report_of(tmp_path / "m.onnx")["int8"]
    assert {"/head/cls_convs.0/cls_convs.0.1/pconv/conv/Conv", "/head/cls_preds.0/Conv"} & set(int8["float_layers"][:2])
    assert int8["float_convolutions"] == len(int8["float_layers"]) < 20
    assert int8["score_error"] <= SCORE_ERROR_PER_POINT


@pytest.mark.slow
def test_tda4vm_is_simulated_and_its_16_bit_list_goes_into_the_options(tiny, discs, tmp_path, cli):
    arguments = ("--calib", discs, "--max-drop", 0.7, "--target", "tda4vm", "--output-name", tmp_path / "m.onnx")
    assert "Simulation of am68pa" in cli("export", "-c", tiny.checkpoint, *arguments)
    usual, powers = report_of(tmp_path / "m.onnx")["simulations"]
    assert "power-of-two" in powers["scheme"]
    assert usual["mixed"]["score_error"] <= 0.7 * SCORE_ERROR_PER_POINT < usual["eight_bit"]["score_error"]
    config = (tmp_path / "m.am68pa" / "model" / "m_config.yaml").read_text()
    assert usual["sixteen_bit_layers"] and all(name in config for name in usual["sixteen_bit_layers"])


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu", "tda4vm"])
def test_qat_exports_exactly_the_ranges_it_learned(tiny, discs, tmp_path, cli, target):
    cli(
        "train",
        "--qat",
        "--target",
        target,
        "-c",
        tiny.checkpoint,
        "--data",
        discs,
        "--epochs",
        2,
        "--output-dir",
        tmp_path,
    )
    arguments = ("--calib", discs, "--max-drop", 5, "--target", target, "--output-name", tmp_path / "m.onnx")
    cli("export", "-c", tmp_path / "latest_ckpt.pth", *arguments)
    model = load_checkpoint(tmp_path / "latest_ckpt.pth")
    learned = Learned.of(model.extras, model.manifest)
    quantizers = [node for node in load_graph(tmp_path / "m.int8.onnx").graph if node.op_type == "QuantizeLinear"]
    exported = {(float(array_of(operand(node, 1))), int(array_of(operand(node, 2)))) for node in quantizers}
    assert exported == {(float(np.float32(scale)), zero) for scale, zero in learned.grids.values()}
    assert (
        Detector(tiny.onnx, conf=0.6)(tiny.photo).found_in(Detector(tmp_path / "m.int8.onnx")(tiny.photo)).mean() > 0.8
    )
    if target != "cpu":
        assert "Clip" in {node.op_type for node in load_graph(tmp_path / "m.am68pa" / "model" / "m.onnx").graph[:5]}


@pytest.mark.slow
def test_megviis_nano_survives_with_no_options(shared, tmp_path, cli):
    source, output = shared / "weights" / "yolox_nano.onnx", tmp_path / "q.onnx"
    cli("quantize", source, "--calib", shared / "data" / "coco128" / "images", "-o", output)
    for model in (source, output):
        cli("eval", "-m", model, "--data", shared / "data" / "coco", "--json", tmp_path / f"{model.stem}.json")
    before, after = (json.loads((tmp_path / f"{model.stem}.json").read_text())["ap"] for model in (source, output))
    assert before == pytest.approx(28.4, abs=0.15)
    assert before - after <= 0.5
    assert report_of(output)["int8"]["integer_convolutions"] >= 57
