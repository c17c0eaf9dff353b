"""Datasets described by a CSV file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from litedet.core.errors import LitedetError
from litedet.data.documents import read_rows
from litedet.data.finder import Listings
from litedet.data.formats.yolo_text import Pair, nearby_names, read_pairs
from litedet.data.reading import Box, Columns, Entry, Reading, is_set, number
from litedet.data.tree import folder_of, name_of, stem_of
from litedet.runtime.images import is_image_name

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_OPEN_IMAGES_COLUMNS = ("imageid", "labelname", *_CORNERS)
_MAX_TITLE_ROWS = 20


def read_pair_lists(reading: Reading, files: Sequence[str]) -> list[Columns]:
    """`img,label`: each row names an image and its YOLO label file."""
    chosen = reading.one_per_split(files)
    pairs = (pair for split, file in chosen.items() for pair in _pairs(reading, file, split))
    return read_pairs(reading, pairs, reading.given_classes or nearby_names([Path(files[0]).parent]))


def _pairs(reading: Reading, file: str, split: str) -> Iterator[Pair]:
    home, listings, begun = folder_of(file), Listings((".txt",)), False
    for line, cells in read_rows(Path(file)):
        names = [cell.replace("\\", "/") for cell in cells]
        images = [name for name in names if is_image_name(name_of(name))]
        labels = [name for name in names if name.lower().endswith(".txt")]
        if not (begun or images):  # the header, or a title above it
            continue
        begun = True
        if len(images) != 1 or len(labels) > 1 or not (labels or sum(map(bool, cells)) == 1):
            raise LitedetError(f"{file}: line {line}: expected an image and its label file, found {cells!s:.100}")
        image = reading.finder.find(images[0], home) or f"{home}/{images[0]}"
        yield split, image, _label_file(listings, home, labels[0], f"{file}: line {line}") if labels else None


def _label_file(listings: Listings, home: str, name: str, where: str) -> str:
    for base in [*listings[home].children(["labels"]), home]:
        if found := listings[(Path(base) / name).parent.as_posix()].like(name_of(name)):
            return found
    raise LitedetError(f"{where}: the label file {name[:200]!r} is neither beside it nor in labels/")


def read_open_images(reading: Reading, files: Sequence[str]) -> list[Columns]:
    """Open Images: a row a box, whose XMin, XMax, YMin, YMax are fractions of the upright image."""
    chosen = reading.one_per_split(files)
    entries = (entry for split, file in chosen.items() for entry in _open_images_entries(reading, file, split))
    return [Columns.of(entries, relative=True)]


def _open_images_entries(reading: Reading, file: str, split: str) -> Iterator[Entry]:
    rows = read_rows(Path(file))
    headers = ([_column_key(cell) for cell in cells] for _, cells in islice(rows, _MAX_TITLE_ROWS))
    header = next((keys for keys in headers if set(_OPEN_IMAGES_COLUMNS) <= set(keys)), None)
    if header is None:
        raise LitedetError(f"{file}: has no header with ImageID, LabelName, XMin, XMax, YMin and YMax")
    if twice := [key for key in _OPEN_IMAGES_COLUMNS if header.count(key) > 1]:
        raise LitedetError(f"{file}: has two columns called {twice[0]}")
    names = _display_names(Path(file).parent)
    boxes = defaultdict(list)
    for line, cells in rows:
        row, where = dict(zip(header, cells, strict=False)), f"{file}: line {line}"
        if len(cells) > len(header) and (any(cells[len(header) :]) or not any("." in row[key] for key in _CORNERS)):
            raise LitedetError(f"{where}: has {len(cells)} cells under {len(header)} headings; quote decimal commas")
        corners = [number(row.get(key), where) for key in _CORNERS]
        if not (row.get("imageid") and row.get("labelname")):
            raise LitedetError(f"{where}: has no ImageID or no LabelName")
        if max(corners) > 2:
            raise LitedetError(f"{where}: holds {max(corners):g}, where Open Images has fractions of the image")
        name = names.get(row["labelname"], row["labelname"])
        boxes[row["imageid"]].append(Box(name, corners, crowd=is_set(row.get("isgroupof"))))
    home, subset = folder_of(file), stem_of(file).partition("-")[0]
    for name, own in boxes.items():
        yield Entry(split, file, reading.finder.find(name, home, subset) or f"{home}/{name}", own)


def _column_key(heading: str) -> str:
    return "".join(filter(str.isalnum, heading.lower()))


def _display_names(folder: Path) -> dict[str, str]:
    """What codes such as /m/01g317 stand for."""
    files = sorted(folder.glob("*class-descriptions*.csv"))
    return {cells[0]: cells[1] for file in files for _, cells in read_rows(file) if len(cells) > 1}
