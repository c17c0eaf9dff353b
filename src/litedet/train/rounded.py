"""A trainable twin of a quantized graph: it rounds exactly where the exported file will."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from litedet.core.errors import LitedetError
from litedet.graph.edit import array_of, is_constant
from litedet.graph.integer import MOVERS
from litedet.graph.network import Network
from litedet.quant.plan import Plan
from litedet.quant.rounding import LEVELS, IntegerWeights
from litedet.quant.scheme import Grid, Scheme
from litedet.quant.topology import Topology


def _max_pool(x: Tensor, kernel_shape: list[int], strides: list[int], pads: list[int], **_: Any) -> Tensor:
    top, left, bottom, right = pads
    return functional.max_pool2d(functional.pad(x, (left, right, top, bottom), value=-torch.inf), kernel_shape, strides)


def _slice(x: Tensor, *bounds: np.ndarray) -> Tensor:
    for start, stop, axis, step in zip(*bounds, strict=True):
        x = x[(slice(None),) * axis + (slice(start, stop, step),)]
    return x


_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Flatten": lambda x, axis: x.flatten(axis),
    "Gather": lambda x, indices, axis: x[(slice(None),) * axis + (torch.tensor(indices),)],
    "LeakyRelu": lambda x, alpha: functional.leaky_relu(x, alpha),
    "MaxPool": _max_pool,
    "Mul": torch.mul,
    "Relu": torch.relu,
    "Resize": lambda x, _, scales, **__: functional.interpolate(x, scale_factor=scales[2:].tolist()),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
}


def _round(steps: Tensor) -> Tensor:
    """Rounds, and lets the gradient through as if it had not."""
    return steps + (steps.round() - steps).detach()


class _Rounder(nn.Module):
    """One activation grid, whose scale is learned."""

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.start, self.log_stretch = grid, nn.Parameter(torch.zeros(()))

    @property
    def grid(self) -> Grid:
        return Grid(float(self.start.scale * self.log_stretch.detach().exp()), self.start.zero_point)

    def forward(self, x: Tensor) -> Tensor:
        scale = self.start.scale * self.log_stretch.exp()
        return _round((x / scale).clamp(-self.start.zero_point, 255 - self.start.zero_point)) * scale


class _RoundedConv(nn.Module):
    """Its parameters are counted in steps of their grids, so one learning rate suits every layer."""

    scales: Tensor

    def __init__(self, weights: IntegerWeights, output: Grid, attributes: dict[str, Any]) -> None:
        super().__init__()
        self.steps = nn.Parameter(torch.tensor(weights.values, dtype=torch.float32))
        self.bias_steps = nn.Parameter(torch.tensor(weights.bias / output.scale, dtype=torch.float32))
        self.register_buffer("scales", torch.tensor(weights.scales))
        self._bias_scale = output.scale
        self._geometry = (attributes["strides"], attributes["pads"][:2], attributes["dilations"], attributes["group"])

    def forward(self, x: Tensor) -> Tensor:
        weight = _round(self.steps.clamp(-LEVELS, LEVELS)) * self.scales[:, None, None, None]
        return functional.conv2d(x, weight, self.bias_steps * self._bias_scale, *self._geometry)

    def integers(self) -> IntegerWeights:
        values = self.steps.detach().round().clamp(-LEVELS, LEVELS).to("cpu", torch.int8)
        bias = (self.bias_steps.detach() * self._bias_scale).cpu()
        return IntegerWeights(values.contiguous().numpy(), self.scales.cpu().numpy(), bias.numpy())


@dataclass(frozen=True)
class _Step:
    op: str
    layer: str
    operands: list[str | np.ndarray | None]  # a tensor's name, or a constant
    attributes: dict[str, Any]
    output: str
    rounds: bool


class RoundedNetwork(nn.Module):
    def __init__(self, network: Network, plan: Plan, scheme: Scheme) -> None:
        super().__init__()
        graph, topology = network.model.graph, Topology(network.model.graph)
        shared = topology.scale_groups(whole_heads=scheme.on_soc)
        groups = {name: shared[topology.rectified.get(name, name)] for name in shared}
        distinct = list(dict.fromkeys(groups.values()))
        self._rounder_of = {name: distinct.index(group) for name, group in groups.items()}
        self.rounders = nn.ModuleList(_Rounder(plan.grids[group]) for group in distinct)
        self._input, self._heads = str(topology.input.name), [str(head.name) for head in graph.outputs]
        self.rounders[self._rounder_of[self._input]].requires_grad_(False)  # pixels have their own grid
        self.convs, self._conv_of, self._steps = nn.ModuleList(), {}, []
        for node in graph:
            name, output = str(node.name), str(node.outputs[0].name)
            attributes = {key: attribute.value for key, attribute in node.attributes.items()}
            if name in plan.integers:
                self._conv_of[name] = len(self.convs)
                self.convs.append(_RoundedConv(plan.integers[name], plan.grids[output], attributes))
            elif node.op_type not in _OPERATORS:
                raise LitedetError(f"{network.manifest.model}: --qat does not support its {node.op_type} layer")
            operands = [None if x is None else array_of(x) if is_constant(x) else str(x.name) for x in node.inputs]
            rounds = output in plan.grids and node.op_type not in MOVERS and output not in topology.rectified
            self._steps.append(
                _Step(
                    node.op_type, name, operands[:1] if name in plan.integers else operands, attributes, output, rounds
                )
            )

    def forward(self, images: Tensor) -> list[Tensor]:
        values = {self._input: self.rounders[self._rounder_of[self._input]](images)}
        for step in self._steps:
            operands = [values[x] if isinstance(x, str) else x for x in step.operands]
            if step.layer in self._conv_of:
                result = self.convs[self._conv_of[step.layer]](*operands)
            else:
                result = _OPERATORS[step.op](*operands, **step.attributes)
            values[step.output] = self.rounders[self._rounder_of[step.output]](result) if step.rounds else result
        return [values[name] for name in self._heads]

    def plan(self) -> Plan:
        convs = [conv.integers() for conv in self.convs if isinstance(conv, _RoundedConv)]
        grids = [rounder.grid for rounder in self.rounders if isinstance(rounder, _Rounder)]
        integers = {name: convs[index] for name, index in self._conv_of.items()}
        floats = {name: weights.as_floats() for name, weights in integers.items()}
        return Plan({name: grids[index] for name, index in self._rounder_of.items()}, floats, integers)
