"""The gate: two tiny integer convolutions on a head's stem that say where objects may be."""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from litedet.graph.edit import Builder, static_shape

_LOGIT_STEP, _LOGIT_ZERO = 1 / 16, 224  # logits from -14 to 2: past any threshold at either end
_LEVELS = 63  # so that no pair of products saturates on any CPU


@dataclass(frozen=True)
class Gate:
    """Its output is compared with the score threshold as if it were objectness, so the two move together."""

    input_zero: int
    squeeze: np.ndarray  # [hidden, C, 1, 1], on the stem's integers less their zero point
    squeeze_bias: np.ndarray
    hidden_limit: float
    vote: np.ndarray  # [1, hidden, 3, 3]
    vote_bias: float

    def shifted(self, logits: float) -> "Gate":
        """The gate, that much more open."""
        return replace(self, vote_bias=self.vote_bias + logits)

    def logits(self, add: Builder, stem: ir.Value) -> ir.Value:
        zero = np.uint8(self.input_zero)
        step, output = self.hidden_limit / 255, (_LOGIT_STEP, np.uint8(_LOGIT_ZERO))
        hidden = _conv(add, stem, (1.0, zero), self.squeeze, self.squeeze_bias, (step, np.uint8(0)))
        votes = _conv(add, hidden, (step, np.uint8(0)), self.vote, np.array([self.vote_bias]), output)
        return add("DequantizeLinear", votes, *output)


_Grid = tuple[float, np.uint8]


def _conv(
    add: Builder, source: ir.Value, before: _Grid, weight: np.ndarray, bias: np.ndarray, after: _Grid
) -> ir.Value:
    scales = np.maximum(np.abs(weight).max(axis=(1, 2, 3)) / _LEVELS, np.abs(bias) / before[0] / 2**30) + 1e-12
    values = np.rint(weight / scales[:, None, None, None]).astype(np.int8)
    operands = (
        *before,
        values,
        scales,
        np.zeros(len(bias), np.int8),
        *after,
        np.rint(bias / scales / before[0]).astype("i4"),
    )
    result = add("QLinearConv", source, *operands, pads=[weight.shape[2] // 2] * 4)
    result.dtype, result.shape = ir.DataType.UINT8, ir.Shape([1, len(bias), *static_shape(source)[2:]])
    return result
