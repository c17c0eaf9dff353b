"""The built-in YOLOv3 networks, with their layers numbered as in Darknet so that its weights fit."""

from functools import partial

from litedet.core.classes import COCO_CLASSES
from litedet.core.manifest import Manifest
from litedet.models.darknet.describe import Anchors, describe
from litedet.models.darknet.layers import (
    Activation,
    Architecture,
    Convolutional,
    Layer,
    MaxPool,
    Route,
    Shortcut,
    Upsample,
    Yolo,
    normalised,
)

_ANCHORS: list[Anchors] = [
    ((116.0, 90.0), (156.0, 198.0), (373.0, 326.0)),
    ((30.0, 61.0), (62.0, 45.0), (59.0, 119.0)),
    ((10.0, 13.0), (16.0, 30.0), (33.0, 23.0)),
]
_TINY_ANCHORS: list[Anchors] = [
    ((81.0, 82.0), (135.0, 169.0), (344.0, 319.0)),
    ((10.0, 14.0), (23.0, 27.0), (37.0, 58.0)),
]
_PREDICT: list[Layer] = [Convolutional(activation="linear"), Yolo()]
_POOL_PYRAMID: list[Layer] = [
    MaxPool(5, 1), Route((-2,)), MaxPool(9, 1), Route((-4,)), MaxPool(13, 1), Route((-1, -3, -5, -6)),
]  # fmt: skip


def yolov3(name: str, side: int, activation: Activation = "leaky", spp: bool = False) -> Manifest:
    conv = partial(normalised, activation=activation)
    layers: list[Layer] = [conv(32, 3)]
    stage_ends = {}
    for width, blocks in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
        layers.append(conv(width, 3, 2))
        layers += [conv(width // 2), conv(width, 3), Shortcut(-3)] * blocks
        stage_ends[width] = len(layers) - 1
    backbone = len(layers)
    for width in (1024, 512, 256):
        if width < 1024:
            layers += [Route((-4,)), conv(width // 2), Upsample()]
            layers.append(Route((-1, stage_ends[width] - len(layers))))
        neck: list[Layer] = [conv(width // 2), conv(width, 3)] * 3
        if spp and width == 1024:
            neck[3:3] = [*_POOL_PYRAMID, conv(width // 2)]
        layers += neck + _PREDICT
    architecture = Architecture(tuple(layers[:backbone]), tuple(layers[backbone:]))
    return describe(name, architecture, COCO_CLASSES, (side, side), _ANCHORS)


def yolov3_tiny(name: str, side: int) -> Manifest:
    backbone: list[Layer] = []
    for width in (16, 32, 64, 128, 256, 512):
        backbone += [normalised(width, 3), MaxPool(2, 2 if width < 512 else 1)]
    coarse = (normalised(1024, 3), normalised(256), normalised(512, 3), *_PREDICT)
    fine = (Route((-4,)), normalised(128), Upsample(), Route((-1, -12)), normalised(256, 3), *_PREDICT)
    return describe(name, Architecture(tuple(backbone), coarse + fine), COCO_CLASSES, (side, side), _TINY_ANCHORS)
