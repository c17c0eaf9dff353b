"""Both losses against values worked out by hand."""

from math import log

import pytest
import torch
from families.small_networks import V1, V3, from_text

from litedet.models.family import Targets
from litedet.models.table import family_of
from litedet.models.yolov3 import loss as yolov3_module

LN2 = log(2)
# 32 x 16 around (40, 16). Its shape overlaps the anchors 16x16, 64x32 and 4x6 by 1/2, 1/4 and 3/64.
WIDE = ([24, 8, 56, 24], 1)
PADDING = ([0, 0, 0, 0], -1)


def terms(manifest, maps, *images):
    boxes = torch.tensor([[box for box, _ in image] for image in images], dtype=torch.float32)
    labels = torch.tensor([[label for _, label in image] for image in images])
    return family_of(manifest).loss(manifest)(maps, Targets(boxes, labels), False)


def values(*arguments):
    return {name: term.item() for name, term in terms(*arguments).items()}


def v3_maps(batch=1, columns=2):
    return [torch.zeros(batch, 14, 2, columns), torch.zeros(batch, 7, 4, 2 * columns)]


def test_yolov3_by_hand(tmp_path):
    maps = v3_maps()
    # The first anchor of the top right cell. Sigmoids: x 1/4, y 1/2, objectness 3/4, classes 1/4 and 4/5.
    maps[0][0, :7, 0, 1] = torch.tensor([-log(3), 0, 0, 0.5, log(3), -log(3), log(4)])
    weight = 2 - 32 * 16 / 64**2
    assert values(from_text(tmp_path, V3), maps, [WIDE, PADDING]) == pytest.approx(
        {
            "xy": weight * (-log(1 / 4) / 4 - log(3 / 4) * 3 / 4 + LN2),
            "wh": weight * (LN2**2 + 0.5**2) / 2,
            "objectness": -log(3 / 4) + (8 + 16 - 1) * LN2,
            "class": -log(3 / 4) - log(4 / 5),
        }
    )


def test_yolov3_has_darknets_gradients(tmp_path):
    maps = [raw.requires_grad_() for raw in v3_maps()]
    sum(terms(from_text(tmp_path, V3), maps, [WIDE]).values()).backward()
    expected = [1.875 * (0.5 - 0.25), 0, -1.875 * LN2, 0, -0.5, 0.5, -0.5]
    assert maps[0].grad[0, :7, 0, 1].tolist() == pytest.approx(expected)
    assert maps[1].grad[0, :, 3, 3].tolist() == [0, 0, 0, 0, 0.5, 0, 0]


@pytest.mark.parametrize("pairs_at_once", [1, 2**22])
@pytest.mark.parametrize(("threshold", "ignored"), [(".3", 0), (".2", 1), (".1", 2)])
def test_yolov3_ignores_boxes_that_overlap_a_label(tmp_path, monkeypatch, threshold, ignored, pairs_at_once):
    # The 64x32 anchors of the top cells overlap the label by 0.25 and 0.176. The second image has no label.
    monkeypatch.setattr(yolov3_module, "_PAIRS_AT_ONCE", pairs_at_once)
    manifest = from_text(tmp_path, V3.replace("ignore_thresh=.7", f"ignore_thresh={threshold}"))
    found = values(manifest, v3_maps(2), [PADDING, WIDE], [PADDING, PADDING])
    assert found["objectness"] == pytest.approx((48 - ignored) * LN2 / 2)


def test_yolov3_gives_a_label_to_every_anchor_above_iou_thresh(tmp_path):
    manifest = from_text(tmp_path, V3.replace("num=3", "num=3\niou_thresh=.2"))
    found = values(manifest, v3_maps(), [WIDE])
    assert (found["class"], found["wh"]) == pytest.approx((4 * LN2, 1.875 * 3 * LN2**2 / 2))


