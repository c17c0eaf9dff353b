"""The loss of the YOLOv1 paper: squared errors, summed over an image. A cell learns one object."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from litedet.core.manifest import Manifest
from litedet.models.darknet.layers import Architecture, Detection
from litedet.models.darknet.matching import cell_rows, corners, first_claims, list_labels, locate
from litedet.models.family import Loss, Targets
from litedet.models.yolox.assign import paired_iou


def yolov1_loss(manifest: Manifest) -> Loss:
    architecture, stride = Architecture.of(manifest.architecture), manifest.heads[0].stride
    layer, side = architecture.head[-1], architecture.side
    assert isinstance(layer, Detection)

    def loss(maps: list[Tensor], targets: Targets, closing: bool) -> dict[str, Tensor]:
        rows, labels = cell_rows(maps[0], architecture.boxes), list_labels(targets)
        cells, offsets = locate(labels, rows, stride)
        kept = first_claims(cells)
        labels, cells = labels.pick(kept), cells[kept]
        truths = torch.cat([offsets[kept], (labels.sides / (side * stride)).sqrt()], 1)
        chosen, overlaps = _responsible(rows.detach().flatten(0, 2)[cells, :, :4], truths, side)

        flat, slots = rows.flatten(0, 3), cells * architecture.boxes + chosen
        found = flat.index_select(0, slots)
        sums = {
            "box": layer.coord_scale * (found[:, :4] - truths) ** 2,
            "object": layer.object_scale * (found[:, 4] - (overlaps if layer.rescore else 1)) ** 2,
            "no_object": layer.noobject_scale * flat[:, 4].index_fill(0, slots, 0) ** 2,
            "class": layer.class_scale * (found[:, 5:] - one_hot(labels.classes, len(manifest.classes))) ** 2,
        }
        return {name: errors.sum() / len(rows) for name, errors in sums.items()}

    return loss


def _responsible(predicted: Tensor, truths: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """For each label, which of its cell's boxes overlaps it most, or lies nearest where none does; and that IoU."""

    def in_image(encoded: Tensor) -> Tensor:
        return corners(encoded[..., :2] / side, encoded[..., 2:] ** 2)

    boxes, truths = in_image(predicted), in_image(truths)[:, None]
    overlaps = paired_iou(boxes, truths)
    chosen = torch.where(overlaps > 0, overlaps, -((boxes - truths) ** 2).sum(2)).argmax(1)
    return chosen, overlaps.gather(1, chosen[:, None])[:, 0]
