"""Exact rewrites that put an integer graph on ONNXRuntime's quickest kernels."""

import itertools
import time
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from litedet.graph import integer
from litedet.graph.edit import Builder, array_of, operand, static_shape, substitute, tidy
from litedet.graph.io import to_bytes
from litedet.runtime.session import open_session

_WIDEST_KERNEL = 64  # output channels that one pass of the widest kernel (AVX-512) computes
_FINE_STRIDE = 8  # coarser maps have so many channels that Concat copies them well
_TIMED_RUNS = 12
_WORTHWHILE = 0.92  # a rewrite must bring a layer's time under this share


class Packing(NamedTuple):
    """In channels-last memory, neighbouring pixels can be read as one pixel with more channels, at no cost."""

    inputs: int = 1  # input pixels read as one
    outputs: int = 1  # output pixels computed as one


def pack_pixels(model: ir.Model, side_multiple: int) -> None:
    """Widen each narrow convolution by the packing that is quickest on this CPU. Every packing gives the same bytes."""
    add, frame_width = Builder(model.graph, "packed"), static_shape(model.graph.inputs[0])[3]
    chosen: dict[str, Packing] = {}
    for conv in list(model.graph):
        if conv.op_type != "QLinearConv" or conv.attributes.get_int("group", 1) != 1 or not conv.outputs[0].shape:
            continue
        if len(integer.weight_of(conv)) >= _WIDEST_KERNEL or set(conv.attributes.get_ints("dilations", (1,))) != {1}:
            continue
        shape = static_shape(operand(conv))
        key = str((shape, integer.weight_of(conv).shape, conv.attributes.get_ints("strides")))
        if key not in chosen:
            chosen[key] = _quickest(conv, packings(conv, shape[3] * side_multiple // frame_width), model)
        if chosen[key] != Packing():
            substitute(conv.outputs[0], packed(add, conv, operand(conv), chosen[key]))
    tidy(model)


def packings(conv: ir.Node, width_multiple: int) -> list[Packing]:
    """Those that work at every frame size, where this layer's input is a multiple of `width_multiple` wide."""
    filters, stride = len(integer.weight_of(conv)), conv.attributes.get_ints("strides", (1, 1))[1]
    if static_shape(operand(conv))[3] != stride * static_shape(conv.outputs[0])[3]:
        return []
    return [
        Packing(inputs, outputs)
        for inputs, outputs in itertools.product((1, 2, 4), (1, 2, 4))
        if width_multiple
        and inputs * outputs > 1
        and width_multiple % (outputs * stride) == 0
        and outputs * stride % inputs == 0
        and outputs * filters <= 2 * _WIDEST_KERNEL
    ]


def packed(add: Builder, conv: ir.Node, source: ir.Value, packing: Packing) -> ir.Value:
    """What `conv` gives for `source`, computed several pixels at a time."""
    weight = integer.weight_of(conv)
    filters, channels, height, width = weight.shape
    row_stride, stride = conv.attributes.get_ints("strides", (1, 1))
    top, left, bottom, _ = conv.attributes.get_ints("pads", (0, 0, 0, 0))
    unit, count = packing
    margin = -left % unit
    units = -(-(margin + (count - 1) * stride + width) // unit)
    wide = np.zeros((count, filters, channels, height, units * unit), np.int8)
    for pixel in range(count):
        wide[pixel, ..., margin + pixel * stride :][..., :width] = weight
    wide = wide.reshape(count * filters, channels, height, units, unit).transpose(0, 4, 1, 2, 3)

    parameters = [array_of(operand(conv, index)) for index in range(1, integer.BIAS + 1)]
    parameters[integer.WEIGHT - 1] = wide.reshape(count * filters, unit * channels, height, units)
    for index in (integer.WEIGHT_SCALE, integer.WEIGHT_ZERO, integer.BIAS):
        parameters[index - 1] = np.tile(parameters[index - 1], count)
    step, before = count * stride // unit, (left + margin) // unit
    result = add(
        "QLinearConv",
        _regrouped(add, source, unit * channels) if unit > 1 else source,
        *parameters,
        strides=[row_stride, step],
        pads=[top, before, bottom, max(units - step - before, 0)],
    )
    return _regrouped(add, result, filters) if count > 1 else result


def _regrouped(add: Builder, value: ir.Value, channels: int) -> ir.Value:
    return add.channels_first(add("Reshape", add.channels_last(value), [0, 0, -1, channels]))


def _quickest(conv: ir.Node, choices: list[Packing], model: ir.Model) -> Packing:
    if not choices:
        return Packing()
    _, channels, height, width = static_shape(operand(conv))
    feed = {"x": np.zeros((1, height, width, channels), np.uint8)}
    sessions = {}
    for packing in [Packing(), *choices]:
        source = ir.val("x", ir.DataType.UINT8, feed["x"].shape)
        graph = ir.Graph([source], [], nodes=[], opset_imports=dict(model.opset_imports), name="trial")
        add = Builder(graph, "trial")
        graph.outputs.append(add.channels_last(packed(add, conv, add.channels_first(source), packing)))
        sessions[packing] = open_session(to_bytes(ir.Model(graph, ir_version=model.ir_version)), threads=1)
    seconds = dict.fromkeys(sessions, np.inf)
    for _, (packing, session) in itertools.product(range(_TIMED_RUNS), sessions.items()):
        start = time.perf_counter()
        session.run(None, feed)
        seconds[packing] = min(seconds[packing], time.perf_counter() - start)
    seconds[Packing()] *= _WORTHWHILE
    return min(seconds, key=seconds.__getitem__)


def upsample_by_copying(model: ir.Model) -> None:
    """Nearest-neighbour doubling as two block copies; Resize goes byte by byte on channels-last integers."""
    add = Builder(model.graph, "upsample")
    for node in list(model.graph):
        source = operand(node) if node.op_type == "Resize" else None
        if (
            source is None
            or source.dtype != ir.DataType.UINT8
            or node.attributes.get_string("mode", "nearest") != "nearest"
        ):
            continue
        _, channels, height, width = static_shape(source)
        if static_shape(node.outputs[0])[2:] == (2 * height, 2 * width):
            pixels = add.channels_last(source)
            rows = add("Concat", pixels, pixels, axis=3)
            doubled = add("Reshape", add("Concat", rows, rows, axis=2), [0, -1, 0, channels])
            substitute(node.outputs[0], add.channels_first(doubled))
    tidy(model)


def join_by_rows(model: ir.Model) -> None:
    """Concat copies a few bytes at a time. Where only 1x1 convolutions read it, whole rows can take turns instead."""
    add, frame_width = Builder(model.graph, "joined"), static_shape(model.graph.inputs[0])[3]
    for node in list(model.graph):
        readers = node.outputs[0].consumers()
        if node.op_type != "Concat" or not node.outputs[0].shape or not readers or not all(map(_is_pointwise, readers)):
            continue
        parts = [operand(node, index) for index in range(len(node.inputs))]
        (_, channels, height, width), *others = {static_shape(part) for part in parts}
        whole = (1, len(parts) * channels, height, width)
        if others or static_shape(node.outputs[0]) != whole or channels % 4 or width * _FINE_STRIDE < frame_width:
            continue
        rows = add("Concat", *(add("Reshape", add.channels_last(part), [-1, 1, 0, 0]) for part in parts), axis=1)
        joined, column = add.channels_first(add("Reshape", rows, [1, -1, 0, 0])), [len(parts), 1]
        for conv in readers:
            weight = integer.weight_of(conv).reshape(-1, len(parts), channels, 1).transpose(0, 2, 1, 3).copy()
            operands = (joined, *conv.inputs[1 : integer.WEIGHT], weight)
            substitute(conv.outputs[0], add.like(conv, *operands, kernel_shape=column, strides=column))
    tidy(model)


def _is_pointwise(node: ir.Node) -> bool:
    return (
        node.op_type == "QLinearConv"
        and integer.weight_of(node).shape[1:] == (static_shape(operand(node))[1], 1, 1)
        and static_shape(node.outputs[0])[2:] == static_shape(operand(node))[2:]
    )
