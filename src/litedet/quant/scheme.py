"""The grids that a CPU or a TI SoC can put values on."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnxruntime.quantization.quant_utils import compute_scale_zp

from litedet.core.targets import Target
from litedet.quant.topology import Topology

Range = tuple[float, float]
_TAKE_ZERO_POINTS = ("Conv", "Concat", "Add", "Relu")  # on TI's SoCs


@dataclass(frozen=True)
class Grid:
    """uint8 steps of an activation: value = (integer - zero_point) * scale."""

    scale: float
    zero_point: int

    @property
    def limits(self) -> Range:
        return -self.zero_point * self.scale, (255 - self.zero_point) * self.scale


@dataclass(frozen=True)
class Scheme:
    on_soc: bool = False
    per_channel: bool = True  # with asymmetric activations; else everything is symmetric and per tensor
    power_of_two: bool = False

    def __str__(self) -> str:
        if self.per_channel:
            return "asymmetric, per channel"
        return "symmetric, per tensor" + ", power-of-two scales" * self.power_of_two

    def grids(self, topology: Topology, ranges: dict[str, Range]) -> dict[str, Grid]:
        """Tensors that share a scale must have one range already."""
        groups = topology.scale_groups()
        symmetric = {groups[str(value.name)] for value in topology.tensors if self._is_symmetric(value, topology)}
        grids = {}
        for name, (low, high) in ranges.items():
            # Symmetric does not mean signed: a tensor with no negative values keeps all 256 steps.
            bounds = (np.array(x, dtype) for x, dtype in ((low, "f4"), (high, "f4"), (0, "u1"), (255, "u1")))
            zero_point, scale = compute_scale_zp(*bounds, groups[name] in symmetric and low < 0, min_real_range=1e-6)
            grids[name] = Grid(self._step(float(scale)), int(zero_point))
        return grids

    def _is_symmetric(self, value: ir.Value, topology: Topology) -> bool:
        if not self.on_soc:
            return False
        at_an_end = value is topology.input or value.producer() in topology.predictions
        return at_an_end or not self.per_channel or any(r.op_type not in _TAKE_ZERO_POINTS for r in value.consumers())

    def weight_scales(self, finest: np.ndarray) -> np.ndarray:
        """From the finest step that each filter allows."""
        return finest if self.per_channel else np.full_like(finest, self._step(float(finest.max()) + 1e-12))

    def _step(self, scale: float) -> float:
        return 2.0 ** math.ceil(math.log2(scale) - 1e-6) if self.power_of_two else scale


CPU_SCHEME = Scheme()


def schemes_of(target: Target) -> list[Scheme]:
    """The first is the one that the compile options ask for."""
    usual = Scheme(target.is_ti, target.per_channel)
    return [usual] if target.per_channel else [usual, Scheme(True, per_channel=False, power_of_two=True)]
