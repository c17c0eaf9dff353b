"""How far a quantized network's answers lie from the float network's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from litedet.core.boxes import centres_to_corners, paired_iou
from litedet.core.manifest import EVAL_THRESHOLDS, Manifest
from litedet.graph.io import to_bytes
from litedet.graph.network import Network
from litedet.runtime.decode import cell_priors, cell_rows, decode_boxes
from litedet.runtime.preprocess import to_tensor
from litedet.runtime.session import open_session

CONFIDENT = 0.25
# COCO's size classes, as shares of the frame's side at 640.
SIZE_CLASSES = {"small": (0.0, 0.05), "medium": (0.05, 0.15), "large": (0.15, 0.6), "frame-filling": (0.6, np.inf)}
_FEWEST_BOXES = 10
_NEGLIGIBLE = 0.02  # of the confidence level: a float objectness below this counts as zero


@dataclass(frozen=True)
class Difference:
    score_error: float  # mean |difference| over the (cell, class) pairs where either network is confident
    box_error: float  # mean 1 - IoU over the cells where the float network is
    side_ratios: dict[str, float]  # median quantized / float box side, by object size
    pairs: int

    @property
    def total(self) -> float:
        """One figure to rank by. Boxes count half: AP suffers less from them."""
        return self.score_error + self.box_error / 2


class Reference:
    """The float network's answers on some frames, to compare others with. Only the cells that matter are kept."""

    def __init__(self, network: Network, frames: Sequence[np.ndarray]) -> None:
        self.manifest, self.frames = network.manifest, frames
        self._level = confidence_level(network.manifest)
        self._kept = []
        for rows in answers(network.model, network.manifest, frames):
            cells = np.flatnonzero(rows[:, 4] >= self._level * _NEGLIGIBLE)
            self._kept.append((cells, rows[cells]))

    def difference(self, model: ir.Model) -> Difference:
        """Of a network with the same heads."""
        return compare_rows(map(_paired, self._kept, answers(model, self.manifest, self.frames)), self.manifest)


def _paired(kept: tuple[np.ndarray, np.ndarray], actual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    expected = np.zeros_like(actual)
    expected[kept[0]] = kept[1]
    return expected, actual


def confidence_level(manifest: Manifest) -> float:
    return min(max(manifest.thresholds.conf, EVAL_THRESHOLDS.conf), CONFIDENT)


def answers(model: ir.Model, manifest: Manifest, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """The cell rows that a network gives for each fitted uint8 frame."""
    session, name = open_session(to_bytes(model)), model.graph.inputs[0].name
    for frame in frames:
        yield cell_rows(session.run(None, {name: to_tensor(frame[None], manifest.preprocess)}), manifest)[0]


def class_scores(rows: np.ndarray) -> np.ndarray:
    return rows[:, 4:5] * rows[:, 5:]


def compare_rows(pairs: Iterable[tuple[np.ndarray, np.ndarray]], manifest: Manifest) -> Difference:
    """`pairs` holds each image's cell rows from the float network and from the other."""
    priors, level = cell_priors(manifest.heads, manifest.input_size), confidence_level(manifest)
    errors, expected_boxes, actual_boxes = [], [], []
    for expected, actual in pairs:
        cells = np.flatnonzero(np.maximum(expected[:, 4], actual[:, 4]) >= level)
        expected, actual = expected[cells], actual[cells]
        wanted, got = class_scores(expected), class_scores(actual)
        errors.append(np.abs(wanted - got)[np.maximum(wanted, got) >= level])
        sure = wanted.max(axis=1) >= level
        expected_boxes.append(decode_boxes(expected[sure], priors[cells[sure]], manifest.box_coding))
        actual_boxes.append(decode_boxes(actual[sure], priors[cells[sure]], manifest.box_coding))
    error, first, second = map(np.concatenate, (errors, expected_boxes, actual_boxes))
    return Difference(
        _mean(error),
        _mean(1 - paired_iou(centres_to_corners(first), centres_to_corners(second))),
        _side_ratios(first, second, manifest),
        len(error),
    )


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else 0.0


def _side_ratios(first: np.ndarray, second: np.ndarray, manifest: Manifest) -> dict[str, float]:
    sides, others = np.sqrt(first[:, 2] * first[:, 3]), np.sqrt(second[:, 2] * second[:, 3])
    shares = sides / np.sqrt(np.prod(manifest.input_size))
    members = {name: (shares > low) & (shares <= high) for name, (low, high) in SIZE_CLASSES.items()}
    return {
        name: float(np.median(others[own] / sides[own])) for name, own in members.items() if own.sum() >= _FEWEST_BOXES
    }
