"""How well some detections fit their labels."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from litedet.core.detections import Detections
from litedet.core.errors import LitedetError
from litedet.core.manifest import Thresholds
from litedet.data.dataset import Sample
from litedet.evaluate import voc
from litedet.evaluate.coco import SIZES, coco_precision

_RECALLS = np.arange(101) / 100


class Evaluation:
    """AP runs from 0 to 100. COCO's figures are worked out at once, the others when they are first asked for.

    `results` holds each sample's detections, labelled by index into `classes`.
    """

    def __init__(self, samples: Sequence[Sample], results: Sequence[Detections], classes: tuple[str, ...]) -> None:
        if all(sample.crowd.all() for sample in samples):
            raise LitedetError("the images to evaluate on have no usable box")
        self.samples, self.results, self.classes = samples, results, classes
        precision = coco_precision(samples, results, len(classes))
        overall = precision[..., 0]
        self.ap, self.ap50, self.ap75 = _mean(overall), _mean(overall[0]), _mean(overall[5])
        self.by_class = _means(classes, overall)
        self.by_size = _means(SIZES, precision[..., 1:])

    @cached_property
    def _curves(self) -> tuple[dict[int, voc.Curve], voc.Curve]:
        return voc.class_curves(self.samples, self.results, len(self.classes))

    @property
    def curves(self) -> dict[str, voc.Curve]:
        """Precision and recall at IoU 0.5, for each class with an object that is not `difficult`."""
        return {self.classes[label]: curve for label, curve in self._curves[0].items()}

    @property
    def voc_ap_11_point(self) -> float | None:
        return float(np.mean([curve.ap_11_point for curve in self.curves.values()])) if self.curves else None

    @property
    def voc_ap_all_point(self) -> float | None:
        return float(np.mean([curve.ap_all_point for curve in self.curves.values()])) if self.curves else None

    @cached_property
    def best_f1(self) -> voc.OperatingPoint | None:
        """The one score threshold, for all classes, with the best F1 at IoU 0.5."""
        return voc.best_f1(self._curves[1])

    @property
    def conf(self) -> float:
        """The score threshold for confusion and pictures: that of the best F1, where there is one."""
        return self.best_f1.threshold if self.best_f1 else Thresholds().conf

    @cached_property
    def confusion(self) -> np.ndarray:
        """Counts by [true, predicted] class, with background last."""
        return voc.confusion_matrix(self.samples, self.results, len(self.classes), self.conf)

    def to_dict(self) -> dict[str, Any]:
        """Everything, as `litedet eval --json` writes it."""
        shown = self.confused_classes()
        return {
            "ap": self.ap,
            "ap50": self.ap50,
            "ap75": self.ap75,
            "by_size": self.by_size,
            "by_class": self.by_class,
            "images": len(self.samples),
            "absent_classes": [name for name in self.classes if name not in self.by_class],
            "voc": {
                "ap_11_point": self.voc_ap_11_point,
                "ap_all_point": self.voc_ap_all_point,
                "by_class": {
                    name: {"ap_11_point": curve.ap_11_point, "ap_all_point": curve.ap_all_point}
                    for name, curve in self.curves.items()
                },
            },
            "best_f1": asdict(self.best_f1) if self.best_f1 else None,
            "confusion": {
                "threshold": self.conf,
                "classes": [self.classes[label] for label in shown],
                "matrix": self.confusion[np.ix_([*shown, -1], [*shown, -1])].tolist(),
            },
            "pr_curves": {
                "recall": _RECALLS.tolist(),
                "precision": {name: c.precision_at(_RECALLS).round(4).tolist() for name, c in self.curves.items()},
            },
        }

    def confused_classes(self) -> list[int]:
        """The classes that occur in the confusion matrix."""
        return np.flatnonzero(self.confusion[:-1].sum(axis=1) + self.confusion[:, :-1].sum(axis=0)).tolist()


def _mean(precision: np.ndarray) -> float:
    return 100 * float(precision[precision >= 0].mean())


def _means(names: Sequence[str], precision: np.ndarray) -> dict[str, float]:
    """The mean for each entry of the last axis that has objects."""
    return {name: _mean(own) for name, own in zip(names, np.moveaxis(precision, -1, 0), strict=True) if own.max() >= 0}
