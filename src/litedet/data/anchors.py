"""Anchor sizes that fit a dataset: k-means over box shapes, with 1 - IoU as the distance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from litedet.core.errors import LitedetError
from litedet.core.manifest import Preprocess, Size
from litedet.data.dataset import Sample
from litedet.runtime.preprocess import fitted_size

MAX_ANCHORS = 64
RECALL_IOU = 0.5
_MAX_FITTED_BOXES = 20_000
_RESTARTS, _ROUNDS = 5, 100


@dataclass(frozen=True)
class Anchors:
    sizes: tuple[tuple[float, float], ...]  # width, height in pixels of the network's input, smallest first
    mean_iou: float  # of each box with its best anchor
    recall: float  # the share of boxes whose best anchor reaches RECALL_IOU


def fit_anchors(
    samples: Sequence[Sample],
    count: int = 9,
    input_size: Size = (416, 416),
    preprocess: Preprocess | None = None,
    seed: int = 0,
) -> Anchors:
    """The best of a few seeded runs. `preprocess` says how photos are fitted to the input; letterbox by default."""
    if not 1 <= count <= MAX_ANCHORS or seed < 0:
        raise LitedetError(f"expected 1 to {MAX_ANCHORS} anchors and a seed of 0 or more, not {count} and {seed}")
    shapes = box_shapes(samples, input_size, preprocess or Preprocess())
    random = np.random.default_rng(seed)
    fitted = random.permutation(shapes)[:_MAX_FITTED_BOXES]
    if (distinct := len(np.unique(fitted.round(2), axis=0))) < count:
        raise LitedetError(f"{count} anchors need as many different box sizes, and the data has {distinct}")
    runs = (_k_means(fitted, count, random) for _ in range(_RESTARTS))
    best = max(runs, key=lambda anchors: _shape_iou(fitted, anchors).max(axis=1).mean())
    return score_anchors(shapes, best[best.prod(axis=1).argsort()].round(1).clip(min=0.1))


def box_shapes(samples: Sequence[Sample], input_size: Size, preprocess: Preprocess) -> np.ndarray:
    """The width and height of every box as the network sees it."""
    shapes = [np.zeros((0, 2))]
    for sample in samples:
        boxes = sample.boxes[~sample.crowd]
        shapes.append(
            (boxes[:, 2:] - boxes[:, :2]) * fitted_size((sample.height, sample.width), input_size, preprocess)[1]
        )
    return np.concatenate(shapes)


def score_anchors(shapes: np.ndarray, anchors: np.ndarray) -> Anchors:
    chunks = np.array_split(shapes, len(shapes) // _MAX_FITTED_BOXES + 1)
    best = np.concatenate([_shape_iou(chunk, anchors).max(axis=1) for chunk in chunks])
    return Anchors(tuple(map(tuple, anchors.tolist())), float(best.mean()), float((best >= RECALL_IOU).mean()))


def _shape_iou(shapes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    shared = np.minimum(shapes[:, :1], anchors[:, 0]) * np.minimum(shapes[:, 1:], anchors[:, 1])
    return shared / (shapes[:, :1] * shapes[:, 1:] + anchors.prod(axis=1) - shared)


def _k_means(shapes: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    anchors = shapes[random.integers(len(shapes), size=1)]
    while len(anchors) < count:  # k-means++: a far box is likelier to start a cluster
        weights = (1 - _shape_iou(shapes, anchors).max(axis=1)) ** 2
        anchors = np.vstack([anchors, shapes[random.choice(len(shapes), p=weights / weights.sum())]])
    nearest = np.full(len(shapes), -1)
    for _ in range(_ROUNDS):
        before, nearest = nearest, _shape_iou(shapes, anchors).argmax(axis=1)
        if (before == nearest).all():
            break
        for index in np.unique(nearest):
            anchors[index] = np.median(shapes[nearest == index], axis=0)
    return anchors
