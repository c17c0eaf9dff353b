"""The folder for TI's tools, from writing it through a stand-in compiler to a stand-in device."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from tidl import tidl_stand_in
from tidl.tidl_graphs import findings_for, manifest_of, toy_prototxt, yolox

from litedet import Detector, LitedetError
from litedet.core.classes import COCO_CLASSES
from litedet.core.manifest import IMAGENET, Preprocess
from litedet.core.targets import find_target
from litedet.runtime.images import read_image
from litedet.runtime.preprocess import network_input
from litedet.tidl.adopt import adopt_model
from litedet.tidl.bundle import write_bundle

SCRIPT = Path(__file__).parents[2] / "deploy" / "tidl_compile.py"
WIDE = "advanced_options:output_feature_16bit_names_list"


@pytest.fixture
def bundle(tmp_path, photos):
    def write(soc="am68a", frames=photos, sixteen_bit=None, **changes):
        findings_for(tmp_path, yolox(), toy_prototxt())
        manifest, folder = manifest_of().replace(**changes), tmp_path / "for ti"
        write_bundle(
            folder, tmp_path / "m.onnx", tmp_path / "m.prototxt", manifest, find_target(soc), frames, sixteen_bit
        )
        return folder

    return write


@pytest.fixture
def compile_script(monkeypatch, tmp_path, capfd):
    """Runs the script's main under the stand-in, and returns its last line of error."""
    spec = importlib.util.spec_from_file_location("tidl_compile", SCRIPT)
    script = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    tidl_stand_in.install(monkeypatch.setattr)
    monkeypatch.setenv("TIDL_TOOLS_PATH", str(tmp_path))
    monkeypatch.delenv("SOC", raising=False)
    return lambda *words: capfd.readouterr().err.splitlines()[-1] if script.main(list(map(str, words))) else None


def load(path):
    return yaml.safe_load(path.read_text(encoding="ascii"))


@pytest.mark.parametrize(("soc", "scale_type"), [("am62a", 4), ("tda4vm", 0)])
def test_options_name_real_tensors_and_fit_the_soc(bundle, soc, scale_type):
    folder = bundle(soc)
    options = json.loads((folder / "compile_options.json").read_text())["options"]
    assert options["advanced_options:quantization_scale_type"] == scale_type
    assert options["object_detection:meta_arch_type"] == 6
    graph = onnx.load(folder / "model/m.onnx").graph
    heads = [node for node in graph.node if node.output[0].startswith("head_")]
    assert options[WIDE].split(", ") == [graph.node[0].output[0], *(name for head in heads for name in head.input)]
    session = load(folder / "model/m_config.yaml")["session"]
    assert session["runtime_options"][WIDE] == options[WIDE]
    assert session["runtime_options"]["object_detection:meta_layers_names_list"] == "m.prototxt"
    assert session["runtime_options"]["object_detection:confidence_threshold"] == 0.25
    assert not any(str(folder.parent).encode() in file.read_bytes() for file in folder.rglob("*.*"))


def test_a_sixteen_bit_list_is_taken_as_given_if_its_tensors_exist(tmp_path, bundle):
    with pytest.raises(LitedetError, match="'471'"):
        bundle(sixteen_bit=["Conv_0_out", "471"])
    assert not (tmp_path / "for ti").exists()
    for names in ([], ["Conv_2_out"]):
        assert load(bundle(sixteen_bit=names) / "model/m_config.yaml")["session"]["runtime_options"][WIDE] == "".join(
            names
        )


def test_learned_ranges_are_not_calibrated_away(tmp_path, bundle):
    folder = bundle()

    def level():
        return json.loads((folder / "compile_options.json").read_text())["options"]["accuracy_level"]

    assert level() == 1
    pair = tmp_path / "m.onnx", tmp_path / "m.prototxt"
    write_bundle(folder, *pair, manifest_of(), find_target("tda4vm"), [], learned_ranges=True)
    assert level() == 0


def test_the_camera_apps_files(bundle):
    names = ("no", '=a: "b" #\n- !!python/name:os.system', "../고양이")
    folder = bundle(classes=names)
    param = load(folder / "param.yaml")
    assert (folder / param["session"]["model_path"]).is_file()
    assert param["preprocess"]["resize"] == param["preprocess"]["crop"] == [64, 96]
    assert param["preprocess"]["reverse_channels"] is True
    assert param["session"]["input_details"] == [{"name": "images", "shape": [1, 3, 64, 96], "type": "tensor(float)"}]
    by_id = {category["id"]: category["name"] for category in load(folder / "dataset.yaml")["categories"]}
    assert tuple(by_id[param["metric"]["label_offset_pred"][index]] for index in range(3)) == names
    folder = bundle(classes=COCO_CLASSES, preprocess=IMAGENET.replace(resize="stretch"))
    param = load(folder / "param.yaml")
    assert [param["metric"]["label_offset_pred"][index] for index in (0, 11, 60, 79)] == [1, 13, 67, 90]
    assert (param["preprocess"]["reverse_channels"], param["preprocess"]["resize_with_pad"]) == (False, False)
    assert param["session"]["input_mean"] == [123.675, 116.28, 103.53]


