"""The accuracy budget, and the search for the fewest layers to spare in order to meet it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from litedet.core.errors import LitedetError
from litedet.core.manifest import EVAL_THRESHOLDS
from litedet.data.dataset import Dataset
from litedet.evaluate.evaluation import Evaluation
from litedet.evaluate.run import evaluate_split
from litedet.graph.network import load_network
from litedet.quant.compare import Difference, Reference
from litedet.runtime.detector import Detector

DEFAULT_MAX_DROP = 0.5  # AP points
# Without labels, a point of AP stands for this much disagreement with FP32.
SCORE_ERROR_PER_POINT, BOX_ERROR_PER_POINT = 0.05, 0.12
SIDE_CHANGE = 0.02  # how much boxes of any one size may shrink or grow, under the default budget


@dataclass(frozen=True)
class Verdict:
    difference: Difference
    evaluation: Evaluation | None
    miss: str | None  # what is over the budget, with its unit


def measure_ap(model: Path, data: Dataset, classes: Path | None = None) -> Evaluation:
    low = EVAL_THRESHOLDS
    detector = Detector(model, conf=low.conf, iou=low.iou, keep=low.keep, classes=classes)
    return evaluate_split(detector, data)


def check_max_drop(max_drop: float) -> None:
    if not 0 <= max_drop <= 100:
        raise LitedetError(f"--max-drop is in AP points, from 0 to 100, not {max_drop}")


class Budget:
    """Judges saved files, as ONNXRuntime runs them, against the float file `source`."""

    def __init__(
        self, max_drop: float, check: Reference, source: Path, data: Dataset | None, classes: Path | None = None
    ) -> None:
        self.max_drop, self._check, self._data, self._classes = max_drop, check, data, classes
        self.measurable = check.manifest.weights != "random"
        self.baseline = measure_ap(source, data, classes) if data else None

    def __str__(self) -> str:
        if not self.measurable:
            return "not measurable, as the weights are random"
        if self.baseline:
            return f"at most {self.max_drop:g} AP points"
        score, box = self.max_drop * SCORE_ERROR_PER_POINT, self.max_drop * BOX_ERROR_PER_POINT
        return f"score error at most {score:.3g} and box error at most {box:.3g} on held-out images"

    def judge(self, saved: Path) -> Verdict:
        difference = self._check.difference(load_network(saved).model)
        evaluation = measure_ap(saved, self._data, self._classes) if self._data else None
        return Verdict(difference, evaluation, self._miss(difference, evaluation) if self.measurable else None)

    def _miss(self, difference: Difference, evaluation: Evaluation | None) -> str | None:
        if self.baseline and evaluation:
            if not self.baseline.ap - evaluation.ap <= self.max_drop:
                return f"AP falls from {self.baseline.ap:.2f} to {evaluation.ap:.2f}"
        elif not difference.score_error <= self.max_drop * SCORE_ERROR_PER_POINT:
            return f"the score error is {difference.score_error:.3f}"
        elif not difference.box_error <= self.max_drop * BOX_ERROR_PER_POINT:
            return f"the box error is {difference.box_error:.3f}"
        for size, ratio in difference.side_ratios.items():
            if not abs(ratio - 1) <= SIDE_CHANGE * max(self.max_drop / DEFAULT_MAX_DROP, 1):
                return f"the sides of {size} boxes change by {ratio - 1:+.1%}"
        return None


def fewest(enough: Callable[[int], bool], most: int) -> int | None:
    """The smallest count from 1 to `most` that is enough, found by doubling and then halving the gap."""
    low, high = 0, min(1, most)
    while not enough(high):
        if high == most:
            return None
        low, high = high, min(2 * high, most)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high
