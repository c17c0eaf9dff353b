"""Rules that tie each `yolo_param` of a prototxt to a raw head of the graph."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from litedet.tidl.finding import Finding, some
from litedet.tidl.prototxt import CODE_TYPE_OF, level_anchors
from litedet.tidl.schema import YoloLayer, code_type
from litedet.tidl.settings import MAX_CELLS, REWRITE
from litedet.tidl.view import GraphView, label

_LINEAR = ("Conv", "BatchNormalization", "Add")  # the last two where a bias is not yet fused


def missing_heads(layer: YoloLayer, graph: GraphView) -> Iterator[Finding]:
    """TI's compiler says nothing about these, then finds no backbone and aborts."""
    by_node = {node.name: node.output[0] for node in graph.nodes if node.name and node.output}
    for name in (level.input for level in layer.yolo_param if level.input not in graph.producers):
        if name in by_node:
            yield Finding(name, "head-missing", "this is a node, not a tensor", f"name its output, {by_node[name]}")
        else:
            yield Finding(name or "input", "head-missing", "no node of the graph writes this tensor", REWRITE)


def check_cut(layer: YoloLayer, graph: GraphView) -> Iterator[Finding]:
    """The heads must divide the graph into the whole network and a tail."""
    heads = [level.input for level in layer.yolo_param]
    for name, count in Counter(heads).items():
        if count > 1:
            yield Finding(name, "head-coverage", f"{count} yolo_param entries name this tensor", REWRITE)
    backbone = {id(node) for node in graph.ancestors(heads)}
    if dropped := [label(node) for node in graph.nodes if node.op_type == "Conv" and id(node) not in backbone]:
        message = "no listed head depends on this convolution, so the device would drop it"
        yield Finding(some(dropped), "head-coverage", message, "list every head in the prototxt")
    for output in graph.outputs:
        if not any(name in heads for node in graph.ancestors([output.name]) for name in node.input):
            yield Finding(output.name, "output-source", "it is computed from none of the heads", REWRITE)


def check_heads(layer: YoloLayer, graph: GraphView) -> Iterator[Finding]:
    size = (layer.in_height, layer.in_width)
    image = graph.shape(graph.inputs[0].name) if graph.inputs else None
    if image and len(image) == 4 and image[2:] != size:
        message = f"the prototxt has {size[0]}x{size[1]}, and the graph's input is {image[2]}x{image[3]}"
        yield Finding("in_height, in_width", "input-size", message, REWRITE)
        size = image[2:]
    for level in layer.yolo_param:
        yield from _check_logits(level.input, layer, graph)
        yield from _check_level(level, layer, graph, size)


def _check_logits(head: str, layer: YoloLayer, graph: GraphView) -> Iterator[Finding]:
    sources = graph.head_sources(head)
    if activated := [node for node in sources if node.op_type not in _LINEAR]:
        message = f"it comes from {activated[0].op_type} {label(activated[0])}, and the device expects raw logits"
        yield Finding(head, "head-logits", message, "rewrite the tail with `litedet prototxt`")
    elif code_type(layer) == CODE_TYPE_OF["yolox"] and len(sources) == 3:
        widths = [shape[1] for node in sources if len(shape := graph.shape(node.output[0]) or ()) == 4]
        if len(widths) == 3 and widths[:2] != [4, 1]:
            message = f"it joins {widths} channels, and the device expects 4 box, 1 objectness, then the classes"
            yield Finding(head, "head-order", message, "concatenate them in that order")


def _check_level(level: Any, layer: YoloLayer, graph: GraphView, size: tuple[int, ...]) -> Iterator[Finding]:
    head, shape = level.input, graph.shape(level.input)
    count, classes = len(level.anchor_width), layer.detection_output_param.num_classes
    if count == 0 or count != len(level.anchor_height):
        message = f"it has {count} anchor widths and {len(level.anchor_height)} heights"
        yield Finding(head, "anchors", message, "give as many of each, and at least one")
        return
    if shape is None:
        return  # reported as static-shape
    if len(shape) != 4:
        yield Finding(head, "head-shape", f"it is {list(shape)}, not [1, channels, rows, columns]", REWRITE)
        return
    if shape[1] != count * (5 + classes):
        wanted = f"num_classes {classes} with {count} anchor(s) needs {count * (5 + classes)}"
        yield Finding(head, "head-channels", f"it has {shape[1]} channels, and {wanted}", REWRITE)
    if shape[2] * shape[3] > MAX_CELLS:
        message = f"its {shape[2]}x{shape[3]} grid has more than the {MAX_CELLS:,} cells that the device can index"
        yield Finding(head, "device-limit", message, "export at a smaller input size")
    stride = size[0] // shape[2]
    if size != (shape[2] * stride, shape[3] * stride):
        message = f"its {shape[2]}x{shape[3]} grid is not the {size[0]}x{size[1]} input at one whole stride"
        yield Finding(head, "head-grid", message, "export at a size that is a multiple of the largest stride")
    else:
        yield from _check_anchors(level, layer, graph, stride)


def _check_anchors(level: Any, layer: YoloLayer, graph: GraphView, stride: int) -> Iterator[Finding]:
    found = level_anchors(level, layer)
    described = {head.stride: head.anchors for head in graph.manifest.heads} if graph.manifest else {}
    wanted = described.get(stride, [(stride, stride)] if code_type(layer) == CODE_TYPE_OF["yolox"] else None)
    if wanted is not None and (len(found) != len(wanted) or not np.allclose(found, wanted, rtol=1e-3)):
        message = f"its anchors are {_spell(found)}, and the head at stride {stride} needs {_spell(wanted)}"
        yield Finding(level.input, "anchors", message, REWRITE)
    elif not np.all((found > 0) & np.isfinite(found)):
        yield Finding(level.input, "anchors", f"its anchors are {_spell(found)}", "give sizes in input pixels")
    elif wanted is None and found.tolist() == [[stride, stride]]:
        message = f"one anchor as large as the stride marks a YOLOX head, which {code_type(layer)} decodes wrongly"
        yield Finding(level.input, "code-type", message, f"set code_type to {CODE_TYPE_OF['yolox']}")


def _spell(anchors: Any) -> str:
    return " ".join(f"{width:g}x{height:g}" for width, height in anchors)
