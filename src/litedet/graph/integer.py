"""From Q/DQ form to operators that work on uint8 directly, which later passes can rearrange."""

import numpy as np
import onnx_ir as ir

from litedet.graph.edit import Builder, array_of, is_constant, made_by, operand, sole_reader, substitute, tidy

# They only move values, so with one scale on both sides they run on the integers as they are.
MOVERS = ("Concat", "MaxPool", "Resize", "Slice")
# Inputs of QLinearConv.
INPUT_SCALE, INPUT_ZERO, WEIGHT, WEIGHT_SCALE, WEIGHT_ZERO, OUTPUT_SCALE, OUTPUT_ZERO, BIAS = range(1, 9)


def fold_quantizers(model: ir.Model) -> None:
    """DQ -> Conv -> Q becomes QLinearConv, and a mover loses the DQ and Q around it."""
    add = Builder(model.graph, "integer")
    for node in list(model.graph):
        quantizer = sole_reader(node.outputs[0], "QuantizeLinear")
        sources = [made_by(x, "DequantizeLinear") for x in node.inputs if x is not None and not is_constant(x)]
        fed = [source for source in sources if source is not None]
        if quantizer is None or not fed or len(fed) < len(sources):
            continue
        if node.op_type == "Conv" and len(fed) == 3:
            operands = [*fed[0].inputs, *fed[1].inputs, *quantizer.inputs[1:], operand(fed[2])]
            substitute(quantizer.outputs[0], add("QLinearConv", *operands, **node.attributes))
        elif node.op_type in MOVERS and all(_same_grid(source, quantizer) for source in fed):
            substitute(quantizer.outputs[0], add.like(node, *map(operand, fed)))
    tidy(model)


def _same_grid(first: ir.Node, second: ir.Node) -> bool:
    return all(np.array_equal(array_of(operand(first, i)), array_of(operand(second, i))) for i in (1, 2))


def weight_of(conv: ir.Node) -> np.ndarray:
    return array_of(operand(conv, WEIGHT if conv.op_type == "QLinearConv" else 1))
