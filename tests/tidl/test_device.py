import math

import numpy as np
import onnxruntime as ort
import pytest
from google.protobuf import text_format
from tidl.tidl_graphs import Net, assert_same_detections, manifest_of

from litedet.core.manifest import Head, Thresholds
from litedet.graph.io import to_bytes
from litedet.tidl.device import device_outputs
from litedet.tidl.prototxt import prototxt_text
from litedet.tidl.schema import MetaArch

ONE_HEAD = manifest_of(2).replace(heads=(Head(32, ((40, 20),)),), thresholds=Thresholds(keep=3))
UNUSED = [-1, -1, -1, -1, 0, -1]


def layer_of(manifest, outputs=("detections",)):
    return text_format.Parse(prototxt_text(manifest, outputs), MetaArch()).tidl_yolo[0]


def logit(chance):
    return math.log(chance / (1 - chance))


@pytest.mark.parametrize(
    ("code", "box"),
    [
        ("CODE_TYPE_YOLO_X", [4, 22, 124, 42]),  # centre 64, 32; 120 x 20
        ("CENTER_SIZE_EXP", [20, 38, 140, 58]),  # centre 80, 48; 120 x 20
        ("CODE_TYPE_YOLO_V5", [35, 38, 125, 58]),  # centre 80, 48; (2 * 0.75)^2 * 40 = 90 x 20
    ],
)
def test_one_cell_worked_by_hand(code, box):
    layer, head = layer_of(ONE_HEAD), np.full((1, 7, 2, 3), -30, np.float32)
    text_format.Merge(f"code_type: {code}", layer.detection_output_param)
    head[0, :, 1, 2] = 0, 0, math.log(3), 0, logit(0.8), logit(0.5), logit(0.75)
    rows = device_outputs(layer, {"head_stride32": head})["detections"]
    np.testing.assert_allclose(rows, [[*box, 0.4, 0], [*box, 0.6, 1], UNUSED], atol=1e-4)


def test_the_caps_and_the_background_class():
    head = np.zeros((1, 7, 2, 3), np.float32)
    head[0, 4], head[0, 5].flat, head[0, 6].flat = 30, [1, 2, 3, 4, 5, 6], [5.5, 0, 0, 0, 0, 0]

    def found(change):
        layer = layer_of(ONE_HEAD)
        text_format.Merge(change, layer.detection_output_param)
        rows = device_outputs(layer, {"head_stride32": head})["detections"]
        return [(round(logit(score), 1), label) for score, label in rows[:, 4:] if label >= 0]

    assert found("") == [(6, 0), (5, 0), (5.5, 1)]
    assert found("nms_param { top_k: 1 }") == [(6, 0), (5.5, 1)]
    assert found("nms_param { top_k_all_class: 1 }") == [(6, 0)]
    assert found("background_label_id: 0") == [(5.5, 1), (0, 1), (0, 1)]


@pytest.mark.parametrize("output", ["detections", "dets_labels"])
@pytest.mark.parametrize("coding", ["yolox", "yolov3"])
@pytest.mark.parametrize("size", [(256, 416), (416, 256)])
def test_the_graphs_tail_and_the_prototxt_mean_the_same_on_a_crowded_frame(size, coding, output):
    import onnx_ir as ir

    from litedet.graph.network import Network
    from litedet.graph.tail import with_tail

    manifest = manifest_of(3, size).replace(box_coding=coding, output=output)
    if coding == "yolov3":
        manifest = manifest.replace(heads=(Head(32, ((90, 60), (50, 120))), Head(16, ((30, 14), (1, 40), (25, 25)))))
    net = Net((1, 3, *size))
    for head in manifest.heads:
        gain = np.tile([0.5, 0.5, 0.3, 0.3, 2, 2, 2, 2], len(head.anchors))[:, None, None, None]
        features = net.conv("images", 3, len(gain), (3, 3), head.stride, gain)
        net("Add", features, np.float32(gain[None, :, :, 0] == 0.3), out=head.name)
    network = net.model(*(head.name for head in manifest.heads))
    feed = {"images": net.random.normal(size=net.shape).astype(np.float32)}
    heads = ort.InferenceSession(network.SerializeToString()).run(None, feed)
    session = ort.InferenceSession(to_bytes(with_tail(Network(ir.from_proto(network), manifest), manifest)))
    layer = layer_of(manifest, [value.name for value in session.get_outputs()])
    device = device_outputs(layer, {head.name: raw for head, raw in zip(manifest.heads, heads, strict=True)})
    assert assert_same_detections(list(device.values()), session.run(None, feed)) == 200
