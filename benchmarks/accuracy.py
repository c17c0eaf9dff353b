"""What INT8 costs in accuracy, ours beside NNCF's, on images that calibration never saw.

    python benchmarks/accuracy.py [nano] [megvii] [darknet] [bccd] [methods]

With no part named, all run. `bccd` first trains its models, once. Exits non-zero where a goal is missed.
"""

import sys
import time
from dataclasses import dataclass
from pathlib import Path

from kit import BCCD, COCO, COCO128, NANO, WEIGHTS, WORK, Goals, exported, litedet, print_table, trained
from peers import Peers, Run, detector, on_onnxruntime, on_openvino

from litedet.core.manifest import EVAL_THRESHOLDS
from litedet.data.load import calibration_images, load_dataset
from litedet.evaluate.run import evaluate_detector
from litedet.export.int8 import quantize
from litedet.graph.io import save_graph
from litedet.graph.network import load_network
from litedet.models.checkpoint import load_checkpoint
from litedet.quant.budget import measure_ap
from litedet.quant.calibration import calibrate, fitted_frames, spread
from litedet.quant.compare import Reference, compare_rows
from litedet.quant.learned import Learned
from litedet.quant.plan import Tuning, make_plan
from litedet.quant.qdq import quantized, simulated
from litedet.quant.quantize import TUNINGS, Source, tuned_plan
from litedet.quant.scheme import Scheme
from litedet.quant.simulate import COMPILER
from litedet.runtime.decode import cell_rows
from litedet.runtime.images import read_image
from litedet.runtime.preprocess import network_input

HEADER = [
    "",
    "FP32 AP",
    "AP lost",
    "Score error",
    "Integer",
    "Speed",
    "Seconds",
    "NNCF: AP lost",
    "Score error",
    "Seconds",
]


@dataclass(frozen=True)
class Result:
    lost: float
    error: float
    seconds: float
    integer_share: float = 1.0


def against_nncf(name: str, model: Path, calib: Path, data: Path, rows: list[list[object]]) -> tuple[Result, Result]:
    folder, dataset = WORK / name, load_dataset(data)
    start = time.perf_counter()
    report = quantize(model, calib, folder / "default.onnx")
    seconds, int8 = time.perf_counter() - start, report.int8 or {}
    peers = Peers(model, calibration_images(calib), folder)
    nncf, nncf_seconds = peers.nncf()
    manifest, exact = peers.manifest, on_onnxruntime(peers.float, 2)
    save_graph(load_network(folder / "default.onnx").model, heads := folder / "default_heads.onnx")

    def score_error(run: Run) -> float:
        tensors = (network_input(read_image(sample.image), manifest) for sample in dataset.split())
        pairs = ((cell_rows(exact(x), manifest)[0], cell_rows(run(x), manifest)[0]) for x in tensors)
        return compare_rows(pairs, manifest).score_error

    ap, run = measure_ap(model, dataset).ap, on_openvino(nncf, 2)
    peer_ap = evaluate_detector(
        detector(run, manifest, EVAL_THRESHOLDS), manifest.classes, dataset.split(), dataset.classes
    ).ap
    integer, total = int8["integer_convolutions"], int8["integer_convolutions"] + int8["float_convolutions"]
    ours = Result(
        ap - measure_ap(folder / "default.onnx", dataset).ap,
        score_error(on_onnxruntime(heads, 2)),
        seconds,
        integer / total,
    )
    peer = Result(ap - peer_ap, score_error(run), nncf_seconds)
    own = [
        ours.lost,
        f"{ours.error:.4f}",
        f"{integer}/{total}",
        f"{report.files['int8']['speedup']:.2f}x",
        round(seconds),
    ]
    rows.append([name, ap, *own, peer.lost, f"{peer.error:.4f}", round(peer.seconds)])
    return ours, peer


def reference_on(data: Path, source: Source) -> Reference:
    images = [sample.image for sample in load_dataset(data).split()]
    return Reference(source.network, list(fitted_frames(images, source.manifest)))


