"""Every command and the Python API as a whole process, on a small input and on ten times that, with peak memory.

    python benchmarks/commands.py [startup] [scaling]

With no part named, all run. Exits non-zero where a goal is missed.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from kit import COCO, DATA, NANO, ROOT, WEIGHTS, Goals, nano_files, print_table

# `{at}` holds what inputs.py makes for the factor, `{out}` is a new folder, and `{n}` is 10 times the factor.
ONCE = "--epochs 1 --output-dir {out}"
EXPORT = "export --export-det --output-name {out}/m.onnx"
SCALED = {
    "data check: 50 images": "data check {at}/set",
    "data convert: 50 images": "data convert {at}/set --to voc -o {out}",
    "data darknet: 50 images": "data darknet {at}/set --zip -o {out}",
    "data preview: 50 images": "data preview {at}/set -o {out}",
    "data split: 30 boxes an image": "data split {at}/crowded -o {out}",
    "data anchors: 30 boxes an image": "data anchors {at}/crowded",
    "train: 40 images": "train -c {tiny}.pth --data {at}/set " + ONCE,
    "train: 30 boxes an image": "train -c {tiny}.pth --data {at}/crowded " + ONCE,
    "train: 30 classes": "train -c {tiny}.pth --data {at}/classes " + ONCE,
    "train --qat: 40 images": "train --qat -c {tiny}.pth --data {at}/discs " + ONCE,
    "to-lite: 40 images": "to-lite -c {weights}/yolox_nano.pth --data {at}/things test_size 128 " + ONCE,
    "pretrain: 32 images": "pretrain -n yolov1-tiny --data {at}/classify -b 16 " + ONCE,
    "eval, checkpoint: 40 images": "eval -c {tiny}.pth --data {at}/discs --split train",
    "eval, ONNX: 40 images": "eval -m {tiny}.onnx --data {at}/discs --split train",
    "export: 10 classes": EXPORT + " -n yolox-nano-ti-lite -c random num_classes {n}",
    "export --calib --fast: 50 images": EXPORT + " -c {nano} --fast --calib {at}/photos --max-drop 5",
    "quantize: 50 images": "quantize {m}.onnx --calib {at}/photos --max-drop 5 -o {out}/q.onnx",
    "prototxt --target: 50 images": "prototxt {m}.onnx --target am68a --calib {at}/photos -o {out}",
    "predict: 50 images": "predict -m {m}.fast.onnx -i {at}/photos -o {out}",
    "predict: 20 frames of 0.8 MP": "predict -m {m}.fast.onnx -i {at}/large -o {out}",
    "predict --no-draw: the same": "predict -m {m}.fast.onnx -i {at}/large -o {out} --no-draw --save-txt",
    "predict: 100 video frames": "predict -m {m}.fast.onnx -i {at}/clip.mp4 -o {out}",
    "bench: 100 frames": "bench {m}.fast.onnx --frames {n}0",
    "Detector.batch: 50 images": "{api} batch {m}.fast.onnx {at}/photos",
    "Detector: 1,000 frames of changing sizes": "{api} frames {m}.fast.onnx {dog} {n}00",
}
# The command, the import that it is compared with, and the goal for their ratio.
STARTUP = {
    "export of s": (EXPORT + " -n yolox-s-ti-lite -c random", "torch", 4),
    "check of s": ("check {out}/m.onnx --target am68a", "onnx", 3),
    "demo script": ("{demo} -m {m}.fast.onnx -i {dog} -o {out}", "cv2, onnxruntime", 2),
    "models": ("models", "torch", 2),
}
HELPED = "data train pretrain to-lite eval export deliver quantize check predict bench"


class Process(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def run(*arguments: object) -> Process:
    """Peak memory passes from a parent to its child, so this process stays small and imports no litedet."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        if status:
            raise SystemExit(f"{arguments} failed:\n{log.read()}")
        return Process(seconds, usage.ru_maxrss / 1024, log.read())


def command(line: str, **names: object) -> Process:
    names |= {
        "m": nano_files().with_suffix(""),
        "nano": NANO,
        "weights": WEIGHTS,
        "dog": DATA / "dog.jpg",
        "tiny": ROOT / "tests" / "fixtures" / "v1",
        "api": ROOT / "benchmarks" / "api.py",
        "demo": ROOT / "runtime_demo" / "onnx_inference.py",
    }
    words = [word.format(**names) for word in line.split()]
    return run(*words) if words[0].endswith(".py") else run("-m", "litedet", *words)


def startup(work: Path, goals: Goals) -> None:
    for name, (line, imports, goal) in STARTUP.items():
        laps = [(command(line, out=work).seconds, run("-c", f"import {imports}").seconds) for _ in range(9)]
        own, base = map(statistics.median, zip(*laps, strict=True))
        goals.at_most(f"{name} ({own:.2f} s) over `import {imports}` ({base:.2f} s)", own / base, goal)
    goals.at_most("slowest --help, in seconds", max(command(f"{name} --help").seconds for name in HELPED.split()), 1)
    bare, drawn, undrawn = map(float, command("{api} race {m}.fast.onnx {coco}", coco=COCO).output.split())
    goals.at_least("predict on a folder, share of a bare loop's throughput", bare / drawn, 0.85)
    goals.at_least("the same with --no-draw --save-txt", bare / undrawn, 0.85)


def scaling(work: Path, goals: Goals) -> None:
    for factor in (1, 10):
        run(ROOT / "benchmarks" / "inputs.py", work / str(factor), factor)
    rows, results = [], []
    for index, (name, line) in enumerate(SCALED.items()):
        small, large = (command(line, at=work / str(k), out=work / f"out{index}x{k}", n=10 * k) for k in (1, 10))
        results.append((small, large))
        rows.append(
            [name, f"{small.seconds:.1f}", f"{large.seconds:.1f}", round(small.megabytes), round(large.megabytes)]
        )
    print_table(["What grows", "Seconds", "At 10x", "Peak MB", "At 10x"], rows)
    goals.at_most("the most that any time grows", max(large.seconds / small.seconds for small, large in results), 10)
    goals.at_most("memory growth of Detector", results[-1][1].megabytes / results[-1][0].megabytes, 1.1)


def main() -> int:
    parts, goals = sys.argv[1:] or ["startup", "scaling"], Goals()
    with tempfile.TemporaryDirectory() as folder:
        for part in (startup, scaling):
            if part.__name__ in parts:
                part(Path(folder), goals)
    return bool(goals.missed)


if __name__ == "__main__":
    raise SystemExit(main())
