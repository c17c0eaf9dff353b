"""Labelled images in memory, whatever format they came from."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from litedet.core.errors import LitedetError
from litedet.data.problems import Problem
from litedet.data.splits import choose_validation, split_of

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """One image and its boxes: xyxy in pixels of the upright image, whose top left corner is (0, 0)."""

    image: Path
    width: int
    height: int
    boxes: np.ndarray  # float32 [N, 4]
    labels: np.ndarray  # int64 [N]
    crowd: np.ndarray  # bool [N]: a region of many objects, neither to be found nor counted as a mistake
    difficult: np.ndarray  # bool [N]
    areas: np.ndarray | None = None  # [N]: the file's own, which for COCO are the masks'; else the boxes'

    @classmethod
    def plain(cls, image: Path, width: int, height: int, boxes: np.ndarray, labels: np.ndarray) -> "Sample":
        """A sample with no crowd region and nothing difficult."""
        unset = np.zeros(len(labels), bool)
        corners = np.asarray(boxes, np.float32).reshape(-1, 4)
        return cls(image, width, height, corners, np.asarray(labels, np.int64), unset, unset)


@dataclass(frozen=True, eq=False)
class Dataset:
    classes: tuple[str, ...]
    splits: Mapping[str, Sequence[Sample]]
    source: Path = Path("dataset")
    format: str = "memory"
    problems: tuple[Problem, ...] = ()
    model_labelled: bool = False
    label_files: Collection[str] = ()

    def __iter__(self) -> Iterator[Sample]:
        return chain.from_iterable(self.splits.values())

    @property
    def files(self) -> Iterator[Path]:
        """What was read, and must never be written over."""
        return chain([self.source], map(Path, self.label_files), (sample.image for sample in self))

    def split_name(self, name: str | None = None) -> str:
        """The split that `name` means; with None the validation split, else test, else the only one."""
        choices = ("val", "test", *self.splits) if name is None else (name, split_of(name))
        for choice in choices:
            if choice is not None and choice in self.splits:
                return choice
        raise LitedetError(f"{self.source}: has no split {name!r}; it has {', '.join(self.splits)}")

    def split(self, name: str | None = None) -> Sequence[Sample]:
        return self.splits[self.split_name(name)]

    def only(self, name: str | None = None) -> "Dataset":
        """This dataset with one split left."""
        return replace(self, splits={self.split_name(name): self.split(name)})

    def training_splits(self, seed: int = 0) -> tuple[Sequence[Sample], Sequence[Sample]]:
        """Samples to train on and to validate with; a seeded 80/20 split where the data does not bring both."""
        name = next((name for name in ("train", "other") if name in self.splits), self.split_name())
        if name != "val" and "val" in self.splits:
            return self.splits[name], self.splits["val"]
        train, val = self.divide(self.splits[name], 0.2, seed)
        log.info(
            f"{self.source} has no {'training' if name == 'val' else 'validation'} split: made an 80/20 split "
            f"with seed {seed}, {len(train):,} images to train on and {len(val):,} to validate with"
        )
        return train, val

    def divide(self, samples: Sequence[Sample], share: float, seed: int) -> tuple[list[Sample], list[Sample]]:
        """Two shuffled parts, the second `share` of the whole, with every class in both where it can be."""
        if len(samples) < 2:
            raise LitedetError(f"{self.source}: a training and a validation split need at least two images")
        # Sorted, so that the result does not depend on the order in which a format lists its images.
        ordered = sorted(samples, key=lambda sample: str(sample.image))
        held = choose_validation([set(sample.labels[~sample.crowd].tolist()) for sample in ordered], share, seed)
        return [ordered[i] for i in np.flatnonzero(~held)], [ordered[i] for i in np.flatnonzero(held)]
