"""From a float ONNX detector to an INT8 one that is within its accuracy budget."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import onnx_ir as ir

from litedet.core.console import track
from litedet.core.errors import LitedetError
from litedet.core.manifest import Manifest
from litedet.graph.io import save_graph, set_opset
from litedet.graph.network import Network, cut_network, load_detector_graph, normalise, with_batch
from litedet.quant.budget import Budget, Verdict, fewest
from litedet.quant.calibration import Calibration, generated_frame
from litedet.quant.compare import Reference
from litedet.quant.plan import Plan, Tuning, make_plan
from litedet.quant.qdq import PER_CHANNEL_OPSET, quantized, simulated
from litedet.quant.scheme import CPU_SCHEME, Scheme
from litedet.quant.statistics import Statistics, gather_statistics
from litedet.runtime.preprocess import to_tensor

log = logging.getLogger(__name__)

# The more channels are equalized, the more of them come near the end of the range, so the more room it needs.
TUNINGS = (Tuning(0.55, 1.25), Tuning(0.0, 0.4), Tuning(0.3, 1.0), Tuning(0.75, 1.5))
EARLY_TUNINGS = (Tuning(0.6, 0.2), Tuning(1.0, 0.0), Tuning(1.0, 0.5), Tuning(0.5, 1.0))


@dataclass(frozen=True)
class Source:
    """A float detector, ready to be quantized. The whole graph and its network name their nodes alike."""

    path: Path
    whole: ir.Model
    network: Network

    @staticmethod
    def load(path: Path, classes: Path | None = None) -> "Source":
        model, manifest = load_detector_graph(path, classes)
        if any(
            node.op_type.startswith(("Quantize", "Dequantize", "QLinear", "DynamicQuantize")) for node in model.graph
        ):
            raise LitedetError(f"{path}: is quantized already; give the float file")
        if model.graph.inputs[0].dtype != ir.DataType.FLOAT:
            raise LitedetError(f"{path}: its input is {model.graph.inputs[0].dtype}; give the float32 file")
        model = normalise(set_opset(model, PER_CHANNEL_OPSET))
        return Source(path, model, cut_network(model, manifest, path))

    @property
    def manifest(self) -> Manifest:
        return self.network.manifest


@dataclass(frozen=True)
class Quantization:
    plan: Plan
    float_layers: list[str]  # the most sensitive first
    verdict: Verdict

    def network(self, source: Source) -> Network:
        return Network(quantized(source.network.model, self.plan, self.float_layers), source.manifest)


def upgraded(network: Network) -> Network:
    """The network at an opset that has per-channel weights."""
    model = normalise(set_opset(network.model, PER_CHANNEL_OPSET))
    return Network(with_batch(model, 1, network.manifest), network.manifest)


def tuned_plan(
    network: Network,
    statistics: Statistics,
    probe: Reference,
    scheme: Scheme = CPU_SCHEME,
    spared: Collection[str] = (),
) -> Plan:
    """The plan whose ranges give the least output error: chosen for the early layers, then for the others."""

    @cache
    def error(tuning: Tuning) -> float:
        plan = make_plan(network, statistics, tuning, scheme, compensate=False)
        # Compensation will remove most of the error of per-channel weights, which here would only add noise.
        plan = replace(plan, integers={}) if scheme.per_channel else plan
        return probe.difference(simulated(network.model, plan, spared)).total

    early = min((replace(TUNINGS[0], early=early) for early in EARLY_TUNINGS), key=error).early
    return make_plan(network, statistics, min((replace(deep, early=early) for deep in TUNINGS), key=error), scheme)


def quantize_within(
    source: Source, calibration: Calibration, budget: Budget, output: Path, plan: Plan | None = None
) -> Quantization:
    """Write `output` with as few float layers as meet the budget; at least half must be integer."""
    chosen = plan or tuned_plan(source.network, calibration.statistics, calibration.probe)

    @cache
    def attempt(spared: tuple[str, ...]) -> Verdict:
        save_graph(quantized(source.whole, chosen, spared), output)
        return budget.judge(output)

    if (verdict := attempt(())).miss is None:
        return Quantization(chosen, [], verdict)
    log.info("With every convolution integer, %s; ranking the layers by sensitivity", verdict.miss)
    ranked = _by_sensitivity(source.network, chosen, calibration.probe)
    most = len(ranked) // 2
    # The ranges were chosen while the worst layers drowned out the others.
    chosen = plan or tuned_plan(source.network, calibration.statistics, calibration.probe, spared=ranked[: most // 2])
    count = fewest(lambda count: attempt(ranked[:count]).miss is None, most)
    if count is None:
        raise LitedetError(
            f"{source.path.name}: INT8 misses its budget ({budget}): with {most} of {len(ranked)} convolutions in "
            f"float, {attempt(ranked[:most]).miss}; try more typical --calib images, `litedet train --qat` or a "
            "larger --max-drop"
        )
    save_graph(quantized(source.whole, chosen, ranked[:count]), output)
    return Quantization(chosen, list(ranked[:count]), attempt(ranked[:count]))


def _by_sensitivity(network: Network, plan: Plan, probe: Reference) -> tuple[str, ...]:
    """The convolutions, by the error that each causes when it alone is quantized."""
    layers = plan.integers.keys()
    errors = {
        layer: probe.difference(quantized(network.model, plan, layers - {layer})).total
        for layer in track(layers, "Ranking layers")
    }
    return tuple(sorted(errors, key=errors.__getitem__, reverse=True))


def trial_quantization(network: Network) -> Network:
    """The network on ranges from one small generated frame. It shows that quantizing will work, no more."""
    manifest = network.manifest
    manifest = manifest if manifest.fixed_size else manifest.resized((2 * manifest.side_multiple,) * 2)
    network = upgraded(Network(network.model, manifest))
    statistics = gather_statistics(
        network, [to_tensor(generated_frame(manifest)[None], manifest.preprocess)], patches=False
    )
    plan = make_plan(network, statistics, Tuning(0.0, 1.0), compensate=False)
    return Network(quantized(network.model, plan), manifest)
