"""What every reader shares: the state of one load, and the two forms in which labels are handed over."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from litedet.core.errors import LitedetError
from litedet.data.finder import ImageFinder
from litedet.data.problems import Kind, Problem
from litedet.data.splits import UNSPLIT, split_of
from litedet.data.tree import Tree


class Box(NamedTuple):
    name: str
    corners: Sequence[float]  # x1, y1, x2, y2
    crowd: bool = False
    difficult: bool = False


class Entry(NamedTuple):
    """One image as a label file describes it."""

    split: str
    source: str  # the label file
    image: str
    boxes: Sequence[Box]
    size: tuple[float, float] | None = None  # height, width; None where the format states none


@dataclass
class Columns:
    """Many images' labels as they were read, an array a property."""

    names: list[str]  # what `labels` index
    splits: list[str]  # these four have a row an image
    sources: list[str]
    images: list[str]
    sizes: np.ndarray  # height, width; 0 where the file's is of no use, -1 where the format states none
    owners: np.ndarray  # the rest have a row a box; this is its image's row
    boxes: np.ndarray
    labels: np.ndarray
    crowd: np.ndarray
    difficult: np.ndarray
    areas: np.ndarray  # NaN where the file states none
    relative: bool = False  # boxes are in fractions of the image

    @classmethod
    def of(cls, entries: Iterable[Entry], relative: bool = False) -> "Columns":
        names: dict[str, int] = {}
        splits, sources, images = [], [], []
        sizes, numbers = array("d"), array("d")
        for row, entry in enumerate(entries):
            splits.append(entry.split)
            sources.append(entry.source)
            images.append(entry.image)
            sizes.extend(entry.size or (-1, -1))
            for name, corners, crowd, difficult in entry.boxes:
                numbers.extend((*corners, row, names.setdefault(name, len(names)), crowd, difficult))
        table = np.array(numbers).reshape(-1, 8)
        owners, labels = table[:, 4:6].T.astype(np.int64)
        return cls(
            list(names), splits, sources, images, np.array(sizes).reshape(-1, 2), owners, table[:, :4], labels,
            table[:, 6] > 0, table[:, 7] > 0, np.full(len(table), np.nan), relative,
        )  # fmt: skip


@dataclass
class Reading:
    """One load of one dataset."""

    source: Path
    finder: ImageFinder
    given_classes: tuple[str, ...] | None = None
    tree: Tree | None = None  # None where the user named a file
    classes: list[str] = field(default_factory=list)  # those that the files declare, in their order
    splits: list[str] = field(
        default_factory=list
    )  # declared ones, which stay even if empty so that checks refuse them
    problems: list[Problem] = field(default_factory=list)

    def report(self, kind: Kind, file: str | Path, detail: str, dropped: int = 0, changed: int = 0) -> None:
        self.problems.append(Problem(kind, str(file), detail, dropped, changed))

    def folder_split(self, path: str) -> str:
        """The split that the folders around a file tell."""
        return (self.tree and split_of(*self.tree.folders_to(path))) or UNSPLIT

    def file_split(self, path: str) -> str:
        """The split of a file that labels many images."""
        return split_of(Path(path).stem) or self.folder_split(path)

    def one_per_split(self, files: Sequence[str]) -> dict[str, str]:
        """The file of each split. Where some files tell their split, the others are reported and not read."""
        told = [file for file in files if self.file_split(file) != UNSPLIT]
        chosen: dict[str, str] = {}
        for file in told or files:
            if (other := chosen.setdefault(self.file_split(file), file)) != file:
                raise LitedetError(f"{self.source}: both {other} and {file} could be meant; name one of them")
        for file in sorted(set(files) - set(chosen.values())):
            self.report(Kind.NOT_READ, file, "its name tells no split, and other files' names do")
        return chosen


def bounds(xs: Sequence[float], ys: Sequence[float]) -> tuple[float, float, float, float]:
    return min(xs), min(ys), max(xs), max(ys)


def number(text: str | None, where: str) -> float:
    """A coordinate, with a decimal point or a decimal comma."""
    try:
        return float((text or "").replace(",", "."))
    except ValueError:
        raise LitedetError(f"{where}: expected a number, found {(text or '')[:40]!r}") from None


def is_set(flag: str | None) -> bool:
    return (flag or "").strip().lower() in ("1", "1.0", "1,0", "true", "yes")