def methods() -> None:
    """Each method's share, as they are added one after another."""
    source = Source.load(exported("nano-fp32", "-c", NANO))
    network, reference = source.network, reference_on(COCO, source)
    calibration = calibrate(network, calibration_images(COCO128))
    statistics = calibration.statistics
    plans = {
        "Shared scales, cut logits, bounded pairs, bias correction": make_plan(
            network, statistics, Tuning(0, 1), compensate=False
        ),
        "+ error-compensating rounding": make_plan(network, statistics, Tuning(0, 1)),
        "+ equalization": make_plan(network, statistics, TUNINGS[0]),
        "+ ranges chosen by output error": tuned_plan(network, statistics, calibration.probe),
    }
    errors = {name: reference.difference(quantized(network.model, plan)) for name, plan in plans.items()}
    print_table(
        ["", "Score error", "Box error"], [[n, f"{e.score_error:.4f}", f"{e.box_error:.4f}"] for n, e in errors.items()]
    )


def tda4vm(checkpoint: Path, model: Path, goals: Goals) -> None:
    """Both sides are simulations, and both are compared with the float model that training started from."""
    tuned = WORK / "bccd-qat" / "train" / "best_ckpt.pth"
    if not tuned.exists():
        litedet("train", "--qat", "--target", "tda4vm", "-c", checkpoint, "--data", BCCD, "--output-dir", tuned.parent)
    source, after = Source.load(model), Source.load(exported("bccd-qat", "-c", tuned))
    reference, saved = reference_on(BCCD, source), load_checkpoint(tuned)
    statistics = calibrate(source.network, spread(calibration_images(BCCD), 128)).statistics
    plain = make_plan(source.network, statistics, COMPILER, Scheme(on_soc=True, per_channel=False), compensate=False)
    learned = Learned.of(saved.extras, saved.manifest)
    assert learned is not None
    before = reference.difference(simulated(source.network.model, plain)).score_error
    error = reference.difference(simulated(after.network.model, learned.plan(after.network))).score_error
    goals.at_most(f"TDA4VM score error after QAT, from {before:.4f}", error, before / 2)


def main() -> int:
    parts, goals = sys.argv[1:] or ["nano", "megvii", "darknet", "bccd", "methods"], Goals()
    rows: list[list[object]] = []
    if "nano" in parts:
        ours, peer = against_nncf("nano-ti-lite", exported("nano-fp32", "-c", NANO), COCO128, COCO, rows)
        goals.at_most("nano-ti-lite: score error", ours.error, 0.025)
        goals.at_most("nano-ti-lite: AP lost", ours.lost, 0.5)
        goals.at_least("nano-ti-lite: integer share", ours.integer_share, 1)
        goals.at_most("nano-ti-lite: time over NNCF's", ours.seconds / peer.seconds, 10)
    if "megvii" in parts:
        sources = {
            "nano-checkpoint": exported("megvii-fp32", "-c", WEIGHTS / "yolox_nano.pth"),
            "nano-onnx": WEIGHTS / "yolox_nano.onnx",
        }
        for name, model in sources.items():
            ours, _ = against_nncf(name, model, COCO128, COCO, rows)
            goals.at_most(f"{name}: AP lost", ours.lost, 0.5)
            goals.at_least(f"{name}: integer share", ours.integer_share, 0.5)
    if "darknet" in parts:
        fastest = WEIGHTS / "yolo-fastest-1.1"
        model = exported("fastest-fp32", "-f", f"{fastest}.cfg", "-c", f"{fastest}.weights")
        goals.at_most("yolo-fastest: AP lost", against_nncf("yolo-fastest", model, COCO128, COCO, rows)[0].lost, 0.5)
    if "bccd" in parts:
        model = exported("bccd", "-c", checkpoint := trained("bccd", "-c", NANO))
        ours, peer = against_nncf("bccd", model, BCCD, BCCD, rows)
        goals.at_most("BCCD: score error against NNCF's", ours.error, peer.error)
        goals.at_most("BCCD: AP lost", ours.lost, 0.5)
        tda4vm(checkpoint, model, goals)
    print_table(HEADER, rows)
    if "methods" in parts:
        methods()
    return bool(goals.missed)


if __name__ == "__main__":
    raise SystemExit(main())
