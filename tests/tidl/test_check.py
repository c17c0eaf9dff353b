import contextlib
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tidl.tidl_graphs import Net, findings_for, manifest_of, only, toy_prototxt, yolox

from litedet import LitedetError
from litedet.core.manifest import METADATA_KEY, Head
from litedet.core.targets import SOCS
from litedet.tidl.check import Finding, check_model
from litedet.tidl.prototxt import prototxt_text

TEXT = toy_prototxt()
LAST_LEVEL = re.findall(r"  yolo_param \{.*?\}\n", TEXT, re.DOTALL)[-1]
TWO = ("dets", "labels")
fuzz = settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])


def edited(old, new, text=TEXT):
    assert old in text
    return text.replace(old, new, 1)


def described(model, manifest):
    model.metadata_props.add(key=METADATA_KEY, value=manifest.to_json())
    return model


@pytest.mark.parametrize("soc", [soc.name for soc in SOCS] + ["tda4vm"])
def test_a_sound_pair_passes_whatever_its_tail_holds(tmp_path, soc):
    assert findings_for(tmp_path, yolox(), TEXT, soc) == []
    assert findings_for(tmp_path, yolox(tail="dets_labels"), toy_prototxt(outputs=TWO), soc) == []


@pytest.mark.parametrize(
    ("text", "rule", "named"),
    [
        (edited("head_stride16", "730"), "head-missing", "730"),
        (edited("head_stride8", "Concat_13"), "head-missing", "name its output, head_stride8"),
        (edited(LAST_LEVEL, ""), "head-coverage", "Conv_"),
        (edited(LAST_LEVEL, LAST_LEVEL * 2), "head-coverage", "head_stride32"),
        (toy_prototxt(classes=80), "head-channels", "num_classes 80"),
        (toy_prototxt(size=(96, 64)), "input-size", "96x64"),
        (edited("anchor_width: 16.0", "anchor_width: 8.0"), "anchors", "8x16"),
        (edited("anchor_width: 16.0", ""), "anchors", "0 anchor widths"),
        (edited("CODE_TYPE_YOLO_X", "CODE_TYPE_YOLO_V5"), "code-type", "CODE_TYPE_YOLO_X"),
        (edited("CODE_TYPE_YOLO_X", "CORNER"), "code-type", "CORNER"),
        (edited("background_label_id: -1", ""), "missing-field", "background_label_id"),
        (edited("top_k: 2000", ""), "missing-field", "nms_param.top_k"),
        (edited("in_width: 96", ""), "missing-field", "in_width"),
        (edited('output: "detections"', ""), "missing-field", "output"),
        (edited("background_label_id: -1", "background_label_id: 0"), "value", "drops that class"),
        (edited("share_location: true", "share_location: false"), "value", "share_location"),
        (edited("top_k: 2000", "top_k: -1"), "value", "top_k"),
        (edited("keep_top_k: 200", "keep_top_k: 0"), "value", "keep_top_k"),
        (edited("0.25", "25"), "value", "confidence_threshold"),
        (edited("0.45", "nan"), "value", "nms_threshold"),
        (edited('"detections"', '"boxes"'), "output-names", "boxes"),
        (toy_prototxt(outputs=TWO), "output-names", "labels"),
        (edited("YOLOv5", "MMDetection"), "output-layout", "framework"),
        ("", "yolo-block", "0 tidl_yolo"),
        (TEXT + TEXT.partition("\n")[2], "yolo-block", "2 tidl_yolo"),
    ],
    ids=lambda value: value if 0 < len(value) < 30 else "",
)
def test_a_prototxt_that_breaks_one_rule_is_refused_by_value(tmp_path, text, rule, named):
    assert named in only(findings_for(tmp_path, yolox(), text), rule)


