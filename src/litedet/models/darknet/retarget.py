"""A user's cfg file rewritten for another class count, with every other line as it was."""

import logging
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from litedet.core.errors import LitedetError
from litedet.core.files import read_text
from litedet.models.darknet.sections import Section, read_sections

log = logging.getLogger(__name__)

BATCHES_PER_CLASS = 2000
_HEADS = ("yolo", "region", "detection")

Change = tuple[Section, str, object]  # the section, its key, the new value


def retarget_cfg(path: Path, classes: int) -> str:
    """The cfg's text with its heads, the layers before them and its schedule set for `classes` classes."""
    sections = read_sections(path)
    if not sections or sections[0].name != "net" or not any(section.name in _HEADS for section in sections):
        raise LitedetError(f"{path}: not a Darknet detector's cfg, with [net] first and a [yolo] section")
    changes = list(_schedule(sections[0], classes))
    for before, head in pairwise(sections):
        if head.name in _HEADS:
            changes += [(head, "classes", classes), _head_width(before, head, classes)]
    if sections[0].integer("batch", 1) == 1:
        log.warning(f"{path}: has batch=1, which is for testing; train with batch=64 and subdivisions=16, say")
    lines = read_text(path).split("\n")
    for section, key, value in changes:
        if key in section.lines:
            lines[section.lines[key] - 1] = f"{key}={value}"
        else:
            lines[section.line - 1] += f"\n{key}={value}"
    return "\n".join(lines)


def _schedule(net: Section, classes: int) -> Iterator[Change]:
    batches = classes * BATCHES_PER_CLASS
    yield net, "max_batches", batches
    yield net, "steps", f"{batches * 8 // 10},{batches * 9 // 10}"
    if len(net.numbers("scales", 1)) != 2:  # Darknet needs one for each step
        yield net, "scales", ".1,.1"


def _head_width(before: Section, head: Section, classes: int) -> Change:
    needed = "connected" if head.name == "detection" else "convolutional"
    if before.name != needed:
        head.refuse(f"must follow a [{needed}] section, whose width depends on the classes")
    boxes = len(head.integers("mask")) if "mask" in head.values else head.integer("num", 1)
    if head.name == "detection":
        return before, "output", head.integer("side", 7) ** 2 * (5 * boxes + classes)
    return before, "filters", (classes + 5) * boxes
