"""Geometry of xyxy boxes. A pixel's corners are whole numbers, so a width is x2 - x1."""

import numpy as np


def box_areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The [N, M] overlap of every box in `first` with every box in `second`."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = sides.clip(min=0).prod(axis=2)
    return shared / np.maximum(box_areas(first)[:, None] + box_areas(second) - shared, 1e-12)


def centres_to_corners(boxes: np.ndarray) -> np.ndarray:
    centres, halves = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centres - halves, centres + halves], axis=-1)


def clip_boxes(boxes: np.ndarray, height: int, width: int) -> np.ndarray:
    return np.minimum(np.maximum(boxes, 0), np.array([width, height, width, height], boxes.dtype))


def nms(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, iou: float, keep: int) -> np.ndarray:
    """Indices of the `keep` best boxes that survive greedy suppression within each class, best first."""
    order = np.argsort(-scores, kind="stable")
    boxes, labels = boxes[order], labels[order]
    alive = np.ones(len(order), bool)
    kept: list[int] = []
    while len(kept) < keep and alive.any():
        best = int(alive.argmax())
        kept.append(best)
        rivals = np.flatnonzero(alive & (labels == labels[best]))
        alive[rivals[box_iou(boxes[best : best + 1], boxes[rivals])[0] > iou]] = False
        alive[best] = False
    return order[kept]
