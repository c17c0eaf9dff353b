"""YOLO label files. A line is: class index, centre x, centre y, width, height, as fractions of the upright image."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from litedet.core.classes import numbered_classes, read_classes
from litedet.core.errors import LitedetError
from litedet.core.files import read_text
from litedet.core.manifest import MAX_CLASSES
from litedet.data.dataset import Sample
from litedet.data.problems import Kind
from litedet.data.reading import Box, Columns, Entry, Reading, bounds, number

MAX_LABEL_BYTES = 16 * 2**20
NAMES_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
_MAX_FRACTION = 2  # a box may pass the frame a little; beyond this the file holds pixels or percentages

Pair = tuple[str, str, str | None]  # split, image, its label file


def read_pairs(reading: Reading, pairs: Iterable[Pair], names: Sequence[str], keypoints: bool = False) -> list[Columns]:
    """`names` are those that the dataset brings, if any; the user's win over them."""
    names = reading.given_classes or names
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise LitedetError(f"{reading.source}: the class name {twice[0][:40]!r} is given to two class numbers")
    limit = len(names) or MAX_CLASSES
    columns = Columns.of((_entry(reading, pair, limit, keypoints) for pair in pairs), relative=True)
    indices = [int(name) for name in columns.names]
    reading.classes += names or numbered_classes(max(indices, default=-1) + 1)
    columns.names = [reading.classes[index] for index in indices]
    return [columns]


def nearby_names(folders: Iterable[Path]) -> tuple[str, ...]:
    """The classes of the first list of them in these folders."""
    for folder in folders:
        files = {path.name.lower(): path for pattern in ("[cClL_]*", "*.names") for path in folder.glob(pattern)}
        lists = [files[name] for name in NAMES_FILES if name in files]
        lists = lists or [path for name, path in files.items() if name.endswith(".names")]
        if len(lists) > 1 and len({read_classes(path) for path in lists}) > 1:
            raise LitedetError(f"{folder}: {lists[0].name} and {lists[1].name} disagree; choose one with --classes")
        if lists:
            return read_classes(lists[0])
    return ()


def _entry(reading: Reading, pair: Pair, limit: int, keypoints: bool) -> Entry:
    split, image, file = pair
    if file is None:
        reading.report(Kind.NO_LABEL_FILE, image, "counts as background")
        return Entry(split, image, image, [])
    boxes = []
    for line, index, corners in parse_labels(file, keypoints):
        if 0 <= index < limit:
            boxes.append(Box(str(index), corners))
        else:
            reading.report(Kind.UNKNOWN_CLASS, file, f"line {line}: class {index} is not in 0 to {limit - 1}", 1)
    return Entry(split, file, image, boxes)


def parse_labels(file: str, keypoints: bool = False) -> Iterator[tuple[int, int, Sequence[float]]]:
    """The line number, class index and corners of each box. A polygon gives the box around it."""
    for line, text in enumerate(read_text(Path(file), MAX_LABEL_BYTES).splitlines(), 1):
        try:
            values = list(map(float, text.split()))
        except ValueError:
            values = _resaved_values(text, f"{file}: line {line}")
        if not values:
            continue
        index, *values = values[:5] if keypoints else values
        if not index.is_integer() or len(values) < 4 or len(values) % 2:
            raise LitedetError(f"{file}: line {line}: expected `class x y width height`, found {text.strip()[:60]!r}")
        if (min if len(values) == 4 else max)(values) >= _MAX_FRACTION:
            raise LitedetError(
                f"{file}: line {line}: holds {max(values):g}, where YOLO labels are fractions of the image"
            )
        if len(values) == 4:
            x, y, width, height = values
            yield line, int(index), (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        else:
            yield line, int(index), bounds(values[::2], values[1::2])


def _resaved_values(text: str, where: str) -> list[float]:
    """A line that went through a spreadsheet: quoted, or with other separators, or with decimal commas."""
    text = text.partition("#")[0].replace('"', " ")
    fields = [field for part in text.replace(";", " ").split() if (field := part.strip(","))]
    if len(fields) < 5:
        fields = text.replace(",", " ").replace(";", " ").split()
    return [number(field, where) for field in fields]


def label_text(sample: Sample) -> str:
    """The sample's label file. The format has no crowd regions."""
    boxes = sample.boxes[~sample.crowd].astype(np.float64) / ([sample.width, sample.height] * 2)
    rows = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]).tolist()
    return "".join(
        f"{label} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n"
        for label, (x, y, width, height) in zip(sample.labels[~sample.crowd].tolist(), rows, strict=True)
    )
