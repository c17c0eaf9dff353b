import json
import random
import resource
import shutil
import subprocess
import sys
import time
from functools import partial

import cv2
import numpy as np
import onnx
import pytest
from conftest import ROOT
from discs import COLORS, write_discs
from lively import assert_same

from litedet import Detector, LitedetError
from litedet.export import pipeline
from litedet.export.pipeline import ExportOptions, export_model
from litedet.export.report import Report
from litedet.models.checkpoint import load_checkpoint
from litedet.models.detector import TorchDetector
from litedet.runtime.images import read_image


@pytest.fixture
def export(tiny, tmp_path, cli):
    def run(*arguments, name="m.onnx"):
        printed = cli("export", "-c", tiny.checkpoint, "--output-name", tmp_path / name, *arguments)
        return onnx.load(tmp_path / name), printed

    return run


def shape(value):
    return [dim.dim_value or dim.dim_param for dim in value.type.tensor_type.shape.dim]


def test_the_file_contract(export, tmp_path):
    model, printed = export("--export-det", "--conf", 0.3, "--nms", 0.6, name="onnx/a.b.onnx")
    assert ([(entry.domain, entry.version) for entry in model.opset_import], model.ir_version) == ([("", 11)], 6)
    assert [(value.name, shape(value)) for value in model.graph.input] == [("images", [1, 3, 160, 160])]
    assert [(value.name, shape(value)) for value in model.graph.output] == [("detections", ["boxes", 6])]
    assert not {"BatchNormalization", "ScatterND", "Identity"} & {node.op_type for node in model.graph.node}
    names = {path.name for path in (tmp_path / "onnx").iterdir()}
    assert names == {"a.b.onnx", "a.b.prototxt", "a.b.report.json", "a.b.report.html"}
    prototxt = (tmp_path / "onnx" / "a.b.prototxt").read_text()
    assert all(text in prototxt for text in ("confidence_threshold: 0.3", "nms_threshold: 0.6", '"head_stride8"'))
    assert json.loads((tmp_path / "onnx" / "a.b.report.json").read_text())["tidl"]["meta_arch_type"] == 6
    assert "--calib" in printed and "no INT8 file" in printed


@pytest.mark.parametrize(
    ("arguments", "inputs", "outputs"),
    [
        (["--input", "x", "--output", "y", "--no-onnxsim", "--fast"], ("x", [1, 3, 160, 160]), ("y", [1, 525, 8])),
        (["--decode_in_inference", "--batch-size", 2, "-o", 13], ("images", [2, 3, 160, 160]), ("output", [2, 525, 8])),
        (
            ["--export-det", "--dynamic", "-o", 18, "--fast"],
            ("images", ["batch", 3, 160, 160]),
            ("detections", ["batch", 200, 6]),
        ),
        (
            ["--dataset", "coco", "--task", "2dod", "test_size", "(256,416)"],
            ("images", [1, 3, 256, 416]),
            ("output", [1, 2184, 8]),
        ),
        (["--export-det", "--input-size", "416,256"], ("images", [1, 3, 416, 256]), ("detections", ["boxes", 6])),
    ],
)
def test_upstreams_flags_do_their_jobs(export, tiny, tmp_path, arguments, inputs, outputs):
    graph = export(*arguments)[0].graph
    assert [(value.name, shape(value)) for value in (*graph.input, *graph.output)] == [inputs, outputs]
    model, photo = load_checkpoint(tiny.checkpoint), read_image(tiny.photo)
    model.manifest = model.manifest.resized(tuple(inputs[1][2:]))
    assert_same(Detector(tmp_path / "m.onnx")(photo), TorchDetector(model)(photo))


def test_files_of_a_replaced_model_do_not_pass_for_the_new_ones(export, tmp_path):
    export("--export-det", "--fast")
    fast = (tmp_path / "m.fast.onnx").read_bytes()
    export("--export-det")
    assert (tmp_path / "m.fast.onnx").read_bytes() == fast  # the model is the same
    assert "m.prototxt.stale" in export("--input-size", 96)[1]
    assert not (tmp_path / "m.fast.onnx").exists() and not (tmp_path / "m.prototxt").exists()
    assert (tmp_path / "m.fast.onnx.stale").read_bytes() == fast


def test_tis_script_works_from_any_folder(tiny, tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "export" / "export_onnx.py", "-c", tiny.checkpoint, "--export-det"],
        cwd=tmp_path,
        check=True,
    )
    assert_same(Detector(tmp_path / "yolox.onnx")(tiny.photo), Detector(tiny.onnx)(tiny.photo))


