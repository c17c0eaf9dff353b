"""Every command as a whole process, on a small input and on one ten times as large, with its peak memory.

    python benchmarks/commands.py [startup] [scaling] [api]

With no part named, all run. The inputs are generated. Exits non-zero where a goal is missed.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from kit import COCO, COCO128, DATA, WEIGHTS, Goals, nano_files, print_table

ROOT = Path(__file__).parents[1]
TINY = ROOT / "tests" / "fixtures" / "v1.pth"
LITEDET = ("-m", "litedet")
# Peak memory passes from a parent to its child, so this process stays small and leaves all real work to children.
MAKE_INPUTS = """
import sys, cv2, numpy as np
from pathlib import Path
from litedet.data.dataset import Dataset, Sample
from litedet.data.sample import write_sample_set
from litedet.data.write import write_dataset
from litedet.runtime.images import find_images, read_image
sys.path.append(sys.argv[3])
from discs import write_discs
root, k = Path(sys.argv[1]), int(sys.argv[2])
paths = find_images(write_sample_set(root / "set", {"train": 40 * k, "val": 10 * k}))
random, first = np.random.default_rng(0), read_image(paths[0])
height, width = first.shape[:2]
for name, boxes, classes in (("crowded", 30 * k, 3), ("classes", 30, 30 * k)):
    samples = []
    for path in paths[:40]:
        corners = random.uniform(0, min(height, width) - 40, (boxes, 2))
        sides = random.uniform(10, 40, (boxes, 2))
        labels = random.integers(classes, size=boxes)
        samples.append(Sample.plain(path, width, height, np.hstack([corners, corners + sides]), labels))
    write_dataset(Dataset(tuple(f"c{n}" for n in range(classes)), {"train": samples}), "yolo", root / name)
(root / "names.txt").write_text("nut\\nbolt\\nwasher")
write_discs(root / "discs", 40 * k, 10 * k)
(write_discs(root / "things", 40 * k, 10 * k) / "classes.txt").write_text("cup\\nbowl\\nfrisbee")
(root / "large").mkdir()
for path in paths[:20]:
    cv2.imwrite(str(root / "large" / path.name), cv2.resize(read_image(path), (3840, 2160) if k > 1 else (1216, 684)))
