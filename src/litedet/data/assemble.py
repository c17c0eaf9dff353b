"""From what a reader found to a `Dataset`: the one place where boxes are dropped, clipped and counted."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import overload

import numpy as np

from litedet.core.boxes import box_areas
from litedet.core.errors import LitedetError, first_line
from litedet.core.manifest import MAX_CLASSES
from litedet.data.dataset import Dataset, Sample
from litedet.data.problems import Kind, Problem
from litedet.data.reading import Columns, Reading
from litedet.data.splits import UNSPLIT
from litedet.runtime.images import MAX_PIXELS, image_size

MAX_NAME_LENGTH = 256
_EMPTYING = (Kind.MISSING_IMAGE, Kind.CORRUPT_IMAGE, Kind.WRONG_SIZE, Kind.NO_LABEL_FILE, Kind.NOT_READ)
_ROUNDING = 0.02  # pixels: a box that passes the frame by less was only rounded when it was saved


@dataclass(frozen=True, eq=False)
class Samples(Sequence[Sample]):
    """Some rows of the columns, as samples made on demand: COCO's 118,000 would cost more than reading them."""

    columns: Columns
    starts: np.ndarray  # where each image's boxes begin
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> "Samples": ...
    def __getitem__(self, index: int | slice) -> "Sample | Samples":
        if isinstance(index, slice):
            return Samples(self.columns, self.starts, self.rows[index])
        table, row = self.columns, self.rows[index]
        height, width = table.sizes[row].tolist()
        own = slice(self.starts[row], self.starts[row + 1])
        arrays = (table.boxes, table.labels, table.crowd, table.difficult, table.areas)
        return Sample(Path(table.images[row]), width, height, *(array[own].copy() for array in arrays))


def assemble(reading: Reading, parts: Sequence[Columns], format: str) -> Dataset:
    classes = _classes(reading, parts)
    index = {name: place for place, name in enumerate(classes)}
    declared = dict.fromkeys([*reading.splits, *(name for part in parts for name in dict.fromkeys(part.splits))])
    splits: dict[str, Sequence[Sample]] = dict.fromkeys(declared, ())
    for part in parts:
        part.labels = np.array([index[_composed(name)] for name in part.names], np.int64)[part.labels]
        rows = _rows_by_split(reading, part, _fill_sizes(reading, part))
        starts = _clean_boxes(reading, part)
        for name, own in rows.items():
            samples = Samples(part, starts, np.array(own, np.int64))
            splits[name] = [*splits[name], *samples] if splits[name] else samples
    if not any(splits.values()):
        raise no_images(reading.source, reading.problems)
    if UNSPLIT in splits and len(splits) > 1:
        splits["other"] = splits.pop(UNSPLIT)
    ordered = {name: splits[name] for name in ("train", "val", "test", *splits) if name in splits}
    files = {file for part in parts for file in part.sources}
    return Dataset(classes, ordered, reading.source, format, tuple(reading.problems), label_files=files)


def no_images(source: Path, problems: Sequence[Problem]) -> LitedetError:
    return LitedetError(f"{source}: holds no usable labelled image{first_cause(problems)}")


def first_cause(problems: Sequence[Problem]) -> str:
    """The problem most likely to have emptied a dataset, as the end of a message."""
    causes = [one for one in problems if one.dropped] or [one for one in problems if one.kind in _EMPTYING]
    if not causes:
        return ""
    hint = "; --images names their folder" if causes[0].kind == Kind.MISSING_IMAGE else ""
    return f" ({causes[0].kind}: {causes[0].file}: {causes[0].detail}{hint})"


def _classes(reading: Reading, parts: Sequence[Columns]) -> tuple[str, ...]:
    """The user's list, then the declared classes in their order, then the rest sorted."""
    listed = [*map(_composed, reading.given_classes or ()), *map(_composed, reading.classes)]
    found = sorted({_composed(name) for part in parts for name in part.names})
    classes = tuple(dict.fromkeys([*listed, *found]))
    if len(classes) > MAX_CLASSES:
        raise LitedetError(f"{reading.source}: has {len(classes):,} classes, over the limit of {MAX_CLASSES:,}")
    for name in classes:
        if not 0 < len(name) <= MAX_NAME_LENGTH or name.splitlines() != [name]:
            where = next(_files_with(name, parts), reading.source)
            raise LitedetError(
                f"{where}: the class name {name[:40]!r} is not one line of 1 to {MAX_NAME_LENGTH} characters"
            )
    for name in classes[len(set(map(_composed, reading.given_classes or listed))) :] if listed else ():
        where = next(_files_with(name, parts), reading.source)
        reading.report(Kind.UNKNOWN_CLASS, where, f"{name!r} is not in the list of classes; added to it")
    _report_alike(reading, classes, parts)
    return classes


