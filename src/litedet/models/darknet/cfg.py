"""Reads Darknet's cfg files. Settings that are left out take Darknet's defaults."""

import re
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import Any, get_args

import msgspec

from litedet.core.classes import default_classes
from litedet.core.errors import LitedetError
from litedet.core.manifest import MAX_CLASSES, MAX_SIDE, Manifest
from litedet.models.darknet.describe import Anchors, describe
from litedet.models.darknet.layers import (
    MAX_ANCHORS,
    MAX_GRID,
    Activation,
    Architecture,
    Detection,
    Layer,
    MaxPool,
    Shortcut,
    Yolo,
)
from litedet.models.darknet.sections import Section, read_sections
from litedet.models.darknet.shapes import LayerError

MAX_HEADS = 16
# These steer only Darknet's own training, its NMS or its loading; the network's output is the same without them.
_HARMLESS = (
    "beta_nms", "burnin_update", "cls_normalizer", "counters_per_class", "delta_normalizer", "dropblock",
    "dropblock_size_abs", "dropblock_size_rel", "focal_loss", "forced", "iou_loss", "iou_normalizer",
    "iou_thresh_kind", "jitter", "label_smooth_eps", "learning_rate", "max", "max_delta", "nms_kind",
    "obj_normalizer", "objectness_smooth", "onlyforward", "random", "resize", "stopbackward", "train_only_bn",
    "truth_thresh",
)  # fmt: skip

Settings = dict[str, Any]


def manifest_from_cfg(path: Path, classes: tuple[str, ...] | None = None) -> Manifest:
    """The model that a cfg file describes. `classes` names its classes, which a cfg only counts."""
    net, *sections = read_sections(path) or [Section(path, "", 1)]
    if net.name != "net":
        raise LitedetError(f"{path}: not a Darknet cfg file, which starts with a [net] section")
    net.require("channels", 3)
    size = net.integer("height"), net.integer("width")
    layers = tuple(_layer(section, index) for index, section in enumerate(sections))
    heads = [section for section in sections if section.name in ("yolo", "detection")]
    if not 1 <= len(heads) <= MAX_HEADS:
        raise LitedetError(f"{path}: has {len(heads)} [yolo] or [detection] sections; expected 1 to {MAX_HEADS}")
    names = _class_names(heads, classes)
    anchors = [_anchors(section) for section in heads if section.name == "yolo"]
    split = _backbone_length(layers)
    architecture = Architecture(layers[:split], layers[split:], **_grid(heads[-1]))
    try:
        manifest = describe(path.stem, architecture, names, size, anchors)
    except LitedetError as error:
        place = f"{path}:{sections[error.index].line}" if isinstance(error, LayerError) else path
        raise LitedetError(f"{place}: {error}") from error
    if net.integer("letter_box", 0):
        return manifest.replace(preprocess=manifest.preprocess.replace(resize="letterbox"))
    return manifest


def _backbone_length(layers: tuple[Layer, ...]) -> int:
    """A cfg marks no backbone. Ours ends at the last shortcut or 2x2 pool before the first head."""
    trunk = takewhile(lambda layer: not isinstance(layer, Yolo | Detection), layers)
    is_end = [isinstance(layer, Shortcut) or (isinstance(layer, MaxPool) and layer.size == 2) for layer in trunk]
    return max((index + 1 for index, ends in enumerate(is_end[:-1]) if ends), default=0)


def _grid(section: Section) -> Settings:
    if section.name == "yolo":
        return {}
    return {"side": section.count("side", MAX_GRID, 7), "boxes": section.count("num", MAX_ANCHORS, 1)}


def _class_names(heads: list[Section], names: tuple[str, ...] | None) -> tuple[str, ...]:
    count = heads[0].count("classes", MAX_CLASSES)
    for head in heads:
        if head.integer("classes") != count:
            head.refuse(f"differs from the first head's classes={count}", "classes")
    if names is not None and len(names) != count:
        heads[0].refuse(f"does not agree with the {len(names)} class names given", "classes")
    return names or default_classes(count)


