"""PASCAL Annotation Version 1.00, as Penn-Fudan and INRIA Person use it.

Pixels count from 1 and both corners belong to the box, so (1, 1) - (1, 1) is the top left pixel.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from litedet.core.errors import LitedetError, blame
from litedet.core.files import require_file
from litedet.data.formats.yolo_text import MAX_LABEL_BYTES
from litedet.data.reading import Box, Columns, Entry, Reading
from litedet.data.tree import folder_of, stem_of

_NUMBER = r"\s*(-?\d{1,9}(?:\.\d+)?)\s*"
_BOX = re.compile(
    rf'bounding box for object \d+ "([^"]+)"[^:]*:\s*\({_NUMBER},{_NUMBER}\)\s*-\s*\({_NUMBER},{_NUMBER}\)', re.I
)
_SIZE = re.compile(r"\s*(\d{1,9})\s*x\s*(\d{1,9})", re.I)


def read(reading: Reading, files: Sequence[str]) -> list[Columns]:
    return [Columns.of(_entry(reading, file) for file in files)]


def _entry(reading: Reading, file: str) -> Entry:
    require_file(Path(file), MAX_LABEL_BYTES)
    with blame(file, "cannot be read", OSError):
        # INRIA's files have Latin-1 bytes in lines that are of no use here.
        text = Path(file).read_text(encoding="utf-8-sig", errors="replace")
    boxes, fields = [], {}
    for place, line in enumerate((" ".join(line.split()) for line in text.splitlines()), 1):
        key, _, value = line.partition(":")
        fields[key.partition("(")[0].strip().lower()] = value.strip()
        if line.lower().startswith("bounding box"):
            boxes.append(_box(line, f"{file}: line {place}"))
    if "image filename" not in fields:
        raise LitedetError(f"{file}: not a PASCAL 1.00 annotation in UTF-8; it has no line `Image filename : ...`")
    stated = fields.get("objects with ground truth", "").partition("{")[0].strip()
    if stated and stated != str(len(boxes)):
        raise LitedetError(f"{file}: states {stated[:20]} objects but holds {len(boxes)} boxes")
    home, name = folder_of(file), fields["image filename"].strip('"')
    image = reading.finder.find(name, home) or reading.finder.find(stem_of(file), home) or f"{home}/{name}"
    size = _SIZE.match(fields.get("image size", ""))
    return Entry(reading.folder_split(file), file, image, boxes, (int(size[2]), int(size[1])) if size else (0, 0))


def _box(line: str, where: str) -> Box:
    match = _BOX.match(line)
    if not match:
        raise LitedetError(f"{where}: expected a box as (Xmin, Ymin) - (Xmax, Ymax), found {line[-60:]!r}")
    if "\ufffd" in match[1]:
        raise LitedetError(f"{where}: the class name is not UTF-8 text")
    left, top, right, bottom = map(float, match.groups()[1:])
    return Box(match[1].removeprefix("PAS").strip(), (left - 1, top - 1, right, bottom))
