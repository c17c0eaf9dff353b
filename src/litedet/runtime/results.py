"""Detections as text."""

import json
from collections.abc import Sequence

from litedet.core.detections import Detections


def as_lines(found: Detections) -> str:
    """TI's format: `score class_index x1 y1 x2 y2`, a line a box."""
    rows = zip(found.scores.tolist(), found.labels.tolist(), found.boxes.tolist(), strict=True)
    return "".join(f"{score:.4f} {label} {' '.join(f'{side:.2f}' for side in box)}\n" for score, label, box in rows)


def as_json_line(found: Detections, classes: Sequence[str], **context: object) -> str:
    rows = zip(found.scores.tolist(), found.labels.tolist(), found.boxes.tolist(), strict=True)
    detections = [
        {
            "box": [round(side, 2) for side in box],
            "score": round(score, 4),
            "label": label,
            "name": class_name(classes, label),
        }
        for score, label, box in rows
    ]
    return json.dumps({**context, "detections": detections}) + "\n"


def class_name(classes: Sequence[str], label: int) -> str:
    return classes[label] if label < len(classes) else str(label)
