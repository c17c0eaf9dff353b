import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from litedet.models.family import Targets
from litedet.models.table import MODELS
from litedet.models.yolox.assign import Grid, assign
from litedet.models.yolox.loss import yolox_loss
from litedet.train.distill import distillation_loss

MANIFEST = MODELS["yolox-nano-ti-lite"].manifest.replace(classes=("a", "b"))
STRIDES = (8, 16, 32)


def blank_maps(images, height, width):
    return [torch.zeros(images, 7, height // stride, width // stride) for stride in STRIDES]


def softplus(x):
    return math.log1p(math.exp(x))


def test_one_box_worked_by_hand():
    """Every cell predicts a speck but one, in the far corner of a wide frame, whose box overlaps by one half."""
    maps = blank_maps(1, 32, 64)
    for raw in maps:
        raw[:, 2:4] = -20
    maps[0][0, :, 3, 7] = torch.tensor([0, 0.5, 0, 0, 2, -1, 1])  # x 52..60, y 24..32
    terms = yolox_loss(MANIFEST)(maps, Targets(torch.tensor([[[48.0, 24, 64, 32]]]), torch.tensor([[1]])), True)
    assert {name: value.item() for name, value in terms.items()} == pytest.approx(
        {
            "iou": 5 * (1 - 0.5**2),
            "objectness": (32 + 8 + 2 - 1) * math.log(2) + softplus(-2),
            "class": softplus(-1) + 0.5 * softplus(-1) + 0.5 * softplus(1),
            "l1": math.log(2),
        },
        rel=1e-5,
    )


def test_a_batch_of_background_has_a_finite_loss_and_reaches_every_output():
    maps = [raw.requires_grad_() for raw in blank_maps(2, 32, 32)]
    terms = yolox_loss(MANIFEST)(maps, Targets(torch.zeros(2, 1, 4), torch.full((2, 1), -1)), True)
    total = sum(terms.values())
    total.backward()
    assert total.item() == pytest.approx(2 * 21 * math.log(2))
    assert all(raw.grad.isfinite().all() for raw in maps)


def test_every_one_of_many_boxes_smaller_than_a_cell_gets_its_own():
    corners = torch.cartesian_prod(torch.arange(20.0), torch.arange(20.0)) * 8 + 3
    boxes, zeros = torch.cat([corners, corners + 2], 1), torch.zeros(400, dtype=torch.long)
    grid = Grid(torch.tensor(STRIDES), torch.tensor([[20, 20], [10, 10], [5, 5]]))
    assert sorted(assign(torch.zeros(525, 7), grid, boxes, zeros, zeros).owners.tolist()) == list(range(400))


def simota_by_loops(rows, cells, boxes, labels):
    """The paper's steps for one image, a box and a cell at a time."""
    claims = {}
    for owner, ((left, top, right, bottom), label) in enumerate(zip(boxes, labels, strict=True)):
        candidates = []
        for cell, ((column, row, stride), (x, y, w, h, *logits)) in enumerate(zip(cells, rows, strict=True)):
            middle_x, middle_y = (column + 0.5) * stride, (row + 0.5) * stride
            if max(abs(middle_x - (left + right) / 2), abs(middle_y - (top + bottom) / 2)) >= 2.5 * stride:
                continue
            x, y, w, h = (x + column) * stride, (y + row) * stride, math.exp(w) * stride, math.exp(h) * stride
            shared = max(min(right, x + w / 2) - max(left, x - w / 2), 0)
            shared *= max(min(bottom, y + h / 2) - max(top, y - h / 2), 0)
            iou = shared / (w * h + (right - left) * (bottom - top) - shared)
            present, *scores = (1 / (1 + math.exp(-logit)) for logit in logits)
            odds = [math.sqrt(present * score) for score in scores]
            cost = -sum(math.log(p if c == label else 1 - p) for c, p in enumerate(odds)) - 3 * math.log(iou + 1e-8)
            candidates.append((cost + 1e5 * (not (left < middle_x < right and top < middle_y < bottom)), iou, cell))
        quota = max(int(sum(sorted(iou for _, iou, _ in candidates)[-10:])), 1)
        for cost, _, cell in sorted(candidates)[:quota]:
            claims[cell] = min(claims.get(cell, (math.inf, 0)), (cost, owner))
    return {cell: owner for cell, (_, owner) in claims.items()}


@given(st.integers(0, 10_000), st.lists(st.integers(0, 6), min_size=1, max_size=3))
def test_batched_assignment_equals_the_loops(seed, counts):
    torch.manual_seed(seed)
    cells = [(column, row, s) for s in STRIDES for row in range(64 // s) for column in range(96 // s)]
    rows = torch.randn(len(counts), len(cells), 7, dtype=torch.float64) * 0.5 + 0.5
    corners = torch.rand(sum(counts), 2, dtype=torch.float64) * torch.tensor([60, 30])
    boxes = torch.cat([corners, corners + 3 + torch.rand(sum(counts), 2) * 30], 1)
    labels, images = torch.randint(2, (sum(counts),)), torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    grid = Grid(torch.tensor(STRIDES), torch.tensor([(96 // s, 64 // s) for s in STRIDES]))
    matches = assign(rows.flatten(0, 1), grid, boxes, labels, images)
    expected = {
        image * len(cells) + cell: sum(counts[:image]) + owner
        for image in range(len(counts))
        for cell, owner in simota_by_loops(
            rows[image].tolist(), cells, boxes[images == image].tolist(), labels[images == image].tolist()
        ).items()
    }
    assert dict(zip(matches.cells.tolist(), matches.owners.tolist(), strict=True)) == expected
    assert matches.priors.tolist() == [list(cells[cell % len(cells)]) for cell in matches.cells.tolist()]


def test_distillation_is_least_at_the_teacher_and_ignores_boxes_of_background():
    torch.manual_seed(0)
    taught = [torch.randn_like(raw) for raw in blank_maps(1, 32, 32)]
    taught[0][:, 4] = -30
    assert distillation_loss(taught, taught, MANIFEST).item() == pytest.approx(0, abs=1e-6)
    for level, expected in ((0, False), (1, True)):
        moved = [raw.clone() for raw in taught]
        moved[level][:, :4] += 1
        assert (distillation_loss(moved, taught, MANIFEST).item() > 1e-3) == expected
