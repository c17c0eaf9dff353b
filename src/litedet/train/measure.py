"""A checkpoint made ready for evaluation."""

import logging

import torch

from litedet.core.manifest import EVAL_THRESHOLDS, IMAGENET, Thresholds
from litedet.models.checkpoint import Model, untrained
from litedet.models.detector import TorchDetector
from litedet.models.fuse import fused
from litedet.train.distributed import pick_device
from litedet.train.select import Selection, load_selected

log = logging.getLogger(__name__)


def checkpoint_detector(
    selection: Selection,
    ckpt: str | None,
    thresholds: Thresholds = EVAL_THRESHOLDS,
    *,
    strict: bool = True,
    seed: int | None = None,
    fuse: bool = False,
    fp16: bool = False,
    legacy: bool = False,
    threads: int | None = None,
) -> TorchDetector:
    """The model on the best device there is. `legacy` is the preprocessing of YOLOX before August 2021."""
    model = load_selected(selection, ckpt, strict=strict)
    if ckpt == "random" and seed:
        model = untrained(model.manifest, seed % 2**32)
    device = pick_device(selection.settings.get("device_type", "auto"))
    if threads:
        torch.set_num_threads(threads)
    if fp16 and device.type == "cpu":
        log.warning("--fp16 needs a GPU; evaluating in float32")
    network = (fused(model.network) if fuse else model.network.eval()).to(device)
    network.to(dtype=torch.float16 if fp16 and device.type != "cpu" else torch.float32)
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    manifest = model.manifest.replace(preprocess=IMAGENET) if legacy else model.manifest
    return TorchDetector(Model(network, manifest), thresholds)
