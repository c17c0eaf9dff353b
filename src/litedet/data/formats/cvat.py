"""CVAT for images 1.1. xtl, ytl, xbr, ybr are pixels from (0, 0) at the image's top left corner."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from litedet.core.errors import LitedetError
from litedet.data.documents import read_xml
from litedet.data.problems import Kind
from litedet.data.reading import Box, Columns, Entry, Reading, bounds, is_set, number
from litedet.data.splits import split_of
from litedet.data.tree import folder_of


def read(reading: Reading, files: Sequence[str]) -> list[Columns]:
    chosen = reading.one_per_split(files)
    return [Columns.of(entry for split, file in chosen.items() for entry in _entries(reading, file, split))]


def _entries(reading: Reading, file: str, split: str) -> Iterator[Entry]:
    root, home = read_xml(Path(file)), folder_of(file)
    if root.find("track") is not None:
        raise LitedetError(f"{file}: holds video tracks; export the task as `CVAT for images`")
    reading.classes += [(name.text or "").strip() for name in root.iterfind("meta/*/labels/label/name")]
    for image in root.iterfind("image"):
        name, subset = image.get("name", ""), image.get("subset", "")
        where = f"{file}: image {name[:100]!r}"
        height, width = (number(image.get(side) or "0", where) for side in ("height", "width"))
        boxes = []
        for shape in (shape for shape in image if shape.tag != "tag"):
            if corners := _corners(shape, where):
                flags = {item.get("name"): is_set(item.text) for item in shape.iterfind("attribute")}
                boxes.append(Box(shape.get("label", "").strip(), corners, difficult=flags.get("difficult", False)))
            else:
                reading.report(Kind.NOT_A_BOX, file, f"a <{shape.tag}> in {name}; dropped", dropped=1)
        path = reading.finder.find(name, home, subset) or f"{home}/{name}"
        yield Entry(split_of(subset) or split, file, path, boxes, (height, width))


def _corners(shape: Element, where: str) -> Sequence[float] | None:
    """The upright box around a shape that has an area."""
    if shape.tag == "polygon":
        points = [point.partition(",") for point in shape.get("points", "").split(";")]
        return bounds([number(x, where) for x, _, _ in points], [number(y, where) for _, _, y in points])
    if shape.tag == "mask":
        left, top, width, height = (number(shape.get(key), where) for key in ("left", "top", "width", "height"))
        return left, top, left + width, top + height
    turn = number(shape.get("rotation", "0"), where)
    cos, sin = (abs(ratio(math.radians(turn % 360))) for ratio in (math.cos, math.sin))
    if shape.tag == "ellipse":
        x, y, across, down = (number(shape.get(key), where) for key in ("cx", "cy", "rx", "ry"))
        across, down = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
    elif shape.tag == "box":
        left, top, right, bottom = (number(shape.get(key), where) for key in ("xtl", "ytl", "xbr", "ybr"))
        x, y, across, down = (left + right) / 2, (top + bottom) / 2, (right - left) / 2, (bottom - top) / 2
        across, down = across * cos + down * sin, across * sin + down * cos
    else:
        return None
    return x - across, y - down, x + across, y + down
