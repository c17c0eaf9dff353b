"""YOLOv3 as shared code sees it."""

from typing import Any

from litedet.core.manifest import Manifest
from litedet.models.darknet.describe import revise
from litedet.models.darknet.network import backbone_stages, build_darknet, class_rows
from litedet.models.darknet.save import write_companions
from litedet.models.family import Family
from litedet.models.yolov3.loss import yolov3_loss

# Darknet's schedule for COCO: 500,200 batches of 64, the rate falling tenfold at 80% and at 90% of them.
_FROM_SCRATCH = {
    "max_epoch": 273,
    "basic_lr_per_img": 1e-3 / 64,
    "warmup_epochs": 1,
    "scheduler": "multistep",
    "milestones": (0.8, 0.9),
    "clip_norm": 350.0,
    "no_aug_epochs": 0,
    "mosaic_prob": 0.0,
    "enable_mixup": False,
    "affine_prob": 1.0,
    "mosaic_scale": (0.6, 1.4),
    "degrees": 0.0,
    "shear": 0.0,
    "save_history_ckpt": True,
}


def _recipe(manifest: Manifest, fine_tuning: bool) -> dict[str, Any]:
    return {} if fine_tuning else _FROM_SCRATCH


YOLOV3 = Family(
    build=build_darknet,
    loss=yolov3_loss,
    class_rows=class_rows,
    revise=revise,
    recipe=_recipe,
    stages=backbone_stages,
    anchored=True,
    companions=write_companions,
)
