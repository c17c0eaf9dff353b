"""TI's quantization schemes, simulated in float. Their rounding and clipping are undocumented: it is an estimate."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from litedet.core.console import track
from litedet.graph.io import save_graph
from litedet.quant.budget import Budget, Verdict, fewest
from litedet.quant.calibration import Calibration
from litedet.quant.plan import Plan, Tuning, make_plan
from litedet.quant.qdq import simulated
from litedet.quant.quantize import Source
from litedet.quant.scheme import Scheme
from litedet.quant.topology import Topology

# TI's calibration clips outliers, rounds to the nearest step and corrects the bias.
COMPILER = Tuning(equalization=0.0, reach=0.7, plain=True)


@dataclass(frozen=True)
class Simulation:
    scheme: Scheme
    eight_bit: Verdict  # with every layer at 8 bits
    sixteen_bit: list[str]  # the smallest list found that meets the budget, as tensor names
    mixed: Verdict


def simulate(
    source: Source, calibration: Calibration, budget: Budget, scheme: Scheme, scratch: Path, plan: Plan | None = None
) -> Simulation:
    network = source.network
    chosen = plan or make_plan(network, calibration.statistics, COMPILER, scheme, compensate=False)

    @cache
    def attempt(units: tuple[tuple[str, ...], ...]) -> Verdict:
        save_graph(simulated(source.whole, chosen, sum(units, ())), scratch)
        return budget.judge(scratch)

    if (plain := attempt(())).miss is None:
        return Simulation(scheme, plain, [], plain)
    # A 16-bit Concat pulls all its inputs along, so the predictions of one head go together.
    units = [tuple(str(conv.name) for conv in convs) for convs in Topology(network.model.graph).heads]
    units += [(name,) for name in chosen.integers if name not in sum(units, ())]
    errors = {
        unit: calibration.probe.difference(simulated(network.model, chosen, chosen.integers.keys() - unit)).total
        for unit in track(units, f"Ranking layers ({scheme})")
    }
    ranked = tuple(sorted(units, key=errors.__getitem__, reverse=True))
    ranked = ranked[: fewest(lambda count: attempt(ranked[:count]).miss is None, len(ranked))]
    tensors = [str(node.outputs[0].name) for node in source.whole.graph if node.name in sum(ranked, ())]
    return Simulation(scheme, plain, tensors, attempt(ranked))
