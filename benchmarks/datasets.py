"""How fast datasets load: a COCO-sized file against pycocotools, and YOLO label files at two sizes.

python benchmarks/datasets.py [--rounds N] [--scale S] [--json FILE]

Each load runs in a process of its own, and the rounds are interleaved. Exits non-zero where a goal is missed.
It makes a third of a million small files; TMPDIR=/dev/shm spares a slow disk.
"""

import argparse
import contextlib
import io
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COCO_IMAGES, COCO_BOXES, CLASSES = 118_000, 860_000, 80
YOLO_FILES = (10_000, 100_000)
MIN_SPEEDUP = 2.0
MAX_GROWTH = 10.0


def make_coco(root: Path, images: int, boxes: int) -> None:
    """Without masks, which only pycocotools would keep. Loading finds the image files but does not open them."""
    import numpy as np

    random = np.random.default_rng(0)
    (root / "train2017").mkdir(parents=True)
    (root / "annotations").mkdir()
    names = [f"{index:012}.jpg" for index in range(images)]
    for name in names:
        (root / "train2017" / name).touch()
    rows = zip(
        random.integers(images, size=boxes).tolist(),
        random.integers(CLASSES, size=boxes).tolist(),
        random.uniform(1, 240, (boxes, 4)).round(2).tolist(),
        strict=True,
    )
    content = {
        "images": [{"id": at, "file_name": name, "width": 640, "height": 480} for at, name in enumerate(names)],
        "annotations": [
            {"id": at, "image_id": image, "category_id": label, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
            for at, (image, label, box) in enumerate(rows)
        ],
        "categories": [{"id": label, "name": f"class {label}"} for label in range(CLASSES)],
    }
    (root / "annotations" / "instances_train2017.json").write_text(json.dumps(content))


def make_yolo(root: Path, files: int, boxes: int) -> None:
    import numpy as np
    from PIL import Image

    random, image = np.random.default_rng(0), io.BytesIO()
    Image.new("RGB", (64, 48)).save(image, "JPEG")
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True)
    for index in range(files):
        (root / "images" / f"{index}.jpg").write_bytes(image.getvalue())
        rows = random.uniform(0.2, 0.4, (boxes // files, 4)).tolist()
        lines = (f"{index % CLASSES} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n" for x, y, width, height in rows)
        (root / "labels" / f"{index}.txt").write_text("".join(lines))


def load_once(reader: str, root: Path) -> dict[str, float]:
    """Time one load, imports aside, and the whole process up to its end."""
    if reader == "pycocotools":
        from pycocotools.coco import COCO
    else:
        from litedet.data.load import load_dataset
    start, cpu = time.perf_counter(), time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        loaded = (
            COCO(root / "annotations" / "instances_train2017.json") if reader == "pycocotools" else load_dataset(root)
        )
    figures = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu}
    figures["process_cpu_seconds"] = time.process_time()
    figures["peak_mib"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (
        20 if sys.platform == "darwin" else 10
    )
    figures["boxes"] = len(loaded.anns) if reader == "pycocotools" else sum(len(sample.labels) for sample in loaded)
    return figures


def in_new_process(*job: object) -> dict[str, float]:
    """Generating runs apart too: a child's peak memory starts from its parent's."""
    command = [sys.executable, __file__, "--job", *map(str, job)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def measure(folder: Path, rounds: int, scale: float) -> dict[str, dict[str, float]]:
    boxes = round(COCO_BOXES * scale)
    in_new_process("coco", folder / "coco", round(COCO_IMAGES * scale), boxes)
    cases = {f"coco, {reader}": (reader, folder / "coco", boxes) for reader in ("pycocotools", "litedet")}
    for files in (round(count * scale) for count in YOLO_FILES):
        in_new_process("yolo", folder / str(files), files, 7 * files)
        cases[f"yolo, {files:,} files"] = ("litedet", folder / str(files), 7 * files)
    runs = [{name: in_new_process(reader, root) for name, (reader, root, _) in cases.items()} for _ in range(rounds)]
    for name, (_, _, expected) in cases.items():
        if any(run[name]["boxes"] != expected for run in runs):
            sys.exit(f"{name}: did not load all {expected:,} boxes")
    return {name: {key: statistics.median(run[name][key] for run in runs) for key in runs[0][name]} for name in cases}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1.0, help="shrink every dataset, for a quick look")
    parser.add_argument("--json", type=Path, help="write the figures to this file")
    parser.add_argument("--job", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        kind, root, *counts = options.job
        make = {"coco": make_coco, "yolo": make_yolo}.get(kind)
        print(json.dumps(make(Path(root), *map(int, counts)) if make else load_once(kind, Path(root))))
        return 0

    with tempfile.TemporaryDirectory() as folder:
        figures = measure(Path(folder), options.rounds, options.scale)
    print("| Load | Boxes | Seconds | CPU seconds | With start-up | Peak MiB |\n|---|---|---|---|---|---|")
    for name, row in figures.items():
        times = f"{row['seconds']:.2f} | {row['cpu_seconds']:.2f} | {row['process_cpu_seconds']:.2f}"
        print(f"| {name} | {row['boxes']:,.0f} | {times} | {row['peak_mib']:.0f} |")
    theirs, ours, few, many = figures.values()
    speedup, memory = theirs["cpu_seconds"] / ours["cpu_seconds"], ours["peak_mib"] / theirs["peak_mib"]
    growth, load_growth = (many[key] / few[key] for key in ("process_cpu_seconds", "cpu_seconds"))
    print(f"YOLO: ten times the files cost {load_growth:.1f}x for the load alone")
    goals = {
        f"COCO: {speedup:.2f}x as fast as pycocotools (goal: {MIN_SPEEDUP:g}x or more)": speedup >= MIN_SPEEDUP,
        f"COCO: {memory:.2f} of pycocotools' memory (goal: 1 or less)": memory <= 1,
        f"YOLO: {growth:.1f}x for the whole process (goal: {MAX_GROWTH:g}x or less)": growth <= MAX_GROWTH,
    }
    for goal, met in goals.items():
        print(f"{goal}: {'met' if met else 'MISSED'}")
    if options.json:
        options.json.write_text(json.dumps(figures, indent=2) + "\n")
    return 0 if all(goals.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
