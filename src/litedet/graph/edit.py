"""Small tools for reading and extending graphs."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

# Opsets from which `axes` is an input rather than an attribute.
_AXES_AS_INPUT = {"Unsqueeze": 13, "Squeeze": 13, "ReduceSum": 13, "ReduceMax": 18, "ReduceMin": 18}
Operand = ir.Value | np.ndarray | np.generic | Sequence[Any] | float | None


class Builder:
    """Appends nodes to a graph, under unique names that start with `prefix`. Plain operands become constants."""

    def __init__(self, graph: ir.Graph, prefix: str) -> None:
        self.graph = graph
        taken = {*graph.initializers, *(node.name for node in graph), *(v.name for n in graph for v in n.outputs)}
        self._numbers = (number for number in itertools.count() if f"{prefix}/{number}" not in taken)
        self._prefix = prefix

    def _name(self) -> str:
        return f"{self._prefix}/{next(self._numbers)}"

    def constant(self, value: Operand, name: str | None = None) -> ir.Value:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        name = name or self._name()
        result = ir.val(name, const_value=ir.tensor(array, name=name))
        self.graph.register_initializer(result)
        return result

    def node(self, op: str, *operands: Operand, outputs: int = 1, **attributes: Any) -> Sequence[ir.Value]:
        if op in _AXES_AS_INPUT and self.graph.opset_imports[""] >= _AXES_AS_INPUT[op]:
            operands = (*operands, attributes.pop("axes"))
        inputs = [x if x is None or isinstance(x, ir.Value) else self.constant(x) for x in operands]
        results = [ir.val(self._name()) for _ in range(outputs)]
        self.graph.append(ir.node(op, inputs, attributes, outputs=results, name=results[0].name))
        return results

    def __call__(self, op: str, *operands: Operand, **attributes: Any) -> ir.Value:
        return self.node(op, *operands, **attributes)[0]

    def slice(self, value: ir.Value, start: int, stop: int | ir.Value | None, axis: int) -> ir.Value:
        end = stop if isinstance(stop, ir.Value) else [np.iinfo(np.int64).max if stop is None else stop]
        return self("Slice", value, [start], end, [axis])

    def channels_last(self, value: ir.Value) -> ir.Value:
        """Free beside an integer kernel, where ONNXRuntime already holds the tensor this way."""
        return self("Transpose", value, perm=[0, 2, 3, 1])

    def channels_first(self, value: ir.Value) -> ir.Value:
        return self("Transpose", value, perm=[0, 3, 1, 2])

    def like(self, node: ir.Node, *operands: Operand, **changes: Any) -> ir.Value:
        """A twin of `node` whose first operands, and the given attributes, are replaced."""
        return self(node.op_type, *operands, *node.inputs[len(operands) :], **{**node.attributes, **changes})


def operand(node: ir.Node, index: int = 0) -> ir.Value:
    value = node.inputs[index]
    assert value is not None, f"{node.name} lacks input {index}"
    return value


def array_of(value: ir.Value) -> np.ndarray:
    tensor = ir.convenience.get_const_tensor(value)
    assert tensor is not None, f"{value.name} is not a constant"
    return tensor.numpy()


def is_constant(value: ir.Value | None) -> bool:
    return value is not None and ir.convenience.get_const_tensor(value) is not None


def static_shape(value: ir.Value) -> tuple[int, ...]:
    assert value.shape is not None, f"{value.name} has no shape"
    return value.shape.numpy()


def made_by(value: ir.Value, op: str) -> ir.Node | None:
    """The node that computes `value`, if it is of this kind."""
    node = value.producer()
    return node if node is not None and node.op_type == op else None


def sole_reader(value: ir.Value, *ops: str) -> ir.Node | None:
    """The node that reads `value`, if nothing else does and it is of one of these kinds."""
    readers = value.consumers()
    return readers[0] if len(readers) == 1 and readers[0].op_type in ops and not value.is_graph_output() else None


def ancestors(values: Iterable[ir.Value]) -> set[ir.Node]:
    """Every node that these values are computed from."""
    found: set[ir.Node] = set()
    pending = [node for value in values if (node := value.producer())]
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += node.predecessors()
    return found


def set_outputs(model: ir.Model, outputs: Iterable[ir.Value]) -> None:
    """Make these the graph's outputs and drop all that they do not need."""
    outputs = list(outputs)
    model.graph.outputs.clear()
    model.graph.outputs.extend(outputs)
    tidy(model)


def declare(value: ir.Value, name: str, shape: Sequence[int | str], dtype: ir.DataType = ir.DataType.FLOAT) -> ir.Value:
    value.name, value.dtype, value.shape = name, dtype, ir.Shape(shape)
    return value


def tidy(model: ir.Model) -> None:
    model.graph.sort()
    passes.RemoveUnusedNodesPass()(model)


def substitute(old: ir.Value, new: ir.Value) -> None:
    """Let `new`, which holds the same values, stand wherever `old` stood."""
    new.type, new.shape = old.type, old.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def forget_shapes(model: ir.Model) -> None:
    for node in model.graph:
        for value in node.outputs:
            value.shape = None
