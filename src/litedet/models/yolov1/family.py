"""YOLOv1 as shared code sees it."""

import math
from typing import Any

import torch
from torch import nn

from litedet.core.manifest import Manifest
from litedet.models.darknet.describe import revise
from litedet.models.darknet.network import backbone_stages, build_darknet, class_rows
from litedet.models.darknet.save import write_companions
from litedet.models.family import Family
from litedet.models.yolov1.loss import yolov1_loss

# The paper's augmentation: zoom and shift by up to a fifth, and colour. A cell learns one object, so no mosaic.
_ALWAYS = {
    "mosaic_prob": 0.0,
    "enable_mixup": False,
    "affine_prob": 1.0,
    "mosaic_scale": (0.8, 1.2),
    "translate": 0.2,
    "degrees": 0.0,
    "shear": 0.0,
    "multiscale_range": 0,
    "trim": False,
    "clip_norm": 10.0,
}
# The paper's 75, 30 and 30 epochs. Its peak rate is known to diverge, hence the clipping above and a gentle start.
_FROM_SCRATCH = {
    "max_epoch": 135,
    "optimizer": "sgd",
    "basic_lr_per_img": 1e-2 / 64,
    "scheduler": "multistep",
    "milestones": (75 / 135, 105 / 135),
    "no_aug_epochs": 0,
}
_FINE_TUNING = {"lr": 1e-3, "head_lr_factor": 1.0, "batch_size": 8}
_FULL_RATE_INPUTS = 200


def _adam_rates(manifest: Manifest) -> dict[str, float]:
    """Adam moves every weight by about the rate, so a layer that sums 50,000 inputs and is not normalised jumps."""
    with torch.device("meta"):
        network = build_darknet(manifest)
    return {
        f"{name}.weight": min(_FULL_RATE_INPUTS / math.prod(module.weight.shape[1:]), 1.0)
        for name, module in network.named_modules()
        if isinstance(module, nn.Conv2d) and module.bias is not None
    }


def _recipe(manifest: Manifest, fine_tuning: bool) -> dict[str, Any]:
    return _ALWAYS | (_FINE_TUNING if fine_tuning else _FROM_SCRATCH)


YOLOV1 = Family(
    build=build_darknet,
    loss=yolov1_loss,
    class_rows=class_rows,
    revise=revise,
    recipe=_recipe,
    adam_rates=_adam_rates,
    stages=backbone_stages,
    companions=write_companions,
)
