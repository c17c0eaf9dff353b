"""Latency from a decoded BGR photo to final boxes, ours beside the peers', interleaved.

    python benchmarks/latency.py [nano] [dense] [families] [s] [--chart FILE]

With no part named, all run. `s` first trains its model on BCCD, once. Exits non-zero where a goal is missed.
"""

import argparse
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from kit import BCCD, COCO, COCO128, DATA, WEIGHTS, WORK, Goals, exported, nano_files, print_table, trained
from peers import Peers, detector, on_onnxruntime, on_openvino

from litedet import Detections, Detector
from litedet.core.manifest import EVAL_THRESHOLDS, Thresholds
from litedet.data.load import calibration_images, load_dataset
from litedet.evaluate.run import evaluate_detector
from litedet.export.gate_fit import fit_gates, gated_levels
from litedet.graph.edit import Builder, set_outputs
from litedet.graph.fast import Steps, costly_levels, fast_graph, integer_network
from litedet.graph.io import load_graph, save_graph, to_bytes
from litedet.graph.network import load_network
from litedet.quant.calibration import spread
from litedet.runtime.bench import interleave
from litedet.runtime.images import find_images, read_image
from litedet.runtime.preprocess import network_input
from litedet.runtime.session import open_session

Detect = Callable[[np.ndarray], Detections]
FP32, PEER, INT8, FAST = "m.onnx (FP32)", "OpenVINO + NNCF INT8", "m.int8.onnx", "m.fast.onnx"
TRIMMED, OPEN, EXACT = "OpenVINO + NNCF, trimmed frames", "fast, gate fires everywhere", "fast, no gate"
BOUND = "fast, with no towers and no NMS"
HEADLINE = (FP32, "quantize_static defaults", "OpenVINO FP32", PEER, INT8, FAST)
USUAL = Thresholds()
FRAMES_A_TURN = 8  # few, as a virtual machine's speed can change from one second to the next


