"""Works out every layer's shape with plain numbers, so that a wrong or huge network is refused before it is built."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from litedet.core.errors import LitedetError
from litedet.core.manifest import Size
from litedet.models.darknet.layers import (
    Architecture,
    Connected,
    Convolutional,
    Detection,
    Layer,
    MaxPool,
    Route,
    Shortcut,
    Upsample,
    Yolo,
    section_name,
    sources,
)

MAX_WEIGHTS = 500_000_000  # YOLOv1 has 272 million, and an ONNX file holds 2 GiB
MAX_ACTIVATIONS = 2**31  # values in all the feature maps of one image; YOLOv3 at 608 has 122 million
MAX_GRID_VALUES = 2**24  # in YOLOv1's output, which is rearranged through a table of this length


class Shape(NamedTuple):
    channels: int
    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.channels}x{self.height}x{self.width}"


class Step(NamedTuple):
    """A layer in its place."""

    layer: Layer
    taken: Shape
    given: Shape


class LayerError(LitedetError):
    def __init__(self, index: int, layer: Layer, cause: str) -> None:
        super().__init__(f"layer {index} [{section_name(layer)}] {cause}")
        self.index = index


class _Misfit(Exception):
    """What is wrong with the layer at hand."""


def trace(architecture: Architecture, size: Size, classes: int = 0, anchors: Sequence[int] = ()) -> list[Step]:
    """Each layer with its shapes. `anchors` is the number that each yolo layer has."""
    steps: list[Step] = []
    weights = activations = 0
    layers, side, boxes = architecture.layers, architecture.side, architecture.boxes
    map_widths = (count * (5 + classes) for count in anchors)
    for index, (layer, following) in enumerate(zip(layers, [*layers[1:], None], strict=False)):
        try:
            taken = [_source(steps, offset, size) for offset in sources(layer)]
            if isinstance(layer, Yolo | Detection) and not steps:
                raise _Misfit("cannot be the first layer")
            needed = next(map_widths, 1) if isinstance(following, Yolo) else side**2 * (5 * boxes + classes)
            given = _output(layer, taken, _filters(layer, following, needed, classes))
            steps.append(Step(layer, taken[0], _grid(side, boxes, classes) if isinstance(layer, Detection) else given))
            weights += weight_count(steps[-1])
            activations += math.prod(steps[-1].given)
            if weights > MAX_WEIGHTS:
                raise _Misfit(f"brings the network to {weights:,} weights; the limit is {MAX_WEIGHTS:,}")
            if activations > MAX_ACTIVATIONS:
                raise _Misfit(f"brings the feature maps to {activations:,} values; the limit is {MAX_ACTIVATIONS:,}")
        except _Misfit as misfit:
            raise LayerError(index, layer, str(misfit)) from None
    return steps


def weight_count(step: Step) -> int:
    """How many numbers the layer has in a weights file."""
    layer = step.layer
    if isinstance(layer, Convolutional):
        kernel = step.taken.channels // layer.groups * layer.size**2
    elif isinstance(layer, Connected):
        kernel = math.prod(step.taken)
    else:
        return 0
    return step.given.channels * (kernel + (4 if layer.batch_normalize else 1))


def head_strides(steps: Sequence[Step], size: Size) -> list[int]:
    strides: list[int] = []
    for index, (layer, _, (_, rows, columns)) in enumerate(steps):
        if isinstance(layer, Yolo | Detection):
            stride = size[0] // rows
            if (rows * stride, columns * stride) != size:
                cause = f"has {rows}x{columns} cells, which do not cut the {size[0]}x{size[1]} input into squares"
                raise LayerError(index, layer, cause)
            if stride in strides:
                raise LayerError(index, layer, f"is the second head of stride {stride}; each needs its own")
            strides.append(stride)
    return strides


def _source(steps: Sequence[Step], offset: int, size: Size) -> Shape:
    if not steps and offset == -1:
        return Shape(3, *size)
    if -offset > len(steps):
        raise _Misfit(f"takes layer {len(steps) + offset}, which lies before the first")
    if isinstance(steps[offset].layer, Yolo | Detection):
        raise _Misfit(f"takes the output of the head at layer {len(steps) + offset}; route from an earlier layer")
    return steps[offset].given


def _filters(layer: Layer, following: Layer | None, needed: int, classes: int) -> int:
    """The layer's own number of outputs, or the one that the head after it needs."""
    if isinstance(following, Yolo):
        if not isinstance(layer, Convolutional) or not _is_plain(layer) or layer.groups != 1:
            raise _Misfit("feeds a [yolo] layer, so it must be a linear convolution with no groups or normalisation")
        own = layer.filters
    elif isinstance(following, Detection):
        if not isinstance(layer, Connected) or not _is_plain(layer):
            raise _Misfit("feeds a [detection] layer, so it must be a linear connected layer with no normalisation")
        own = layer.output
    elif isinstance(layer, Convolutional | Connected):
        own = layer.filters if isinstance(layer, Convolutional) else layer.output
        if own is None:
            raise _Misfit("must give its number of outputs; only the layer before a head may leave it out")
        return own
    else:
        return 0
    if own not in (None, needed):
        raise _Misfit(f"has {own} outputs, but the head after it needs {needed} for classes={classes}")
    return needed


def _grid(side: int, boxes: int, classes: int) -> Shape:
    shape = Shape(boxes * (5 + classes), side, side)
    if math.prod(shape) > MAX_GRID_VALUES:
        raise _Misfit(f"has {math.prod(shape):,} outputs; the limit is {MAX_GRID_VALUES:,}")
    return shape


def _is_plain(layer: Convolutional | Connected) -> bool:
    return layer.activation == "linear" and not layer.batch_normalize


def _output(layer: Layer, taken: Sequence[Shape], filters: int) -> Shape:
    channels, height, width = first = taken[0]
    match layer:
        case Convolutional(size=size, stride=stride, groups=groups):
            if channels % groups or filters % groups:
                raise _Misfit(f"cannot share {channels} inputs and {filters} filters among {groups} groups")
            if min(height, width) + 2 * layer.margin < size:
                raise _Misfit(f"has size {size}, larger than its {height}x{width} input")
            return Shape(filters, *((side + 2 * layer.margin - size) // stride + 1 for side in (height, width)))
        case Connected():
            return Shape(filters, 1, 1)
        case MaxPool(stride=stride):
            return Shape(channels, -(-height // stride), -(-width // stride))
        case Upsample(stride=stride):
            return Shape(channels, height * stride, width * stride)
        case Route():
            if any(shape[1:] != first[1:] for shape in taken):
                raise _Misfit(f"joins maps of different sizes: {', '.join(map(str, taken))}")
            return Shape(sum(shape.channels for shape in taken), height, width)
        case Shortcut() if taken[1] != first:
            raise _Misfit(f"adds maps of different shapes: {first} and {taken[1]}")
    return first
