"""TI's documented limits on each operator. A node that breaks one runs on the Arm core and splits the graph."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from litedet.core.targets import Target
from litedet.tidl.finding import Finding
from litedet.tidl.view import QUANTIZERS, STANDARD_DOMAINS, GraphView, attribute, label, operand

SMALL_SOCS = ("am62a", "am67a")
_TO_LITE = "convert the checkpoint with `litedet to-lite`"
_SIMPLIFY = "fold it with onnxsim"
_DEPTHWISE = {((side, side), stride) for side in (3, 5, 7) for stride in (1, 2)} | {((1, 3), 1)}
_POOLS = {((side, side), (stride, stride)) for side in (1, 2, 3) for stride in (1, 2)} - {((2, 2), (1, 1))}
_RESIZE_MODES = {("asymmetric", "nearest with floor")} | {
    (grid, mode)
    for grid in ("half_pixel", "pytorch_half_pixel")
    for mode in ("linear", "nearest with round_prefer_ceil")
}
_MAX_RANK = 6
_MAX_GLOBAL_POOL = 1024
# TI lists these too, with limits that differ between releases.
_UNCHECKED = {
    "Abs", "ArgMax", "ArgMin", "Asin", "Asinh", "ConvTranspose", "DeformConv", "DepthToSpace", "Exp", "Floor",
    "Gather", "Gemm", "GridSample", "InstanceNormalization", "LayerNormalization", "Log", "MatMul", "PRelu", "Pow",
    "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "ScatterElements", "ScatterND", "Sin", "Softmax",
    "SpaceToDepth", "Sqrt", "TopK", "Upsample",
}  # fmt: skip


class Breach(NamedTuple):
    rule: str
    message: str
    fix: str


Rule = Callable[[NodeProto, GraphView, Target], Iterator[Breach]]


def check_operator(node: NodeProto, graph: GraphView, target: Target) -> list[Finding]:
    kind = node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
    if kind in _RULES:
        return [Finding(label(node), *breach) for breach in _RULES[kind](node, graph, target)]
    if kind in ("Constant", *QUANTIZERS):
        return []
    if kind in _UNCHECKED:
        message = f"recent TIDL releases list {kind}, but its limits are not checked here"
        return [Finding(label(node), "operator-unchecked", message, "look it up for your release", blocking=False)]
    fix = "remove it with onnxsim" if kind in ("Identity", "Dropout") else f"replace it, or {_SIMPLIFY}"
    return [Finding(label(node), "operator", f"{kind} does not run on the accelerator", fix)]


def _by(sides: tuple[int, ...]) -> str:
    return "x".join(map(str, sides))


def _conv(node: NodeProto, graph: GraphView, target: Target) -> Iterator[Breach]:
    if not all(graph.is_constant(name) for name in node.input[1:] if name):
        yield Breach("conv-weights", "its weights or bias are computed, and must be constants", _SIMPLIFY)
        return
    weights = graph.shape(node.input[1]) or ()
    kernel, strides = weights[2:], tuple(attribute(node, "strides", (1, 1)))
    stride = strides[0]
    shape = f"a {_by(kernel)} kernel at stride {stride}"
    if len(set(strides)) > 1:
        yield Breach("conv-stride", f"strides {_by(strides)} differ between height and width", "use one stride")
    elif attribute(node, "group", 1) > 1 and weights[1:2] == (1,):
        if (kernel, stride) not in _DEPTHWISE:
            yield Breach("conv-depthwise", f"depthwise with {shape}", "use 3x3, 5x5 or 7x7 at stride 1 or 2")
    elif stride == 2 and max(kernel, default=0) > 7:
        yield Breach("conv-kernel", f"{shape}, where the limit is 7x7", "use a smaller kernel")
    elif stride == 4 and kernel != (11, 11):
        yield Breach("conv-kernel", f"{shape}, which only 11x11 may have", "use two convolutions of stride 2")
    elif stride == 3 and kernel == (3, 3) and target.name in SMALL_SOCS:
        yield Breach("conv-kernel", f"{target.name} does not run {shape}", "use stride 1 or 2")
    source, pads = graph.shape(node.input[0]), attribute(node, "pads", (0,) * 4)
    padding = max(pads if target.name in SMALL_SOCS else pads[1::2])
    if source and padding > source[-1]:
        message = f"padding {padding} is more than the input's width of {source[-1]}"
        yield Breach("conv-padding", message, "export at a larger input size")


def _pool(node: NodeProto, graph: GraphView, target: Target) -> Iterator[Breach]:
    kernel, strides = tuple(attribute(node, "kernel_shape")), tuple(attribute(node, "strides", (1, 1)))
    if (kernel, strides) not in _POOLS:
        fix = "use 3x3 at stride 1 or 2, or 2x2 at stride 2"
        if node.op_type == "MaxPool" and strides == (1, 1) and kernel[0] == kernel[-1] > 3 and kernel[0] % 2:
            fix = f"a chain of {kernel[0] // 2} 3x3 pools gives the same values; for YOLOX, {_TO_LITE}"
        yield Breach("pool-kernel", f"a {_by(kernel)} {node.op_type} at stride {_by(strides)} is not supported", fix)
    if set(attribute(node, "dilations", ())) - {1}:
        yield Breach("pool-dilation", "dilated pooling is not supported", "use dilation 1")
    if any(node.output[1:]):
        yield Breach("pool-outputs", "it also returns indices", "drop the second output")


def _global_pool(node: NodeProto, graph: GraphView, target: Target) -> Iterator[Breach]:
    plane = (graph.shape(node.input[0]) or ())[2:]
    if math.prod(plane) > _MAX_GLOBAL_POOL:
        message = f"it averages {_by(plane)} values, and the limit is {_MAX_GLOBAL_POOL}"
        yield Breach("pool-kernel", message, "put stride-2 pools before it")


def _resize(node: NodeProto, graph: GraphView, target: Target) -> Iterator[Breach]:
    source, result = graph.shape(node.input[0]), graph.shape(node.output[0])
    if not all(graph.is_constant(name) for name in node.input[2:] if name):
        yield Breach("resize-scale", "its scales or sizes are computed, and must be constants", _SIMPLIFY)
    elif source and result:
        factor = result[-1] // source[-1]
        if factor.bit_count() != 1 or result != (*source[:-2], *(side * factor for side in source[-2:])):
            message = f"{_by(source)} becomes {_by(result)}"
            yield Breach("resize-scale", message, "enlarge only height and width, by the same power of two")
    old = graph.opset < 11  # before these attributes existed
    grid = attribute(node, "coordinate_transformation_mode", "asymmetric" if old else "half_pixel")
    mode = attribute(node, "mode", "nearest")
    if mode == "nearest":
        mode += f" with {attribute(node, 'nearest_mode', 'floor' if old else 'round_prefer_floor')}"
    if (grid, mode) not in _RESIZE_MODES:
        fix = "use asymmetric and nearest with floor, or half_pixel and linear"
        yield Breach("resize-mode", f"{grid} and {mode} is not supported", fix)
    for option in ("antialias", "exclude_outside"):
        if attribute(node, option):
            yield Breach("resize-mode", f"{option} is not supported", "set it to 0")


def _slice(node: NodeProto, graph: GraphView, target: Target) -> Iterator[Breach]:
    steps = graph.value(operand(node, 4))
    if not all(graph.is_constant(name) for name in node.input[1:] if name):
        yield Breach("slice-bounds", "its bounds are computed, and must be constants", _SIMPLIFY)
    elif steps is not None and np.any(steps != 1):
        message = f"a Slice with step {_by(tuple(steps))}, where only step 1 is supported"
        yield Breach("slice-step", message, f"if this is YOLOX's Focus stem, {_TO_LITE}")
    source = graph.shape(node.input[0]) or ()
    if len(source) > 4 or (len(source) == 4 and source[0] != 1 and _batch(graph) == 1):
        yield Breach("slice-shape", f"it cuts a {_by(source)} tensor", "cut at most 4 dimensions, with batch 1")


def _batch(graph: GraphView) -> int:
    return (graph.shape(graph.inputs[0].name) or (1,))[0] if graph.inputs else 1


def _concat(node: NodeProto, graph: GraphView, target: Target) -> Iterator[Breach]:
    axis, rank = attribute(node, "axis"), len(graph.shape(node.output[0]) or ())
    if rank >= 4 and axis % rank < rank - 3:
        yield Breach("concat-axis", f"it joins along axis {axis}, the batch", "join along channels, height or width")


def _elementwise(node: NodeProto, graph: GraphView, target: Target) -> Iterator[Breach]:
    shapes = [graph.shape(name) or () for name in node.input]
    if len(shapes) != 2:
        yield Breach("elementwise", f"it has {len(shapes)} inputs", "chain nodes of two inputs")
    elif any(a != b and 1 not in (a, b) for a, b in zip(shapes[0][::-1], shapes[1][::-1], strict=False)):
        yield Breach("elementwise", f"{_by(shapes[0])} and {_by(shapes[1])} do not broadcast", "make the shapes agree")
    yield from _rank(node, graph, target)


def _rank(node: NodeProto, graph: GraphView, target: Target) -> Iterator[Breach]:
    rank = max(len(graph.shape(name) or ()) for name in (node.input[0], node.output[0]))
    if rank > _MAX_RANK:
        yield Breach("rank", f"it works on {rank} dimensions", f"use at most {_MAX_RANK}")


def _reshape(node: NodeProto, graph: GraphView, target: Target) -> Iterator[Breach]:
    if not graph.is_constant(node.input[1]):
        yield Breach("reshape", "its new shape is computed, and must be a constant", _SIMPLIFY)
    yield from _rank(node, graph, target)


def _setting(node: NodeProto, graph: GraphView, index: int, name: str, default: float) -> np.ndarray | None:
    """A value that later opsets take as an input and earlier ones as an attribute. None where it is computed."""
    return graph.value(node.input[index]) if operand(node, index) else np.ravel(attribute(node, name, default))


def _clip(node: NodeProto, graph: GraphView, target: Target) -> Iterator[Breach]:
    low, high = _setting(node, graph, 1, "min", -math.inf), _setting(node, graph, 2, "max", math.inf)
    if low is None or high is None:
        yield Breach("clip-range", "its bounds are computed, and must be constants", _SIMPLIFY)
    elif not low[0] <= 0 < high[0]:
        yield Breach("clip-range", f"it clips to {low[0]:g}..{high[0]:g}", "use min <= 0 and max > 0")


def _batch_norm(node: NodeProto, graph: GraphView, target: Target) -> Iterator[Breach]:
    if attribute(node, "training_mode") or any(node.output[1:]) or not all(map(graph.is_constant, node.input[1:])):
        yield Breach("batchnorm", "it is in training mode or its statistics are computed", "export in eval mode")


def _pad(node: NodeProto, graph: GraphView, target: Target) -> Iterator[Breach]:
    pads, filler = _setting(node, graph, 1, "pads", 0), _setting(node, graph, 2, "value", 0)
    if pads is None or filler is None:
        yield Breach("pad", "its amounts or value are computed, and must be constants", _SIMPLIFY)
        return
    if attribute(node, "mode", "constant") != "constant" or filler.any():
        yield Breach("pad", "it pads with something other than zeros", "use constant mode with value 0")
    rank = len(graph.shape(node.input[0]) or ()) or len(pads) // 2
    axes = graph.value(operand(node, 3))
    padded = (np.arange(rank) if axes is None else axes % rank)[pads.reshape(2, -1).any(axis=0)]
    if np.any(padded < rank - 2):
        yield Breach("pad", f"it pads axis {padded.min()}", "pad only height and width")


def _cast(node: NodeProto, graph: GraphView, target: Target) -> Iterator[Breach]:
    if not {value.name for value in (*graph.inputs, *graph.outputs)} & {*node.input, *node.output}:
        yield Breach("cast", "a Cast is supported only at the graph's inputs and outputs", "remove it")


_RULES: dict[str, Rule] = {
    "Conv": _conv,
    "GlobalAveragePool": _global_pool,
    "Resize": _resize,
    "Concat": _concat,
    "Reshape": _reshape,
    "Clip": _clip,
    "BatchNormalization": _batch_norm,
    "Pad": _pad,
    "Cast": _cast,
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    **dict.fromkeys(("Slice", "Split"), _slice),
    **dict.fromkeys(("Add", "Mul", "Sub", "Div", "Max", "Min", "Sum"), _elementwise),
    **dict.fromkeys(("Relu", "LeakyRelu", "Sigmoid", "HardSwish", "Mish", "HardSigmoid", "Tanh", "Elu"), _rank),
    **dict.fromkeys(("Flatten", "Squeeze", "Unsqueeze", "Transpose"), _rank),
}
