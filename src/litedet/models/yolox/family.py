"""YOLOX as shared code sees it."""

from typing import Any

from litedet.core.manifest import Manifest
from litedet.models.family import Family
from litedet.models.yolox.loss import yolox_loss
from litedet.models.yolox.network import Architecture, Yolox


def _class_rows(manifest: Manifest) -> dict[str, list[int]]:
    rows = list(range(len(manifest.classes)))
    return {
        f"head.cls_preds.{level}.{part}": rows for level in range(len(manifest.heads)) for part in ("weight", "bias")
    }


def _recipe(manifest: Manifest, fine_tuning: bool) -> dict[str, Any]:
    """From scratch, upstream augments its two smallest models less."""
    width = Architecture.of(manifest).width
    if fine_tuning:
        return {"freeze": 2}
    if width >= 0.5:
        return {}
    gentle = {"random_size": (10, 20), "mosaic_scale": (0.5, 1.5), "enable_mixup": False}
    return gentle | {"mosaic_prob": 0.5 if width <= 0.25 else 1.0}


def _revise(manifest: Manifest) -> Manifest:
    Architecture.of(manifest)  # nothing follows from it, but it must be valid
    return manifest


def _stages(manifest: Manifest) -> list[str]:
    return [f"backbone.backbone.{stage}" for stage in ("stem", "dark2", "dark3", "dark4", "dark5")]


YOLOX = Family(build=Yolox, loss=yolox_loss, class_rows=_class_rows, revise=_revise, recipe=_recipe, stages=_stages)
