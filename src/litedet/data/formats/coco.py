"""COCO JSON. A box is x, y, width, height in pixels, from (0, 0) at the image's top left corner."""

import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from litedet.core.boxes import box_areas
from litedet.core.errors import LitedetError
from litedet.data.dataset import Dataset, Sample
from litedet.data.documents import read_json
from litedet.data.problems import Kind
from litedet.data.reading import Columns, Reading
from litedet.data.tree import folder_of, name_of, stem_of

Id = int | str

# Earlier patterns win over later ones.
_STANDARD_NAMES = (r"instances_(train|val|test)2017\.json", r"instances_(train|val|test)(\d{4})?\.json")


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str
    width: float | None = None
    height: float | None = None


class _Box(msgspec.Struct, gc=False, array_like=True, forbid_unknown_fields=True):
    """Not a tuple, of which the garbage collector would visit a million."""

    x: float
    y: float
    width: float
    height: float


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: _Box
    area: float | None = None
    iscrowd: bool | None = False
    difficult: bool | None = False


class _Category(msgspec.Struct):
    id: Id
    name: Id


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []


def standard_files(files: Sequence[str]) -> list[str]:
    """Of each split, the files with COCO's own name where there are any."""
    for pattern in _STANDARD_NAMES:
        if standard := [file for file in files if re.fullmatch(pattern, name_of(file), re.IGNORECASE)]:
            return standard
    return []


def read(reading: Reading, files: Sequence[str]) -> list[Columns]:
    standard = standard_files(files)
    settled = {reading.file_split(file) for file in standard}
    others = [file for file in files if reading.file_split(file) not in settled]
    return read_splits(reading, reading.one_per_split(standard + others))


def read_splits(reading: Reading, files: dict[str, str]) -> list[Columns]:
    # The training file's order of classes is the dataset's.
    return [_read_file(reading, files[split], split) for split in sorted(files, key=lambda split: split != "train")]


def _read_file(reading: Reading, file: str, split: str) -> Columns:
    content = read_json(Path(file), _File, "COCO annotations")
    categories = sorted(content.categories, key=lambda category: (isinstance(category.id, str), category.id))
    names = [str(category.name).strip() for category in categories]
    reading.classes += names
    notes = content.annotations
    owners = _places(file, "image", [image.id for image in content.images], notes)
    labels = _places(file, "category", [category.id for category in categories], notes)
    known = (owners >= 0) & (labels >= 0)
    for at in np.flatnonzero(~known).tolist():
        kind, key = (Kind.MISSING_IMAGE, "image_id") if owners[at] < 0 else (Kind.UNKNOWN_CLASS, "category_id")
        reading.report(kind, file, f"annotation {at} has the undeclared {key} {getattr(notes[at], key)!r}", dropped=1)
    numbers = chain.from_iterable(map(msgspec.structs.astuple, map(attrgetter("bbox"), notes)))
    boxes = np.fromiter(numbers, np.float64, 4 * len(notes)).reshape(-1, 4)
    with np.errstate(all="ignore"):
        boxes[:, 2:] += boxes[:, :2]
    crowd, difficult = (np.fromiter(map(attrgetter(key), notes), bool) for key in ("iscrowd", "difficult"))
    areas = np.fromiter(map(attrgetter("area"), notes), np.float64)
    notes.clear()  # most of the memory

    home, subset = folder_of(file), stem_of(file).removeprefix("instances_")
    subset = (re.match(r"(train|val|test)\d{4}", subset) or [subset])[0]
    images = [reading.finder.find(one.file_name, home, subset) or f"{home}/{one.file_name}" for one in content.images]
    sizes = np.array([(image.height or 0, image.width or 0) for image in content.images], np.float64).reshape(-1, 2)
    owners, boxes, labels, crowd, difficult, areas = (
        column if known.all() else column[known] for column in (owners, boxes, labels, crowd, difficult, areas)
    )
    splits, sources = [split] * len(images), [file] * len(images)
    return Columns(names, splits, sources, images, sizes.clip(min=0), owners, boxes, labels, crowd, difficult, areas)


def _places(file: str, what: str, ids: list[Id], notes: list[_Annotation]) -> np.ndarray:
    """Where the image or category of each annotation stands among `ids`, or -1. 7 and "7" are one id."""
    places: dict[str, int] = {}
    for place, key in enumerate(map(str, ids)):
        if places.setdefault(key, place) != place:
            raise LitedetError(f"{file}: the {what} id {key[:40]} is given twice")
    id_of = attrgetter(f"{what}_id")
    try:  # Sorting whole numbers is several times quicker than as many look-ups all over a large dictionary.
        distinct, spread = np.unique(np.asarray(array("q", map(id_of, notes))), return_inverse=True)
        wanted = distinct.tolist()
    except (TypeError, OverflowError):
        wanted, spread = list(map(id_of, notes)), np.arange(len(notes))
    return np.array([places.get(str(key), -1) for key in wanted], np.int64)[spread]


def write(dataset: Dataset, stage: Path) -> None:
    """Every sample's image already lies in `stage`."""
    (stage / "annotations").mkdir()
    for split, samples in dataset.splits.items():
        notes = (note for index, sample in enumerate(samples, 1) for note in _annotations(index, sample))
        content = {
            "info": {"description": "model-labelled" if dataset.model_labelled else ""},
            "images": [
                {"id": index, "file_name": sample.image.name, "width": sample.width, "height": sample.height}
                for index, sample in enumerate(samples, 1)
            ],
            "annotations": [msgspec.Raw(msgspec.json.encode({"id": at} | note)) for at, note in enumerate(notes, 1)],
            "categories": [{"id": index, "name": name} for index, name in enumerate(dataset.classes, 1)],
        }
        (stage / "annotations" / f"instances_{split}.json").write_bytes(msgspec.json.encode(content))


def _annotations(image_id: int, sample: Sample) -> Iterator[dict[str, Any]]:
    corners = sample.boxes.astype(np.float64)
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(3)
    areas = box_areas(corners) if sample.areas is None else sample.areas
    columns = (boxes, sample.labels, areas, sample.crowd, sample.difficult)
    for box, label, area, crowd, difficult in zip(*(column.tolist() for column in columns), strict=True):
        note = {"image_id": image_id, "category_id": label + 1, "bbox": box, "area": area, "iscrowd": int(crowd)}
        yield note | {"difficult": 1} if difficult else note
