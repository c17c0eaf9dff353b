"""The training images, fitted to the input size."""

import logging
import os
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from litedet.core.errors import LitedetError
from litedet.core.manifest import Preprocess, Size
from litedet.data.dataset import Sample
from litedet.runtime.images import read_reduced
from litedet.runtime.preprocess import fitted_size

log = logging.getLogger(__name__)

UNASKED_CACHE_BYTES = 2**30


class Labelled(NamedTuple):
    image: np.ndarray  # BGR, uint8
    boxes: np.ndarray  # [N, 4] xyxy
    labels: np.ndarray  # [N]


class ImageStore:
    """Its cache lives in RAM and dies with the run, so it cannot go stale."""

    def __init__(self, samples: Sequence[Sample], size: Size, preprocess: Preprocess, cache: bool) -> None:
        self.samples, self.size = samples, size
        self.sizes = np.array([fitted_size((s.height, s.width), size, preprocess)[0] for s in samples])
        needed = 3 * int(self.sizes.prod(axis=1).sum())
        if cache and hasattr(os, "sysconf") and needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            raise LitedetError(
                f"--cache would need {needed / 2**30:,.0f} GiB, more RAM than there is; train without it"
            )
        if cache:
            log.info("Caching %s images in %.2f GiB of RAM", f"{len(samples):,}", needed / 2**30)
        self._cache: dict[int, Labelled] | None = {} if cache or needed <= UNASKED_CACHE_BYTES else None

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Labelled:
        if self._cache is None:
            return self._read(index)
        if index not in self._cache:
            self._cache[index] = self._read(index)
        return self._cache[index]

    def _read(self, index: int) -> Labelled:
        sample, (height, width) = self.samples[index], self.sizes[index].tolist()
        image = cv2.resize(read_reduced(sample.image, (height, width))[0], (width, height))
        zoom = np.array([width / sample.width, height / sample.height] * 2, np.float32)
        return Labelled(image, sample.boxes[~sample.crowd] * zoom, sample.labels[~sample.crowd])