video = cv2.VideoWriter(str(root / "clip.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 25, (width, height))
for frame in range(100 * k):
    video.write(np.roll(first, 2 * frame, axis=1))
video.release()
for index in range(16 * k):
    (folder := root / "classify" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
    (folder / paths[index].name).write_bytes(paths[index].read_bytes())
"""
FRAMES = """
import sys, cv2, numpy as np
from litedet import Detector
detect, photo, random = Detector(sys.argv[1]), cv2.imread(sys.argv[2]), np.random.default_rng(0)
for height, width in random.integers(100, 576, (int(sys.argv[3]), 2)):
    detect(photo[:height, :width])
"""
FOLDER_RACE = """
import statistics, sys, tempfile, time, cv2
from pathlib import Path
from litedet import Detector
from litedet.runtime.images import find_images
from litedet.runtime.predict import predict
detect, folder = Detector(sys.argv[1]), Path(sys.argv[2])
def bare(_):
    for path in find_images(folder):
        detect(cv2.imread(str(path)))
def timed(job):
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        job(Path(out))
        return time.perf_counter() - start
drawing = lambda out: predict(detect, folder, out)
jobs = (bare, drawing, lambda out: predict(detect, folder, out, draw=False, save_txt=True))
print(*map(statistics.median, zip(*([timed(job) for job in jobs] for _ in range(7)))))
"""


def run(*arguments: object) -> tuple[float, float]:
    """Seconds and peak MB of one Python process."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            log.seek(0)
            raise SystemExit(f"{arguments} failed:\n{log.read()}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def ratio(command: tuple[object, ...], imports: str, rounds: int = 7) -> tuple[str, float]:
    laps = [(run(*command)[0], run("-c", f"import {imports}")[0]) for _ in range(rounds)]
    own, base = map(statistics.median, zip(*laps, strict=True))
    return f"({own:.2f} s) over `import {imports}` ({base:.2f} s)", own / base


def startup(fast: Path, work: Path, goals: Goals) -> None:
    s, demo = work / "s" / "m.onnx", ROOT / "runtime_demo" / "onnx_inference.py"
    cases = {
        "export of s": (
            (*LITEDET, "export", "-n", "yolox-s-ti-lite", "-c", "random", "--export-det", "--output-name", s),
            "torch",
            4,
        ),
        "check of s": ((*LITEDET, "check", s, "--target", "am68a"), "onnx", 3),
        "demo script": ((demo, "-m", fast, "-i", DATA / "dog.jpg", "-o", work), "cv2, onnxruntime", 2),
    }
    for name, (command, imports, goal) in cases.items():
        what, value = ratio(command, imports)
        goals.at_most(f"{name} {what}", value, goal)
    names = (
        "data",
        "train",
        "pretrain",
        "to-lite",
        "eval",
        "export",
        "deliver",
        "quantize",
        "check",
        "predict",
        "bench",
    )
    goals.at_most("slowest --help, in seconds", max(run(*LITEDET, name, "--help")[0] for name in names), 1)
    print(f"litedet models: {run(*LITEDET, 'models')[0]:.1f} s")
    output = subprocess.run(
        [sys.executable, "-c", FOLDER_RACE, fast, COCO / "val2017"], capture_output=True, check=True
    )
    bare, drawn, undrawn = map(float, output.stdout.split())
    goals.at_least("predict on a folder, share of a bare loop's throughput", bare / drawn, 0.85)
    goals.at_least("the same with --no-draw --save-txt", bare / undrawn, 0.85)


def jobs(fast: Path, tiny: Path) -> dict[str, Callable[[Path, Path, int], tuple[object, ...]]]:
    """What grows -> the command for inputs `at`, an empty folder `out` and the factor `k`."""
    once = ("--epochs", 1, "--output-dir")
    return {
        "data check: 50 images": lambda at, out, k: ("data", "check", at / "set"),
        "data convert: 50 images": lambda at, out, k: ("data", "convert", at / "set", "--to", "voc", "-o", out),
        "data split: 30 boxes an image": lambda at, out, k: ("data", "split", at / "crowded", "-o", out),
        "data preview: 50 images": lambda at, out, k: ("data", "preview", at / "set", "-o", out / "sheet.jpg"),
        "data anchors: 30 boxes an image": lambda at, out, k: ("data", "anchors", at / "crowded"),
        "train: 40 images": lambda at, out, k: ("train", "-c", TINY, "--data", at / "set", *once, out),
        "train: 30 boxes an image": lambda at, out, k: ("train", "-c", TINY, "--data", at / "crowded", *once, out),
        "train: 30 classes": lambda at, out, k: ("train", "-c", TINY, "--data", at / "classes", *once, out),
        "train --qat: 40 images": lambda at, out, k: ("train", "--qat", "-c", TINY, "--data", at / "discs", *once, out),
        "to-lite: 40 images": lambda at, out, k: (
            "to-lite",
            "-c",
            WEIGHTS / "yolox_nano.pth",
            "--data",
            at / "things",
            *once,
            out,
            "input_size",
            128,
        ),
        "pretrain: 16 images": lambda at, out, k: (
            "pretrain",
            "-n",
            "yolov1-tiny",
            "--data",
            at / "classify",
            *once,
            out,
        ),
        "eval, checkpoint: 40 images": lambda at, out, k: (
            "eval",
            "-c",
            TINY,
            "--data",
            at / "set",
            "--split",
            "train",
            "--classes",
            at / "names.txt",
        ),
        "eval, ONNX: 40 images": lambda at, out, k: (
            "eval",
            "-m",
            tiny,
            "--data",
            at / "set",
            "--split",
            "train",
            "--classes",
            at / "names.txt",
        ),
        "export: 30 classes": lambda at, out, k: (
            *("export", "-n", "yolox-nano-ti-lite", "-c", "random", "--export-det", "--output-name", out / "m.onnx"),
            *("num_classes", 30 * k),
        ),
        "export --calib --fast: 50 images": lambda at, out, k: (
            *(
                "export",
                "-c",
                WEIGHTS / "yolox_nano_ti_lite.pth",
                "--export-det",
                "--fast",
                "--calib",
                at / "photos",
                "--max-drop",
                5,
            ),
            *("--output-name", out / "m.onnx"),
        ),
        "quantize nano: 50 images": lambda at, out, k: (
            *("quantize", fast.with_name("m.onnx"), "--calib", at / "photos", "--max-drop", 5, "-o", out / "q.onnx"),
        ),
        "predict: 50 images": lambda at, out, k: ("predict", "-m", fast, "-i", at / "photos", "-o", out),
        "predict: 20 frames of 0.8 MP": lambda at, out, k: ("predict", "-m", fast, "-i", at / "large", "-o", out),
        "predict --no-draw: the same": lambda at, out, k: (
            "predict",
            "-m",
            fast,
            "-i",
            at / "large",
            "-o",
            out,
            "--no-draw",
        ),
        "predict: 100 video frames": lambda at, out, k: ("predict", "-m", fast, "-i", at / "clip.mp4", "-o", out),
        "bench: 100 frames": lambda at, out, k: ("bench", fast, "--frames", 100 * k),
    }


def scaling(fast: Path, work: Path, goals: Goals) -> None:
    photos = sorted(
        [
            *COCO.rglob("*.jpg"),
            *COCO128.rglob("*.jpg"),
            *(DATA / "voc100").rglob("*.jpg"),
            *(DATA / "voc-csv").rglob("*.jpg"),
        ]
    )
    for k in (1, 10):
        run("-c", MAKE_INPUTS, work / str(k), k, ROOT / "tests")
        (folder := work / str(k) / "photos").mkdir()
        for index in range(50 * k):
            shutil.copyfile(photos[index % len(photos)], folder / f"{index}.jpg")
    rows = []
    for index, (name, job) in enumerate(jobs(fast, TINY.with_suffix(".onnx")).items()):
        small, large = (run(*LITEDET, *job(work / str(k), work / f"out{index}x{k}", k)) for k in (1, 10))
        rows.append([name, f"{small[0]:.1f}", f"{large[0]:.1f}", round(small[1]), round(large[1])])
        print(*rows[-1], sep=" | ", flush=True)
        goals.missed += large[0] > 10 * small[0]
    print_table(["Command: small input", "Seconds", "At 10x", "Peak MB", "At 10x"], rows)


def api(fast: Path, goals: Goals) -> None:
    small, large = (run("-c", FRAMES, fast, DATA / "dog.jpg", frames) for frames in (1000, 10_000))
    print(f"Detector on frames of changing sizes: 1,000 take {small[0]:.1f} s and {small[1]:.0f} MB")
    goals.at_most(f"memory growth at 10,000 frames ({large[0]:.1f} s, {large[1]:.0f} MB)", large[1] / small[1], 1.1)


def main() -> int:
    parts, goals = sys.argv[1:] or ["startup", "scaling", "api"], Goals()
    fast = nano_files().with_suffix(".fast.onnx")
    with tempfile.TemporaryDirectory() as folder:
        if "startup" in parts:
            startup(fast, Path(folder), goals)
        if "scaling" in parts:
            scaling(fast, Path(folder), goals)
    if "api" in parts:
        api(fast, goals)
    return bool(goals.missed)


if __name__ == "__main__":
    raise SystemExit(main())
