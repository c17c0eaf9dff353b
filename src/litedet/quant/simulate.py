"""TI's quantization schemes, simulated in float. Their rounding and clipping are undocumented, so it is an estimate."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx_ir as ir

from litedet.core.console import track
from litedet.core.targets import Target
from litedet.graph.edit import ancestors, operand, sole_reader, tidy
from litedet.graph.io import save_graph
from litedet.graph.network import Network
from litedet.quant import rounding
from litedet.quant.budget import Budget, Verdict, fewest
from litedet.quant.calibration import Calibration
from litedet.quant.plan import Grid, Plan, bias_safe, corrected, shared_ranges, tensor_ranges
from litedet.quant.qdq import Writer
from litedet.quant.quantize import Source
from litedet.quant.statistics import Statistics
from litedet.quant.topology import Topology, conv_parameters

_REACH = 0.7  # stands for TI's removal of outliers
_TAKE_ZERO_POINTS = ("Conv", "Concat", "Add", "Relu")


@dataclass(frozen=True)
class Scheme:
    per_channel: bool
    power_of_two: bool = False

    def __str__(self) -> str:
        if self.per_channel:
            return "asymmetric, per channel"
        return "symmetric, per tensor" + ", power-of-two scales" * self.power_of_two

    def step(self, scale: float) -> float:
        return 2.0 ** math.ceil(math.log2(scale) - 1e-6) if self.power_of_two else scale


def schemes_of(target: Target) -> list[Scheme]:
    """The first is the one that the compile options ask for."""
    return [Scheme(True)] if target.per_channel else [Scheme(False), Scheme(False, power_of_two=True)]


@dataclass(frozen=True)
class Simulation:
    scheme: Scheme
    eight_bit: Verdict  # with every layer at 8 bits
    sixteen_bit: list[str]  # the smallest list found that meets the budget, as tensor names
    mixed: Verdict


def device_plan(network: Network, statistics: Statistics, scheme: Scheme) -> Plan:
    """What TI's calibration does with the float model: clipped ranges, nearest rounding and bias correction."""
    topology = Topology(network.model.graph)
    reaches = {name: extremes.reach(_REACH) for name, extremes in statistics.extremes.items()}
    ranges = shared_ranges(topology, tensor_ranges(topology, reaches, network.manifest))
    grids = device_grids(network, ranges, scheme)
    floats = {str(conv.name): conv_parameters(conv) for conv in topology.convs}
    integers = {}
    for conv in topology.convs:
        weight, bias = floats[name := str(conv.name)]
        scales = rounding.channel_scales(weight, None)
        scales = scales if scheme.per_channel else np.full_like(scales, scheme.step(float(scales.max()) + 1e-12))
        scales = bias_safe(scales, bias, grids[str(operand(conv).name)])
        values = rounding.round_nearest(weight.reshape(len(weight), -1) / scales[:, None], None)
        integers[name] = corrected(weight, bias, values, scales, statistics.moments[name].mean)
    return Plan(grids, floats, integers)


def device_grids(network: Network, ranges: dict[str, tuple[float, float]], scheme: Scheme) -> dict[str, Grid]:
    topology, ranges = Topology(network.model.graph), dict(ranges)
    for convs in head_convs(network):  # the Concat that joins them has one scale
        names = [str(conv.outputs[0].name) for conv in convs]
        ranges |= dict.fromkeys(names, (min(ranges[n][0] for n in names), max(ranges[n][1] for n in names)))
    grids = {}
    for value in topology.tensors:
        takes_zero_point = all(
            reader in topology.nodes and reader.op_type in _TAKE_ZERO_POINTS for reader in value.consumers()
        )
        asymmetric = (
            scheme.per_channel and takes_zero_point and value is not topology.input and not value.is_graph_output()
        )
        grid = Grid.covering(*ranges[str(value.name)], symmetric=not asymmetric)
        grids[str(value.name)] = replace(grid, scale=scheme.step(grid.scale))
    return grids


def head_convs(network: Network) -> list[list[ir.Node]]:
    """The prediction convolutions of each head."""
    predictions = Topology(network.model.graph).predictions
    return [[conv for conv in predictions if conv in ancestors([head])] for head in network.model.graph.outputs]


def simulated(model: ir.Model, plan: Plan, wide: Collection[str] = ()) -> ir.Model:
    """A float graph that rounds as the device would. The `wide` layers get 16 bits, which count as exact."""
    model = model.clone()
    narrow = {name: weights.as_floats() for name, weights in plan.integers.items() if name not in wide}
    writer, exact = Writer(model, replace(plan, floats=plan.floats | narrow)), set()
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


def simulate(
    source: Source, calibration: Calibration, budget: Budget, scheme: Scheme, scratch: Path, plan: Plan | None = None
) -> Simulation:
    chosen, network = plan or device_plan(source.network, calibration.statistics, scheme), source.network

    @cache
    def attempt(units: tuple[tuple[str, ...], ...]) -> Verdict:
        save_graph(simulated(source.whole, chosen, sum(units, ())), scratch)
        return budget.judge(scratch)

    if (plain := attempt(())).miss is None:
        return Simulation(scheme, plain, [], plain)
    # A 16-bit Concat pulls all its inputs along, so the predictions of one head go together.
    units = [tuple(str(conv.name) for conv in convs) for convs in head_convs(network)]
    units += [(name,) for name in chosen.integers if name not in sum(units, ())]
    errors = {
        unit: calibration.probe.difference(simulated(network.model, chosen, chosen.integers.keys() - unit)).total
        for unit in track(units, f"Ranking layers ({scheme})")
    }
    ranked = tuple(sorted(units, key=errors.__getitem__, reverse=True))
    ranked = ranked[: fewest(lambda count: attempt(ranked[:count]).miss is None, len(ranked))]
    tensors = [str(node.outputs[0].name) for node in source.whole.graph if node.name in sum(ranked, ())]
    return Simulation(scheme, plain, tensors, attempt(ranked))
