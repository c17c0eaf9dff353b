"""YOLOv3's loss, whose gradients are those of Darknet's yolo layer. Terms are sums over an image."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from litedet.core.manifest import Manifest
from litedet.models.darknet.layers import Architecture, Yolo
from litedet.models.darknet.matching import Labels, cell_rows, corners, first_claims, list_labels, locate
from litedet.models.family import Loss, Targets
from litedet.models.yolox.assign import paired_iou
from litedet.runtime.decode import MAX_LOG_SIZE

_PAIRS_AT_ONCE = 2**22  # of a predicted box and a label, which bounds memory on crowded images


def yolov3_loss(manifest: Manifest) -> Loss:
    layers = [layer for layer in Architecture.of(manifest.architecture).head if isinstance(layer, Yolo)]
    counts = [len(head.anchors) for head in manifest.heads]
    all_anchors = torch.tensor([anchor for head in manifest.heads for anchor in head.anchors])

    def loss(maps: list[Tensor], targets: Targets, closing: bool) -> dict[str, Tensor]:
        labels, anchors = list_labels(targets), all_anchors.to(maps[0].device)
        fits = _shape_iou(labels.sides, anchors)
        best = one_hot(fits.argmax(1), len(anchors)).bool()
        levels = []
        for raw, head, layer, own, fit, is_best in zip(
            maps,
            manifest.heads,
            layers,
            anchors.split(counts),
            fits.split(counts, 1),
            best.split(counts, 1),
            strict=True,
        ):
            rows = cell_rows(raw, len(own))
            background = _best_overlaps(rows, own, head.stride, targets) <= layer.ignore_thresh
            levels.append(_head_loss(rows, own, head.stride, labels, is_best | (fit > layer.iou_thresh), background))
        return {name: torch.stack([level[name] for level in levels]).sum() / len(maps[0]) for name in levels[0]}

    return loss


def _shape_iou(sides: Tensor, anchors: Tensor) -> Tensor:
    """[labels, anchors]: the overlap of each pair when their centres are put together."""
    shared = torch.minimum(sides[:, None], anchors).prod(2)
    return shared / (sides.prod(1)[:, None] + anchors.prod(1) - shared)


@torch.no_grad()
def _best_overlaps(rows: Tensor, anchors: Tensor, stride: int, targets: Targets) -> Tensor:
    """For each predicted box of the batch, its best IoU with a label of its image."""
    columns, lines = (torch.arange(count, device=rows.device) for count in (rows.shape[2], rows.shape[1]))
    cells = torch.stack(torch.meshgrid(columns, lines, indexing="xy"), -1)[:, :, None]
    sides = rows[..., 2:4].clamp(max=MAX_LOG_SIZE).exp() * anchors
    boxes = corners((rows[..., :2].sigmoid() + cells) * stride, sides).flatten(1, 3)
    best = torch.zeros_like(boxes[..., 0])
    images, slots = (targets.labels >= 0).nonzero(as_tuple=True)
    step = max(_PAIRS_AT_ONCE // boxes.shape[1], 1)
    for owners, truths in zip(images.split(step), targets.boxes[images, slots].split(step), strict=True):
        overlaps = paired_iou(boxes[owners], truths[:, None].float())
        best.scatter_reduce_(0, owners[:, None].expand_as(overlaps), overlaps, "amax")
    return best.flatten()


def _head_loss(
    rows: Tensor, anchors: Tensor, stride: int, labels: Labels, matches: Tensor, background: Tensor
) -> dict[str, Tensor]:
    """`matches` is [labels, anchors]; `background` marks the predictions that are not ignored."""
    owners, chosen = matches.nonzero(as_tuple=True)
    cells, offsets = locate(labels.pick(owners), rows, stride)
    slots = cells * len(anchors) + chosen
    kept = first_claims(slots)
    labels, slots, offsets, chosen = labels.pick(owners[kept]), slots[kept], offsets[kept], chosen[kept]

    flat = rows.flatten(0, 3)
    found, present = flat.index_select(0, slots), torch.zeros_like(background).index_fill_(0, slots, True)
    # Small boxes count up to twice as much as one that fills the image.
    weights = 2 - labels.sides.prod(1, keepdim=True) / (rows.shape[1] * rows.shape[2] * stride**2)
    return {
        "xy": _cross_entropy(found[:, :2], offsets, weights),
        "wh": (weights * (found[:, 2:4] - (labels.sides / anchors[chosen]).log()) ** 2).sum() / 2,
        "objectness": _cross_entropy(flat[:, 4], present, (present | background).float()),
        "class": _cross_entropy(found[:, 5:], one_hot(labels.classes, found.shape[1] - 5)),
    }


def _cross_entropy(logits: Tensor, truth: Tensor, weights: Tensor | None = None) -> Tensor:
    return binary_cross_entropy_with_logits(logits, truth.float(), weights, reduction="sum")
