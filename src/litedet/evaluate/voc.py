"""Pascal VOC's matching at IoU 0.5, and what follows from it: PR curves, AP, the best F1 and confusion."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from litedet.core.boxes import box_areas, box_iou
from litedet.core.detections import Detections
from litedet.data.dataset import Sample

MATCH_IOU = 0.5


@dataclass(frozen=True, eq=False)
class Curve:
    """Detections from the best score down, each a hit or a mistake, against `positives` objects."""

    scores: np.ndarray
    hits: np.ndarray
    positives: int

    @property
    def recall(self) -> np.ndarray:
        return self.hits.cumsum() / self.positives

    @property
    def precision(self) -> np.ndarray:
        return self.hits.cumsum() / np.arange(1, len(self.hits) + 1)

    def precision_at(self, recalls: np.ndarray) -> np.ndarray:
        """The best precision at each recall or beyond; 0 where it is never reached."""
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        return np.append(envelope, 0)[np.searchsorted(self.recall, recalls)]

    @property
    def ap_11_point(self) -> float:
        """VOC 2007's AP, 0 to 100."""
        return 100 * float(self.precision_at(np.arange(11) / 10).mean())

    @property
    def ap_all_point(self) -> float:
        """The AP of VOC 2010 and later, 0 to 100."""
        return 100 * float(self.precision_at(self.recall[self.hits]).sum() / self.positives)


@dataclass(frozen=True)
class OperatingPoint:
    threshold: float
    f1: float
    precision: float
    recall: float


def class_curves(
    samples: Sequence[Sample], results: Sequence[Detections], classes: int
) -> tuple[dict[int, Curve], Curve]:
    """The curve of each class that has an object to find, and that of all detections together."""
    outcomes = np.concatenate([_outcomes(sample, found) for sample, found in zip(samples, results, strict=True)])
    scores = np.concatenate([found.scores for found in results])
    labels = np.concatenate([found.labels for found in results])
    wanted = np.concatenate([sample.labels[~(sample.difficult | sample.crowd)] for sample in samples])
    order = np.argsort(-scores, kind="stable")
    order = order[outcomes[order] >= 0]
    scores, hits, labels = scores[order], outcomes[order] > 0, labels[order]
    members = np.split(np.argsort(labels, kind="stable"), np.bincount(labels, minlength=classes).cumsum())
    curves = {
        label: Curve(scores[members[label]], hits[members[label]], count)
        for label, count in enumerate(np.bincount(wanted).tolist())
        if count
    }
    return curves, Curve(scores, hits, len(wanted))


def _outcomes(sample: Sample, found: Detections) -> np.ndarray:
    """1 for a hit, 0 for a mistake, and -1 for a detection of something difficult or within a crowd."""
    outcomes = np.zeros(len(found), np.int8)
    if not len(sample.labels):
        return outcomes
    same = found.labels[:, None] == sample.labels
    overlaps = box_iou(found.boxes, sample.boxes) * (same & ~sample.crowd)
    nearest, matched = overlaps.argmax(axis=1), overlaps.max(axis=1) >= MATCH_IOU
    outcomes[(_in_crowd(sample, found) & same).any(axis=1)] = -1
    order = np.argsort(-found.scores, kind="stable")
    order = order[matched[order]]
    outcomes[order[np.unique(nearest[order], return_index=True)[1]]] = 1  # an object's second detection is a mistake
    outcomes[matched & sample.difficult[nearest]] = -1
    return outcomes


def _in_crowd(sample: Sample, found: Detections) -> np.ndarray:
    """[detection, box]: whether the box is a crowd region that covers half of the detection."""
    overlaps, own = box_iou(found.boxes, sample.boxes), box_areas(found.boxes)[:, None]
    shared = overlaps * (own + box_areas(sample.boxes)) / (1 + overlaps)
    return sample.crowd & (shared >= MATCH_IOU * own)


def best_f1(curve: Curve) -> OperatingPoint | None:
    """The score threshold with the best F1, or None where nothing was found."""
    if not curve.hits.any():
        return None
    f1 = 2 * curve.hits.cumsum() / (np.arange(1, len(curve.hits) + 1) + curve.positives)
    f1[:-1][curve.scores[:-1] == curve.scores[1:]] = 0  # no threshold parts equal scores
    at = int(f1.argmax())
    return OperatingPoint(*(float(values[at]) for values in (curve.scores, f1, curve.precision, curve.recall)))


def confusion_matrix(samples: Sequence[Sample], results: Sequence[Detections], classes: int, conf: float) -> np.ndarray:
    """Counts by [true class, predicted class]. The last row is background, the last column a miss."""
    matrix = np.zeros((classes + 1, classes + 1), np.int32)
    for sample, everything in zip(samples, results, strict=True):
        found = everything[everything.scores >= conf]
        overlaps = box_iou(found.boxes, sample.boxes) * ~sample.crowd
        excused = (_in_crowd(sample, found) | (overlaps >= MATCH_IOU) & sample.difficult).any(axis=1)
        free_found, free_true = np.ones(len(found), bool), ~(sample.crowd | sample.difficult)
        pairs = np.argwhere(overlaps >= MATCH_IOU)
        # Pairs of one class come first, so that two objects in one place are not taken for each other.
        differ = found.labels[pairs[:, 0]] != sample.labels[pairs[:, 1]]
        for at, true in pairs[np.lexsort((-overlaps[tuple(pairs.T)], differ))].tolist():
            if free_found[at] and free_true[true]:
                free_found[at] = free_true[true] = False
                matrix[sample.labels[true], found.labels[at]] += 1
        np.add.at(matrix[:, -1], sample.labels[free_true], 1)
        np.add.at(matrix[-1], found.labels[free_found & ~excused], 1)
    return matrix
