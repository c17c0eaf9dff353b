"""Checkpoints: ours, which describe themselves, and upstream's, which do not. Loading one never runs its code."""

import logging
import pickle
import re
import warnings
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from litedet.core.classes import default_classes
from litedet.core.errors import LitedetError, blame
from litedet.core.files import atomic, require_file
from litedet.core.manifest import IMAGENET, MAX_CLASSES, METADATA_KEY, Manifest
from litedet.models.table import MODELS, build_network
from litedet.models.yolox import upstream

log = logging.getLogger(__name__)

MAX_CHECKPOINT_BYTES = 8 * 2**30
_SCALAR = np.float64(0).__reduce__()[0]
# Upstream stores its best AP as a NumPy scalar, under the module name of NumPy 1 or 2.
_NUMPY_SCALARS: list[Any] = [
    (_SCALAR, "numpy.core.multiarray.scalar"),
    (_SCALAR, "numpy._core.multiarray.scalar"),
    np.dtype,
    *{type(np.dtype(code)) for code in "?bhilqBHILQefd"},
]


@dataclass
class Model:
    """A network with its description."""

    network: nn.Module
    manifest: Manifest
    extras: dict[str, Any] = field(default_factory=dict)  # whatever else the checkpoint held


def untrained(manifest: Manifest, seed: int = 0) -> Model:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return Model(build_network(manifest).eval(), manifest.replace(weights="random"))


def save_checkpoint(path: Path, model: Model) -> None:
    """`model.extras` may hold tensors and plain Python values only."""
    state = {key: value.detach().cpu().contiguous() for key, value in model.network.state_dict().items()}
    write_pickle(path, {**model.extras, "model": state, METADATA_KEY: model.manifest.to_json()})


def write_pickle(path: Path, content: Mapping[str, Any]) -> None:
    with atomic(path) as scratch, scratch.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # torch hides a failed write behind an error of its own
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def load_checkpoint(path: Path, expected: Manifest | None = None, strict: bool = True) -> Model:
    """The model in a checkpoint. One that is not of the `expected` architecture is refused."""
    content = read_pickle(path)
    state = _weights(content, path)
    if METADATA_KEY in content:
        manifest = Manifest.from_json(str(content[METADATA_KEY]), path)
    else:
        manifest = _describe_upstream(state, path, expected)
    if expected is not None and not _same_design(manifest, expected):
        raise LitedetError(f"{path}: holds {_summary(manifest, expected)}, not {_summary(expected, manifest)}")
    try:
        with torch.device("meta"):  # nothing is allocated until the file is known to hold that much
            wanted = build_network(manifest).state_dict()
    except LitedetError as error:
        raise LitedetError(f"{path}: {error}") from error
    _check_weights(state, wanted, path, manifest, strict)
    network = build_network(manifest)
    network.load_state_dict(state, strict=False)
    extras = {key: value for key, value in content.items() if key not in ("model", METADATA_KEY)}
    return Model(network.eval(), manifest, extras if "model" in content else {})


def read_pickle(path: Path) -> Mapping[str, Any]:
    """The dictionary in a torch file, through the restricted unpickler."""
    require_file(path, MAX_CHECKPOINT_BYTES)
    with blame(path, "not a whole PyTorch checkpoint", Exception), warnings.catch_warnings(action="ignore"):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > MAX_CHECKPOINT_BYTES:
                    raise LitedetError(f"{path}: unpacks to more than {MAX_CHECKPOINT_BYTES >> 30} GiB")
        try:
            with torch.serialization.safe_globals(_NUMPY_SCALARS):
                content = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            culprit = re.search(r"GLOBAL (\S+)", str(error))
            cause = f"holds code ({culprit[1]}), which litedet never runs" if culprit else "not a PyTorch checkpoint"
            raise LitedetError(f"{path}: {cause}") from error
    if not isinstance(content, Mapping):
        raise LitedetError(f"{path}: holds a {type(content).__name__}, not a checkpoint")
    return content


def _weights(content: Mapping[str, Any], path: Path) -> dict[str, Tensor]:
    state = content.get("model", content)
    if not isinstance(state, Mapping) or not state or not all(isinstance(value, Tensor) for value in state.values()):
        raise LitedetError(f"{path}: holds no model weights")
    for key, value in state.items():
        if value.layout != torch.strided or value.is_meta or value.nbytes > value.untyped_storage().nbytes():
            raise LitedetError(f"{path}: {key} stores fewer values than its shape claims")
    return {str(key).removeprefix("module."): value for key, value in state.items()}


def _describe_upstream(state: Mapping[str, Tensor], path: Path, expected: Manifest | None) -> Manifest:
    if not upstream.is_yolox(state):
        raise LitedetError(f"{path}: neither a litedet checkpoint nor a YOLOX one")
    with blame(path, "not a whole YOLOX checkpoint", KeyError, TypeError, IndexError):
        architecture = msgspec.structs.asdict(upstream.read_architecture(state))
        legacy, count = upstream.saw_normalised_pixels(state), upstream.class_count(state)
    if not 1 <= count <= MAX_CLASSES:
        raise LitedetError(f"{path}: has {count:,} classes; the limit is {MAX_CLASSES:,}")
    built_in = [spec.manifest for spec in MODELS.values()]
    manifest = next((known for known in built_in if known.architecture == architecture), None)
    manifest = manifest or MODELS["yolox-s"].manifest.replace(model="yolox-custom", architecture=architecture)
    # A user's own recipe may pair a stem with another activation, which the weights cannot show.
    if expected is not None and all(expected.architecture != known.architecture for known in built_in):
        unseen = {key: expected.architecture.get(key) for key in ("act", "spp", "depth")}
        manifest = expected if architecture | unseen == expected.architecture else manifest
    if legacy:
        log.warning("%s: trained on normalised RGB, as YOLOX was before August 2021; using that preprocessing", path)
        manifest = manifest.replace(preprocess=IMAGENET)
    named = expected is not None and len(expected.classes) == count
    return manifest.replace(classes=expected.classes if expected and named else default_classes(count))


def _same_design(found: Manifest, expected: Manifest) -> bool:
    return found.family == expected.family and (
        found.architecture == expected.architecture or found.model == expected.model
    )


def _summary(manifest: Manifest, other: Manifest) -> str:
    """The model's name, with the simple settings in which it differs from the other."""
    settings = manifest.architecture.items() if manifest.family == other.family else ()
    differences = [
        f"{k} {v}" for k, v in settings if isinstance(v, str | float | int) and other.architecture.get(k) != v
    ]
    return f"{manifest.model} ({', '.join(differences)})" if differences else manifest.model


def _check_weights(
    state: Mapping[str, Tensor], wanted: Mapping[str, Tensor], path: Path, manifest: Manifest, strict: bool
) -> None:
    for key, tensor in wanted.items():
        if key in state and state[key].shape != tensor.shape:
            raise LitedetError(
                f"{path}: {key} is {list(state[key].shape)}, but {manifest.model} needs {list(tensor.shape)}"
            )
        if key in state and not torch.isfinite(state[key]).all():
            raise LitedetError(f"{path}: {key} holds NaN or infinite values")
    odd = sorted(key for key in wanted.keys() ^ state.keys() if not key.endswith("num_batches_tracked"))
    if odd:
        message = f"{path}: {len(odd)} weights are missing or unknown to {manifest.model}, such as {odd[0]}"
        if strict:
            raise LitedetError(message)
        log.warning(message)
