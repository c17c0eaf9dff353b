"""What TI documents its detection layer to compute, driven by nothing but the prototxt and the raw heads.

It shares no decoding or NMS with the graph's tail or the runtime, since its job is to disagree when they are wrong.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from litedet.core.boxes import box_iou
from litedet.core.errors import LitedetError
from litedet.tidl.prototxt import TWO_OUTPUT_FRAMEWORK, level_anchors
from litedet.tidl.schema import YOLO_CODE_TYPES, YoloLayer, code_type

_UNUSED_ROW = (-1, -1, -1, -1, 0, -1)


def device_outputs(layer: YoloLayer, heads: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The device's outputs by name: always `keep_top_k` rows, grouped by class, not sorted by score."""
    post = layer.detection_output_param
    if code_type(layer) not in YOLO_CODE_TYPES:
        raise LitedetError(f"code_type {code_type(layer)} is not for YOLO")
    candidates = np.concatenate([_candidates(level, layer, heads[level.input]) for level in layer.yolo_param])
    candidates = candidates[np.argsort(-candidates[:, 4], kind="stable")]
    if post.nms_param.top_k_all_class > 0:
        candidates = candidates[: post.nms_param.top_k_all_class]
    labels = [index for index in range(post.num_classes) if index != post.background_label_id]
    kept = [_suppress(candidates[candidates[:, 5] == index], post) for index in labels]
    found = np.concatenate([candidates[:0], *kept])
    found = found[np.sort(np.argsort(-found[:, 4], kind="stable")[: post.keep_top_k])]
    rows = np.full((post.keep_top_k, 6), _UNUSED_ROW, np.float32)
    rows[: len(found)] = found
    if layer.framework == TWO_OUTPUT_FRAMEWORK:
        return dict(zip(layer.output, (rows[None, :, :5], rows[None, :, 5].astype(np.int64)), strict=True))
    return {layer.output[0]: rows}


def _candidates(level: Any, layer: YoloLayer, head: np.ndarray) -> np.ndarray:
    """x1, y1, x2, y2, score, class for every class of every cell that passes the threshold."""
    anchors = level_anchors(level, layer)
    rows, columns = head.shape[2:]
    logits = head.reshape(len(anchors), -1, rows, columns).transpose(0, 2, 3, 1).astype(np.float64)
    squashed = (1 + np.tanh(logits / 2)) / 2  # the sigmoid, without overflow
    scores = squashed[..., 4:5] * squashed[..., 5:]
    anchor, row, column, label = np.nonzero(scores >= layer.detection_output_param.confidence_threshold)
    raw, unit = logits[anchor, row, column, :4], squashed[anchor, row, column, :4]
    offsets, factors = {
        "CODE_TYPE_YOLO_X": (raw[:, :2], np.exp(raw[:, 2:])),
        "CENTER_SIZE_EXP": (unit[:, :2], np.exp(raw[:, 2:])),
        "CODE_TYPE_YOLO_V5": (2 * unit[:, :2] - 0.5, (2 * unit[:, 2:]) ** 2),
    }[code_type(layer)]
    centres = (offsets + np.column_stack([column, row])) * (layer.in_width / columns, layer.in_height / rows)
    halves = factors * anchors[anchor] / 2
    return np.column_stack([centres - halves, centres + halves, scores[anchor, row, column, label], label])


def _suppress(rows: np.ndarray, post: Any) -> np.ndarray:
    """Greedy NMS over one class's rows, which come best first."""
    rows = rows[: max(post.nms_param.top_k, 0)]
    done = 0
    while done < min(len(rows), post.keep_top_k):
        done += 1
        overlap = box_iou(rows[done - 1 : done, :4], rows[done:, :4])[0]
        rows = np.concatenate([rows[:done], rows[done:][overlap <= post.nms_param.nms_threshold]])
    return rows[:done]
