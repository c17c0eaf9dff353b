"""LabelMe JSON. Points are pixels from (0, 0) at the image's top left corner; a rectangle's two come in any order."""

import math
from collections.abc import Sequence
from pathlib import Path

import msgspec

from litedet.data.documents import read_json
from litedet.data.problems import Kind
from litedet.data.reading import Box, Columns, Entry, Reading, bounds
from litedet.data.tree import folder_of, stem_of


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    difficult: bool | None = False


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_height: float | None = None
    image_width: float | None = None


def read(reading: Reading, files: Sequence[str]) -> list[Columns]:
    return [Columns.of(_entry(reading, file) for file in files)]


def _entry(reading: Reading, file: str) -> Entry:
    content, home = read_json(Path(file), _File, "a LabelMe file"), folder_of(file)
    boxes = []
    for shape in content.shapes:
        if corners := _corners(shape):
            boxes.append(Box(shape.label.strip(), corners, difficult=bool(shape.difficult)))
        else:
            reading.report(Kind.NOT_A_BOX, file, f"a {shape.shape_type} of {shape.label!r}; dropped", dropped=1)
    name = content.image_path or stem_of(file)
    image = reading.finder.find(name, home) or reading.finder.find(stem_of(file), home) or f"{home}/{name}"
    return Entry(reading.folder_split(file), file, image, boxes, (content.image_height or 0, content.image_width or 0))


def _corners(shape: _Shape) -> Sequence[float] | None:
    """The upright box around a shape that has an area."""
    if shape.shape_type == "circle" and len(shape.points) == 2:
        (x, y), radius = shape.points[0], math.dist(*shape.points)
        return x - radius, y - radius, x + radius, y + radius
    if shape.points and shape.shape_type not in ("point", "points", "line", "linestrip", "circle"):
        return bounds([x for x, _ in shape.points], [y for _, y in shape.points])
    return None
