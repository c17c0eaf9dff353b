"""Pulling a network's raw maps towards a teacher's."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

from litedet.core.manifest import Manifest


def distillation_loss(maps: list[Tensor], taught: list[Tensor], manifest: Manifest) -> Tensor:
    """Objectness counts in every cell; boxes and classes count as far as the teacher sees an object there."""
    student, teacher = _rows(maps, manifest), _rows(taught, manifest)
    if manifest.box_coding == "yolov1":  # its scores are no logits
        scores = teacher[:, 4:].clamp(0, 1)
        gaps = mse_loss(student[:, 4:], teacher[:, 4:], reduction="none")
    else:
        scores = teacher[:, 4:].sigmoid()
        entropy = binary_cross_entropy_with_logits(teacher[:, 4:], scores, reduction="none")
        gaps = binary_cross_entropy_with_logits(student[:, 4:], scores, reduction="none") - entropy
    details = (student[:, :4] - teacher[:, :4]).abs().sum(1) + gaps[:, 1:].sum(1)
    return (gaps[:, 0] + scores[:, 0] * details).sum() / scores[:, 0].sum().clamp(min=1)


def _rows(maps: list[Tensor], manifest: Manifest) -> Tensor:
    return torch.cat([raw.permute(0, 2, 3, 1).reshape(-1, manifest.row_width) for raw in maps]).float()
