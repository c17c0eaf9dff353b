"""COCO's box metric, computed by hotcoco: IoU 0.50 to 0.95, the 100 best boxes of each class in each image."""

from collections.abc import Sequence

import numpy as np
from hotcoco import COCO, COCOeval

from litedet.core.boxes import box_areas
from litedet.core.detections import Detections
from litedet.data.dataset import Sample

SIZES = ("small", "medium", "large")
MAX_DETECTIONS = 100


def coco_precision(samples: Sequence[Sample], results: Sequence[Detections], classes: int) -> np.ndarray:
    """Precision by [IoU, recall, class, all and each size]; -1 where there is no such object."""
    truth = COCO.from_arrays(
        [{"id": index, "width": one.width, "height": one.height} for index, one in enumerate(samples, 1)],
        [{"id": label, "name": str(label)} for label in range(1, classes + 1)],
        _owners([sample.labels for sample in samples]),
        np.concatenate([sample.labels for sample in samples]) + 1,
        _xywh([sample.boxes for sample in samples]),
        area=np.concatenate([box_areas(s.boxes) if s.areas is None else s.areas for s in samples], dtype=np.float64),
        iscrowd=np.concatenate([sample.crowd for sample in samples]),
    )
    rows = np.column_stack([
        _owners([found.labels for found in results]),
        _xywh([found.boxes for found in results]),
        np.concatenate([found.scores for found in results]),
        np.concatenate([found.labels for found in results]) + 1,
    ])  # fmt: skip
    evaluator = COCOeval(truth, truth.load_res(rows), "bbox")
    evaluator.params.max_dets = [MAX_DETECTIONS]
    evaluator.evaluate()
    evaluator.accumulate()
    return np.asarray((evaluator.eval or {})["precision"])[..., -1]


def _owners(labels: list[np.ndarray]) -> np.ndarray:
    return np.repeat(np.arange(1, len(labels) + 1), [len(own) for own in labels])


def _xywh(boxes: list[np.ndarray]) -> np.ndarray:
    corners = np.concatenate(boxes, dtype=np.float64)
    corners[:, 2:] -= corners[:, :2]
    return corners
