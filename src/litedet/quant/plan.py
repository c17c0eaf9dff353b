"""From calibration statistics to every number that an INT8 graph needs."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from onnxruntime.quantization.quant_utils import compute_scale_zp

from litedet.core.manifest import Manifest
from litedet.graph.edit import operand, static_shape
from litedet.graph.network import Network
from litedet.quant import rounding
from litedet.quant.rounding import IntegerWeights
from litedet.quant.statistics import PatchMoments, Statistics
from litedet.quant.topology import Topology, conv_parameters

# Below this logit a score is under 0.001, the lowest that anyone evaluates at; above the other it is 0.999.
_SCORE_LOGITS = (-7.5, 7.0)
_CENTRE_OFFSETS = (-2.5, 3.5)  # cells; training assigns no farther ones
_SILU_FLOOR = -6.5  # from here down SiLU is zero to within 1%
_WEAKEST_CHANNEL = 0.05  # of its tensor's typical one: a channel that calibration never woke may wake later
_LARGEST_BIAS = 2**30

Range = tuple[float, float]


@dataclass(frozen=True)
class Grid:
    """uint8 steps of an activation: value = (integer - zero_point) * scale."""

    scale: float
    zero_point: int

    @property
    def limits(self) -> Range:
        return -self.zero_point * self.scale, (255 - self.zero_point) * self.scale

    @staticmethod
    def covering(low: float, high: float, symmetric: bool = False) -> "Grid":
        bounds = (np.array(x, dtype) for x, dtype in ((low, "f4"), (high, "f4"), (0, "u1"), (255, "u1")))
        zero_point, scale = compute_scale_zp(*bounds, symmetric=symmetric and low < 0, min_real_range=1e-6)
        return Grid(float(scale), int(zero_point))


@dataclass(frozen=True)
class Tuning:
    equalization: float  # 0 leaves channels as they are; 1 gives each the whole range
    reach: float  # where a range ends, from a typical image's extreme (0) to the record (1)


@dataclass(frozen=True)
class Plan:
    """Keyed by the names of the float graph's tensors and convolutions."""

    grids: dict[str, Grid]
    floats: dict[str, tuple[np.ndarray, np.ndarray]]  # equalized weight and bias, for a layer that stays float
    integers: dict[str, IntegerWeights]