def _report_alike(reading: Reading, classes: Sequence[str], parts: Sequence[Columns]) -> None:
    """`Dog` beside `dog` is usually a slip, but `A` and `a` may be two classes, so they are never merged."""
    first: dict[str, str] = {}
    for name in classes:
        other = first.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip(".,"), name)
        if other != name:
            where = next(_files_with(name, parts), reading.source)
            reading.report(Kind.ALIKE_CLASSES, where, f"{name!r} and {other!r} are kept as two classes")


def _composed(name: str) -> str:
    """One spelling of accents, which macOS and other systems store differently."""
    return unicodedata.normalize("NFC", name)


def _files_with(name: str, parts: Sequence[Columns]) -> Iterator[str]:
    for part in (part for part in parts if name in part.names):
        yield from (part.sources[row] for row in part.owners[part.labels == part.names.index(name)])


def _fill_sizes(reading: Reading, part: Columns) -> np.ndarray:
    """Take the sizes that no file states from the images. Returns which images have one."""
    stated = part.sizes
    with np.errstate(all="ignore"):
        usable = (stated >= 1).all(axis=1) & (stated.prod(axis=1) <= MAX_PIXELS)
    part.sizes = np.where(usable[:, None], stated, 0).round().astype(np.int64)
    counts = np.bincount(part.owners, minlength=len(usable))
    for row in np.flatnonzero(~usable).tolist():
        image = Path(part.images[row])
        try:
            part.sizes[row], usable[row] = image_size(image), True
        except (LitedetError, OSError) as error:
            reading.problems.append(unreadable(image, error, int(counts[row])))
        if usable[row] and stated[row, 0] != -1:
            reading.report(Kind.NO_SIZE, part.sources[row], f"states no usable size for {image.name}; took the image's")
    return usable


def unreadable(image: Path, error: LitedetError | OSError, boxes: int) -> Problem:
    cause = first_line(error) if isinstance(error, OSError) else str(error).removeprefix(f"{image}: ")
    kind = Kind.MISSING_IMAGE if isinstance(error, OSError) or cause == "no such file" else Kind.CORRUPT_IMAGE
    return Problem(kind, str(image), f"{cause}; left out", boxes)


def _rows_by_split(reading: Reading, part: Columns, usable: np.ndarray) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = defaultdict(list)
    seen: dict[str, set[str]] = defaultdict(set)
    for row in np.flatnonzero(usable).tolist():
        split, image = part.splits[row], part.images[row]
        if image in seen[split]:
            reading.report(Kind.LISTED_TWICE, part.sources[row], f"{image} is listed more than once in {split}")
        seen[split].add(image)
        rows[split].append(row)
    return rows


def _clean_boxes(reading: Reading, part: Columns) -> np.ndarray:
    """Put the boxes in pixels, inside their frames and in image order. Returns where each image's boxes begin."""
    frames = part.sizes[:, [1, 0, 1, 0]].astype(np.float32).take(part.owners, axis=0)
    present = frames[:, 0] > 0
    with np.errstate(all="ignore"):
        stated = (part.boxes * frames if part.relative else part.boxes).astype(np.float32)
        boxes = stated.clip(0, frames)
        sound = ~_any_corner(~np.isfinite(stated)) & _has_area(stated)
        moved = _any_corner(np.abs(boxes - stated) > _ROUNDING)
    kept = present & sound & _has_area(boxes)
    for at in np.flatnonzero(present & (moved | ~kept)).tolist():
        row = part.owners[at]
        corners, (height, width) = ", ".join(f"{value:g}" for value in stated[at]), part.sizes[row]
        what = f"({corners}) in {Path(part.images[row]).name}"
        if not sound[at]:
            reading.report(Kind.DEGENERATE, part.sources[row], f"{what} has no area; dropped", dropped=1)
        elif kept[at]:
            reading.report(Kind.OUT_OF_FRAME, part.sources[row], f"{what} was clipped to {width}x{height}", changed=1)
        else:
            reading.report(Kind.OUT_OF_FRAME, part.sources[row], f"{what} is outside {width}x{height}", dropped=1)
    order = np.sort(part.owners[kept] * len(kept) + np.flatnonzero(kept)) % max(len(kept), 1)  # a quick stable argsort
    part.boxes, part.relative = boxes.take(order, axis=0), False
    part.owners, part.labels = part.owners[order], part.labels[order]
    part.crowd, part.difficult, areas = part.crowd[order], part.difficult[order], part.areas[order]
    part.areas = np.where((areas > 0) & (areas <= MAX_PIXELS), areas, box_areas(part.boxes))
    return np.searchsorted(part.owners, np.arange(len(part.images) + 1))


def _any_corner(flags: np.ndarray) -> np.ndarray:
    return flags[:, 0] | flags[:, 1] | flags[:, 2] | flags[:, 3]  # several times quicker than any(axis=1)


def _has_area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
