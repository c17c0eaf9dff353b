"""The prototxt that tells TI's compiler where the raw heads are and how to turn them into detections."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf import text_format

from litedet.core.errors import LitedetError
from litedet.core.manifest import Manifest, Thresholds
from litedet.tidl.schema import MetaArch, YoloLayer

TIDL_VERSIONS = "8.6 to 11.2"
CODE_TYPE_OF = {"yolox": "CODE_TYPE_YOLO_X", "yolov3": "CENTER_SIZE_EXP"}
TWO_OUTPUT_FRAMEWORK = "MMDetection"
_ONE_OUTPUT_FRAMEWORK = "YOLOv5"  # TI's name for the six-column layout, in its YOLOX files too
_META_ARCH_TYPES = {"yolox": 6, "yolov3": 4}
_CELLS_PER_OBJECT = 10  # the most that YOLOX's training assigns to one object
_MIN_TOP_K = 1000


def why_no_prototxt(manifest: Manifest) -> str | None:
    """Why no prototxt can describe this model, or None when one can."""
    if manifest.box_coding not in CODE_TYPE_OF:
        return f"TI's compiler has no meta-architecture for {manifest.box_coding} boxes"
    return None


def meta_arch_type(manifest: Manifest) -> int:
    """The compile option `object_detection:meta_arch_type`."""
    _require_prototxt(manifest)
    return _META_ARCH_TYPES[manifest.box_coding]


def prototxt_text(manifest: Manifest, outputs: Sequence[str], heads: Sequence[str] | None = None) -> str:
    """The prototxt of a graph with these outputs. `heads` names its raw head tensors where they are not ours."""
    _require_prototxt(manifest)
    height, width = manifest.input_size
    thresholds = manifest.thresholds
    layer = {
        "yolo_param": [
            {
                "input": name,
                "anchor_width": [_anchor(w, width) for w, _ in head.anchors],
                "anchor_height": [_anchor(h, height) for _, h in head.anchors],
            }
            for head, name in zip(manifest.heads, heads or [head.name for head in manifest.heads], strict=True)
        ],
        "detection_output_param": {
            "num_classes": len(manifest.classes),
            "share_location": True,
            "background_label_id": -1,
            "nms_param": {
                "nms_threshold": thresholds.iou,
                "top_k": top_k(thresholds),
            },
            "code_type": CODE_TYPE_OF[manifest.box_coding],
            "keep_top_k": thresholds.keep,
            "confidence_threshold": thresholds.conf,
        },
        "name": manifest.box_coding,
        "in_width": width,
        "in_height": height,
        "output": outputs,
        "framework": TWO_OUTPUT_FRAMEWORK if len(outputs) == 2 else _ONE_OUTPUT_FRAMEWORK,
    }
    return text_format.MessageToString(MetaArch(name=manifest.box_coding, tidl_yolo=[layer]))


def top_k(thresholds: Thresholds) -> int:
    """Candidates of one class that enter the device's NMS. The graph has no such cap, so leave room for a crowd."""
    return max(_MIN_TOP_K, _CELLS_PER_OBJECT * thresholds.keep)


def level_anchors(level: Any, layer: YoloLayer) -> np.ndarray:
    """One `yolo_param`'s anchors as [A, 2] pixels. The device takes values up to 1 as a share of the input."""
    anchors = np.column_stack([level.anchor_width, level.anchor_height])
    return np.where(anchors > 1, anchors, anchors * (layer.in_width, layer.in_height))


def _anchor(pixels: float, side: int) -> float:
    return pixels if pixels > 1 else pixels / side


def _require_prototxt(manifest: Manifest) -> None:
    if reason := why_no_prototxt(manifest):
        raise LitedetError(f"{manifest.model}: {reason}")
