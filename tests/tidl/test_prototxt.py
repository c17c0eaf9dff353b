from pathlib import Path

import numpy as np
import onnx
import pytest
from tidl.tidl_graphs import manifest_of, yolox

from litedet import Detector, LitedetError
from litedet.core.manifest import Head, Thresholds
from litedet.tidl.prototxt import meta_arch_type, prototxt_text, why_no_prototxt
from litedet.tidl.schema import read_prototxt

FOLDER = Path(__file__).parents[2] / "prototxt"


def test_every_field_is_spelled_out():
    manifest = manifest_of(2, (256, 416)).replace(
        box_coding="yolov3", heads=(Head(32, ((116, 90), (156.5, 198))),), thresholds=Thresholds(0.0, 0.3, 50)
    )
    wanted = """name: "yolov3" tidl_yolo {
        yolo_param { input: "head_stride32"
            anchor_width: 116.0 anchor_width: 156.5 anchor_height: 90.0 anchor_height: 198.0 }
        detection_output_param { num_classes: 2 share_location: true background_label_id: -1
            nms_param { nms_threshold: 0.3 top_k: 1000 }
            code_type: CENTER_SIZE_EXP keep_top_k: 50 confidence_threshold: 0.0 }
        name: "yolov3" in_width: 416 in_height: 256 output: "dets" output: "labels" framework: "MMDetection" }"""
    assert prototxt_text(manifest, ["dets", "labels"]).split() == wanted.split()
    assert (meta_arch_type(manifest), meta_arch_type(manifest_of())) == (4, 6)


def test_yolov1_has_no_prototxt():
    manifest = manifest_of().replace(box_coding="yolov1")
    assert why_no_prototxt(manifest_of()) is None
    assert "yolov1" in why_no_prototxt(manifest)
    with pytest.raises(LitedetError, match="no meta-architecture"):
        prototxt_text(manifest, ["detections"])


def test_names_stay_text(tmp_path):
    heads = ['a" } output: "b', "c\\\n#", "/머리/0"]
    (tmp_path / "p").write_text(prototxt_text(manifest_of(), ["x"], heads))
    (layer,), unknown = read_prototxt(tmp_path / "p")
    assert ([level.input for level in layer.yolo_param], layer.output, unknown) == (heads, ["x"], None)


def test_the_checked_in_files_are_current():
    from litedet.models.table import MODELS

    names = [f"yolox-{size}-ti-lite" for size in ("nano", "tiny", "s", "m")]
    wanted = {f"{name}.prototxt": prototxt_text(MODELS[name].manifest, ["detections"]) for name in names}
    found = {path.name: path.read_text() for path in FOLDER.glob("*.prototxt")}
    assert found == wanted, "copy them from `litedet export -n NAME -c random --export-det`"


@pytest.mark.parametrize("output", ["new.prototxt", "new.onnx", "folder"])
def test_megviis_layout_gets_a_copy_with_raw_heads(tmp_path, cli, megvii, photos, output):
    before = megvii.read_bytes()
    cli("prototxt", megvii, "-o", tmp_path / output)
    copy = tmp_path / ("folder/theirs.onnx" if output == "folder" else "new.onnx")
    assert "conforms" in cli("check", copy, "--target", "am62a")
    assert megvii.read_bytes() == before
    theirs, ours = Detector(megvii, 1)(photos[2]), Detector(copy, 1)(photos[2])
    assert len(theirs) > 5
    np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=1e-3)
    np.testing.assert_array_equal(ours.labels, theirs.labels)


@pytest.mark.parametrize("tail", ["detections", "dets_labels"])
def test_an_end_to_end_file_with_raw_heads_is_described_as_it_is(tmp_path, cli, tail):
    onnx.save(yolox(tail=tail, prefix="/head/Concat_"), tmp_path / "m.onnx")
    cli("prototxt", tmp_path / "m.onnx", "-o", tmp_path / "m.prototxt", "--conf", 0.1, "--nms", 0.6)
    text = (tmp_path / "m.prototxt").read_text()
    assert all(part in text for part in ('"/head/Concat_16"', "num_classes: 3", "threshold: 0.1", "threshold: 0.6"))
    assert "conforms" in cli("check", tmp_path / "m.onnx", "--target", "am68a")


@pytest.mark.parametrize("batch", [1, "batch"])
def test_an_end_to_end_file_without_fixed_shapes_gets_a_copy(tmp_path, cli, refused, batch):
    model = yolox(tail="dets_labels", prefix="level")
    model.graph.ClearField("value_info")
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("images", 1, [batch, 3, 64, 96]))
    onnx.save(model, tmp_path / "m.onnx")
    (tmp_path / "names").write_text("cat\ndog\n")
    command = ("prototxt", tmp_path / "m.onnx", "-o", tmp_path / "new.prototxt")
    assert "has 3 classes" in refused(*command, "--classes", tmp_path / "names")
    cli(*command)
    assert "conforms" in cli("check", tmp_path / "new.onnx", "--target", "am68a")


def test_no_model_is_overwritten(tmp_path, refused, megvii):
    before = megvii.read_bytes()
    assert "has no raw head" in refused("prototxt", megvii, "-o", megvii.with_suffix(".prototxt"))
    for output in (megvii, tmp_path):
        assert "would be overwritten" in refused("prototxt", megvii, "-o", output)
    assert (list(tmp_path.iterdir()), megvii.read_bytes()) == ([megvii], before)


def test_a_folder_is_refused_for_a_model_that_would_leave_the_accelerator(tmp_path, refused, megvii):
    model = onnx.load(megvii)
    model.graph.node[1].op_type = "Softplus"
    onnx.save(model, megvii)
    assert "Softplus" in refused("prototxt", megvii, "-o", tmp_path / "out", "--target", "am68a")
    assert not (tmp_path / "out").exists()
