"""From a model to its deployable files. Nothing is put in place until every check has passed."""

import filecmp
import logging
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from litedet.core.errors import LitedetError
from litedet.core.files import refuse_overwrite, staged, write_text
from litedet.core.manifest import Manifest, OutputKind, Size
from litedet.core.targets import SOCS, Target, find_target
from litedet.data.load import load_dataset
from litedet.export.fast import write_fast
from litedet.export.int8 import Int8Job, Int8Result, run_int8
from litedet.export.parity import check_parity
from litedet.export.report import Report, report_paths, write_report
from litedet.graph.io import save_graph, to_bytes
from litedet.graph.network import Network
from litedet.graph.tail import with_tail
from litedet.models.checkpoint import Model
from litedet.models.trace import DEFAULT_OPSET, trace_network
from litedet.quant.budget import DEFAULT_MAX_DROP, measure_ap
from litedet.quant.calibration import generated_frame
from litedet.quant.diagnose import kernel_counts
from litedet.quant.learned import Learned, with_clips
from litedet.quant.quantize import Source, trial_quantization
from litedet.runtime.images import read_image
from litedet.runtime.preprocess import network_input
from litedet.tidl.bundle import write_bundle
from litedet.tidl.check import check_model
from litedet.tidl.finding import Finding
from litedet.tidl.prototxt import TIDL_VERSIONS, meta_arch_type, prototxt_text, why_no_prototxt

log = logging.getLogger(__name__)

MAX_BATCH = 256


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    export_det: bool = False  # decoding and NMS in the graph
    decode: bool = False  # decoding alone
    det_layout: Literal["detections", "dets_labels"] | None = None
    input_size: Size | None = None
    conf: float | None = None
    nms: float | None = None
    keep: int | None = None
    calib: Path | None = None
    data: Path | None = None  # gives AP; and calibration images, where `calib` is absent
    train_ann: str | None = None
    val_ann: str | None = None
    max_drop: float = DEFAULT_MAX_DROP
    fast: bool = False
    target: str = "cpu"
    opset: int = DEFAULT_OPSET
    batch_size: int = 1
    dynamic: bool = False
    simplify: bool = True
    input_name: str = "images"
    output_name: str | None = None


def export_model(model: Model, output: Path, options: ExportOptions, inputs: tuple[Path, ...] = ()) -> Report:
    """Write `output` and, beside it, the other files that the options ask for. `inputs` are never written over."""
    if output.suffix.lower() != ".onnx" or output.is_dir():
        raise LitedetError(f"{output}: the output must be a file whose name ends in .onnx")
    if not 1 <= options.batch_size <= MAX_BATCH:
        raise LitedetError(f"the batch size must lie between 1 and {MAX_BATCH}, not {options.batch_size}")
    target = find_target(options.target)
    manifest = _exported_manifest(model.manifest, options, target)
    siblings = [output.with_suffix(suffix) for suffix in (".prototxt", ".int8.onnx", ".fast.onnx")]
    refuse_overwrite(
        [output, *siblings, *report_paths(output)], [*inputs, *filter(None, (options.calib, options.data))]
    )
    data = load_dataset(options.data, train_ann=options.train_ann, val_ann=options.val_ann) if options.data else None
    job = Int8Job.of(options.calib, data, options.max_drop, target) if options.calib or data else None
    report = Report(manifest, output.parent)
    with staged(output.parent, output.name) as stage:
        _write_files(Model(model.network.eval(), manifest, model.extras), stage / output.name, options, job, report)
        if output.exists() and not filecmp.cmp(output, stage / output.name, shallow=False):
            _set_aside([path for path in siblings if path.exists() and not (stage / path.name).exists()])
    return report


def _set_aside(paths: list[Path]) -> None:
    """They describe the model that is being replaced, and under their own names would pass for the new one's."""
    for path in paths:
        kept = path.replace(path.with_name(f"{path.name}.stale"))
        log.warning("%s: came from the earlier export, and is now %s", path, kept.name)


def _exported_manifest(manifest: Manifest, options: ExportOptions, target: Target) -> Manifest:
    kind: OutputKind = "decoded" if options.decode else "raw"
    if options.export_det or options.det_layout or target.is_ti:
        # TI documents YOLOv3 with two outputs only.
        kind = options.det_layout or (
            "dets_labels" if target.is_ti and manifest.box_coding == "yolov3" else "detections"
        )
    thresholds = manifest.thresholds.updated(options.conf, options.nms, options.keep)
    manifest = manifest.resized(options.input_size).replace(output=kind, thresholds=thresholds)
    if target.is_ti and (reason := why_no_prototxt(manifest)):
        raise LitedetError(f"{manifest.model} cannot be exported for {target.name}: {reason}")
    return manifest


