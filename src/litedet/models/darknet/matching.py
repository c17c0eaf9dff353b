"""What the losses of YOLOv3 and YOLOv1 share: each label is learnt in the cell that holds its centre."""

from typing import NamedTuple

import torch
from torch import Tensor

from litedet.models.family import Targets


class Labels(NamedTuple):
    """A batch's boxes in one list, largest first."""

    images: Tensor
    centres: Tensor  # x, y in input pixels
    sides: Tensor
    classes: Tensor

    def pick(self, indices: Tensor) -> "Labels":
        return Labels(*(column[indices] for column in self))


def list_labels(targets: Targets) -> Labels:
    boxes = targets.boxes.float()
    centres, sides = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    real = ((targets.labels >= 0) & (sides > 0).all(-1)).nonzero(as_tuple=True)
    labels = Labels(real[0], centres[real], sides[real], targets.labels[real])
    return labels.pick(labels.sides.prod(1).argsort(descending=True, stable=True))


def cell_rows(raw: Tensor, anchors: int) -> Tensor:
    """A raw map as [B, rows, columns, anchors, 5 + C]."""
    return raw.float().permute(0, 2, 3, 1).unflatten(3, (anchors, -1))


def locate(labels: Labels, rows: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Each label's cell, counted through the whole batch, and its centre's place in that cell from 0 to 1."""
    height, width = rows.shape[1:3]
    places = labels.centres / stride
    corners = torch.minimum(places.floor().clamp(min=0), places.new_tensor([width - 1, height - 1]))
    x, y = corners.long().unbind(1)
    return (labels.images * height + y) * width + x, places - corners


def first_claims(slots: Tensor) -> Tensor:
    """Where several labels want one slot, the first and so the largest keeps it. Gives the keepers' indices."""
    ordered, order = slots.sort(stable=True)
    return order[torch.diff(ordered, prepend=ordered.new_full((1,), -1)) > 0]


def corners(centres: Tensor, sides: Tensor) -> Tensor:
    return torch.cat([centres - sides / 2, centres + sides / 2], -1)
