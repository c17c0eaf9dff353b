"""The layers that `Manifest.architecture` lists.

They hold no class count and no anchors: those are the manifest's, so changing either leaves the list as it is.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from litedet.core.manifest import Record

MAX_LAYERS = 2000
MAX_FILTERS = 2**20
MAX_KERNEL = 64
MAX_ANCHORS = 64
MAX_GRID = 256

Activation = Literal["leaky", "relu", "linear", "logistic", "swish", "mish"]
Count = Annotated[int, msgspec.Meta(ge=1, le=MAX_FILTERS)]
Small = Annotated[int, msgspec.Meta(ge=1, le=MAX_KERNEL)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Weight = Annotated[float, msgspec.Meta(ge=0, le=1000)]
Earlier = Annotated[int, msgspec.Meta(ge=-MAX_LAYERS, le=-1)]  # counted back from the layer that names it


class _Layer(Record, frozen=True, tag=str.lower):
    """Its `type` in JSON and TOML is the name of its section in a cfg file."""


class Convolutional(_Layer, frozen=True):
    filters: Count | None = None  # left out before a yolo layer, where the classes decide
    size: Small = 1
    stride: Small = 1
    groups: Count = 1
    padding: Annotated[int, msgspec.Meta(ge=0, le=MAX_KERNEL)] | None = None  # left out: half the size
    batch_normalize: bool = False
    activation: Activation = "leaky"

    @property
    def margin(self) -> int:
        return self.size // 2 if self.padding is None else self.padding


class Connected(_Layer, frozen=True):
    output: Count | None = None  # left out before a detection layer
    batch_normalize: bool = False
    activation: Activation = "leaky"


class MaxPool(_Layer, frozen=True):
    size: Small = 2
    stride: Small = 2


class Upsample(_Layer, frozen=True):
    stride: Small = 2


class Dropout(_Layer, frozen=True):
    probability: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.5


class Route(_Layer, frozen=True):
    layers: Annotated[tuple[Earlier, ...], msgspec.Meta(min_length=1, max_length=64)]


class Shortcut(_Layer, frozen=True):
    source: Earlier = msgspec.field(name="from")
    activation: Activation = "linear"


class Yolo(_Layer, frozen=True):
    ignore_thresh: Share = 0.7  # a box that overlaps a label by more than this is not punished as background
    iou_thresh: Share = 1.0  # an anchor that fits a label better than this learns it too, beside the best anchor


class Detection(_Layer, frozen=True):
    rescore: bool = True  # a box's confidence learns its IoU, not 1
    coord_scale: Weight = 5.0
    object_scale: Weight = 1.0
    noobject_scale: Weight = 0.5
    class_scale: Weight = 1.0


Layer = Convolutional | Connected | MaxPool | Upsample | Dropout | Route | Shortcut | Yolo | Detection
Layers = Annotated[tuple[Layer, ...], msgspec.Meta(max_length=MAX_LAYERS)]


class Architecture(Record, frozen=True):
    """One list of layers in two parts. The backbone is what is pretrained, replaced or frozen."""

    backbone: Layers = ()
    head: Layers = ()
    batch_norm: bool = False  # normalise every hidden convolution, whatever its own setting
    side: Annotated[int, msgspec.Meta(ge=0, le=MAX_GRID)] = 0  # YOLOv1's cells along an edge
    boxes: Annotated[int, msgspec.Meta(ge=0, le=MAX_ANCHORS)] = 0  # YOLOv1's boxes in a cell

    @property
    def layers(self) -> tuple[Layer, ...]:
        return tuple(
            layer.replace(batch_normalize=True)
            if self.batch_norm and isinstance(layer, Convolutional) and layer.filters
            else layer
            for layer in self.backbone + self.head
        )

    @staticmethod
    def of(description: Mapping[str, Any]) -> "Architecture":
        return msgspec.convert(description, Architecture)

    def describe(self) -> dict[str, Any]:
        """As plain JSON values, equal to what a saved manifest gives back."""
        return msgspec.json.decode(msgspec.json.encode(self))


def section_name(layer: Layer) -> str:
    return type(layer).__name__.lower()


def sources(layer: Layer) -> tuple[int, ...]:
    """The layers whose outputs this one takes, counted back from it."""
    if isinstance(layer, Route):
        return layer.layers
    return (-1, layer.source) if isinstance(layer, Shortcut) else (-1,)


def normalised(filters: int, size: int = 1, stride: int = 1, activation: Activation = "leaky") -> Convolutional:
    """A convolution with batch normalisation."""
    return Convolutional(filters, size, stride, batch_normalize=True, activation=activation)