def _anchors(section: Section) -> Anchors:
    sides = section.numbers("anchors")
    count = section.integer("num", len(sides) // 2)
    if len(sides) != 2 * count or not all(0 < side <= 2 * MAX_SIDE for side in sides):
        section.refuse(f"must be {count} pairs of width and height in pixels", "anchors")
    mask = section.integers("mask") if "mask" in section.values else list(range(count))
    if len(mask) > MAX_ANCHORS or not all(0 <= index < count for index in mask):
        section.refuse(f"must choose at most {MAX_ANCHORS} of the anchors 0 to {count - 1}", "mask")
    return tuple((sides[2 * index], sides[2 * index + 1]) for index in mask)


def _layer(section: Section, index: int) -> Layer:
    if section.name == "local":
        section.refuse("is a locally connected layer, which litedet does not support")
    if section.name not in _READERS:
        section.refuse(f"is not a section that litedet supports; it reads {', '.join(_READERS)}")
    settings = _READERS[section.name](section, index)
    section.refuse_unseen(_HARMLESS)
    try:
        return msgspec.convert({"type": section.name, **settings}, Layer)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$.")
        section.refuse(f"is out of range ({cause})", re.split(r"\W", place)[0])


def _activation(section: Section, default: str) -> str:
    if (name := section.text("activation", default)) not in get_args(Activation):
        section.refuse(f"is not supported; choose from {', '.join(get_args(Activation))}", "activation")
    return name


def _earlier(section: Section, key: str, index: int, layer: int) -> int:
    """Darknet counts layers back from this one where negative, else on from the first."""
    offset = layer if layer < 0 else layer - index
    if not -index <= offset < 0:
        section.refuse(f"must name layers before this one, which is layer {index}", key)
    return offset


def _convolutional(section: Section, index: int) -> Settings:
    for key in ("binary", "xnor", "flipped", "antialiasing"):
        section.require(key, 0)
    section.require("dilation", 1)
    settings: Settings = {key: section.integer(key, 1) for key in ("filters", "size", "stride", "groups")}
    padding = section.integer("padding", 0)
    if not section.integer("pad", 0) and padding != settings["size"] // 2:
        settings["padding"] = padding
    return settings | _unit(section)


def _connected(section: Section, index: int) -> Settings:
    return {"output": section.integer("output", 1)} | _unit(section)


def _unit(section: Section) -> Settings:
    normalise = bool(section.integer("batch_normalize", 0))
    return {"batch_normalize": normalise, "activation": _activation(section, "logistic")}


def _maxpool(section: Section, index: int) -> Settings:
    stride = section.integer("stride", 1)
    size = section.integer("size", stride)
    section.require("padding", size - 1)
    return {"size": size, "stride": stride}


def _upsample(section: Section, index: int) -> Settings:
    section.require("scale", 1)
    return {"stride": section.integer("stride", 2)}


def _dropout(section: Section, index: int) -> Settings:
    return {"probability": section.number("probability", 0.5)}


def _route(section: Section, index: int) -> Settings:
    section.require("groups", 1)
    section.require("group_id", 0)
    return {"layers": [_earlier(section, "layers", index, layer) for layer in section.integers("layers")]}


def _shortcut(section: Section, index: int) -> Settings:
    section.require("alpha", 1)
    section.require("beta", 1)
    source = _earlier(section, "from", index, section.integer("from"))
    return {"from": source, "activation": _activation(section, "linear")}


def _yolo(section: Section, index: int) -> Settings:
    section.require("scale_x_y", 1)
    section.require("new_coords", 0)
    section.seen.update(("classes", "anchors", "mask", "num"))  # the manifest holds these, not the layer
    return {"ignore_thresh": section.number("ignore_thresh", 0.5), "iou_thresh": section.number("iou_thresh", 1)}


def _detection(section: Section, index: int) -> Settings:
    section.require("coords", 4, default=1)
    section.require("sqrt", 1, default=0)
    section.require("softmax", 0)
    section.seen.update(("classes", "side", "num"))
    scales = {f"{term}_scale": section.number(f"{term}_scale", 1) for term in ("coord", "object", "noobject", "class")}
    return {"rescore": bool(section.integer("rescore", 0)), **scales}


_READERS: dict[str, Callable[[Section, int], Settings]] = {
    "convolutional": _convolutional,
    "shortcut": _shortcut,
    "route": _route,
    "upsample": _upsample,
    "maxpool": _maxpool,
    "dropout": _dropout,
    "yolo": _yolo,
    "connected": _connected,
    "detection": _detection,
}