def test_a_graph_that_differs_from_the_checkpoint_fails_the_export(tiny, tmp_path, monkeypatch):
    other = load_checkpoint(tiny.checkpoint)
    other.network.head.obj_preds[1].bias.data += 0.1
    trace = pipeline.trace_network
    monkeypatch.setattr(pipeline, "trace_network", lambda _, *options: trace(other, *options))
    with pytest.raises(LitedetError, match=r"differs from the PyTorch model by 0\.1 at head_stride16"):
        export_model(load_checkpoint(tiny.checkpoint), tmp_path / "m.onnx", ExportOptions())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--input-size", "1080,1920"], "use 1088 or 1056"),
        (["--conf", 25], "between 0 and 1"),
        (["--target", "tda9"], "unknown target"),
        (["-o", 9], "opset 9"),
        (["--calib", "nowhere"], "nowhere"),
        (["--task", "human_pose"], "human_pose"),
        (["--target", "am68a", "--dynamic"], "rules for am68a"),
        (["-n", "yolox-s"], "not yolox-s"),
    ],
)
def test_bad_options_leave_nothing(tiny, tmp_path, refused, arguments, cause):
    assert cause in refused("export", "-c", tiny.checkpoint, "--output-name", tmp_path / "m.onnx", *arguments)
    assert not list(tmp_path.iterdir())


def test_every_file_handles_a_blank_frame_and_names_stay_text(export, tiny, discs, tmp_path):
    (tmp_path / "names.txt").write_text('<script>alert(1)</script>\n"a"/../b\n=1+1\n')
    shutil.copytree(
        discs / "images" / "val",
        calib := tmp_path / "calib",
        copy_function=lambda a, b: shutil.copy(a, f"{b[:-4]}<script>.jpg"),
    )
    export("--export-det", "--fast", "--calib", calib, "--max-drop", 3, "--classes", tmp_path / "names.txt")
    for kind in ("m.onnx", "m.int8.onnx", "m.fast.onnx"):
        detector = Detector(tmp_path / kind)
        assert len(detector(np.full((90, 200, 3), 114, np.uint8))) == 0
        assert Detector(tiny.onnx, conf=0.6)(tiny.photo).found_in(detector(tiny.photo)).mean() > 0.8
        assert detector.classes[1] == '"a"/../b'
    page = (tmp_path / "m.report.html").read_text()
    assert (
        "<script" not in page and "&lt;script&gt;" in page and "http" not in page.replace("base64", "").split("<img")[0]
    )
    assert "speedup" in json.loads((tmp_path / "m.report.json").read_text())["files"]["int8"]


def test_random_weights_are_marked_and_wholly_quantized(tmp_path, discs, cli):
    arguments = (
        "--input-size",
        64,
        "--calib",
        discs / "images" / "val",
        "--output-name",
        tmp_path / "m.onnx",
        "width",
        0.0625,
    )
    printed = cli("export", "-n", "yolox-nano-ti-lite", "-c", "random", *arguments)
    assert "not measurable" in printed and "84 of 84" in printed
    assert Detector(tmp_path / "m.int8.onnx").manifest.weights == "random"


