"""Darknet's weights files: a header, then the float32 values of each layer and nothing that describes them."""

import logging
import re
import struct
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import nn

from litedet.core.classes import default_classes
from litedet.core.errors import LitedetError, blame
from litedet.core.files import require_file
from litedet.core.manifest import MAX_CLASSES, Manifest
from litedet.models.checkpoint import Model, untrained
from litedet.models.darknet.describe import plan
from litedet.models.darknet.network import Stack, Unit
from litedet.models.darknet.save import file_order, write_weights
from litedet.models.darknet.shapes import weight_count

log = logging.getLogger(__name__)


def is_darknet_weights(path: Path) -> bool:
    """Darknet also names them net.backup and, where they hold the first 74 layers, net.conv.74."""
    return re.search(r"\.(weights|backup|conv\.\d+)$", path.name.lower()) is not None


def load_darknet(path: Path, manifest: Manifest, *, partial: bool = False) -> Model:
    """The manifest's network with a file's weights.

    For training, `partial` also admits a file that ends after some layer, and one made for another number of classes.
    """
    require_file(path)
    if manifest.box_coding == "yolox":
        raise LitedetError(f"{path}: Darknet weights fit YOLOv3 and YOLOv1 models, not {manifest.model}")
    with blame(path, "cannot be read", OSError), path.open("rb") as file:
        header = _skip_header(file, path)
        manifest, held = _fit(path, header, manifest, partial)
        network = untrained(manifest).network
        assert isinstance(network, Stack)
        units = list(network.units())
        for unit in units[:held]:
            _read_unit(file, unit, path)
    if held < len(units):
        log.info("%s holds the first %d of %d layers with weights; the others start untrained", path, held, len(units))
    return Model(network, manifest.replace(weights="trained" if held == len(units) else "random"))


def save_darknet(path: Path, model: Model) -> None:
    write_weights(path, model.network, model.manifest)


def _skip_header(file: BinaryIO, path: Path) -> int:
    """Three version numbers, then the count of images seen, which grew to 64 bits in version 0.2."""
    with blame(path, "too short for a Darknet weights file", struct.error):
        major, minor, _ = struct.unpack("<3i", file.read(12))
    if not (0 <= major < 1000 and 0 <= minor < 1000):
        raise LitedetError(f"{path}: not a Darknet weights file: its header gives version {major}.{minor}")
    return file.seek(20 if major * 10 + minor >= 2 else 16)


def _layer_ends(manifest: Manifest, header: int) -> list[int]:
    """The byte at which each layer that has weights ends."""
    return list(accumulate((4 * count for count in map(weight_count, plan(manifest)) if count), initial=header))[1:]


def _fit(path: Path, header: int, manifest: Manifest, partial: bool) -> tuple[Manifest, int]:
    """The model that the file's length fits, and how many of its layers the file holds."""
    actual, ends = path.stat().st_size, _layer_ends(manifest, header)
    if actual == ends[-1] or (partial and actual in ends):
        return manifest, ends.index(actual) + 1
    one, two = (_layer_ends(manifest.replace(classes=default_classes(count)), header)[-1] for count in (1, 2))
    others, rest = divmod(actual - one, two - one)
    hint = "; it holds only the first layers, which is enough to start training" if actual in ends else ""
    if not hint and not rest and 0 <= others < MAX_CLASSES:
        if partial:
            return manifest.replace(classes=default_classes(others + 1)), len(ends)
        hint = f"; that length fits classes={others + 1}"
    raise LitedetError(
        f"{path}: is {actual:,} bytes, but {manifest.model} with classes={len(manifest.classes)} "
        f"needs {ends[-1]:,}{hint}"
    )


def _read_unit(file: BinaryIO, unit: Unit, path: Path) -> None:
    for tensor in file_order(unit):
        values = np.fromfile(file, "<f4", tensor.numel())
        if not np.isfinite(values).all():
            raise LitedetError(f"{path}: holds NaN or infinite weights, as a training run that diverged leaves")
        tensor.copy_(torch.from_numpy(values).view(tensor.shape))
    if isinstance(unit.bn, nn.BatchNorm2d) and unit.bn.running_var is not None and unit.bn.running_var.min() < 0:
        raise LitedetError(f"{path}: holds negative variances, so it was not saved from this network")
