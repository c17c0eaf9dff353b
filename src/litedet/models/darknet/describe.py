"""From a list of layers to a manifest, and back."""

from collections.abc import Callable, Sequence
from typing import Literal

from litedet.core.errors import LitedetError
from litedet.core.manifest import SIDE_MULTIPLE, Head, Manifest, Preprocess, Size, check_size
from litedet.models.darknet.layers import Architecture, Connected, Detection, Layer, Yolo
from litedet.models.darknet.shapes import LayerError, Step, head_strides, trace

DARKNET_PIXELS = Preprocess(color="rgb", resize="stretch", scale=(1 / 255, 1 / 255, 1 / 255))

Anchors = tuple[tuple[float, float], ...]


def describe(
    name: str, architecture: Architecture, classes: tuple[str, ...], size: Size, anchors: Sequence[Anchors] = ()
) -> Manifest:
    """The manifest of a network, given the anchors of each of its yolo layers."""
    check_size(size)
    family = _family(architecture, len(anchors))
    if family == "yolov1":
        anchors = [((float(size[1]), float(size[0])),) * architecture.boxes]
    counts = [len(group) for group in anchors]

    def strides_at(size: Size) -> list[int]:
        return head_strides(trace(architecture, size, len(classes), counts), size)

    strides = strides_at(size)
    connected = any(isinstance(layer, Connected) for layer in architecture.layers)
    return Manifest(
        model=name,
        family=family,
        architecture=architecture.replace(head=_unsized(architecture.head)).describe(),
        classes=classes,
        input_size=size,
        fixed_size=connected or not _keeps_strides(strides_at, strides),
        preprocess=DARKNET_PIXELS,
        box_coding=family,
        heads=tuple(map(Head, strides, anchors)),
    )


def _family(architecture: Architecture, anchor_groups: int) -> Literal["yolov1", "yolov3"]:
    layers = architecture.layers
    ends = [index for index, layer in enumerate(layers) if isinstance(layer, Yolo | Detection)]
    if not ends or ends[-1] != len(layers) - 1:
        raise LitedetError("the last layer must be [yolo] or [detection]")
    if ends[0] <= len(architecture.backbone):
        raise LitedetError("the backbone cannot hold a head or the layer that feeds it")
    if any(isinstance(layer, Detection) for layer in layers):
        if len(ends) > 1 or not architecture.side or not architecture.boxes:
            raise LitedetError("a [detection] layer must be the only head, with side and boxes of 1 or more")
        return "yolov1"
    if architecture.side or architecture.boxes:
        raise LitedetError("side and boxes are settings of YOLOv1, which ends in a [detection] layer")
    if len(ends) != anchor_groups:
        raise LitedetError(f"has {len(ends)} [yolo] layers, but anchors for {anchor_groups}")
    return "yolov3"


def _unsized(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    """The layers, with the width of each that feeds a head left to the classes."""
    result = list(layers)
    for index, layer in enumerate(layers[:-1]):
        if isinstance(layers[index + 1], Yolo | Detection):
            result[index] = layer.replace(**{"output" if isinstance(layer, Connected) else "filters": None})
    return tuple(result)


def _keeps_strides(strides_at: Callable[[Size], list[int]], strides: list[int]) -> bool:
    """Unpadded convolutions, for one, give whole cells at a single input size only."""
    step = max(SIDE_MULTIPLE, *strides)
    try:
        return strides_at((step, step)) == strides_at((2 * step, 3 * step)) == strides
    except LayerError:
        return False


def revise(manifest: Manifest) -> Manifest:
    """The manifest with its heads worked out again from its layers and its input size."""
    architecture, anchors = Architecture.of(manifest.architecture), [head.anchors for head in manifest.heads]
    try:
        new = describe(manifest.model, architecture, manifest.classes, manifest.input_size, anchors)
    except LitedetError as error:
        raise LitedetError(f"{manifest.model}: {error}") from error
    if new.family != manifest.family:
        raise LitedetError(f"{manifest.model}: a {manifest.family} model cannot end in the head of {new.family}")
    return manifest.replace(
        architecture=new.architecture, fixed_size=new.fixed_size, box_coding=new.box_coding, heads=new.heads
    )


def plan(manifest: Manifest) -> list[Step]:
    """The manifest's layers with their shapes, once it is certain that they give the manifest's heads."""
    revised = revise(manifest)
    if (revised.box_coding, revised.heads) != (manifest.box_coding, manifest.heads):
        raise LitedetError(f"{manifest.model}: its layers do not give the heads that its manifest lists")
    counts = [len(head.anchors) for head in manifest.heads]
    return trace(Architecture.of(manifest.architecture), manifest.input_size, len(manifest.classes), counts)
