"""What a detector finds in one image."""

from dataclasses import dataclass

import numpy as np

from litedet.core.boxes import box_iou


@dataclass(frozen=True, slots=True, eq=False)
class Detections:
    """Boxes (xyxy, pixels of the original image) with their scores and class indices, best first."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    def __post_init__(self) -> None:
        count = len(self.scores)
        if self.boxes.shape != (count, 4) or self.labels.shape != (count,):
            raise ValueError(f"boxes {self.boxes.shape} and labels {self.labels.shape} do not fit {count} scores")

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, selection: np.ndarray | slice) -> "Detections":
        return Detections(self.boxes[selection], self.scores[selection], self.labels[selection])

    def found_in(self, others: "Detections", iou: float = 0.5) -> np.ndarray:
        """For each box, whether `others` has one of its class that overlaps it this much."""
        return ((box_iou(self.boxes, others.boxes) >= iou) & (self.labels[:, None] == others.labels)).any(axis=1)