def _write_files(model: Model, path: Path, options: ExportOptions, job: Int8Job | None, report: Report) -> None:
    manifest, target = model.manifest, find_target(options.target)
    photo = read_image(job.images[0]) if job else generated_frame(manifest)
    network = trace_network(model, options.opset, options.simplify, options.input_name)
    whole = with_tail(network, manifest, "batch" if options.dynamic else options.batch_size)
    if options.output_name and manifest.output in ("raw", "decoded"):
        whole.graph.outputs[0].name = options.output_name
    save_graph(whole, path)
    report.add_file("fp32", path)
    with ThreadPoolExecutor(1) as pool:  # parity runs in native code, so the other checks can go on beside it
        parity = pool.submit(check_parity, path, model, manifest, photo)
        if manifest.output in ("detections", "dets_labels"):
            _write_prototxt(path, manifest, [str(value.name) for value in whole.graph.outputs], target, report)
        if not job:
            _try_quantization(network, report)
    report.parity = {"max_difference": parity.result(), "image": job.images[0].name if job else "a generated frame"}

    learned, int8 = Learned.of(model.extras, manifest), None
    if job:
        source = Source.load(path)
        plan = (learned.plan(source.network), learned.target) if learned else ()
        int8 = run_int8(source, job, path.with_suffix(".int8.onnx"), report, *plan)
    if options.fast:
        report.fast = write_fast(network, manifest, int8, photo, fast := path.with_suffix(".fast.onnx"))
        report.add_file("fast", fast, measure_ap(fast, job.data) if job and job.data else None)
    if target.is_ti:
        _write_bundle(path, manifest, target, int8, learned)
    if len(report.files) > 1:
        report.time_files([read_image(image) for image in int8.calibration.held_out[:8]] if int8 else [photo])
    write_report(report, path)


def _try_quantization(network: Network, report: Report) -> None:
    trial = trial_quantization(network)
    integer, floating = kernel_counts(
        to_bytes(trial.model), network_input(generated_frame(trial.manifest), trial.manifest)
    )
    report.trial = {"integer_convolutions": integer, "float_convolutions": floating}


def _write_prototxt(path: Path, manifest: Manifest, outputs: list[str], target: Target, report: Report) -> None:
    if reason := why_no_prototxt(manifest):
        report.tidl = {"no_prototxt": reason, "findings": []}
        return
    prototxt, soc = path.with_suffix(".prototxt"), target if target.is_ti else SOCS[0]  # the strictest
    write_text(prototxt, prototxt_text(manifest, outputs))
    findings = (_checked if target.is_ti else check_model)(path, prototxt, soc)
    report.tidl = {
        "target": soc.name,
        "prototxt": prototxt.name,
        "meta_arch_type": meta_arch_type(manifest),
        "versions": TIDL_VERSIONS,
        "findings": [asdict(finding) for finding in findings],
    }


def _checked(path: Path, prototxt: Path, soc: Target) -> list[Finding]:
    findings = check_model(path, prototxt, soc)
    if blocking := [finding for finding in findings if finding.blocking]:
        raise LitedetError(f"{path.name} breaks {len(blocking)} of the rules for {soc.name}; the first: {blocking[0]}")
    return findings


def _write_bundle(
    path: Path, manifest: Manifest, target: Target, int8: Int8Result | None, learned: Learned | None
) -> None:
    folder, model = path.with_suffix(f".{target.name}"), path
    clipped = learned is not None and learned.target.is_ti and learned.target.per_channel == target.per_channel
    if learned and clipped:
        save_graph(with_clips(path, learned), model := path.parent / ".clipped" / path.name)
        _checked(model, path.with_suffix(".prototxt"), target)
    wide = int8.simulations[0].sixteen_bit if int8 and manifest.weights != "random" else None
    frames = int8.calibration.fitting if int8 else []
    write_bundle(folder, model, path.with_suffix(".prototxt"), manifest, target, frames, wide, learned_ranges=clipped)
    if clipped:
        shutil.rmtree(model.parent)