def race(
    contenders: Mapping[str, Callable[[np.ndarray], object]], photos: Sequence[np.ndarray], passes: int = 1
) -> dict[str, float]:
    """Mean milliseconds a photo, each photo's time being its median over the passes."""

    def seconds(run: Callable[[np.ndarray], object], photo: np.ndarray) -> float:
        start = time.perf_counter()
        run(photo)
        return time.perf_counter() - start

    frames = passes * len(photos)
    timed = {name: partial(seconds, run) for name, run in contenders.items()}
    laps = interleave(timed, photos, frames, rounds=frames // FRAMES_A_TURN)
    return {name: 1000 * float(np.median(np.reshape(own, (passes, -1)), axis=0).mean()) for name, own in laps.items()}


def variants(model: Path, calibration: list[Path]) -> dict[str, Path]:
    """The fast file with its steps added one at a time, and its worst case."""
    network = integer_network(load_network(model.with_suffix(".int8.onnx")))
    manifest, held_out = network.manifest, calibration[1::4]
    gates = fit_gates(network, manifest, gated_levels(network), [p for p in calibration if p not in held_out], held_out)
    recipes = {
        "1. uint8 in, no conversions": ({}, Steps(sparse_above=np.inf, trim=False, kernels=False)),
        "2. + exact sparse head": ({}, Steps(trim=False, kernels=False)),
        "3. + gate": (gates, Steps(trim=False, kernels=False)),
        "4. + trimmed frames": (gates, Steps(kernels=False)),
        EXACT: ({}, Steps()),
        OPEN: ({level: gate.shifted(50) for level, gate in gates.items()}, Steps()),
    }
    paths = {name: model.with_name(f"variant{index}.onnx") for index, name in enumerate(recipes)}
    for name, (own, steps) in recipes.items():
        save_graph(fast_graph(network, manifest, own, steps), paths[name])
    return paths


def without_heads(path: Path, dense: Path) -> Callable[[np.ndarray], object]:
    """The fast file cut off at its heads' stems: what it would take if the towers and NMS cost nothing."""
    stems = {towers.stem.name for towers in costly_levels(integer_network(load_network(dense)).model, 0).values()}
    model, whole = load_graph(path), Detector(path, 2)
    add = Builder(model.graph, "cut")
    set_outputs(model, [add.channels_last(n.outputs[0]) for n in list(model.graph) if n.outputs[0].name in stems])
    assert len(model.graph.outputs) == len(stems)
    session = open_session(to_bytes(model), 2)
    return lambda photo: session.run(None, {"images": whole.prepare([photo])[0]})


def against_peers(model: Path, calib: Path, data: Path, goals: Goals, unseen: Path | None = None) -> dict[str, float]:
    dataset, calibration = load_dataset(data), spread(calibration_images(calib), 128)
    samples = dataset.split()
    photos = [read_image(sample.image) for sample in samples]
    peers, steps = Peers(model, calibration, model.parent), variants(model, calibration)
    manifest, nncf, static = peers.manifest, peers.nncf()[0], peers.quantize_static()
    files = {FP32: model, INT8: model.with_suffix(".int8.onnx"), **steps, FAST: model.with_suffix(".fast.onnx")}

    def contenders(threads: int, limits: Thresholds = USUAL) -> dict[str, Detect]:
        ours = {name: Detector(path, threads, limits.conf, iou=limits.iou) for name, path in files.items()}
        return {
            FP32: ours[FP32],
            "quantize_static defaults": detector(on_onnxruntime(static, threads), manifest, limits),
            "OpenVINO FP32": detector(on_openvino(peers.float, threads), manifest, limits),
            PEER: detector(on_openvino(nncf, threads), manifest, limits),
            TRIMMED: detector(on_openvino(nncf, threads), manifest, limits, trim=True),
            **ours,
        }

    def ap(detect: Detect) -> float:
        return evaluate_detector(detect, manifest.classes, samples, dataset.classes).ap

    usual, low, some = contenders(2), contenders(2, EVAL_THRESHOLDS), spread(photos, 48)
    ap_usual = {name: ap(detect) for name, detect in usual.items()}  # this also compiles the peer's shapes
    ap_low = {name: ap(low[name]) for name in HEADLINE}
    main = race({**usual, BOUND: without_heads(files[FAST], files[INT8])}, photos, passes=3)
    single = race({name: detect for name, detect in contenders(1).items() if name in HEADLINE}, some, passes=3)
    square = race(usual, [cv2.resize(photo, (480, 480)) for photo in some], passes=3)
    wide = race(usual, [cv2.resize(photo, (1920, 1080)) for photo in some], passes=3)
    print(f"\n{manifest.model} at {manifest.input_size} on {data.name}: ms a photo")
    print_table(
        ["", "2 threads", "1 thread", "Square", "1080p", "AP at 0.25", "AP at 0.001"],
        [[n, main[n], single.get(n, ""), square[n], wide[n], ap_usual[n], ap_low.get(n, "")] for n in usual],
    )
    print(f"{BOUND}: {main[BOUND]:.2f} ms, which is {main[PEER] / main[BOUND]:.2f}x the peer")
    goals.at_least("fast against the peer", main[PEER] / main[FAST], 2.0)
    goals.at_least("fast against our FP32", main[FP32] / main[FAST], 3.5)
    goals.at_least("fast against the peer, square frames", square[PEER] / square[FAST], 1.3)
    goals.at_most("AP below m.int8.onnx at 0.25", ap_usual[INT8] - ap_usual[FAST], 0.5)
    goals.at_most("AP below m.int8.onnx at 0.001", ap_low[INT8] - ap_low[FAST], 0.5)
    goals.at_most("time over m.int8.onnx, gate firing everywhere, square", square[OPEN] / square[INT8], 1.25)
    everything = race(
        {name: Detector(files[name], 2, conf=0.0) for name in (INT8, FAST)}, [cv2.resize(some[0], (480, 480))], 24
    )
    goals.at_most("the same at score 0, where both towers run everywhere", everything[FAST] / everything[INT8], 1.25)
    for name, images in {
        data.name: photos,
        **({unseen.name: map(read_image, find_images(unseen))} if unseen else {}),
    }.items():
        kept = np.concatenate([usual[EXACT](image).found_in(usual[FAST](image), 0.9) for image in images])
        goals.at_least(f"gate recall on {name}, {len(kept)} detections", kept.mean(), 0.995)
    return main


def dense_s(goals: Goals) -> None:
    """Untrained weights: the time of a dense network does not depend on them."""
    model = exported("s-random", "-n", "yolox-s-ti-lite", "-c", "random", "--calib", DATA / "voc-csv" / "images")
    photos, network = [read_image(DATA / "dog.jpg")], load_network(model)
    fp32, tensor = Detector(model, 2), network_input(photos[0], network.manifest)
    save_graph(network.model, heads := model.with_name("network.onnx"))
    bare = on_onnxruntime(heads, 2)
    times = race({FP32: fp32, INT8: Detector(model.with_suffix(".int8.onnx"), 2)}, photos, 60)
    times |= race({"with the tail": lambda _: fp32.infer(tensor), "to the heads": lambda _: bare(tensor)}, photos, 120)
    print_table(["yolox-s-ti-lite at 640", "ms"], [list(row) for row in times.items()])
    goals.at_least("INT8 against FP32", times[FP32] / times[INT8], 1.75)
    goals.at_most("the tail's share in per cent", 100 * (times["with the tail"] / times["to the heads"] - 1), 2)


def families() -> None:
    few, fastest = DATA / "voc-csv" / "images", WEIGHTS / "yolo-fastest-1.1"
    models = {
        "yolox-nano": ("-c", WEIGHTS / "yolox_nano.pth", "--calib", COCO128),
        "yolo-fastest-1.1": ("-f", f"{fastest}.cfg", "-c", f"{fastest}.weights", "--calib", COCO128),
        "yolov3-tiny": ("-n", "yolov3-tiny", "-c", "random", "--calib", few),
        "yolov1-tiny": ("-n", "yolov1-tiny", "-c", "random", "--calib", few),
    }
    photos, rows = [read_image(path) for path in spread(find_images(COCO), 24)], []
    for name, arguments in models.items():
        model = exported(name, "--fast", *arguments)
        files = {kind: Detector(model.with_suffix(kind), 2) for kind in (".onnx", ".int8.onnx", ".fast.onnx")}
        rows.append([name, *race(files, photos, 3).values()])
    print_table(["ms a photo", FP32, INT8, FAST], rows)


def draw_chart(times: dict[str, float], path: Path) -> None:
    from matplotlib.figure import Figure

    names = sorted(HEADLINE, key=times.__getitem__)
    figure = Figure((7.5, 2.6), dpi=110, layout="constrained")
    axes = figure.subplots()
    colors = ["#3b78c8" if name.startswith("m.") else "#b4bcc8" for name in names]
    axes.bar_label(axes.barh(names, [times[name] for name in names], color=colors), fmt=" %.1f ms")
    axes.set_title("yolox-nano-ti-lite at 416, photo to boxes, 2 threads (litedet in blue)", loc="left", size=10)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.tick_params(left=False, bottom=False, labelbottom=False)
    axes.margins(x=0.12)
    figure.savefig(path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--chart", type=Path, default=WORK / "speed.png")
    given, goals = parser.parse_args(), Goals()
    parts = given.parts or ["nano", "dense", "families", "s"]
    if "nano" in parts:
        draw_chart(against_peers(nano_files(), COCO128, COCO, goals, DATA / "voc100"), given.chart)
    if "dense" in parts:
        dense_s(goals)
    if "families" in parts:
        families()
    if "s" in parts:
        checkpoint = trained("s", "-f", Path(__file__).with_name("s_on_bccd.toml"))
        against_peers(exported("s", "-c", checkpoint, "--calib", BCCD, "--fast"), BCCD, BCCD, goals)
    return bool(goals.missed)


if __name__ == "__main__":
    raise SystemExit(main())
