"""A dataset in numbers."""

from dataclasses import asdict
from typing import Any

import numpy as np

from litedet.data.check import class_counts
from litedet.data.dataset import Dataset

_SIZE_LIMITS = {"small": 32**2, "medium": 96**2, "large": np.inf}  # COCO's, of the area in pixels
_PERCENTILES = {"min": 0, "p5": 5, "median": 50, "p95": 95, "max": 100}


def summarise(dataset: Dataset) -> dict[str, Any]:
    """What `litedet data check --json` writes. Counts are of what is usable; `boxes` includes crowd regions."""
    splits = {name: _split_summary(dataset, name) for name in dataset.splits}
    sides = np.concatenate([np.zeros((0, 2)), *(sample.boxes[:, 2:] - sample.boxes[:, :2] for sample in dataset)])
    sizes = np.bincount(np.digitize(sides.prod(axis=1), list(_SIZE_LIMITS.values())), minlength=len(_SIZE_LIMITS))
    return {
        "source": str(dataset.source),
        "format": dataset.format,
        "model_labelled": dataset.model_labelled,
        "images": sum(split["images"] for split in splits.values()),
        "boxes": len(sides),
        "classes": list(dataset.classes),
        "splits": splits,
        "box_sizes": dict(zip(_SIZE_LIMITS, sizes.tolist(), strict=True)),
        "box_widths": _spread(sides[:, 0]),
        "box_heights": _spread(sides[:, 1]),
        "boxes_dropped": sum(problem.dropped for problem in dataset.problems),
        "boxes_changed": sum(problem.changed for problem in dataset.problems),
        "problems": [asdict(problem) for problem in dataset.problems],
    }


def _split_summary(dataset: Dataset, name: str) -> dict[str, Any]:
    samples = dataset.splits[name]
    counts = np.array([(len(one.labels), one.crowd.sum(), one.difficult.sum()) for one in samples], int).reshape(-1, 3)
    return {
        "images": len(samples),
        "background": int((counts[:, 0] == 0).sum()),
        **dict(zip(("boxes", "crowd", "difficult"), counts.sum(axis=0).tolist(), strict=True)),
        "by_class": dict(zip(dataset.classes, class_counts(samples, len(dataset.classes)).tolist(), strict=True)),
    }


def _spread(values: np.ndarray) -> dict[str, float]:
    return {name: round(float(np.percentile(values, at)), 1) for name, at in _PERCENTILES.items() if len(values)}
