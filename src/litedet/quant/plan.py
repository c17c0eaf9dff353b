"""From calibration statistics to every number that an INT8 graph needs."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from litedet.core.manifest import Manifest
from litedet.graph.edit import operand, static_shape
from litedet.graph.integer import MOVERS
from litedet.graph.network import Network
from litedet.quant import rounding
from litedet.quant.rounding import IntegerWeights
from litedet.quant.scheme import CPU_SCHEME, Grid, Range, Scheme
from litedet.quant.statistics import PatchMoments, Statistics
from litedet.quant.topology import Topology, conv_parameters

# Below this logit a score is under 0.001, the lowest that anyone evaluates at; above the other it is 0.999.
_SCORE_LOGITS = (-7.5, 7.0)
_CENTRE_OFFSETS = (-2.5, 3.5)  # cells; training assigns no farther ones
_SILU_FLOOR = -6.5  # from here down SiLU is zero to within 0.01
_WEAKEST_CHANNEL = 0.05  # of its tensor's typical one: a channel that calibration never woke may wake later
_LARGEST_BIAS = 2**30
_EARLY_STRIDE = 4


@dataclass(frozen=True)
class Tuning:
    equalization: float  # 0 leaves a layer's channels in proportion; 1 gives each the whole range
    reach: float  # where a range ends, from a typical image's extreme (0) to the record (1)
    plain: bool = False  # as a compiler that is handed the float file does it: no rescaling, no cut logits, 8 full bits
    early: "Tuning | None" = None  # for the fine maps near the input, whose extremes are stray edges, not objects

    def at(self, tensor: ir.Value, topology: Topology) -> "Tuning":
        stride = static_shape(topology.input)[3] / static_shape(tensor)[3]
        return self.early if self.early and stride <= _EARLY_STRIDE else self


@dataclass(frozen=True)
class Plan:
    """Keyed by the names of the float graph's tensors and convolutions."""

    grids: dict[str, Grid]
    floats: dict[str, tuple[np.ndarray, np.ndarray]]  # equalized weight and bias, for a layer that stays float
    integers: dict[str, IntegerWeights]


