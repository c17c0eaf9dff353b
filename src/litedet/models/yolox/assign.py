"""SimOTA: which cells answer for which box.

Each box is compared with the 5x5 cells around its centre on every level, not with every cell of the image. The work
then grows with the number of boxes alone, and a whole batch is one set of tensor operations.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

RADIUS = 2  # cells on each side of the one that holds the centre
TOP_OVERLAPS = 10  # a box gets as many cells as its best overlaps add up to
IOU_WEIGHT = 3.0
OUTSIDE_COST = 1e5  # cells outside the box come last, so that even a box smaller than a cell gets one
MAX_LOG_SIZE = 10.0


@dataclass(frozen=True)
class Grid:
    """The levels of a batch's maps. Cells are numbered by image, level, row and column."""

    strides: Tensor  # [levels]
    shapes: Tensor  # [levels, 2] columns, rows

    def around(self, centres: Tensor, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For [N] centres, the [N, K] nearby cells: their numbers, their column, row and stride, and which exist."""
        steps = torch.arange(-RADIUS, RADIUS + 1, device=centres.device)
        strides, shapes = self.strides[:, None, None], self.shapes[:, None]
        places = (centres[:, None, None] / strides).floor().long() + torch.cartesian_prod(steps, steps)
        exists = ((places >= 0) & (places < shapes)).all(-1)
        counts = self.shapes.prod(1)
        within = (counts.cumsum(0) - counts)[:, None] + places[..., 1] * shapes[..., 0] + places[..., 0]
        cells = images[:, None, None] * counts.sum() + within * exists
        priors = torch.cat([places.float(), strides.float().expand(*exists.shape, 1)], -1)
        return cells.flatten(1), priors.flatten(1, 2), exists.flatten(1)


class Matches(NamedTuple):
    cells: Tensor  # [P] each at most once
    owners: Tensor  # [P] index of the box
    priors: Tensor  # [P, 3] column, row, stride


def decode(encoded: Tensor, priors: Tensor) -> Tensor:
    """Encoded x, y, w, h as xyxy in input pixels."""
    centres = (encoded[..., :2] + priors[..., :2]) * priors[..., 2:]
    halves = encoded[..., 2:4].clamp(max=MAX_LOG_SIZE).exp() * priors[..., 2:] / 2
    return torch.cat([centres - halves, centres + halves], -1)


def paired_iou(first: Tensor, second: Tensor) -> Tensor:
    sides = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    shared = _product(sides.clamp(min=0))
    areas = _product(first[..., 2:] - first[..., :2]) + _product(second[..., 2:] - second[..., :2])
    return shared / (areas - shared + 1e-9)


def _product(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


@torch.no_grad()
def assign(rows: Tensor, grid: Grid, boxes: Tensor, labels: Tensor, images: Tensor) -> Matches:
    """`rows` are the batch's raw [cells, 5 + C]; `boxes`, `labels` and `images` list its boxes."""
    cells, priors, exists = grid.around((boxes[:, :2] + boxes[:, 2:]) / 2, images)
    overlaps = paired_iou(decode(rows[:, :4][cells], priors), boxes[:, None]).nan_to_num(0) * exists
    middles = (priors[..., :2] + 0.5) * priors[..., 2:]
    inside = ((middles > boxes[:, None, :2]) & (middles < boxes[:, None, 2:])).all(-1)
    costs = _class_costs(rows, cells, labels) - IOU_WEIGHT * (overlaps + 1e-8).log() + OUTSIDE_COST * ~inside
    costs, cheapest = costs.masked_fill(~exists, torch.inf).topk(TOP_OVERLAPS, largest=False)
    quotas = overlaps.topk(TOP_OVERLAPS).values.sum(1, keepdim=True).long().clamp(min=1)
    owners, ranks = (torch.arange(TOP_OVERLAPS, device=rows.device) < quotas).nonzero(as_tuple=True)
    slots = cheapest[owners, ranks]
    won = _cheapest_claims(cells[owners, slots], costs[owners, ranks])
    owners, slots = owners[won], slots[won]
    return Matches(cells[owners, slots], owners, priors[owners, slots])


def _class_costs(rows: Tensor, cells: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy of sqrt(objectness x class score) against the box's class."""
    distinct, places = cells.unique(return_inverse=True)
    scores = rows[distinct, 4:].sigmoid()
    scores = (scores[:, :1] * scores[:, 1:]).sqrt().clamp(1e-7, 1 - 1e-7)
    own = scores[places, labels[:, None]]
    return -(-scores).log1p().sum(1)[places] - own.logit()


def _cheapest_claims(cells: Tensor, costs: Tensor) -> Tensor:
    """Where several boxes claim a cell, the one that costs least gets it."""
    order = costs.argsort(stable=True)
    ranked, by_cell = cells[order].sort(stable=True)
    first = torch.ones_like(ranked, dtype=torch.bool)
    first[1:] = ranked[1:] != ranked[:-1]
    return order[by_cell[first]]