@pytest.mark.parametrize("preprocess", [Preprocess(), IMAGENET.replace(resize="stretch")])
@pytest.mark.parametrize("bundled", [True, False])
def test_the_compiler_is_fed_what_the_runtime_feeds(bundle, compile_script, photos, preprocess, bundled):
    folder = bundle(frames=photos if bundled else [], preprocess=preprocess)
    if not bundled:
        assert "--calib" in compile_script(folder)
    assert compile_script(folder, *([] if bundled else ["--calib", photos[0].parent])) is None
    wanted = [network_input(read_image(photo), manifest_of().replace(preprocess=preprocess)) for photo in photos]
    np.testing.assert_array_equal(np.load(folder / "artifacts/frames.npy"), np.concatenate(wanted))


def test_a_large_set_gives_a_few_frames(bundle, compile_script, photos):
    folder = bundle(frames=photos * 1000)
    assert len(list(folder.glob("calibration/*"))) == 20
    assert compile_script(folder, "--frames", 2) is None
    assert len(np.load(folder / "artifacts/frames.npy")) == 2


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("STAND_IN_FAULT", "quits", "wrote no artifacts"),
        ("STAND_IN_FAULT", "empty", "wrote no artifacts"),
        ("STAND_IN_FAULT", "crashes", "status -9"),
        ("STAND_IN_FAULT", "fallback", "status 1"),
        ("TIDL_TOOLS_PATH", "", "TIDL_TOOLS_PATH"),
        ("SOC", "AM68PA", "exported for am68a"),
    ],
)
def test_a_failed_compilation_is_loud_and_loses_nothing(bundle, compile_script, monkeypatch, variable, value, message):
    folder = bundle()
    assert compile_script(folder) is None
    before = {file: file.read_bytes() for file in folder.glob("artifacts/*")}
    with monkeypatch.context() as patch:
        patch.setenv(variable, value)
        assert message in compile_script(folder)
    assert {file: file.read_bytes() for file in folder.glob("artifacts/*")} == before
    assert compile_script(folder) is None


def test_a_broken_folder_gets_one_line(bundle, compile_script, tmp_path):
    folder = bundle()
    (folder / "calibration/01.png").write_bytes(b"")
    assert "01.png: not a readable image" in compile_script(folder)
    job = folder / "compile_options.json"
    for text in (job.read_text().replace('"pad"', '"x"'), "[]", "{", "[" * 100_000):
        job.write_text(text)
        assert str(job) in compile_script(folder)
        with pytest.raises(LitedetError, match=r"is broken|not compiled"):
            Detector(folder)
    with pytest.raises(LitedetError, match="has no compile_options"):
        Detector(tmp_path)


def test_the_script_stands_alone_and_never_falls_back_to_the_cpu(bundle, tmp_path):
    folder = bundle()
    options = {"env": os.environ | {"TIDL_TOOLS_PATH": ".", "SOC": "am68a"}, "cwd": tmp_path, "capture_output": True}
    plain = subprocess.run([sys.executable, SCRIPT, folder.name], **options)
    assert plain.returncode == 1 and b"no TIDLCompilationProvider" in plain.stderr
    assert not list(folder.glob("artifacts*"))
    subprocess.run([sys.executable, tidl_stand_in.__file__, SCRIPT, folder.name], check=True, **options)
    assert (folder / "artifacts/subgraph_0_tidl_net.bin").is_file()


@pytest.mark.parametrize("layout", ["detections", "dets_labels"])
def test_detector_reads_the_devices_padded_unsorted_rows(tmp_path, megvii, photos, compile_script, layout):
    folder = tmp_path / "for ti"
    model, _ = adopt_model(megvii, folder, conf=0.5, layout=layout, target=find_target("am67a"), calibration=photos)
    shapes = [output["shape"] for output in load(folder / "param.yaml")["session"]["output_details"]]
    assert shapes == ([[200, 6]] if layout == "detections" else [[1, 200, 5], [1, 200]])
    assert compile_script(folder) is None
    device = Detector(shutil.copytree(folder, tmp_path / "board"))
    assert device.provider == "TIDLExecutionProvider"
    scores = device.infer(device.prepare([read_image(photos[2])])[0])[0][..., 4].ravel()
    assert scores[-1] == 0 and np.any(np.diff(scores) > 0)
    for photo in photos:
        found, wanted = device(photo), Detector(model, 1)(photo)
        assert len(wanted) and found.labels.tolist() == wanted.labels.tolist()
        np.testing.assert_allclose(found.boxes, wanted.boxes, atol=1e-2)


def test_detector_refuses_a_folder_that_would_not_give_this_models_answer(
    tmp_path, megvii, photos, compile_script, monkeypatch
):
    folder, target = tmp_path / "for ti", find_target("am69a")
    adopt_model(megvii, folder, target=target, calibration=photos)
    with pytest.raises(LitedetError, match="not compiled yet"):
        Detector(folder)
    assert compile_script(folder) is None
    with pytest.raises(LitedetError, match="compiled in"):
        Detector(folder, conf=0.01)
    monkeypatch.undo()
    with pytest.raises(LitedetError, match="TIDLExecutionProvider is not in this ONNXRuntime"):
        Detector(folder)
    adopt_model(megvii, folder, conf=0.5, target=target)
    with pytest.raises(LitedetError, match="compiled from another"):
        Detector(folder)
