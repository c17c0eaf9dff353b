"""Writing a plan into a float graph as standard QuantizeLinear and DequantizeLinear nodes."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from litedet.graph.edit import Builder, made_by, operand, sole_reader, tidy
from litedet.quant.plan import Plan
from litedet.quant.rounding import IntegerWeights
from litedet.quant.scheme import Grid
from litedet.quant.topology import INTEGER_OPS, activations

PER_CHANNEL_OPSET = 13


def quantized(model: ir.Model, plan: Plan, float_layers: Collection[str] = ()) -> ir.Model:
    """A copy in which all other convolutions, and what lies between them, run on integers. The tail stays float."""
    model = model.clone()
    writer = _Writer(model, plan)
    integer = _integer_nodes(writer.nodes, model.graph.inputs[0], plan.integers.keys() - set(float_layers))
    for node in writer.nodes:
        if node.op_type == "Conv":
            writer.set_weights(node, node in integer)
        elif node.op_type == "Relu" and node in integer and plan.grids[str(operand(node).name)].zero_point == 0:
            node.outputs[0].replace_all_uses_with(operand(node))  # its input's grid already ends at zero
    for value in [model.graph.inputs[0], *(node.outputs[0] for node in writer.nodes)]:
        if value.producer() in integer:
            writer.round(value)
        else:
            writer.round(value, only_for=integer, from_float=True)
    tidy(model)
    return model


def simulated(model: ir.Model, plan: Plan, wide: Collection[str] = ()) -> ir.Model:
    """A float graph that rounds as the device would. The `wide` layers get 16 bits, which count as exact."""
    model = model.clone()
    narrow = {name: weights.as_floats() for name, weights in plan.integers.items() if name not in wide}
    writer = _Writer(model, replace(plan, floats=plan.floats | narrow))
    exact: set[ir.Node] = set()
    for node in writer.nodes:
        writer.set_weights(node, integer=False)
        sources = [source for source in node.predecessors() if source in writer.nodes]
        if node.name in wide or (node.op_type != "Conv" and sources and exact.issuperset(sources)):
            exact.add(node)
    for node in writer.nodes:
        if node not in exact and not sole_reader(node.outputs[0], "Relu"):
            writer.round(node.outputs[0], from_float=True)
    tidy(model)
    return model


def _integer_nodes(nodes: list[ir.Node], images: ir.Value, integer_convs: Collection[str]) -> set[ir.Node]:
    """A node between convolutions is integer when its inputs already are and an integer convolution waits for it."""
    awaited: set[ir.Node] = set()
    for node in reversed(nodes):
        if node.name in integer_convs or (node.op_type != "Conv" and awaited.intersection(node.successors())):
            awaited.add(node)
    integer: set[ir.Node] = set()
    for node in nodes:
        sources = activations(node)
        fed = all(value is images or value.producer() in integer for value in sources)
        supported = node.op_type in INTEGER_OPS and (node.op_type not in ("Add", "Mul") or len(sources) == 2)
        if node.name in integer_convs or (node in awaited and fed and supported):
            integer.add(node)
    return integer


class _Writer:
    """Edits the nodes that the plan knows, in a graph that may hold more."""

    def __init__(self, model: ir.Model, plan: Plan) -> None:
        self.plan, self.add = plan, Builder(model.graph, "int8")
        self.nodes = [node for node in model.graph if node.outputs[0].name in plan.grids]
        self._grids = {node.outputs[0]: plan.grids[str(node.outputs[0].name)] for node in self.nodes}
        self._grids[model.graph.inputs[0]] = plan.grids[str(model.graph.inputs[0].name)]

    def set_weights(self, conv: ir.Node, integer: bool) -> None:
        name = str(conv.name)
        if name in self.plan.floats:
            conv.resize_inputs(3)
            parameters = self._dequantized(self.plan.integers[name], self._grids[operand(conv)]) if integer else None
            for index, value in enumerate(parameters or map(self.add.constant, self.plan.floats[name]), start=1):
                conv.replace_input_with(index, value)

    def _dequantized(self, weights: IntegerWeights, source: Grid) -> tuple[ir.Value, ir.Value]:
        bias_scales = weights.scales * np.float32(source.scale)
        bias = np.rint(weights.bias.astype(np.float64) / bias_scales).clip(-(2**31), 2**31 - 1).astype(np.int32)
        zeros = np.zeros(len(bias), np.int8)
        return (
            self.add("DequantizeLinear", weights.values, weights.scales, zeros, axis=0),
            self.add("DequantizeLinear", bias, bias_scales, zeros.astype(np.int32), axis=0),
        )

    def round(self, value: ir.Value, only_for: Collection[ir.Node] | None = None, from_float: bool = False) -> None:
        """Make every reader of `value`, or just the given ones, see it on its grid."""
        uses = [use for use in value.uses() if only_for is None or use.node in only_for]
        is_output = only_for is None and value.is_graph_output()
        if not uses and not is_output:
            return
        grid, source = self._grids[value], value
        if from_float and _follows_float_conv(value):
            # Changes no value, but without it ONNXRuntime would quantize that convolution's weights by itself.
            source = self.add("Min", value, grid.limits[1])
        scale, zero_point = self.add.constant(grid.scale), self.add.constant(np.uint8(grid.zero_point))
        rounded = self.add("DequantizeLinear", self.add("QuantizeLinear", source, scale, zero_point), scale, zero_point)
        rounded.type, rounded.shape, self._grids[rounded] = value.type, value.shape, grid
        for use in uses:
            use.node.replace_input_with(use.idx, rounded)
        if is_output:
            outputs = self.add.graph.outputs
            outputs[outputs.index(value)] = rounded
        if not any(use.node.outputs[0] in self._grids for use in uses):
            value.name, rounded.name = rounded.name, value.name  # a head's name stays with what the tail reads


def _follows_float_conv(value: ir.Value) -> bool:
    relu = made_by(value, "Relu")
    return made_by(operand(relu) if relu else value, "Conv") is not None
