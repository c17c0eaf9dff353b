"""Writes a model as Darknet's cfg, weights and names files."""

import logging
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from torch import Tensor, nn

from litedet.core.errors import LitedetError
from litedet.core.files import atomic, staged
from litedet.core.manifest import Manifest
from litedet.models.darknet.describe import DARKNET_PIXELS, plan
from litedet.models.darknet.layers import Connected, Convolutional, Detection, Yolo, section_name
from litedet.models.darknet.network import Stack, Unit, WholeMapConv
from litedet.models.darknet.shapes import Step

log = logging.getLogger(__name__)

_HEADER = struct.pack("<3iq", 0, 2, 0, 0)  # version 0.2.0, and no images seen, so Darknet's schedule starts afresh


def file_order(unit: Unit) -> list[Tensor]:
    """A layer's tensors in the order that a weights file holds them."""
    conv, norm = unit.conv, unit.bn
    tensors: list[Any] = [conv.bias, conv.weight]
    if isinstance(norm, nn.BatchNorm2d):
        statistics = [norm.weight, norm.running_mean, norm.running_var]
        connected = isinstance(conv, WholeMapConv)
        tensors = [norm.bias, conv.weight, *statistics] if connected else [norm.bias, *statistics, conv.weight]
    return [tensor.detach() for tensor in tensors]


def takes_darknet_pixels(manifest: Manifest) -> bool:
    return manifest.preprocess.replace(resize=DARKNET_PIXELS.resize) == DARKNET_PIXELS


def write_weights(path: Path, network: nn.Module, manifest: Manifest) -> None:
    if not isinstance(network, Stack) or not takes_darknet_pixels(manifest):
        raise LitedetError(f"{path}: Darknet's format holds only YOLOv3 and YOLOv1 networks that take RGB / 255")
    with atomic(path) as scratch, scratch.open("wb") as file:
        file.write(_HEADER)
        for unit in network.units():
            for tensor in file_order(unit):
                file.write(tensor.cpu().float().contiguous().numpy().astype("<f4", copy=False).data)


def write_companions(checkpoint: Path, network: nn.Module, manifest: Manifest) -> None:
    """Leave the model beside its checkpoint as .cfg, .weights and .names."""
    if not takes_darknet_pixels(manifest):
        log.info("No .weights file: these features take normalised pixels, which a Darknet cfg cannot state.")
        return
    with staged(checkpoint.parent, checkpoint.name) as stage:
        base = stage / checkpoint.name
        write_weights(base.with_suffix(".weights"), network, manifest)
        base.with_suffix(".cfg").write_text(cfg_text(manifest), encoding="utf-8")
        names = "".join(" ".join(name.splitlines()) + "\n" for name in manifest.classes)
        base.with_suffix(".names").write_text(names, encoding="utf-8")


def cfg_text(manifest: Manifest) -> str:
    height, width = manifest.input_size
    net = {"batch": 1, "subdivisions": 1, "width": width, "height": height, "channels": 3}
    sections = [_section("net", net | ({"letter_box": 1} if manifest.preprocess.resize == "letterbox" else {}))]
    heads = _head_settings(manifest)
    for step in plan(manifest):
        extra = next(heads) if isinstance(step.layer, Yolo | Detection) else {}
        sections.append(_section(section_name(step.layer), _settings(step) | extra))
    return "\n".join(sections)


def _head_settings(manifest: Manifest) -> Iterator[dict[str, Any]]:
    """What each head's section takes from the manifest. Darknet lists all the anchors in each, finest head first."""
    classes = {"classes": len(manifest.classes)}
    ordered = sorted(manifest.heads, key=lambda head: head.stride)
    sides = [side for head in ordered for anchor in head.anchors for side in anchor]
    for head in manifest.heads:
        first = sum(len(finer.anchors) for finer in ordered if finer.stride < head.stride)
        anchors = {"mask": list(range(first, first + len(head.anchors))), "anchors": sides, "num": len(sides) // 2}
        yield classes | anchors if manifest.box_coding == "yolov3" else classes | {"num": len(head.anchors)}


def _settings(step: Step) -> dict[str, Any]:
    layer = step.layer
    settings = msgspec.structs.asdict(layer)
    if "source" in settings:
        settings["from"] = settings.pop("source")
    match layer:
        case Convolutional():
            return settings | {"filters": step.given.channels, "padding": layer.margin}
        case Connected():
            return settings | {"output": step.given.channels}
        case Detection():
            return {"side": step.given.height, "coords": 4, "sqrt": 1, "softmax": 0} | settings
    return settings


def _section(name: str, settings: dict[str, Any]) -> str:
    return f"[{name}]\n" + "".join(f"{key}={_value(value)}\n" for key, value in settings.items())


def _value(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_value, value))
    return str(int(value) if isinstance(value, bool) else value).removesuffix(".0")
