"""Timing detectors side by side."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from litedet.core.errors import LitedetError
from litedet.runtime.detector import Detector
from litedet.runtime.images import find_images, read_image
from litedet.runtime.session import usable_cores

K = TypeVar("K")
R = TypeVar("R")

STAGES = ("preprocess", "inference", "postprocess", "total")
_ROUNDS = 5
_WARM_UP = 2
_MOST_IMAGES = 64


@dataclass(frozen=True)
class Timing:
    """Milliseconds a frame."""

    median: float
    p90: float
    p99: float
    fps: float

    @staticmethod
    def of(seconds: Sequence[float] | np.ndarray) -> "Timing":
        median, p90, p99 = (1000 * np.quantile(seconds, (0.5, 0.9, 0.99))).tolist()
        return Timing(median, p90, p99, 1000 / median)


@dataclass(frozen=True)
class Benchmark:
    model: str
    provider: str
    threads: int
    frames: int
    stages: dict[str, Timing]


def interleave(
    contenders: Mapping[K, Callable[[np.ndarray], R]], photos: Sequence[np.ndarray], frames: int, rounds: int = _ROUNDS
) -> dict[K, list[R]]:
    """Each contender's results on the same frames. They take turns, so that a slow spell hits all of them alike."""
    results: dict[K, list[R]] = {key: [] for key in contenders}
    for turn in np.array_split(np.arange(frames) % len(photos), min(rounds, frames)):
        for key, run in contenders.items():
            for _ in range(_WARM_UP):
                run(photos[turn[0]])
            results[key] += [run(photos[index]) for index in turn]
    return results


def bench(
    models: Sequence[Path],
    images: Path | None = None,
    threads: int | None = None,
    frames: int = 100,
    provider: str = "cpu",
) -> list[Benchmark]:
    """Time each model from a decoded photo to its final boxes. Without `images`, on a 640x480 frame of noise."""
    if not models or frames < 1:
        raise LitedetError("give at least one model, and at least one frame to time")
    photos = [read_image(path) for path in find_images(images)[:_MOST_IMAGES]] if images else [_noise()]
    return time_models(models, photos, threads, frames, provider)


def time_models(
    models: Sequence[Path], photos: Sequence[np.ndarray], threads: int | None, frames: int, provider: str = "cpu"
) -> list[Benchmark]:
    threads = usable_cores() if threads is None else threads
    detectors = [Detector(model, threads, provider=provider) for model in models]
    laps = interleave({detector: partial(_laps, detector) for detector in detectors}, photos, frames)
    return [
        Benchmark(
            str(model),
            detector.provider,
            threads,
            frames,
            dict(zip(STAGES, map(Timing.of, np.array(laps[detector]).T), strict=True)),
        )
        for model, detector in zip(models, detectors, strict=True)
    ]


def _laps(detector: Detector, photo: np.ndarray) -> tuple[float, ...]:
    start = time.perf_counter()
    tensor, zooms = detector.prepare([photo])
    prepared = time.perf_counter()
    outputs = detector.infer(tensor)
    inferred = time.perf_counter()
    detector.finish(outputs, zooms, [photo.shape[:2]])
    end = time.perf_counter()
    return prepared - start, inferred - prepared, end - inferred, end - start


def _noise() -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
