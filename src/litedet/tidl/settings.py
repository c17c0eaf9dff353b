"""Rules on a prototxt's own values, and on their agreement with the graph's tail."""

import math
from collections.abc import Iterator
from operator import attrgetter

from onnx import TensorProto

from litedet.core.manifest import CONF_TENSOR, IOU_TENSOR, KEEP_TENSOR
from litedet.tidl.finding import Finding
from litedet.tidl.prototxt import CODE_TYPE_OF, TWO_OUTPUT_FRAMEWORK
from litedet.tidl.schema import YOLO_CODE_TYPES, YoloLayer, code_type
from litedet.tidl.view import GraphView, operand

REWRITE = "use the prototxt that was written with this model, or make one with `litedet prototxt`"
MAX_CLASSES, MAX_LEVELS, MAX_ANCHORS, MAX_CELLS = 256, 16, 16, 65_536  # the device packs these into one index
_POST = "detection_output_param"
# The compiler requires these, or their defaults select nothing or drop class 0.
_NEEDED = (
    "name", "in_width", "in_height", f"{_POST}.num_classes", f"{_POST}.background_label_id", f"{_POST}.code_type",
    f"{_POST}.keep_top_k", f"{_POST}.confidence_threshold", f"{_POST}.nms_param.top_k",
)  # fmt: skip


def missing_fields(layer: YoloLayer) -> Iterator[Finding]:
    for path in _NEEDED:
        owner, _, field = path.rpartition(".")
        if not (attrgetter(owner)(layer) if owner else layer).HasField(field):
            yield Finding(path, "missing-field", "the prototxt leaves it out, and it has no safe default", "set it")
    for field in ("yolo_param", "output"):
        if not getattr(layer, field):
            yield Finding(field, "missing-field", "the prototxt has none", REWRITE)


def check_values(layer: YoloLayer) -> Iterator[Finding]:
    post = layer.detection_output_param
    nms, background = post.nms_param, post.background_label_id
    values = (
        ("background_label_id", background, background == -1, "-1, or the device drops that class"),
        ("share_location", post.share_location, post.share_location, "true"),
        ("top_k", nms.top_k, nms.top_k > 0, "1 or more"),
        ("keep_top_k", post.keep_top_k, post.keep_top_k > 0, "1 or more"),
        ("confidence_threshold", f"{post.confidence_threshold:g}", 0 <= post.confidence_threshold <= 1, "0..1"),
        ("nms_threshold", f"{nms.nms_threshold:g}", 0 <= nms.nms_threshold <= 1, "0..1"),
    )
    for field, value, valid, wanted in values:
        if not valid:
            yield Finding(field, "value", f"the prototxt has {value}", f"set it to {wanted}")
    counts = (
        ("num_classes", post.num_classes, MAX_CLASSES),
        ("yolo_param", len(layer.yolo_param), MAX_LEVELS),
        ("anchor_width", max(len(level.anchor_width) for level in layer.yolo_param), MAX_ANCHORS),
    )
    for field, count, limit in counts:
        if count > limit:
            yield Finding(field, "device-limit", f"{count} is more than the device can index", f"use at most {limit}")


def check_code_type(layer: YoloLayer, graph: GraphView) -> Iterator[Finding]:
    found = code_type(layer)
    wanted = CODE_TYPE_OF.get(graph.manifest.box_coding) if graph.manifest else None
    if wanted and found != wanted:
        yield Finding("code_type", "code-type", f"the prototxt has {found}, and this model needs {wanted}", REWRITE)
    elif found not in YOLO_CODE_TYPES:
        yield Finding("code_type", "code-type", f"{found} is not for YOLO", f"use {' or '.join(YOLO_CODE_TYPES)}")
    elif found == CODE_TYPE_OF["yolov3"] and len(layer.output) == 1:
        message = "TI's own YOLOv3 files have two outputs, and one is not known to work"
        yield Finding("output", "output-layout", message, "export with --det-layout dets_labels", blocking=False)


def check_outputs(layer: YoloLayer, graph: GraphView) -> Iterator[Finding]:
    listed, present = list(layer.output), [value.name for value in graph.outputs]
    if listed != present:
        yield Finding("output", "output-names", f"the prototxt lists {listed}, and the graph has {present}", REWRITE)
        return
    two = layer.framework == TWO_OUTPUT_FRAMEWORK
    if len(listed) != 1 + two:
        message = f"framework {layer.framework!r} gives {1 + two} outputs, and the graph has {len(listed)}"
        yield Finding("framework", "output-layout", message, f"set it to {TWO_OUTPUT_FRAMEWORK} for two outputs only")
        return
    fix = "export with --export-det, or rewrite the tail with `litedet prototxt`"
    columns, wanted = (graph.stored_shapes.get(listed[0]) or (None,))[-1], 5 if two else 6
    if columns not in (None, wanted):
        yield Finding(listed[0], "output-layout", f"it has {columns} columns, and the device writes {wanted}", fix)
    for value, kind in zip(graph.outputs, (TensorProto.FLOAT, TensorProto.INT64), strict=False):
        if value.type.tensor_type.elem_type != kind:
            yield Finding(value.name, "output-type", f"its type is not {TensorProto.DataType.Name(kind).lower()}", fix)


def check_thresholds(layer: YoloLayer, graph: GraphView) -> Iterator[Finding]:
    post = layer.detection_output_param
    # In other people's tails only the IoU is certain: they often filter and cap outside the NMS node.
    their_iou = next((operand(node, 3) for node in graph.nodes if node.op_type == "NonMaxSuppression"), "")
    pairs = (
        ("confidence_threshold", post.confidence_threshold, CONF_TENSOR),
        ("nms_threshold", post.nms_param.nms_threshold, IOU_TENSOR if graph.manifest else their_iou),
        ("keep_top_k", post.keep_top_k, KEEP_TENSOR),
    )
    for field, listed, tensor in pairs:
        value = graph.value(tensor)
        if value is not None and value.size == 1 and not math.isclose(listed, value[0], rel_tol=1e-5):
            message = f"the device will use {listed:g}, and the graph uses {value[0]:g} on a PC"
            yield Finding(field, "thresholds", message, "export again with the value that you want", blocking=False)
