"""The calibration images: which ones set the ranges, and which are held out to check the result."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from litedet.core.console import track
from litedet.core.errors import LitedetError
from litedet.core.manifest import Manifest
from litedet.graph.network import Network
from litedet.quant.compare import Reference, answers, class_scores, confidence_level
from litedet.quant.statistics import Statistics, gather_statistics
from litedet.runtime.images import prefetch, read_image
from litedet.runtime.preprocess import fit_frame, to_tensor

log = logging.getLogger(__name__)
T = TypeVar("T")

MOST_IMAGES = 512
_MOST_HELD_OUT = 48
_PROBES = 12  # images on which ranges are chosen and layers ranked
_FEW_IMAGES = 32


@dataclass(frozen=True)
class Calibration:
    fitting: list[Path]
    held_out: list[Path]
    statistics: Statistics
    probe: Reference  # on some of `fitting`
    check: Reference  # on `held_out`


def calibrate(network: Network, images: Sequence[Path]) -> Calibration:
    manifest = network.manifest
    images = spread(images, MOST_IMAGES)
    showing = images if manifest.weights == "random" else _with_detections(network, images)
    if len(images) < 2:
        raise LitedetError(f"{images[0]}: one image is too few; one at least sets the ranges and another checks them")
    held_out = spread(showing[1::2] or showing, min(max(len(images) // 4, 1), _MOST_HELD_OUT))
    fitting = [image for image in images if image not in held_out]
    probes = spread([image for image in showing if image not in held_out] or fitting, _PROBES)
    log.info("Calibrating on %d images; %d more are held out for the check", len(fitting), len(held_out))
    # Ranges look better than they are on the images that set them, so the probes set none where they can be spared.
    plenty = len(fitting) >= _FEW_IMAGES + _PROBES
    ranging = [image for image in fitting if not plenty or image not in probes]
    frames = track(fitted_frames(ranging, manifest), "Calibrating", len(ranging))
    if not plenty:
        frames = (view for frame in frames for view in (frame, cv2.flip(frame, 1)))
    statistics = gather_statistics(network, (to_tensor(frame[None], manifest.preprocess) for frame in frames))
    probe, check = (Reference(network, list(fitted_frames(chosen, manifest))) for chosen in (probes, held_out))
    return Calibration(fitting, held_out, statistics, probe, check)


def spread(items: Sequence[T], count: int) -> list[T]:
    """At most `count` of the items, evenly spaced."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def fitted_frames(images: Sequence[Path], manifest: Manifest) -> Iterator[np.ndarray]:
    return prefetch(lambda path: fit_frame(read_image(path), manifest.input_size, manifest.preprocess)[0], images)


def _with_detections(network: Network, images: list[Path]) -> list[Path]:
    """Only images with objects can show a loss."""
    manifest, level = network.manifest, confidence_level(network.manifest)
    rows = track(answers(network.model, manifest, fitted_frames(images, manifest)), "Looking for objects", len(images))
    best = [float(class_scores(one).max()) for one in rows]
    if not max(best) >= level:
        raise LitedetError(
            f"{images[0].parent}: the model detects nothing in these {len(images)} calibration images (its best score "
            f"is {max(best):.3f}, under {level:g}); give images of its classes, train longer "
            "or export with a lower --conf"
        )
    return [image for image, score in zip(images, best, strict=True) if score >= level]


def generated_frame(manifest: Manifest, seed: int = 0) -> np.ndarray:
    """A stand-in for a photo, with detail at every scale."""
    random, (height, width) = np.random.default_rng(seed), manifest.input_size
    layers = [cv2.resize(random.random((side, side, 3), np.float32), (width, height)) for side in (4, 16, 64)]
    return cv2.convertScaleAbs(sum(layers, np.float32(-0.5)).clip(0, 2), alpha=127.5)