def make_plan(network: Network, statistics: Statistics, tuning: Tuning, compensate: bool = True) -> Plan:
    topology = Topology(network.model.graph)
    reaches = {name: extremes.reach(tuning.reach) for name, extremes in statistics.extremes.items()}
    factors = _channel_factors(topology, reaches, tuning.equalization)
    ranges = tensor_ranges(topology, {name: reach * factors[name] for name, reach in reaches.items()}, network.manifest)
    ranges |= _prediction_ranges(topology, ranges, network)
    grids = {name: Grid.covering(*span) for name, span in shared_ranges(topology, ranges).items()}
    floats, integers = {}, {}
    for conv in topology.convs:
        name, source = str(conv.name), str(operand(conv).name)
        weight, bias = conv_parameters(conv)
        before = factors[source].reshape(conv.attributes.get_int("group", 1), -1)
        after = factors[str(conv.outputs[0].name)]
        gains = after[:, None] / before.repeat(len(weight) // len(before), axis=0)
        floats[name] = (weight * gains[:, :, None, None].astype(np.float32), (bias * after).astype(np.float32))
        before = before.repeat(weight[0, 0].size, axis=1)
        integers[name] = _to_integers(*floats[name], grids[source], statistics.moments.get(name), before, compensate)
    return Plan(grids, floats, integers)


def _channel_factors(topology: Topology, reaches: dict[str, np.ndarray], strength: float) -> dict[str, np.ndarray]:
    """Cross-layer equalization: factors that bring every channel towards the same range."""
    groups = topology.channel_groups()
    extents = np.zeros(1 + max(numbers.max() for numbers in groups.values()))
    typical = np.ones_like(extents)
    for name, reach in reaches.items():
        if name not in topology.rectified:
            np.maximum.at(extents, groups[name], reach.max(axis=0))
    for conv in topology.convs:
        numbers = groups[str(conv.outputs[0].name)]
        typical[numbers] = np.quantile(extents[numbers], 0.9) + 1e-6
    typical[0] = 1
    factors = (typical / np.maximum(extents, _WEAKEST_CHANNEL * typical)) ** strength / typical
    factors[0] = 1
    return {name: factors[numbers] for name, numbers in groups.items()}


def tensor_ranges(topology: Topology, reaches: dict[str, np.ndarray], manifest: Manifest) -> dict[str, Range]:
    """Each tensor's range, less what the operator that follows it would discard."""
    ranges = {name: (-float(reach[0].max()), float(reach[1].max())) for name, reach in reaches.items()}
    mean, scale = np.array(manifest.preprocess.mean), np.array(manifest.preprocess.scale)
    pixels = ranges[str(topology.input.name)] = (float((-mean * scale).min()), float(((255 - mean) * scale).max()))
    for node in topology.nodes:
        output = node.outputs[0]
        name, readers = str(output.name), sorted(reader.op_type for reader in output.consumers())
        if node.op_type == "Sigmoid":
            ranges[name] = (0.0, 1.0)
        elif node.op_type == "Slice" and operand(node) is topology.input:
            ranges[name] = pixels
        elif readers == ["Mul", "Sigmoid"]:
            ranges[name] = (max(ranges[name][0], _SILU_FLOOR), ranges[name][1])
    return ranges


def shared_ranges(topology: Topology, ranges: dict[str, Range]) -> dict[str, Range]:
    """Ranges widened so that Concat, MaxPool and Resize requantize nothing, and ReLU is the clamp before it."""
    groups = topology.scale_groups()
    members = defaultdict(list)
    for name, group in groups.items():
        members[group].append(ranges[name])
    spans = {group: (min(low for low, _ in own), max(high for _, high in own)) for group, own in members.items()}
    return {name: spans[groups[topology.rectified.get(name, name)]] for name in groups}


def _prediction_ranges(topology: Topology, seen: dict[str, Range], network: Network) -> dict[str, Range]:
    """Ranges cut to the logits that matter, and wide enough for a box that fills the frame even if none was seen."""
    manifest, ranges = network.manifest, {}
    for output, head in zip(network.model.graph.outputs, manifest.heads, strict=True):
        joiner = output.producer()
        parts = joiner.inputs if joiner is not None and joiner.op_type == "Concat" else [output]
        largest = math.log(max(manifest.input_size) / min(min(anchor) for anchor in head.anchors)) + 0.1
        first = 0
        for part in filter(None, parts):
            roles = np.arange(first, first := first + static_shape(part)[1]) % manifest.row_width
            if part.producer() in topology.predictions and manifest.box_coding != "yolov1":
                top = min(max(seen[str(part.name)][1] + 0.5, 3.0), _SCORE_LOGITS[1])
                spans = [(_SCORE_LOGITS[0], top)] if roles.max() >= 4 else []
                spans += [(_CENTRE_OFFSETS[0], max(largest, _CENTRE_OFFSETS[1]))] if roles.min() < 4 else []
                ranges[str(part.name)] = (min(low for low, _ in spans), max(high for _, high in spans))
    return ranges


def bias_safe(scales: np.ndarray, bias: np.ndarray, source: Grid) -> np.ndarray:
    """Scales no finer than lets the bias fit its 32 bits."""
    return np.maximum(scales, np.abs(bias) / (source.scale * _LARGEST_BIAS) + 1e-12).astype(np.float32)


def corrected(
    weight: np.ndarray, bias: np.ndarray, values: np.ndarray, scales: np.ndarray, mean: np.ndarray | None
) -> IntegerWeights:
    """The rounded layer, with a bias that takes back the mean shift on patches whose mean is `mean` [G, K]."""
    if mean is not None:
        errors = weight.reshape(values.shape) - values * scales[:, None]
        bias = bias + np.einsum("gok,gk->go", errors.reshape(len(mean), -1, mean.shape[1]), mean).ravel()
    return IntegerWeights(values.astype(np.int8).reshape(weight.shape), scales, bias.astype(np.float32))


def _to_integers(
    weight: np.ndarray,
    bias: np.ndarray,
    source: Grid,
    moments: PatchMoments | None,
    factors: np.ndarray,
    compensate: bool,
) -> IntegerWeights:
    """`factors` [G, K] are what equalization did to the patches since `moments` were taken."""
    pairs = rounding.neighbours(weight.shape, len(factors))
    scales = bias_safe(rounding.channel_scales(weight, pairs), bias, source)
    steps = weight.reshape(len(weight), -1) / scales[:, None]
    covariance = moments.covariance if moments and compensate else None
    if covariance is None:
        values = rounding.round_nearest(steps, pairs)
    else:
        values = rounding.round_compensating(steps, covariance * factors[:, :, None] * factors[:, None, :], pairs)
    return corrected(weight, bias, values, scales, moments.mean * factors if moments else None)
