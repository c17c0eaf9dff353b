"""Batches. Each depends on the seed and its own number alone, so a resumed run sees what an unbroken one would."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from litedet.core.manifest import SIDE_MULTIPLE, Manifest, Size
from litedet.data.dataset import Sample
from litedet.models.family import Targets
from litedet.runtime.images import prefetch
from litedet.train.augment import Augmenter
from litedet.train.distributed import ALONE, Team
from litedet.train.recipe import Recipe
from litedet.train.store import ImageStore, Labelled

STEPS_PER_SIZE = 10
TRIM_QUANTILE = 0.95
_ORDER, _SIZE, _FRAME = range(3)  # separate random streams


class Batch(NamedTuple):
    frames: np.ndarray  # [B, H, W, 3] BGR, uint8
    targets: Targets


class Batches:
    def __init__(self, samples: Sequence[Sample], manifest: Manifest, recipe: Recipe, team: Team = ALONE) -> None:
        self.manifest, self.recipe, self.team = manifest, recipe, team
        self.store = ImageStore(samples, recipe.input_size or manifest.input_size, manifest.preprocess, recipe.cache)
        self.batch_size = team.size * math.ceil(min(recipe.batch_size, len(samples)) / team.size)
        self.steps = math.ceil(len(samples) / self.batch_size)  # an epoch
        self.window = np.array(recipe.crop or self.store.size)
        if recipe.trim and not manifest.fixed_size:
            self.window = np.minimum(self.window, np.quantile(self.store.sizes, TRIM_QUANTILE, axis=0, method="higher"))

    def epoch(self, epoch: int, closing: bool, workers: int) -> Iterator[Batch]:
        """Every image once; the last batch is filled from the first."""
        order = np.resize(self._random(_ORDER, epoch).permutation(len(self.store)), (self.steps, self.batch_size))

        def make(step: int) -> Batch:
            return self._batch(order[step].tolist(), epoch * self.steps + step, closing)

        return prefetch(make, range(self.steps), workers) if workers else map(make, range(self.steps))

    def _batch(self, indices: list[int], step: int, closing: bool) -> Batch:
        size, zoom = self._shape(step)
        frames = [
            Augmenter(self.store, self.recipe, size, zoom, self._random(_FRAME, step, slot)).frame(index, closing)
            for slot, index in list(enumerate(indices))[self.team.rank :: self.team.size]
        ]
        return Batch(np.stack([frame.image for frame in frames]), _targets(frames))

    def _shape(self, step: int) -> tuple[Size, float]:
        """The frame's size, and the images' zoom, under multi-scale training."""
        units, spread = self.store.size[0] // SIDE_MULTIPLE, self.recipe.multiscale_range
        low, high = self.recipe.random_size or (max(units - spread, min(units, 2)), units + spread)
        drawn = self._random(_SIZE, step // STEPS_PER_SIZE).integers(low, high, endpoint=True)
        zoom, multiple = 1.0 if self.manifest.fixed_size else drawn / units, self.manifest.side_multiple
        height, width = (multiple * np.ceil(self.window * zoom / multiple - 1e-6)).astype(int).tolist()
        # Normalisation needs more than one value, even from a single image on the coarsest map.
        return (height, width if self.manifest.fixed_size else max(width, 2 * multiple)), float(zoom)

    def _random(self, stream: int, number: int, slot: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.recipe.seed, stream, number, slot])


def _targets(frames: list[Labelled]) -> Targets:
    most = max(1, *(len(frame.labels) for frame in frames))
    boxes, labels = np.zeros((len(frames), most, 4), np.float32), np.full((len(frames), most), -1, np.int64)
    for row, frame in enumerate(frames):
        boxes[row, : len(frame.labels)], labels[row, : len(frame.labels)] = frame.boxes, frame.labels
    return Targets(torch.from_numpy(boxes), torch.from_numpy(labels))
