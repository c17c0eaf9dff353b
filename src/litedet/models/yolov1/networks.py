"""The built-in YOLOv1 networks."""

from itertools import chain

from litedet.core.classes import VOC_CLASSES
from litedet.core.manifest import Manifest
from litedet.models.darknet.describe import describe
from litedet.models.darknet.layers import (
    Architecture,
    Connected,
    Convolutional,
    Detection,
    Dropout,
    Layer,
    MaxPool,
)

_SIZE = (448, 448)
_PREDICT: tuple[Layer, ...] = (Connected(activation="linear"), Detection())


def _reduced(width: int) -> tuple[Convolutional, Convolutional]:
    return Convolutional(width // 2), Convolutional(width, 3)


def yolov1(name: str) -> Manifest:
    """The paper's network: the 20 convolutions that it pretrains, four more, and two connected layers."""
    backbone: tuple[Layer, ...] = (
        *(Convolutional(64, 7, 2), MaxPool()),
        *(Convolutional(192, 3), MaxPool()),
        *(*_reduced(256), *_reduced(512), MaxPool()),
        *(*_reduced(512) * 4, *_reduced(1024), MaxPool()),
        *_reduced(1024) * 2,
    )
    convolutions = tuple(Convolutional(1024, 3, stride) for stride in (1, 2, 1, 1))
    head: tuple[Layer, ...] = (*convolutions, Connected(4096), Dropout(0.5), *_PREDICT)
    return describe(name, Architecture(backbone, head, side=7, boxes=2), VOC_CLASSES, _SIZE)


def yolov1_tiny(name: str) -> Manifest:
    """Darknet's tiny network, which is normalised and has no hidden connected layer."""
    stages: list[tuple[Layer, Layer]] = [(Convolutional(width, 3), MaxPool()) for width in (16, 32, 64, 128, 256, 512)]
    backbone: tuple[Layer, ...] = tuple(chain.from_iterable(stages))
    head: tuple[Layer, ...] = (Convolutional(1024, 3), Convolutional(256, 3), *_PREDICT)
    return describe(name, Architecture(backbone, head, batch_norm=True, side=7, boxes=2), VOC_CLASSES, _SIZE)
