"""YOLOX's loss: IoU, objectness and classes, with L1 on the encoded box in the last epochs."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from litedet.core.manifest import Manifest
from litedet.models.family import Loss, Targets
from litedet.models.yolox.assign import Grid, assign, decode, paired_iou

BOX_WEIGHT = 5.0


def yolox_loss(manifest: Manifest) -> Loss:
    strides = [head.stride for head in manifest.heads]

    def loss(maps: list[Tensor], targets: Targets, closing: bool) -> dict[str, Tensor]:
        rows = torch.cat([raw.permute(0, 2, 3, 1).flatten(1, 2) for raw in maps], 1).flatten(0, 1).float()
        shapes = [(raw.shape[3], raw.shape[2]) for raw in maps]
        grid = Grid(torch.tensor(strides, device=rows.device), torch.tensor(shapes, device=rows.device))
        images, slots = (targets.labels >= 0).nonzero(as_tuple=True)
        boxes, labels = targets.boxes[images, slots], targets.labels[images, slots]
        cells, owners, priors = assign(rows, grid, boxes, labels, images)

        chosen, boxes = rows.index_select(0, cells), boxes[owners]
        overlaps = paired_iou(decode(chosen, priors), boxes)
        present = torch.zeros_like(rows[:, 4]).index_fill_(0, cells, 1)
        classes = one_hot(labels[owners], len(manifest.classes)) * overlaps.detach()[:, None]
        sums = {
            "iou": BOX_WEIGHT * (1 - overlaps**2).sum(),
            "objectness": binary_cross_entropy_with_logits(rows[:, 4], present, reduction="sum"),
            "class": binary_cross_entropy_with_logits(chosen[:, 5:], classes, reduction="sum"),
            "l1": (chosen[:, :4] - _encode(boxes, priors)).abs().sum() if closing else rows.new_zeros(()),
        }
        return {name: total / max(len(cells), 1) for name, total in sums.items()}

    return loss


def _encode(boxes: Tensor, priors: Tensor) -> Tensor:
    centres, sides, strides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2], priors[:, 2:]
    return torch.cat([centres / strides - priors[:, :2], (sides / strides + 1e-8).log()], 1)
