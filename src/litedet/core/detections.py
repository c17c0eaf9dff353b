"""What a detector finds in one image."""

from dataclasses import dataclass

import numpy as np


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

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> "Detections":
        """From rows of x1, y1, x2, y2, score, class."""
        return cls(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, selection: np.ndarray | slice) -> "Detections":
        return Detections(self.boxes[selection], self.scores[selection], self.labels[selection])
