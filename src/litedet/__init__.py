"""From labelled images to a small, fast, verified detector."""

import os

# ONNXRuntime reports on every model that it loads to its makers, unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from litedet.core.detections import Detections
from litedet.core.errors import LitedetError
from litedet.runtime.detector import Detector

__all__ = ["Detections", "Detector", "LitedetError"]
