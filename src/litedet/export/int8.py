"""The INT8 step of export and of `litedet quantize`: quantize, check the saved file and report on it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from litedet.core.detections import Detections
from litedet.core.files import refuse_overwrite, staged
from litedet.core.targets import CPU, Target, find_target
from litedet.data.check import require_usable
from litedet.data.dataset import Dataset
from litedet.data.load import calibration_images, load_dataset
from litedet.export.report import Pair, Report, report_paths, write_report
from litedet.quant.budget import DEFAULT_MAX_DROP, Budget, Verdict, check_max_drop
from litedet.quant.calibration import Calibration, calibrate, spread
from litedet.quant.diagnose import kernel_counts, layer_errors
from litedet.quant.plan import Plan
from litedet.quant.qdq import quantized
from litedet.quant.quantize import Quantization, Source, quantize_within
from litedet.quant.scheme import schemes_of
from litedet.quant.simulate import Simulation, simulate
from litedet.runtime.detector import Detector
from litedet.runtime.images import read_image
from litedet.runtime.preprocess import to_tensor

_SLACK = 0.6  # a box counts as found where the other file gives it this share of the threshold
_PAIRS_SHOWN = 4
_DATASET_IMAGES = 160


@dataclass(frozen=True)
class Int8Job:
    images: Sequence[Path]
    data: Dataset | None = None  # only its validation split, already checked
    max_drop: float = DEFAULT_MAX_DROP
    target: Target = CPU
    classes: Path | None = None

    @staticmethod
    def of(
        calib: Path | None, data: Dataset | None, max_drop: float, target: Target, classes: Path | None = None
    ) -> "Int8Job":
        """Without `calib`, the dataset's training images calibrate, and AP is measured on the others."""
        check_max_drop(max_drop)
        if calib:
            images = calibration_images(calib)
        else:
            assert data is not None
            training, validation = data.training_splits()
            usable = require_usable(replace(data, splits={"train": spread(training, _DATASET_IMAGES)}))
            images = [sample.image for sample in usable.split()]
            data = replace(data, splits={"val": validation})
        return Int8Job(images, data and require_usable(data.only(None)), max_drop, target, classes)


@dataclass(frozen=True)
class Int8Result:
    source: Source
    calibration: Calibration
    quantization: Quantization
    simulations: list[Simulation]


def quantize(
    model: Path,
    calib: Path,
    output: Path,
    *,
    data: Path | None = None,
    max_drop: float = DEFAULT_MAX_DROP,
    target: str = "cpu",
    classes: Path | None = None,
) -> Report:
    """Write an INT8 twin of one of our files, or of anyone's YOLOX, and its report. A missed budget writes nothing."""
    refuse_overwrite([output, *report_paths(output)], [model, calib, *filter(None, (data, classes))])
    source, job = (
        Source.load(model, classes),
        Int8Job.of(calib, load_dataset(data) if data else None, max_drop, find_target(target), classes),
    )
    report = Report(source.manifest, output.parent)
    report.add_file("fp32", model)
    with staged(output.parent, output.name) as stage:
        result = run_int8(source, job, stage / output.name, report)
        report.time_files([read_image(image) for image in result.calibration.held_out[:8]])
        write_report(report, stage / output.name)
    return report


def run_int8(
    source: Source, job: Int8Job, output: Path, report: Report, learned: Plan | None = None, learned_for: Target = CPU
) -> Int8Result:
    """`learned` is the plan from quantization-aware training, which calibration then leaves as it is."""
    calibration = calibrate(source.network, job.images)
    budget = Budget(job.max_drop, calibration.check, source.path, job.data, job.classes)
    quantization = quantize_within(source, calibration, budget, output, learned)
    simulations = []
    for scheme in schemes_of(job.target) if job.target.is_ti else ():
        scratch = output.with_name(f".simulated-{output.name}")
        plan = learned if schemes_of(learned_for)[0] == scheme else None
        simulations.append(simulate(source, calibration, budget, scheme, scratch, plan))
        scratch.unlink()
    result = Int8Result(source, calibration, quantization, simulations)
    _describe(result, budget, job, output, report)
    return result


def _describe(result: Int8Result, budget: Budget, job: Int8Job, output: Path, report: Report) -> None:
    source, quantization, calibration = result.source, result.quantization, result.calibration
    integer, floating = kernel_counts(output)
    agreement, report.pairs = _compare_detections(source.path, output, calibration.held_out, job.classes)
    plan, network = quantization.plan, source.network.model
    probe = to_tensor(calibration.check.frames[0][None], source.manifest.preprocess)
    report.add_file("int8", output, quantization.verdict.evaluation)
    report.add_file("fp32", source.path, budget.baseline)
    report.int8 = {
        "budget": str(budget),
        "budget_met": True if budget.measurable else None,
        "calibration_images": len(calibration.fitting),
        "held_out_images": len(calibration.held_out),
        "integer_convolutions": integer,
        "float_convolutions": floating,
        "float_layers": quantization.float_layers,
        "detection_agreement": agreement,
        **_figures(quantization.verdict, budget),
        "layer_errors": layer_errors(
            quantized(network, plan, plan.integers), quantization.network(source).model, probe
        ),
    }
    report.simulations = [
        {
            "target": job.target.name,
            "scheme": str(simulation.scheme),
            "eight_bit": _figures(simulation.eight_bit, budget),
            "sixteen_bit_layers": simulation.sixteen_bit,
            "mixed": _figures(simulation.mixed, budget),
        }
        for simulation in result.simulations
    ]


def _figures(verdict: Verdict, budget: Budget) -> dict[str, Any]:
    drop = budget.baseline.ap - verdict.evaluation.ap if budget.baseline and verdict.evaluation else None
    return {**asdict(verdict.difference), "ap_drop": drop}


def _compare_detections(
    exact: Path, rounded: Path, images: Sequence[Path], classes: Path | None
) -> tuple[float | None, list[Pair]]:
    """The share of either file's detections that the other also has, and the images that changed most."""
    conf = Detector(exact).thresholds.conf
    detectors = [Detector(path, conf=conf * _SLACK, classes=classes) for path in (exact, rounded)]
    pairs, matches = [], []
    for path in images:
        image = read_image(path)
        loose = [detector(image) for detector in detectors]
        first, second = (found[found.scores >= conf] for found in loose)
        matches += [*first.found_in(loose[1]), *second.found_in(loose[0])]
        pairs.append(Pair(path, first, second, _unmatched_score(first, second) + _unmatched_score(second, first)))
    changed = sorted(pairs, key=lambda pair: -pair.change)[:_PAIRS_SHOWN]
    return float(np.mean(matches)) if matches else None, changed


def _unmatched_score(own: Detections, others: Detections) -> float:
    return float(own.scores[~own.found_in(others, 0.75)].sum())