def test_yolov3_learns_a_small_box_on_the_fine_head_of_a_wide_frame(tmp_path):
    maps = [raw.requires_grad_() for raw in v3_maps(columns=3)]
    terms(from_text(tmp_path, V3), maps, [([90, 34, 94, 40], 0)])["class"].backward()
    assert not maps[0].grad.any()
    assert maps[1].grad.nonzero().tolist() == [[0, 5, 2, 5], [0, 6, 2, 5]]


def v1_maps(first, second):
    """Every confidence is 0.1, except in the top right cell, whose class scores are 0.1, 0.7 and 0."""
    raw = torch.zeros(1, 2, 8, 2, 2)
    raw[:, :, 4] = 0.1
    raw[0, :, :, 0, 1] = torch.tensor([[*first, 0.1, 0.7, 0], [*second, 0.1, 0.7, 0]])
    return [raw.flatten(1, 2)]


# 16 x 16 in the middle of the top right cell: x and y are 0.5, and so are the roots of its width and height.
SQUARE = ([40, 8, 56, 24], 1)


@pytest.mark.parametrize("order", [1, -1])
def test_yolov1_by_hand(tmp_path, order):
    # A quarter of the label's area, and the more confident; and the label shifted by a quarter of its width.
    small, shifted = (0.5, 0.5, 0.5, 0.25, 0.9), (0.625, 0.5, 0.5, 0.5, 0.2)
    assert values(from_text(tmp_path, V1), v1_maps(*[small, shifted][::order]), [SQUARE, PADDING]) == pytest.approx(
        {
            "box": 5 * 0.125**2,
            "object": (0.2 - 12 / 20) ** 2,
            "no_object": 0.5 * (6 * 0.1**2 + 0.9**2),
            "class": 0.1**2 + 0.3**2,
        }
    )


def test_yolov1_compares_square_roots_and_can_learn_a_confidence_of_one(tmp_path):
    maps = v1_maps((0.5, 0.5, 0.75, 0.25, 0.9), (0, 0, 0, 0, 0))
    found = values(from_text(tmp_path, V1.replace("rescore=1", "rescore=0")), maps, [SQUARE])
    assert (found["box"], found["object"]) == pytest.approx((5 * 2 * 0.25**2, 0.1**2), 1e-5)


def test_yolov1_takes_the_nearest_box_when_none_overlaps(tmp_path):
    found = values(from_text(tmp_path, V1), v1_maps((4, 0.5, 0.5, 0.5, 0), (2.5, 0.5, 0.5, 0.5, 0)), [SQUARE])
    assert found["box"] == pytest.approx(5 * 2**2)


@pytest.mark.parametrize("text", [V3, V1], ids=["v3", "v1"])
def test_of_two_labels_in_one_place_the_larger_is_learnt(tmp_path, text):
    manifest, smaller = from_text(tmp_path, text), ([41, 9, 55, 23], 0)
    maps = v3_maps() if text == V3 else v1_maps((0.5, 0.5, 0.5, 0.25, 0.9), (0, 0, 0, 0, 0))
    alone = values(manifest, maps, [SQUARE])
    assert values(manifest, maps, [smaller, SQUARE]) == alone == values(manifest, maps, [SQUARE, smaller])


def test_a_batch_of_background_has_only_the_objectness_term(tmp_path):
    found = values(from_text(tmp_path, V3), v3_maps(), [PADDING])
    assert found == pytest.approx({"xy": 0, "wh": 0, "objectness": 24 * LN2, "class": 0})
    found = values(from_text(tmp_path, V1), [torch.full((1, 16, 2, 2), 0.5)], [PADDING])
    assert found == {"box": 0, "object": 0, "no_object": 0.5 * 8 * 0.5**2, "class": 0}


def test_a_label_at_the_far_corner_stays_in_the_last_cell(tmp_path):
    raw = torch.zeros(1, 16, 2, 2, requires_grad=True)
    terms(from_text(tmp_path, V1), [raw], [([60, 60, 68, 68], 0)])["class"].backward()
    assert raw.grad.nonzero()[:, 2:].tolist() == [[1, 1]]
