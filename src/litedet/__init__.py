"""From labelled images to a small, fast, verified detector."""

from litedet.core.detections import Detections
from litedet.core.errors import LitedetError
from litedet.runtime.detector import Detector

__all__ = ["Detections", "Detector", "LitedetError"]
