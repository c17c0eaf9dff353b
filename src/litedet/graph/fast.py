"""`m.fast.onnx`: the same detector, arranged to do as little work as it can on a CPU."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import DeduplicateInitializersPass

from litedet.core.manifest import Head, Manifest
from litedet.graph.edit import Builder, array_of, declare, forget_shapes, operand, set_outputs, sole_reader, substitute
from litedet.graph.gate import Gate
from litedet.graph.integer import fold_quantizers
from litedet.graph.kernels import join_by_rows, pack_pixels, upsample_by_copying
from litedet.graph.network import Network, with_batch
from litedet.graph.tail import Tail
from litedet.graph.towers import Cells, PaddedGrid, Towers


@dataclass(frozen=True)
class Steps:
    """What to apply. The benchmark turns steps off to show what each is worth."""

    # Choosing cells takes some 50 small operators, which cheaper towers than this do not repay.
    sparse_above: float = 50e6  # multiplications in one level's towers
    gated_above: float = 150e6  # a gate takes as many again
    trim: bool = True
    kernels: bool = True


ALL_STEPS = Steps()


def integer_network(network: Network) -> Network:
    """A copy in the form that `costly_levels` and `fast_graph` work on."""
    model = with_batch(network.model, 1, network.manifest)
    fold_quantizers(model)
    DeduplicateInitializersPass()(model)  # the file opens sooner
    return Network(model, network.manifest)


def costly_levels(model: ir.Model, multiplications: float) -> dict[int, Towers]:
    """The levels whose towers take more than this, by their place among the heads."""
    levels = enumerate(map(Towers.of, model.graph.outputs))
    return {level: towers for level, towers in levels if towers and towers.multiplications > multiplications}


def fast_graph(network: Network, manifest: Manifest, gates: Mapping[int, Gate], steps: Steps = ALL_STEPS) -> ir.Model:
    """A detector from uint8 [1, H, W, 3] to detections. A sparse level with no gate keeps the exact head."""
    model = network.model.clone()
    tail, sparse = Tail(model, manifest), costly_levels(model, steps.sparse_above)
    add, columns, places = tail.add, [], []
    for level, (raw, head) in enumerate(zip(model.graph.outputs, manifest.heads, strict=True)):
        if level not in sparse:
            found = _dense_level(tail, raw, head)
        elif level in gates:
            found = _gated_level(tail, sparse[level], gates[level])
        else:
            found = _exact_level(tail, sparse[level])
        anchors_before = sum(len(earlier.anchors) for earlier in manifest.heads[:level])
        columns.append(found[0])
        places.append(add("Add", found[1], [[0], [anchors_before], [0], [0]]))
    rows = tail.detections(add("Concat", *columns, axis=2), _priors(add, add("Concat", *places, axis=1), manifest))
    set_outputs(model, tail.outputs(rows))
    if steps.kernels:
        upsample_by_copying(model)
        pack_pixels(model, manifest.side_multiple)
        join_by_rows(model)
    _take_frames(model, manifest, steps.trim)
    return model


# Columns [1, 5 + C, N], and where each comes from: [4, N] of image, anchor, row, column.
_Found = tuple[ir.Value, ir.Value]


def _dense_level(tail: Tail, raw: ir.Value, head: Head) -> _Found:
    add, anchors = tail.add, len(head.anchors)
    places = add("NonZero", tail.passes(add("Gather", raw, np.arange(anchors) * tail.manifest.row_width + 4, axis=1)))
    cells = _flat(add, places, add("Gather", add("Shape", raw), 3))
    if anchors > 1:
        cells = add("Add", add("Mul", cells, anchors), add("Gather", places, 1))
    return add("Gather", tail.columns(raw, head), cells, axis=2), places


def _exact_level(tail: Tail, towers: Towers) -> _Found:
    """The class tower runs only where objectness passes the threshold, which changes no detection."""
    add = tail.add
    grid, places = PaddedGrid(add, towers.objectness), add("NonZero", tail.passes(towers.objectness))
    located = add("Reshape", add("Concat", towers.boxes, towers.objectness, axis=1), [1, 5, -1])
    return _with_classes(add, towers, grid, add("Gather", located, _flat(add, places, grid.width), axis=2), places)


def _gated_level(tail: Tail, towers: Towers, gate: Gate) -> _Found:
    """The box tower runs only where the gate fires, and the class tower as in the exact head."""
    add = tail.add
    votes = gate.logits(add, towers.stem)
    grid, places = PaddedGrid(add, votes), add("NonZero", tail.passes(votes))
    located = Cells(grid, towers, grid.numbers(places)).columns(towers.boxes, towers.objectness)
    passing = tail.positions(tail.passes(add("Gather", located, 4, axis=1)))
    return _with_classes(
        add, towers, grid, add("Gather", located, passing, axis=2), add("Gather", places, passing, axis=1)
    )


def _with_classes(add: Builder, towers: Towers, grid: PaddedGrid, located: ir.Value, places: ir.Value) -> _Found:
    classes = Cells(grid, towers, grid.numbers(places)).columns(towers.classes)
    return add("Concat", located, classes, axis=1), places


def _flat(add: Builder, places: ir.Value, width: ir.Value) -> ir.Value:
    return add("Add", add("Mul", add("Gather", places, 2), width), add("Gather", places, 3))


def _priors(add: Builder, places: ir.Value, manifest: Manifest) -> ir.Value:
    anchors = np.array([(head.stride, *anchor) for head in manifest.heads for anchor in head.anchors], np.float32)
    cells = add("Cast", add("Gather", places, [3, 2]), to=ir.DataType.FLOAT)
    return add("Concat", cells, add("Gather", anchors.T, add("Gather", places, 1), axis=1), axis=0)


def _take_frames(model: ir.Model, manifest: Manifest, trim: bool) -> None:
    """Make the input a uint8 BGR frame as OpenCV holds it, of any size that the network can take."""
    add, images, preprocess = Builder(model.graph, "frame"), model.graph.inputs[0], manifest.preprocess
    any_size = trim and preprocess.resize == "letterbox" and not manifest.fixed_size
    size = ("height", "width") if any_size else manifest.input_size
    frames = declare(ir.Value(), str(images.name), [1, *size, 3], ir.DataType.UINT8)
    pixels = frames
    if preprocess.color == "rgb":
        pixels = add("Concat", *reversed(add.node("Split", frames, outputs=3, axis=3, **_equal_parts(model))), axis=3)
    pixels = add.channels_first(pixels)
    quantizer = sole_reader(images, "QuantizeLinear")
    if quantizer and not any(preprocess.mean) and np.allclose(array_of(operand(quantizer, 1)), preprocess.scale):
        substitute(quantizer.outputs[0], pixels)  # it would only turn the floats back into these bytes
    else:
        pixels = add("Cast", pixels, to=ir.DataType.FLOAT)
        for op, values, neutral in (("Sub", preprocess.mean, 0), ("Mul", preprocess.scale, 1)):
            pixels = pixels if set(values) == {neutral} else add(op, pixels, np.array(values)[:, None, None])
        substitute(images, pixels)
    model.graph.inputs[0] = frames
    outputs = [(value, value.shape) for value in model.graph.outputs]
    set_outputs(model, model.graph.outputs)
    forget_shapes(model)
    for value, shape in outputs:
        value.shape = shape


def _equal_parts(model: ir.Model) -> dict[str, int]:
    return {"num_outputs": 3} if model.opset_imports[""] >= 18 else {}
