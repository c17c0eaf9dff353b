"""Running a head's towers at chosen cells only, with the same results there as the dense towers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_ir as ir

from litedet.graph import integer
from litedet.graph.edit import Builder, ancestors, array_of, is_constant, made_by, operand, static_shape

_CONVS = ("Conv", "QLinearConv")
_TAP_ROWS, _TAP_COLUMNS = np.indices((3, 3)).reshape(2, 9) - 1


@dataclass(frozen=True)
class Towers:
    """One level of a decoupled head: the map that both towers read, and what they give."""

    stem: ir.Value
    boxes: ir.Value
    objectness: ir.Value
    classes: ir.Value

    @staticmethod
    def of(head: ir.Value) -> "Towers | None":
        joiner = made_by(head, "Concat")
        if joiner is None or len(joiner.inputs) != 3:
            return None
        boxes, objectness, classes = (operand(joiner, index) for index in range(3))
        common = ancestors([boxes]) & ancestors([classes])
        stem = next(node for node in reversed(joiner.graph or ()) if node in common).outputs[0]
        while dequantizer := made_by(stem, "DequantizeLinear"):
            stem = operand(dequantizer)
        return Towers(stem, boxes, objectness, classes)

    @cached_property
    def convs(self) -> set[ir.Node]:
        nodes = ancestors([self.boxes, self.objectness, self.classes]) - ancestors([self.stem])
        return {node for node in nodes if node.op_type in _CONVS}

    @property
    def multiplications(self) -> int:
        cells = int(np.prod(static_shape(self.stem)[2:]))
        return cells * sum(integer.weight_of(conv).size for conv in self.convs)


class PaddedGrid:
    """A level's cells, numbered row by row inside a border of one cell, so that every cell has nine neighbours."""

    def __init__(self, add: Builder, like: ir.Value) -> None:
        """`like` is any [1, 1, H, W] map of the level."""
        self.add = add
        size = add.slice(add("Shape", like), 2, 4, axis=0)
        self.width = add.slice(size, 1, 2, axis=0)
        self._pitch = add("Add", self.width, 2)
        self.taps = add("Add", add("Mul", self._pitch, _TAP_ROWS), _TAP_COLUMNS)
        ones = add("ConstantOfShape", size, value=ir.tensor(np.ones(1, np.int32)))
        self.inside = add("Reshape", add("Pad", ones, [1, 1, 1, 1]), [-1])
        self.zeros = add("Sub", self.inside, self.inside)
        self._tables: dict[ir.Value, ir.Value] = {}

    def numbers(self, places: ir.Value) -> ir.Value:
        """From [4, N] indices into a [1, 1, H, W] map, with one spare cell last: a convolution refuses none."""
        add = self.add
        shifted = add("Add", add("Pad", places, [0, 0, 0, 1]), 1)
        return add("Add", add("Mul", add("Gather", shifted, 2), self._pitch), add("Gather", shifted, 3))

    def table(self, dense: ir.Value, channels: int, zero: np.ndarray) -> ir.Value:
        """A dense map as one row for each numbered cell."""
        if dense not in self._tables:
            padded = self.add("Pad", self.add.channels_last(dense), [0, 1, 1, 0, 0, 1, 1, 0], zero)
            self._tables[dense] = self.add("Reshape", padded, [-1, channels])
        return self._tables[dense]


class Cells:
    """Some of a level's cells. `at` gives a tower's tensor there, as [1, C, N, 1]."""

    def __init__(self, grid: PaddedGrid, towers: Towers, numbers: ir.Value) -> None:
        self._add, self._grid, self._towers = grid.add, grid, towers
        self._neighbours = grid.add("Add", grid.add("Reshape", numbers, [1, -1, 1]), grid.taps)  # [1, N, 9]
        self._done: dict[ir.Value, ir.Value] = {}

    def columns(self, *values: ir.Value) -> ir.Value:
        """These tensors, stacked as [1, C, N], without the spare cell."""
        add = self._add
        return add.slice(add("Squeeze", add("Concat", *map(self.at, values), axis=1), axes=[3]), 0, -1, axis=2)

    def at(self, value: ir.Value) -> ir.Value:
        if value not in self._done:
            node = value.producer()
            assert node is not None
            if node.op_type in _CONVS and integer.weight_of(node).shape[2:] == (3, 3):
                self._done[value] = self._convolve(node)
            else:
                inputs = [x if x is None or is_constant(x) else self.at(x) for x in node.inputs]
                self._done[value] = self._add.like(node, *inputs)
        return self._done[value]

    def _convolve(self, conv: ir.Node) -> ir.Value:
        """Each cell's 3x3 patch becomes a row of nine pixels, and the kernel a row of nine taps."""
        add, source, weight = self._add, operand(conv), integer.weight_of(conv)
        channels = static_shape(source)[1]
        is_integer = conv.op_type == "QLinearConv"
        zero = array_of(operand(conv, integer.INPUT_ZERO)) if is_integer else np.zeros((), np.float32)
        if self._towers.convs.isdisjoint(ancestors([source])):
            patches = add("Gather", self._grid.table(source, channels, zero), self._neighbours)
        else:
            ring, rows = self._ring
            computed = add("Reshape", add.channels_last(ring.at(source)), [-1, channels])
            patches = add("Gather", add("Concat", np.full((1, channels), zero), computed, axis=0), rows)
        scaling = conv.inputs[1 : integer.WEIGHT] if is_integer else ()
        row_kernel = weight.reshape(*weight.shape[:2], 1, 9)
        return add.like(conv, add.channels_first(patches), *scaling, row_kernel, kernel_shape=[1, 9], pads=[0] * 4)

    @cached_property
    def _ring(self) -> tuple["Cells", ir.Value]:
        """These cells with their neighbours, each once; and each neighbour's row among them, 0 being the border."""
        add, grid = self._add, self._grid
        wanted = add("Reshape", self._neighbours, [-1])
        marks = add("ScatterElements", grid.zeros, wanted, add("Gather", grid.inside, wanted))
        rows = add("Mul", add("CumSum", marks, 0), marks)
        return Cells(grid, self._towers, add("NonZero", marks)), add("Gather", rows, self._neighbours)
