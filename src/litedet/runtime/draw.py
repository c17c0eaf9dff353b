"""Boxes and their captions on a picture."""

import colorsys
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from litedet.core.detections import Detections
from litedet.runtime.results import class_name

_GOLDEN_RATIO = 0.618034  # steps of it keep neighbouring classes far apart in hue
_MAX_CAPTION = 40
_MOST_STACKED = 30


def class_color(label: int) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb((0.08 + label * _GOLDEN_RATIO) % 1, 0.75, 1.0)
    return int(blue * 255), int(green * 255), int(red * 255)


def draw_detections(image: np.ndarray, found: Detections, classes: Sequence[str], scores: bool = True) -> np.ndarray:
    """A copy of the BGR image with the boxes drawn, the best on top."""
    picture = image.copy()
    height, width = picture.shape[:2]
    thickness = max(round((height + width) / 700), 1)
    boxes, labels = found.boxes.round().astype(int).tolist()[::-1], found.labels.tolist()[::-1]
    for (left, top, right, bottom), label in zip(boxes, labels, strict=True):
        cv2.rectangle(picture, (left, top), (right, bottom), class_color(label), thickness)
    placed: list[tuple[int, int, np.ndarray]] = []
    for (left, top, _, _), label, score in zip(boxes[::-1], labels[::-1], found.scores.tolist(), strict=True):
        name = class_name(classes, label)[:_MAX_CAPTION]
        tag = _caption(f"{name} {score:.0%}" if scores else name, label, thickness)[:height, :width]
        x = max(min(left - thickness // 2, width - tag.shape[1]), 0)
        y = top - len(tag) if top >= len(tag) else max(top, 0)
        # Where a better box has its caption, this one moves down a line.
        for other_x, other_y, other in placed[:_MOST_STACKED]:
            if abs(y - other_y) < 0.7 * len(tag) and other_x - tag.shape[1] < x < other_x + other.shape[1]:
                y = other_y + len(tag)
        placed.append((x, min(y, height - len(tag)), tag))
    for x, y, tag in reversed(placed):
        picture[y : y + len(tag), x : x + tag.shape[1]] = tag
    return picture


@lru_cache(maxsize=512)
def _caption(text: str, label: int, thickness: int) -> np.ndarray:
    font, scale, weight, margin = (
        cv2.FONT_HERSHEY_SIMPLEX,
        0.15 + 0.2 * thickness,
        (thickness + 1) // 3 or 1,
        thickness + 1,
    )
    (width, height), descent = cv2.getTextSize(text, font, scale, weight)
    tag = np.full((height + descent + margin, width + 2 * margin, 3), class_color(label), np.uint8)
    blue, green, red = class_color(label)
    ink = (0, 0, 0) if 0.299 * red + 0.587 * green + 0.114 * blue > 125 else (255, 255, 255)
    cv2.putText(tag, text, (margin, height + margin // 2), font, scale, ink, weight, cv2.LINE_AA)
    return tag
