"""Decoding and NMS on the host, for networks whose graph does not hold them.

A "cell row" is one anchor of one cell: x, y, w, h, objectness, classes. Rows run by head, row, column, anchor.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from litedet.core.boxes import centres_to_corners, nms
from litedet.core.manifest import BoxCoding, Head, Manifest, Size, Thresholds

MAX_LOG_SIZE = 20.0  # keeps exp() finite on untrained weights


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, -80)))


@lru_cache(maxsize=32)
def cell_priors(heads: tuple[Head, ...], size: Size) -> np.ndarray:
    """For each cell row: column, row, stride, anchor width and anchor height."""
    levels = []
    for head in heads:
        rows, columns, anchors = np.indices((size[0] // head.stride, size[1] // head.stride, len(head.anchors)))
        strides = np.full(rows.size, head.stride)
        levels.append(
            np.column_stack([columns.ravel(), rows.ravel(), strides, np.array(head.anchors)[anchors.ravel()]])
        )
    return np.concatenate(levels).astype(np.float32)


def _probabilities(raw: np.ndarray, manifest: Manifest) -> np.ndarray:
    return raw.clip(0, 1) if manifest.box_coding == "yolov1" else sigmoid(raw)


def cell_rows(maps: Sequence[np.ndarray], manifest: Manifest) -> np.ndarray:
    """Raw head maps as [B, cells, 5 + C], with scores in 0..1 and boxes still encoded."""
    rows = np.concatenate([m.transpose(0, 2, 3, 1).reshape(len(m), -1, manifest.row_width) for m in maps], axis=1)
    rows[..., 4:] = _probabilities(rows[..., 4:], manifest)
    return rows


def decode_boxes(encoded: np.ndarray, priors: np.ndarray, coding: BoxCoding) -> np.ndarray:
    """Encoded x, y, w, h as centre and size in input pixels."""
    offsets, sizes = encoded[..., :2], encoded[..., 2:4]
    offsets = sigmoid(offsets) if coding == "yolov3" else offsets
    sizes = sizes**2 if coding == "yolov1" else np.exp(np.minimum(sizes, MAX_LOG_SIZE))
    return np.concatenate([(offsets + priors[:, :2]) * priors[:, 2:3], sizes * priors[:, 3:]], axis=-1)


def select_detections(rows: np.ndarray, manifest: Manifest, thresholds: Thresholds) -> np.ndarray:
    """One image's cell rows as x1, y1, x2, y2, score, class: every class of every cell, NMS per class."""
    cells = np.flatnonzero(rows[:, 4] >= thresholds.conf)
    return _suppress(rows[cells], cells, manifest, thresholds, manifest.input_size)


def detect_in_maps(maps: Sequence[np.ndarray], manifest: Manifest, thresholds: Thresholds) -> np.ndarray:
    """The same from one image's raw maps [C, H, W], reading the classes only where objectness passes."""
    rows, cells, first = [], [], 0
    for raw in maps:
        anchors = raw.reshape(-1, manifest.row_width, *raw.shape[1:]).transpose(2, 3, 0, 1)
        passing = _probabilities(anchors[..., 4], manifest) >= thresholds.conf
        rows.append(anchors[passing])
        cells.append(first + np.flatnonzero(passing))
        first += passing.size
    chosen, stride = np.concatenate(rows), manifest.heads[0].stride
    chosen[:, 4:] = _probabilities(chosen[:, 4:], manifest)
    return _suppress(
        chosen, np.concatenate(cells), manifest, thresholds, (maps[0].shape[1] * stride, maps[0].shape[2] * stride)
    )


def _suppress(
    rows: np.ndarray, cells: np.ndarray, manifest: Manifest, thresholds: Thresholds, size: Size
) -> np.ndarray:
    boxes = rows[:, :4]
    if manifest.output != "decoded":
        boxes = decode_boxes(boxes, cell_priors(manifest.heads, size)[cells], manifest.box_coding)
    all_scores = rows[:, 4:5] * rows[:, 5:]
    owners, labels = np.nonzero(all_scores >= thresholds.conf)
    boxes, scores = centres_to_corners(boxes)[owners], all_scores[owners, labels]
    kept = nms(boxes, scores, labels, thresholds.iou, thresholds.keep)
    return np.column_stack([boxes[kept], scores[kept], labels[kept]]).astype(np.float32)