def make_plan(
    network: Network, statistics: Statistics, tuning: Tuning, scheme: Scheme = CPU_SCHEME, compensate: bool = True
) -> Plan:
    topology = Topology(network.model.graph)
    reaches = {
        str(x.name): statistics.extremes[str(x.name)].reach(tuning.at(x, topology).reach) for x in topology.tensors
    }
    factors = _channel_factors(topology, reaches, tuning)
    ranges = _tensor_ranges(
        topology, {name: reach * factors[name] for name, reach in reaches.items()}, network.manifest
    )
    if not tuning.plain:
        ranges |= _prediction_ranges(topology, ranges, network)
    grids = scheme.grids(topology, _shared_ranges(topology, ranges, scheme))
    floats, integers = {}, {}
    for conv in topology.convs:
        name, source, groups = str(conv.name), str(operand(conv).name), conv.attributes.get_int("group", 1)
        weight, bias = conv_parameters(conv)
        before, after = factors[source].reshape(groups, -1), factors[str(conv.outputs[0].name)]
        gains = after[:, None] / before.repeat(len(weight) // groups, axis=0)
        weight, bias = floats[name] = weight * gains[:, :, None, None].astype("f4"), (bias * after).astype("f4")
        pairs = None if tuning.plain else rounding.neighbours(weight.shape, groups)
        fitting_bias = np.abs(bias) / (grids[source].scale * _LARGEST_BIAS) + 1e-12
        scales = scheme.weight_scales(np.maximum(rounding.channel_scales(weight, pairs), fitting_bias)).astype("f4")
        patch_factors = before.repeat(weight[0, 0].size, axis=1)
        integers[name] = _rounded(weight, bias, scales, pairs, statistics.moments.get(name), patch_factors, compensate)
    return Plan(grids, floats, integers)


def _channel_factors(topology: Topology, reaches: dict[str, np.ndarray], tuning: Tuning) -> dict[str, np.ndarray]:
    """Cross-layer equalization: factors that bring every channel towards the same range."""
    groups = topology.channel_groups()
    extents = np.zeros(1 + max(numbers.max() for numbers in groups.values()))
    typical, strength = np.ones_like(extents), np.zeros_like(extents)
    for name, reach in reaches.items():
        if name not in topology.rectified:
            np.maximum.at(extents, groups[name], reach.max(axis=0))
    for conv in topology.convs:
        numbers = groups[str(conv.outputs[0].name)]
        typical[numbers] = np.quantile(extents[numbers], 0.9) + 1e-6
        strength[numbers] = tuning.at(conv.outputs[0], topology).equalization
    factors = (typical / np.maximum(extents, _WEAKEST_CHANNEL * typical)) ** strength / typical
    factors[: len(factors) if tuning.plain else 1] = 1
    return {name: factors[numbers] for name, numbers in groups.items()}


def _tensor_ranges(topology: Topology, reaches: dict[str, np.ndarray], manifest: Manifest) -> dict[str, Range]:
    """Each tensor's range, less what the operator that follows it would discard."""
    ranges = {name: (-float(reach[0].max()), float(reach[1].max())) for name, reach in reaches.items()}
    mean, scale = np.array(manifest.preprocess.mean), np.array(manifest.preprocess.scale)
    ranges[str(topology.input.name)] = (float((-mean * scale).min()), float(((255 - mean) * scale).max()))
    for node in topology.nodes:
        output, sources = node.outputs[0], [ranges[str(x.name)] for x in node.inputs if x and x.name in ranges]
        name, readers = str(output.name), sorted(reader.op_type for reader in output.consumers())
        if node.op_type == "Sigmoid":
            ranges[name] = (0.0, 1.0)
        elif node.op_type in MOVERS and sources:
            ranges[name] = _union(sources)
        elif readers == ["Mul", "Sigmoid"]:
            ranges[name] = (max(ranges[name][0], _SILU_FLOOR), ranges[name][1])
    return ranges


def _shared_ranges(topology: Topology, ranges: dict[str, Range], scheme: Scheme) -> dict[str, Range]:
    """Ranges widened so that Concat, MaxPool and Resize requantize nothing, and ReLU is the clamp before it."""
    groups = topology.scale_groups(whole_heads=scheme.on_soc)
    members = defaultdict(list)
    for name, group in groups.items():
        members[group].append(ranges[name])
    return {name: _union(members[groups[topology.rectified.get(name, name)]]) for name in groups}


def _union(ranges: list[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _prediction_ranges(topology: Topology, seen: dict[str, Range], network: Network) -> dict[str, Range]:
    """Ranges cut to the logits that matter, and wide enough for a box that fills the frame even if none was seen."""
    manifest, ranges = network.manifest, {}
    for convs, head in zip(topology.heads, manifest.heads, strict=True) if manifest.box_coding != "yolov1" else ():
        largest = math.log(max(manifest.input_size) / min(min(anchor) for anchor in head.anchors)) + 0.1
        first = 0
        for part in (conv.outputs[0] for conv in convs):
            roles = np.arange(first, first := first + static_shape(part)[1]) % manifest.row_width
            top = min(max(seen[str(part.name)][1] + 0.5, 3.0), _SCORE_LOGITS[1])
            spans = [(_SCORE_LOGITS[0], top)] if roles.max() >= 4 else []
            spans += [(_CENTRE_OFFSETS[0], max(largest, _CENTRE_OFFSETS[1]))] if roles.min() < 4 else []
            ranges[str(part.name)] = _union(spans)
    return ranges


def _rounded(
    weight: np.ndarray,
    bias: np.ndarray,
    scales: np.ndarray,
    pairs: np.ndarray | None,
    moments: PatchMoments | None,
    factors: np.ndarray,
    compensate: bool,
) -> IntegerWeights:
    """`factors` [G, K] are what equalization did to the patches since `moments` were taken."""
    steps = weight.reshape(len(weight), -1) / scales[:, None]
    covariance = moments.covariance if moments and compensate else None
    if covariance is None:
        values = rounding.round_nearest(steps, pairs)
    else:
        values = rounding.round_compensating(steps, covariance * factors[:, :, None] * factors[:, None, :], pairs)
    if moments:  # the bias takes back the mean shift
        errors = ((steps - values) * scales[:, None]).reshape(len(factors), -1, factors.shape[1])
        bias = bias + np.einsum("gok,gk->go", errors, moments.mean * factors).ravel().astype("f4")
    return IntegerWeights(values.astype(np.int8).reshape(weight.shape), scales, bias)
