"""timm's pretrained ResNets and VGGs, read into our own layers: they fuse and export like any other, without timm."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
from torch import Tensor

from litedet.core.errors import LitedetError, blame
from litedet.core.files import read_text, require_file
from litedet.core.manifest import Preprocess
from litedet.models.darknet.describe import DARKNET_PIXELS
from litedet.models.darknet.layers import Convolutional, Layer, MaxPool, Route, Shortcut, normalised
from litedet.models.darknet.network import BN_EPSILON

MAX_WEIGHTS_BYTES = 2**31
_TIMM_EPSILON = 1e-5
_RESNET_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
_VGG_CONVOLUTIONS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
_KNOWN = "resnet18, 34, 50, 101 or 152, or vgg11, 13, 16 or 19 with or without _bn"

# A layer, with timm's names for its convolution and its normalisation where it has them.
_Named = tuple[Layer, str, str]
_Deviation = Annotated[float, msgspec.Meta(ge=1e-6)]


@dataclass(frozen=True)
class Features:
    """A trained backbone."""

    layers: tuple[Layer, ...]
    state: dict[str, Tensor]  # of a network's `backbone`
    preprocess: Preprocess = DARKNET_PIXELS


class _Pixels(msgspec.Struct):
    mean: tuple[float, float, float]
    std: tuple[_Deviation, _Deviation, _Deviation]


class _Config(msgspec.Struct):
    architecture: str
    pretrained_cfg: _Pixels
    model_args: dict[str, object] = {}


def hub_features(source: str) -> Features:
    """`source` is a hub name such as timm/resnet50.a1_in1k, or a folder with config.json and model.safetensors."""
    with blame(source, "needs litedet's `backbones` extra, as in pip install '.[full,backbones]'", ImportError):
        import huggingface_hub  # noqa: F401
        from safetensors import SafetensorError
        from safetensors.torch import load_file

    with blame(source, "its config.json is not that of a timm model", msgspec.DecodeError, RecursionError):
        config = msgspec.json.decode(read_text(_fetch(source, "config.json"), 2**24), type=_Config)
    named = list(_layers(config, source))
    require_file(path := _fetch(source, "model.safetensors"), MAX_WEIGHTS_BYTES)
    with blame(source, f"its weights are not those of {config.architecture}", SafetensorError, KeyError):
        state = dict(_renamed(named, load_file(path)))
    pixels = config.pretrained_cfg
    mean, scale = tuple(255 * mean for mean in pixels.mean), tuple(1 / (255 * std) for std in pixels.std)
    return Features(tuple(layer for layer, _, _ in named), state, DARKNET_PIXELS.replace(mean=mean, scale=scale))


def _fetch(source: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    if Path(source).is_dir():
        return Path(source, name)
    offline = os.environ.get("LITEDET_OFFLINE", "0") not in ("", "0")
    cause = "is not cached, and LITEDET_OFFLINE forbids downloads" if offline else "could not be had from the model hub"
    # The hub's client lets its transport's own errors through.
    with blame(source, f"is no file or folder, and {cause}", Exception):
        return Path(hf_hub_download(source, name, local_files_only=offline))


def _layers(config: _Config, source: str) -> Iterator[_Named]:
    match = None if config.model_args else re.fullmatch(r"(resnet|vgg)(\d{2,3})(_bn)?", config.architecture)
    if match and match[1] == "resnet" and int(match[2]) in _RESNET_BLOCKS:
        return _resnet(int(match[2]))
    if match and match[1] == "vgg" and int(match[2]) in _VGG_CONVOLUTIONS:
        return _vgg(int(match[2]), bool(match[3]))
    raise LitedetError(f"{source}: is a {config.architecture[:60]}; --features takes an unchanged {_KNOWN}")


def _resnet(depth: int) -> Iterator[_Named]:
    yield normalised(64, 7, 2, "relu"), "conv1", "bn1"
    yield MaxPool(3, 2), "", ""
    for stage, blocks in enumerate(_RESNET_BLOCKS[depth]):
        for block in range(blocks):
            name, width, stride = f"layer{stage + 1}.{block}", 64 << stage, 2 if stage and not block else 1
            if depth < 50:
                branch = [normalised(width, 3, stride, "relu"), normalised(width, 3, 1, "linear")]
            else:
                branch = [normalised(width, 1, 1, "relu"), normalised(width, 3, stride, "relu")]
                branch.append(normalised(width := 4 * width, 1, 1, "linear"))
            yield from ((conv, f"{name}.conv{place}", f"{name}.bn{place}") for place, conv in enumerate(branch, 1))
            skip = -len(branch) - 1
            if not block and (stage or depth >= 50):
                yield Route((skip,)), "", ""
                yield normalised(width, 1, stride, "linear"), f"{name}.downsample.0", f"{name}.downsample.1"
                skip = -3
            yield Shortcut(skip, "relu"), "", ""


def _vgg(depth: int, normalise: bool) -> Iterator[_Named]:
    place = 0  # timm numbers normalisations, activations and pools too
    for width, count in zip((64, 128, 256, 512, 512), _VGG_CONVOLUTIONS[depth], strict=True):
        for _ in range(count):
            conv = Convolutional(width, 3, batch_normalize=normalise, activation="relu")
            yield conv, f"features.{place}", f"features.{place + 1}" if normalise else ""
            place += 3 if normalise else 2
        yield MaxPool(), "", ""
        place += 1


def _renamed(named: list[_Named], theirs: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    for index, (_, conv, norm) in enumerate(named):
        if conv:
            yield f"{index}.conv.weight", theirs[f"{conv}.weight"]
        if norm:
            yield from ((f"{index}.bn.{part}", theirs[f"{norm}.{part}"]) for part in ("weight", "bias"))
            # Our normalised convolutions have no bias and another epsilon; the statistics take up both.
            yield f"{index}.bn.running_mean", theirs[f"{norm}.running_mean"] - theirs.get(f"{conv}.bias", 0)
            yield f"{index}.bn.running_var", theirs[f"{norm}.running_var"] + (_TIMM_EPSILON - BN_EPSILON)
        elif conv:
            yield f"{index}.conv.bias", theirs[f"{conv}.bias"]
