"""Uses of the Python API that commands.py times, each in a process of its own: `api.py JOB MODEL INPUT [COUNT]`."""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from litedet import Detector
from litedet.runtime.images import find_images
from litedet.runtime.predict import predict


def frames(detect: Detector, photo: Path, count: str) -> None:
    image = cv2.imread(str(photo))
    for height, width in np.random.default_rng(0).integers(100, 576, (int(count), 2)):
        detect(image[:height, :width])


def batch(detect: Detector, folder: Path) -> None:
    detect.batch(find_images(folder))


def race(detect: Detector, folder: Path) -> None:
    """Prints the median seconds of a bare loop, of `predict`, and of `predict` with no pictures."""

    def bare(_: Path) -> None:
        for path in find_images(folder):
            detect(cv2.imread(str(path)))

    def seconds(job: Callable[[Path], None]) -> float:
        with tempfile.TemporaryDirectory() as out:
            start = time.perf_counter()
            job(Path(out))
            return time.perf_counter() - start

    jobs = (
        bare,
        lambda out: predict(detect, folder, out),
        lambda out: predict(detect, folder, out, draw=False, save_txt=True),
    )
    print(*map(statistics.median, zip(*([seconds(job) for job in jobs] for _ in range(9)), strict=True)))


if __name__ == "__main__":
    name, model, source, *rest = sys.argv[1:]
    {"frames": frames, "batch": batch, "race": race}[name](Detector(model), Path(source), *rest)