def test_an_explicit_checkpoint_never_falls_back(tmp_path, refused):
    assert "no such file" in refused(
        "deliver", "-n", "yolox-s-ti-lite", "-c", tmp_path / "c.pth", "--output-dir", tmp_path
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_without_published_weights_the_sample_set_stands_in(tiny, discs, tmp_path, cli, monkeypatch):
    from litedet.export import deliver
    from litedet.train.sample_run import SampleRun

    data = shutil.copytree(discs, tmp_path / "data")
    write_discs(tmp_path / "more", 0, 4, seed=2)
    for kind in ("images", "labels"):
        (tmp_path / "more" / kind / "val").rename(data / kind / "test")
    monkeypatch.setattr(deliver, "train_on_sample", lambda *_: SampleRun(tiny.checkpoint, data, tiny.photo))
    monkeypatch.setattr(deliver, "load_weights", lambda path, _: load_checkpoint(tiny.checkpoint))
    monkeypatch.setattr(deliver, "ExportOptions", partial(ExportOptions, max_drop=10))  # AP on 8 images is noise
    printed = cli("deliver", "-n", "yolox-s-ti-lite", "--output-dir", tmp_path / "out")
    assert "LITEDET_OFFLINE" in printed and f"-i {tiny.photo} --export-det" in printed
    assert [path.name for path in tmp_path.glob("out*")] == ["out-sample"]
    assert len(list((tmp_path / "out-sample").glob("*.onnx"))) == 3


@pytest.mark.slow
def test_a_kill_or_a_full_disk_leaves_earlier_files_whole(export, tiny, tmp_path):
    command = [
        sys.executable,
        "-m",
        "litedet",
        "export",
        "-c",
        tiny.checkpoint,
        "--export-det",
        "--output-name",
        tmp_path / "m.onnx",
    ]
    export("--export-det")
    before, chance = (tmp_path / "m.onnx").read_bytes(), random.Random(0)
    for _ in range(3):
        earlier = set(tmp_path.iterdir())
        with subprocess.Popen(command) as child:
            while set(tmp_path.iterdir()) <= earlier and child.poll() is None:
                time.sleep(0.01)
            time.sleep(chance.uniform(0, 1.2))
            child.kill()
        assert (tmp_path / "m.onnx").read_bytes() == before
    full = subprocess.run(
        command, capture_output=True, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99_000,) * 2)
    )
    assert full.returncode == 1 and len(full.stderr.splitlines()) == 1 and b".partial" not in full.stderr
    assert (tmp_path / "m.onnx").read_bytes() == before
    export("--export-det")
    assert not list(tmp_path.glob(".*"))


@pytest.mark.slow
def test_the_main_job_on_real_weights(shared, tmp_path, cli):
    data = shared / "data"
    cli(
        "deliver",
        "-c",
        shared / "weights" / "yolox_nano_ti_lite.pth",
        "--calib",
        data / "coco128" / "images",
        "--output-dir",
        tmp_path,
    )
    report, ap = json.loads((tmp_path / "yolox-nano-ti-lite.report.json").read_text()), {}
    for kind, file in report["files"].items():
        detector = Detector(tmp_path / file["name"])
        assert {"dog", "bicycle", "car"} <= {detector.classes[label] for label in detector(data / "dog.jpg").labels}
        cli("eval", "-m", tmp_path / file["name"], "--data", data / "coco", "--json", tmp_path / "ap.json")
        ap[kind] = json.loads((tmp_path / "ap.json").read_text())["ap"]
    assert ap["fp32"] == pytest.approx(29.9, abs=0.15)
    assert ap["fp32"] - ap["int8"] <= 0.5 and ap["int8"] - ap["fast"] <= 0.5
    assert report["int8"]["float_convolutions"] == 0 and report["int8"]["score_error"] <= 0.025
    assert all(abs(ratio - 1) <= 0.02 for ratio in report["int8"]["side_ratios"].values())
    assert "frame-filling" in report["int8"]["side_ratios"] and report["fast"]["head"] == "gated"


def test_a_file_slower_than_fp32_is_warned_of(tiny, tmp_path):
    report = Report(Detector(tiny.onnx).manifest, tmp_path)
    report.files = {"int8": {"name": "m.int8.onnx", "speedup": 0.4}, "fast": {"name": "m.fast.onnx", "speedup": 2.0}}
    assert report.warnings == ["m.int8.onnx is slower than FP32 on this CPU (0.40x)"]


@pytest.mark.slow
@pytest.mark.parametrize(("height", "width"), [(256, 416), (416, 256)])
def test_a_non_square_size_holds_from_training_to_the_far_corner(tiny, discs, tmp_path, cli, height, width):
    cli(
        "train",
        "-c",
        tiny.checkpoint,
        "--data",
        discs,
        "--epochs",
        1,
        "--output-dir",
        tmp_path,
        "test_size",
        f"{height},{width}",
    )
    cli("export", "-c", tmp_path / "latest_ckpt.pth", "--export-det", "--fast", "--output-name", tmp_path / "m.onnx")
    prototxt = (tmp_path / "m.prototxt").read_text()
    assert f"in_height: {height}" in prototxt and f"in_width: {width}" in prototxt
    photo = cv2.circle(np.full((height, width, 3), 114, np.uint8), (width - 30, height - 30), 15, COLORS["red"], -1)
    for kind in ("m.onnx", "m.fast.onnx"):
        box = Detector(tmp_path / kind, conf=0.01)(photo).boxes[0]
        np.testing.assert_allclose((box[:2] + box[2:]) / 2, (width - 30, height - 30), atol=8)
