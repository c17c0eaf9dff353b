"""Draws nuts, bolts and washers on a cluttered, unevenly lit bench."""

from collections.abc import Callable

import cv2
import numpy as np

from litedet.core.boxes import box_areas

SIDE = 480
MAX_COVERED = 0.25  # of the smaller of two boxes that overlap

Random = np.random.Generator
# A part's brightness and its signed distance in pixels (inside is positive), at places along and across it.
Shape = Callable[[np.ndarray, np.ndarray, float, Random], tuple[np.ndarray, np.ndarray]]

_METALS = ((205, 200, 195), (150, 148, 145), (85, 175, 215), (215, 200, 175), (95, 135, 200))  # BGR
_BENCHES = ((60, 100, 145), (40, 62, 95), (70, 105, 45), (115, 75, 45), (62, 60, 58), (105, 135, 160))


def _nut(along: np.ndarray, across: np.ndarray, size: float, random: Random) -> tuple[np.ndarray, np.ndarray]:
    radius, flat = np.hypot(along, across), size * 0.866
    hexagon = np.maximum(np.abs(across), np.abs(across) * 0.5 + np.abs(along) * 0.866)
    hole = size * random.uniform(0.38, 0.48)
    shade = np.where(radius > flat * 0.95, 0.72, 1.0) * np.where(radius < hole * 1.3, 0.55, 1.0)
    return shade, np.minimum(flat - hexagon, radius - hole)


def _bolt(along: np.ndarray, across: np.ndarray, size: float, random: Random) -> tuple[np.ndarray, np.ndarray]:
    half, thick = size * 1.7, size * random.uniform(0.27, 0.36)
    neck, thread = -half + thick * 1.5, np.sin((along + across * 0.2) * 14 / size * 1.5) * (along > -half * 0.3)
    shaft = np.minimum(thick * (1 + 0.1 * thread) - np.abs(across), half - np.abs(along))
    head = np.minimum(thick * 1.9 - np.abs(across), np.minimum(along + half, neck - along))
    round_shade = (1.05 - 0.45 * (across / thick) ** 2).clip(0.4) * (1 + 0.22 * thread)
    return np.where(along < neck, np.where(np.abs(across) < thick, 1.0, 0.7), round_shade), np.maximum(shaft, head)


def _washer(along: np.ndarray, across: np.ndarray, size: float, random: Random) -> tuple[np.ndarray, np.ndarray]:
    radius = np.hypot(along, across)
    sheen = 0.97 + 0.12 * (along**2 - across**2) / (radius**2 + 1)
    return sheen, np.minimum(size - radius, radius - size * random.uniform(0.38, 0.58))


_SHAPES: dict[str, Shape] = {"nut": _nut, "bolt": _bolt, "washer": _washer}
CLASSES = tuple(_SHAPES)


def draw_scene(random: Random) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A BGR image with its xyxy boxes and their labels."""
    scene = _bench(random)
    boxes, labels = np.zeros((0, 4), np.float32), np.zeros(0, np.int64)
    for _ in range(random.integers(10, 22)):
        label = int(random.integers(len(CLASSES)))
        colour, cover = _part(_SHAPES[CLASSES[label]], random)
        top, left = (int(random.integers(SIDE - side + 1)) for side in cover.shape)
        x, y, width, height = cv2.boundingRect((cover > 0.5).astype(np.uint8))
        box = np.array([left + x, top + y, left + x + width, top + y + height], np.float32)
        shared = (np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])).clip(0).prod(axis=1)
        if (shared <= MAX_COVERED * np.minimum(box_areas(boxes), box_areas(box))).all():
            _lay(scene[top : top + cover.shape[0], left : left + cover.shape[1]], colour, cover)
            boxes, labels = np.vstack([boxes, box]), np.append(labels, label)
    scene *= (1 + 0.2 * _clouds(random, 3, 3).clip(-2, 1.5))[..., None] * np.float32(random.uniform(0.85, 1.1))
    scene += 3 * random.standard_normal((SIDE, SIDE, 1), np.float32)
    return cv2.convertScaleAbs(scene), boxes, labels


def _clouds(random: Random, rows: int, columns: int) -> np.ndarray:
    """Smooth noise with about this many features down and across."""
    return cv2.resize(random.standard_normal((rows, columns), np.float32), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)


def _bench(random: Random) -> np.ndarray:
    """Wood or a mat, under scratches, wires, stains and scraps of paper."""
    grain = _clouds(random, *random.permutation([5, int(random.integers(20, 120))]).tolist())
    tint = random.choice(_BENCHES) * random.uniform(0.85, 1.15, 3)
    bench = cv2.merge([cv2.convertScaleAbs(grain, alpha=0.07 * value, beta=value) for value in tint])
    for _ in range(random.integers(3, 7)):
        centre, sides = random.uniform(0, SIDE, 2).tolist(), random.uniform(15, 110, 2).tolist()
        outline, colour = (centre, sides, random.uniform(0, 180)), random.uniform(20, 170, 3).tolist()
        if random.random() < 0.5:
            cv2.ellipse(bench, outline, (tint * random.uniform(0.5, 0.85)).tolist(), cv2.FILLED, cv2.LINE_AA)
        else:
            cv2.fillConvexPoly(bench, cv2.boxPoints(outline).astype(np.int32), colour, cv2.LINE_AA)
    along = np.linspace(0, 1, 24)[:, None]
    for _ in range(random.integers(6, 14)):
        start, (reach, bend) = random.uniform(0, SIDE, 2), random.normal(0, 90, (2, 2))
        path, thickness = (
            (start + reach * along + bend * along**2).astype(np.int32),
            int(random.choice([1, 1, 1, 3, 4])),
        )
        colour = (tint * 1.4 if thickness == 1 else random.uniform(0, 220, 3)).tolist()
        cv2.polylines(bench, [path], False, colour, thickness, cv2.LINE_AA)
    return bench.astype(np.float32)


def _part(shape: Shape, random: Random) -> tuple[np.ndarray, np.ndarray]:
    """A turned part's colours, and how far it covers each pixel of its patch."""
    size, angle = 17 * 2.1 ** random.random(), random.uniform(0, 2 * np.pi)
    reach = int(size * 1.9) + 4
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1].astype(np.float32)
    shade, depth = shape(x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle), size, random)
    shade = shade * (0.7 + 0.15 * depth.clip(0, 2)) * (1 - 0.08 * (x + y) / size)
    colour, cover = shade[..., None] * random.choice(_METALS) * random.uniform(0.9, 1.1), (depth + 0.5).clip(0, 1)
    left, top, width, height = cv2.boundingRect((depth > -4).astype(np.uint8))
    patch = np.s_[top : top + height, left : left + width]
    return colour[patch].astype(np.float32), cover[patch].astype(np.float32)


def _lay(patch: np.ndarray, colour: np.ndarray, cover: np.ndarray) -> None:
    patch *= 1 - 0.5 * cv2.blur(np.roll(cover, (2, 2), (0, 1)), (3, 3))[..., None]  # its shadow
    patch += cover[..., None] * (colour - patch)
