"""YOLOX as shared code sees it."""

from litedet.core.manifest import Manifest
from litedet.models.family import Family
from litedet.models.yolox.loss import yolox_loss
from litedet.models.yolox.network import Yolox


def _class_rows(manifest: Manifest) -> dict[str, list[int]]:
    rows = list(range(len(manifest.classes)))
    return {
        f"head.cls_preds.{level}.{part}": rows for level in range(len(manifest.heads)) for part in ("weight", "bias")
    }


YOLOX = Family(build=Yolox, loss=yolox_loss, class_rows=_class_rows)
