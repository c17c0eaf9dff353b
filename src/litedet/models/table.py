"""The model table: every built-in model and its family."""

from dataclasses import dataclass

import msgspec
from torch import nn

from litedet.core.classes import COCO_CLASSES
from litedet.core.errors import LitedetError, blame
from litedet.core.manifest import Manifest, anchor_free_heads
from litedet.models.family import Family
from litedet.models.yolov1.family import YOLOV1
from litedet.models.yolov1.networks import yolov1, yolov1_tiny
from litedet.models.yolov3.family import YOLOV3
from litedet.models.yolov3.networks import yolov3, yolov3_tiny
from litedet.models.yolox.family import YOLOX
from litedet.models.yolox.network import Architecture

_TI = "https://software-dl.ti.com/jacinto7/esd/modelzoo/latest/models/vision/detection/coco/edgeai-yolox/"
_MEGVII = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0/"
_DARKNET = "https://pjreddie.com/media/files/"


@dataclass(frozen=True)
class ModelSpec:
    manifest: Manifest
    weights_url: str | None = None
    published_ap: float | None = None  # COCO AP as the weights' authors report it


def _yolox(name: str, side: int, shape: Architecture, url: str, ap: float | None) -> ModelSpec:
    manifest = Manifest(
        model=name,
        family="yolox",
        architecture=msgspec.structs.asdict(shape),
        classes=COCO_CLASSES,
        input_size=(side, side),
        heads=anchor_free_heads(),
    )
    return ModelSpec(manifest, url, ap)


def _ti_lite(size: str, side: int, depth: float, width: float, file: str, ap: float) -> ModelSpec:
    shape = Architecture(depth, width, act="relu", stem="conv", spp="cascade")
    return _yolox(f"yolox-{size}-ti-lite", side, shape, f"{_TI}{file}_checkpoint.pth", ap)


def _megvii(size: str, side: int, depth: float, width: float, ap: float | None) -> ModelSpec:
    shape = Architecture(depth, width, depthwise=size == "nano")
    return _yolox(f"yolox-{size}", side, shape, f"{_MEGVII}yolox_{size}.pth", ap)


FAMILIES: dict[str, Family] = {"yolox": YOLOX, "yolov3": YOLOV3, "yolov1": YOLOV1}
MODELS: dict[str, ModelSpec] = {
    spec.manifest.model: spec
    for spec in (
        _ti_lite("nano", 416, 0.33, 0.25, "yolox_nano_ti_lite_26p1_41p8", 25.8),
        _ti_lite("tiny", 416, 0.33, 0.375, "yolox_tiny_ti_lite_32p0_49p5", 32.0),
        _ti_lite("s", 640, 0.33, 0.5, "yolox-s-ti-lite_39p1_57p9", 39.1),
        _ti_lite("m", 640, 0.67, 0.75, "yolox_m_ti_lite_45p5_64p2", 45.5),
        _megvii("nano", 416, 0.33, 0.25, 25.8),
        _megvii("tiny", 416, 0.33, 0.375, 32.8),
        _megvii("s", 640, 0.33, 0.5, 40.5),
        _megvii("m", 640, 0.67, 0.75, 46.9),
        _megvii("l", 640, 1.0, 1.0, None),
        _megvii("x", 640, 1.33, 1.25, None),
        _yolox(
            "yolox-darknet53", 640, Architecture(act="lrelu", backbone="darknet53"), f"{_MEGVII}yolox_darknet.pth", None
        ),
        ModelSpec(yolov3("yolov3", 608), f"{_DARKNET}yolov3.weights", 33.0),
        ModelSpec(yolov3("yolov3-spp", 608, spp=True), f"{_DARKNET}yolov3-spp.weights"),
        ModelSpec(yolov3_tiny("yolov3-tiny", 416), f"{_DARKNET}yolov3-tiny.weights"),
        ModelSpec(yolov3("yolov3-ti-lite", 416, activation="relu")),
        ModelSpec(yolov1("yolov1")),
        ModelSpec(yolov1_tiny("yolov1-tiny")),
    )
}


def find_model(name: str) -> ModelSpec:
    key = name.lower().replace("_", "-")
    if key not in MODELS:
        raise LitedetError(f"unknown model {name!r}; choose from {', '.join(MODELS)}")
    return MODELS[key]


def family_of(manifest: Manifest) -> Family:
    if manifest.family not in FAMILIES:
        raise LitedetError(f"{manifest.model}: unknown model family {manifest.family!r}")
    return FAMILIES[manifest.family]


def build_network(manifest: Manifest) -> nn.Module:
    """The network that the manifest describes, with untrained weights."""
    with blame(manifest.model, "its architecture is not valid", msgspec.ValidationError):
        return family_of(manifest).build(manifest)
