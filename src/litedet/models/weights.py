"""What `-c` means: a file, `coco` (the published weights, downloaded once) or `random`."""

import http.client
import logging
import os
import urllib.request
from pathlib import Path

import platformdirs

from litedet.core.console import track
from litedet.core.errors import LitedetError, first_line
from litedet.core.files import atomic
from litedet.core.manifest import Manifest
from litedet.models.checkpoint import MAX_CHECKPOINT_BYTES, Model, load_checkpoint, untrained
from litedet.models.darknet.weights import is_darknet_weights, load_darknet
from litedet.models.table import MODELS

log = logging.getLogger(__name__)

_CHUNK_BYTES = 2**18
_TIMEOUT_SECONDS = 20


class DownloadError(LitedetError):
    """The published weights could not be had."""


def load_weights(source: str, expected: Manifest | None, *, strict: bool = True) -> Model:
    """The model that `source` names. `expected` is the architecture that the user asked for, if any."""
    if source not in ("coco", "random"):
        model = _load_file(Path(source), expected, strict)
    elif expected is None:
        raise LitedetError("name a model with -n or -f, or give a checkpoint file with -c")
    elif source == "random":
        model = untrained(expected)
    else:
        path = published_weights(expected.model)
        model, source = _load_file(path, expected, strict), f"{path} (published, trained on COCO)"
    log.info("Weights of %s: %s", model.manifest.model, source)
    return model


def _load_file(path: Path, expected: Manifest | None, strict: bool) -> Model:
    if not is_darknet_weights(path):
        return load_checkpoint(path, expected, strict)
    if expected is None:
        raise LitedetError(f"{path}: Darknet weights do not describe their network; give its cfg with -f, or -n")
    return load_darknet(path, expected, partial=not strict)


def published_weights(name: str) -> Path:
    """The cached file of a built-in model's published weights, downloaded if need be."""
    spec = MODELS.get(name)
    if spec is None or spec.weights_url is None:
        raise DownloadError(f"{name} has no published weights; give a checkpoint with -c")
    cache = Path(os.environ.get("LITEDET_CACHE") or platformdirs.user_cache_dir("litedet"))
    path = cache / spec.weights_url.rsplit("/", 1)[1]
    if not path.exists():
        with atomic(path) as scratch:
            _download(spec.weights_url, scratch)
            try:
                _load_file(scratch, spec.manifest, strict=True)
            except LitedetError as error:
                raise DownloadError(str(error).replace(str(scratch), spec.weights_url)) from error
    return path


def _download(url: str, path: Path) -> None:
    if os.environ.get("LITEDET_OFFLINE", "0") not in ("", "0"):
        raise DownloadError(f"{url}: not cached, and LITEDET_OFFLINE forbids downloads; give a checkpoint with -c")
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response, path.open("wb") as file:
            promised = response.length
            chunks = iter(lambda: response.read(_CHUNK_BYTES), b"")
            for chunk in track(chunks, f"Downloading {url.rsplit('/', 1)[1]}", promised and promised / _CHUNK_BYTES):
                file.write(chunk)
                if file.tell() > MAX_CHECKPOINT_BYTES:
                    raise DownloadError(f"{url}: larger than {MAX_CHECKPOINT_BYTES >> 30} GiB")
    except (OSError, http.client.HTTPException) as error:
        raise DownloadError(f"{url}: download failed ({first_line(error)}); give a checkpoint with -c") from error
    if promised and path.stat().st_size != promised:
        raise DownloadError(f"{url}: download ended after {path.stat().st_size:,} of {promised:,} bytes")