@pytest.mark.parametrize(
    ("options", "text", "rule", "named"),
    [
        ({"sigmoid_first": True}, TEXT, "head-logits", "Sigmoid"),
        ({"order": (2, 0, 1)}, TEXT, "head-order", "[3, 4, 1]"),
        ({"size": (64, 80)}, toy_prototxt(size=(64, 80)), "head-grid", "2x3 grid"),
        ({"tail": "output"}, toy_prototxt(outputs=["output"]), "output-layout", "8 columns"),
        ({"classes": 257}, toy_prototxt(257), "device-limit", "257"),
        ({"size": (2048, 2080)}, toy_prototxt(size=(2048, 2080)), "device-limit", "65,536"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_graph_that_breaks_one_rule_of_its_prototxt(tmp_path, options, text, rule, named):
    assert named in only(findings_for(tmp_path, yolox(**options), text), rule)


@pytest.mark.parametrize(("low", "rules"), [(-8.0, []), (0.0, ["head-logits"])])
def test_a_head_may_carry_a_trained_range_but_no_relu6(tmp_path, low, rules):
    net = Net()
    head = net("Clip", net("Clip", net.conv("images", 3, 8, (3, 3), 8), -9.0, 9.0), low, 6.0, out="head_stride8")
    text = prototxt_text(manifest_of().replace(heads=manifest_of().heads[:1]), ["detections"])
    findings = findings_for(tmp_path, net.model(net("Reshape", head, [-1, 6], out="detections")), text)
    assert [finding.rule for finding in findings] == rules


def test_a_flattened_head_is_refused(tmp_path):
    net = Net()
    flat = net("Add", net("Reshape", net.conv("images", 3, 8), [1, 8, -1]), 1.0, out="flat")
    text = prototxt_text(manifest_of().replace(heads=manifest_of().heads[:1]), ["detections"], [flat])
    only(findings_for(tmp_path, net.model(net("Reshape", flat, [-1, 6], out="detections")), text), "head-shape")


def test_outputs_must_have_the_devices_types_and_come_from_the_heads(tmp_path):
    model = yolox(tail="dets_labels")
    model.graph.output[1].type.tensor_type.elem_type = onnx.TensorProto.INT32
    assert "int64" in only(findings_for(tmp_path, model, toy_prototxt(outputs=TWO)), "output-type")
    model = yolox()
    model.graph.node[-1].input[0] = "images"
    only(findings_for(tmp_path, model, TEXT), "output-source")


def test_our_own_files_are_also_held_to_their_manifest(tmp_path):
    heads = tuple(Head(stride, ((stride * 2.0, 0.5),)) for stride in (8, 16, 32))
    manifest = manifest_of().replace(box_coding="yolov3", heads=heads)
    model, text = described(yolox(tail="dets_labels"), manifest), prototxt_text(manifest, TWO)
    assert findings_for(tmp_path, model, text) == []
    assert "17x0.5" in only(findings_for(tmp_path, model, edited("16.0", "17.0", text)), "anchors")
    only(findings_for(tmp_path, model, edited("CENTER_SIZE_EXP", "CODE_TYPE_YOLO_V5", text)), "code-type")
    single = findings_for(tmp_path, described(yolox(), manifest), prototxt_text(manifest, ["detections"]))
    only(single, "output-layout", blocking=False)


def test_thresholds_that_differ_from_the_graphs_get_a_note(tmp_path):
    model = described(yolox(), manifest_of())
    for name, value in (("score_threshold", 0.25), ("iou_threshold", 0.45), ("max_detections", 200)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([value]), name))
    assert findings_for(tmp_path, model, TEXT) == []
    for old, new in (("0.25", "0.01"), ("0.45", "0.65"), ("keep_top_k: 200", "keep_top_k: 100")):
        assert new[-3:] in only(findings_for(tmp_path, model, edited(old, new)), "thresholds", blocking=False)


def test_a_prototxt_as_ti_and_editors_write_it(tmp_path):
    text = edited("top_k: 2000", "top_k: 200 top_k_all_class: 500 eta: 1.0")
    text = edited("keep_top_k", "num_keypoint: 0 # none\n variance_encoded_in_target: false keep_top_k", text)
    text = edited("anchor_height: 8.0", "anchor_height: [0.125]", edited('framework: "YOLOv5"', "", text))
    assert findings_for(tmp_path, yolox(), "\ufeff" + text.replace("\n", "\r\n\r\n")) == []
    newer = edited("top_k: 2000", "top_k: 200 nms_type: SOFT more { depth: 1 }")
    assert "nms_type" in only(findings_for(tmp_path, yolox(), newer), "unknown-field", blocking=False)


@pytest.mark.parametrize(
    ("opset", "ir_version", "release", "rule", "blocking"),
    [
        (20, 7, "11.0", "opset", True),
        (22, 7, "11_02_16_00", "opset", True),
        (13, 7, "8.6", "opset", True),
        (8, 7, "11.0", "opset", True),
        (17, 7, "11.0", "opset", False),
        (11, 9, "11.0", "ir-version", True),
        (11, 10, "11.2.16", "ir-version", False),
    ],
)
def test_versions(tmp_path, opset, ir_version, release, rule, blocking):
    net = Net(opset=opset)
    model = net.model(net("Relu", "images"))
    model.ir_version = ir_version
    only(findings_for(tmp_path, model, release=release), rule, blocking)


@pytest.mark.parametrize(
    ("shape", "rule"),
    [(("batch", 3, 8, 8), "static-shape"), ((1, 3, -1, -1), "static-shape"), ((2, 3, 8, 8), "input")],
)
def test_the_input_is_one_image_of_a_fixed_size(tmp_path, shape, rule):
    net = Net(shape)
    assert "images" in only(findings_for(tmp_path, net.model(net("Relu", "images"))), rule)


def test_shapes_must_be_stored_and_true(tmp_path):
    model = yolox()
    model.graph.value_info[0].type.tensor_type.shape.dim[2].dim_value = 320
    assert "Conv_0" in only(findings_for(tmp_path, model, TEXT), "stale-shape")
    model.graph.ClearField("value_info")
    assert "Conv_0" in only(findings_for(tmp_path, model, TEXT), "static-shape")


@pytest.mark.parametrize("name", ["", "Conv_0"])
def test_nodes_need_their_own_names(tmp_path, name):
    model = yolox()
    model.graph.node[1].name = name
    only(findings_for(tmp_path, model, TEXT), "node-name")


def test_too_many_nodes_for_one_subgraph(tmp_path):
    net, x = Net(), "images"
    for _ in range(865):
        x = net("Relu", x)
    only(findings_for(tmp_path, net.model(x)), "node-count")


def test_nms_needs_a_prototxt(tmp_path):
    net = Net()
    boxes = net("Reshape", net.conv("images", 3, 4), [1, -1, 4])
    picks = net("NonMaxSuppression", boxes, net("Transpose", boxes, perm=[0, 2, 1]), [5])
    only(findings_for(tmp_path, net.model(picks)), "no-prototxt")


@pytest.mark.parametrize(
    ("scales", "target", "blocking"), [(4, "am68a", True), (1, "tda4vm", True), (1, "am68a", False)]
)
def test_quantized_files(tmp_path, scales, target, blocking):
    net = Net(opset=13)
    weights = net("DequantizeLinear", np.ones((4, 3, 1, 1), np.int8), np.ones(scales), axis=0)
    findings = findings_for(tmp_path, net.model(net("Conv", "images", weights)), target=target)
    only([finding for finding in findings if finding.rule != "opset"], "quantized", blocking)


def test_a_finding_is_one_line_whatever_the_names():
    assert str(Finding("a\nb\x1b", "rule", "bad", "mend")) == r"error [rule] a\nb\x1b: bad. Fix: mend."


def test_the_command_finds_the_prototxt_and_sets_the_status(tmp_path, cli, refused):
    findings_for(tmp_path, yolox(), TEXT)
    assert "m.prototxt: conforms" in cli("check", tmp_path / "m.onnx", "--target", "TDA4VM")
    (tmp_path / "other.prototxt").write_text(edited("head_stride8", "714"))
    assert "714" in refused(
        "check", tmp_path / "m.onnx", "--prototxt", tmp_path / "other.prototxt", "--target", "am62a"
    )


def test_bad_input_gets_one_line(tmp_path, refused):
    findings_for(tmp_path, yolox(), TEXT)
    model, bad = tmp_path / "m.onnx", tmp_path / "bad"
    assert "am62a" in refused("check", model, "--target", "cpu")
    assert "release" in refused("check", model, "--target", "am62a", "--tidl", "7.3")
    assert "no such file" in refused("check", bad, "--target", "am62a")
    assert "no such file" in refused("check", model, "--prototxt", bad, "--target", "am62a")
    for content in (b"", model.read_bytes()[:3000], TEXT.encode()):
        bad.write_bytes(content)
        assert str(bad) in refused("check", bad, "--target", "am62a")
    for content in (TEXT[:-9].encode(), model.read_bytes(), b"a {" * 100_000, b" " * 2**21):
        bad.write_bytes(content)
        assert str(bad) in refused("check", model, "--prototxt", bad, "--target", "am62a")


def test_the_command_imports_nothing_heavy(tmp_path):
    findings_for(tmp_path, yolox(), TEXT)
    code = "import sys, litedet.cli as c; assert c.main() == 0; assert not {'torch', 'onnx_ir'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code, "check", tmp_path / "m.onnx", "--target", "am62a"], check=True)


@fuzz
@given(st.integers(0, len(TEXT)), st.integers(0, 12), st.text('{}[]<>:"\\-.e09xX_ \n#\0é', max_size=6))
def test_fuzzed_prototxt(tmp_path, start, length, insert):
    if not (tmp_path / "m.onnx").exists():
        onnx.save(yolox(), tmp_path / "m.onnx")
    (tmp_path / "m.prototxt").write_text(TEXT[:start] + insert + TEXT[start + length :])
    try:
        check_model(tmp_path / "m.onnx", tmp_path / "m.prototxt", SOCS[0])
    except LitedetError as error:
        assert "m.prototxt" in str(error)


@fuzz
@given(st.lists(st.tuples(st.integers(0, 2600), st.integers(0, 255)), min_size=1, max_size=3), st.booleans())
def test_fuzzed_model(tmp_path, changes, from_end):
    content = bytearray(yolox().SerializeToString())
    for position, byte in changes:
        content[-position if from_end else position] = byte
    (tmp_path / "m.onnx").write_bytes(content)
    (tmp_path / "m.prototxt").write_text(TEXT)
    with contextlib.suppress(LitedetError):
        assert all("\n" not in str(f) for f in check_model(tmp_path / "m.onnx", tmp_path / "m.prototxt", SOCS[0]))


def test_megviis_nano_fails_on_focus_and_its_large_pools(shared):
    findings = check_model(shared / "weights/yolox_nano.onnx", None, SOCS[2])
    slices = [f"Slice_{number}" for number in range(4, 40, 5)]
    assert [finding.node for finding in findings] == [*slices, "MaxPool_171", "MaxPool_172", "MaxPool_173"]
    assert all(finding.blocking and "to-lite" in finding.fix for finding in findings)
