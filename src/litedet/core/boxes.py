"""Geometry of xyxy boxes. A pixel's corners are whole numbers, so a width is x2 - x1."""

import numpy as np

_NMS_BLOCK = 128


def box_areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The [N, M] overlap of every box in `first` with every box in `second`."""
    return paired_iou(first[:, None], second)


def paired_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The overlap of each box with its counterpart; the arrays broadcast."""
    width = np.minimum(first[..., 2], second[..., 2]) - np.maximum(first[..., 0], second[..., 0])
    height = np.minimum(first[..., 3], second[..., 3]) - np.maximum(first[..., 1], second[..., 1])
    shared = np.maximum(width, 0) * np.maximum(height, 0)
    return shared / np.maximum(box_areas(first) + box_areas(second) - shared, 1e-12)


def centres_to_corners(boxes: np.ndarray) -> np.ndarray:
    centres, halves = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centres - halves, centres + halves], axis=-1)


def clip_boxes(boxes: np.ndarray, height: int, width: int) -> np.ndarray:
    return np.minimum(np.maximum(boxes, 0), np.array([width, height, width, height], boxes.dtype))


def nms(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, iou: float, keep: int) -> np.ndarray:
    """Indices of the `keep` best boxes that survive greedy suppression within each class, best first."""
    order = np.argsort(-scores, kind="stable")
    kept = order[:0]
    # A block at a time, so that the many weak boxes behind the last one kept are never compared.
    for start in range(0, len(order), _NMS_BLOCK):
        block = order[start : start + _NMS_BLOCK]
        both = np.concatenate([kept, block])
        beaten = (box_iou(boxes[both], boxes[block]) > iou) & (labels[both, None] == labels[block])
        alive = ~beaten[: len(kept)].any(axis=0)
        for place, rivals in enumerate(np.triu(beaten[len(kept) :], 1)):
            if alive[place]:
                alive[rivals] = False
        kept = np.concatenate([kept, block[alive]])
        if len(kept) >= keep:
            break
    return kept[:keep]
