"""Which tensors and channels of a network must be scaled together."""

from collections.abc import Hashable
from typing import Generic, TypeVar

import numpy as np
import onnx_ir as ir

from litedet.graph.edit import ancestors, array_of, is_constant, operand, sole_reader, static_shape
from litedet.graph.integer import MOVERS

T = TypeVar("T", bound=Hashable)

INTEGER_OPS = ("Conv", "Relu", "LeakyRelu", "Sigmoid", "Add", "Mul", *MOVERS)
# A positive factor on a channel of the input comes out as the same factor on the output.
_HOMOGENEOUS = ("Relu", "LeakyRelu", "MaxPool", "Resize")


class _Sets(Generic[T]):
    def __init__(self) -> None:
        self._parents: dict[T, T] = {}

    def find(self, item: T) -> T:
        while item in self._parents:
            item = self._parents[item]
        return item

    def join(self, first: T, second: T) -> None:
        first, second = self.find(first), self.find(second)
        if first != second:
            self._parents[second] = first


def activations(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None and value.name and not is_constant(value)]


def conv_parameters(conv: ir.Node) -> tuple[np.ndarray, np.ndarray]:
    weight = array_of(operand(conv, 1))
    has_bias = len(conv.inputs) > 2 and conv.inputs[2] is not None
    return weight, array_of(operand(conv, 2)) if has_bias else np.zeros(len(weight), np.float32)


class Topology:
    """The part of a float network that can be quantized: its convolutions and all that lies between them."""

    def __init__(self, graph: ir.Graph) -> None:
        self.input = graph.inputs[0]
        self.convs = [node for node in graph if node.op_type == "Conv" and len(activations(node)) == 1]
        inner = ancestors(operand(conv) for conv in self.convs)
        self.predictions = [conv for conv in self.convs if conv not in inner]
        self.heads = [self._predicting(head) for head in graph.outputs]
        self.nodes = [node for node in graph if (node in inner or node in self.predictions) and _is_map(node)]
        self.tensors = [self.input, *(node.outputs[0] for node in self.nodes)]
        # From each tensor that only a ReLU reads to that ReLU's output.
        self.rectified = {
            str(value.name): str(relu.outputs[0].name)
            for value in self.tensors[1:]
            if (relu := sole_reader(value, "Relu")) in self.nodes and relu
        }

    def _predicting(self, value: ir.Value) -> list[ir.Node]:
        """The prediction convolutions behind a head, in the order of its channels."""
        node = value.producer()
        assert node is not None
        return [node] if node in self.predictions else [c for x in activations(node) for c in self._predicting(x)]

    def scale_groups(self, whole_heads: bool = False) -> dict[str, str]:
        """For each tensor, one of those with which it shares its scale. TI's SoCs give each head a single scale."""
        sets: _Sets[str] = _Sets()
        for convs in self.heads if whole_heads else ():
            for conv in convs:
                sets.join(str(convs[0].outputs[0].name), str(conv.outputs[0].name))
        for node in self.nodes:
            for value in activations(node) if node.op_type in MOVERS else ():
                sets.join(str(value.name), str(node.outputs[0].name))
        return {str(value.name): sets.find(str(value.name)) for value in self.tensors}

    def channel_groups(self) -> dict[str, np.ndarray]:
        """A number for each channel of each tensor.

        Channels with one number can be multiplied by one factor, which the convolutions around them absorb
        exactly. Number 0 marks those that must stay as they are.
        """
        sets: _Sets[int] = _Sets()
        numbers = {value: np.zeros(static_shape(value)[1], int) for value in self.tensors}
        unused = 1
        for node in self.nodes:
            sources = [numbers.get(value) for value in activations(node)]
            known = [source for source in sources if source is not None]
            output = node.outputs[0]
            if node in self.convs:
                if node not in self.predictions:
                    numbers[output] = np.arange(unused, unused := unused + len(numbers[output]))
            elif len(known) == len(sources) == 1 and node.op_type in _HOMOGENEOUS:
                numbers[output] = known[0]
            elif len(known) == len(node.inputs) and node.op_type == "Concat" and node.attributes.get_int("axis") == 1:
                numbers[output] = np.concatenate(known)
            elif len(known) == 2 and node.op_type == "Add" and len(known[0]) == len(known[1]):
                numbers[output] = known[0]
                for first, second in zip(known[0].tolist(), known[1].tolist(), strict=True):
                    sets.join(min(sets.find(first), sets.find(second)), max(sets.find(first), sets.find(second)))
            else:
                for number in np.concatenate([[0], *known]).tolist():
                    sets.join(0, number)
        inside = set(self.nodes)
        for value, own in numbers.items():
            for number in () if inside.issuperset(value.consumers()) else own.tolist():
                sets.join(0, number)
        roots = np.array([sets.find(number) for number in range(unused)])
        return {str(value.name): roots[own] for value, own in numbers.items()}


def _is_map(node: ir.Node) -> bool:
    output = node.outputs[0]
    return len(node.outputs) == 1 and output.dtype == ir.DataType.FLOAT and len(output.shape or ()) == 4
