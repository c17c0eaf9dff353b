import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from data.kit import SPELLINGS, detections, put
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from litedet.core.detections import Detections
from litedet.core.errors import LitedetError
from litedet.data.dataset import Sample
from litedet.data.load import load_dataset
from litedet.evaluate.plots import draw_plots
from litedet.evaluate.run import Evaluation, evaluate_detector, label_map


def noisy_detections(sample, classes, random, extra):
    """Near misses, repeats, wrong classes, junk and equal scores."""
    boxes = np.repeat(sample.boxes, 2, axis=0)
    boxes += random.normal(0, 0.07, boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    boxes = np.vstack([boxes, np.sort(random.uniform(0, 400, (extra, 2, 2)), axis=1).reshape(-1, 4)]).astype(np.float32)
    labels = np.append(np.repeat(sample.labels, 2), np.zeros(extra, int))
    labels = np.where(random.random(len(labels)) < 0.1, random.integers(classes, size=len(labels)), labels)
    return Detections(boxes, random.random(len(labels)).round(2).astype(np.float32), labels)


def assert_equals_pycocotools(path, random, extra):
    dataset, truth = load_dataset(path), COCO(path)
    results = [noisy_detections(sample, len(dataset.classes), random, extra) for sample in dataset]
    ids, rows = sorted(truth.cats), []
    for image, found in zip(truth.dataset["images"], results, strict=True):
        for (x, y, right, bottom), score, label in zip(found.boxes.tolist(), found.scores, found.labels, strict=True):
            rows.append([image["id"], x, y, right - x, bottom - y, score, ids[label]])
    oracle = COCOeval(truth, truth.loadRes(np.array(rows)), "bbox")
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    ours = Evaluation(dataset.split(), results, dataset.classes)
    sizes = [ours.by_size.get(size, -100) for size in ("small", "medium", "large")]
    assert [ours.ap, ours.ap50, ours.ap75, *sizes] == pytest.approx(100 * oracle.stats[:6], abs=1e-6)
    by_class = zip(dataset.classes, 100 * oracle.eval["precision"][..., 0, -1].mean(axis=(0, 1)), strict=True)
    assert ours.by_class == pytest.approx({name: ap for name, ap in by_class if ap >= 0}, abs=1e-6)


def test_coco_ap_equals_pycocotools(tmp_path):
    @settings(max_examples=15)
    @given(st.integers(0, 2**32), st.sampled_from([0, 5, 150]))
    def compare(seed, extra):
        random = np.random.default_rng(seed)
        boxes = random.integers(2, random.choice([30, 200]), (25, 4)).tolist()
        content = {
            "images": [{"id": at, "file_name": f"{at}.jpg", "width": 400, "height": 400} for at in range(6)],
            "categories": [{"id": key, "name": f"class {key}"} for key in (90, 0, 3, 7)],
            "annotations": [
                {"id": at, "image_id": int(random.integers(5)), "category_id": int(random.choice([0, 3, 90]))}
                | {"bbox": box, "area": box[2] * box[3] * 0.6, "iscrowd": int(at % 8 == 0)}
                for at, box in enumerate(boxes, 1)
            ],
        }
        assert_equals_pycocotools(put(tmp_path, {"set.json": content}) / "set.json", random, extra)

    compare()


@pytest.mark.slow
def test_coco_ap_equals_pycocotools_on_real_crowds(shared, tmp_path):
    content = json.loads((shared / "data/coco/annotations/instances_val2017_with_crowd.json").read_text())
    content["images"].sort(key=lambda image: image["id"])  # the order in which pycocotools breaks ties
    assert_equals_pycocotools(put(tmp_path, {"set.json": content}) / "set.json", np.random.default_rng(0), 5)


def square(place):
    return [20 * place, 0, 20 * place + 10, 10]


def scene(labels, rows, classes=("cat", "dog"), **flags):
    """Object n lies at place n; a row is a detection's place, score and class."""
    sample = Sample.plain(Path("a.jpg"), 400, 10, [square(place) for place in range(len(labels))], labels)
    found = np.array([[*square(place), score, label] for place, score, label in rows], np.float32).reshape(-1, 6)
    flagged = replace(sample, **{name: np.array(values, bool) for name, values in flags.items()})
    return Evaluation([flagged], [detections(found)], classes)


def test_voc_ap_and_best_f1_worked_by_hand():
    # Hit, repeat, hit, junk, junk, hit, with one object never found: precision 1, 2/3, 1/2 at recall 1/4, 2/4, 3/4.
    result = scene([0] * 4, [(0, 0.9, 0), (0, 0.8, 0), (1, 0.7, 0), (8, 0.6, 0), (9, 0.5, 0), (2, 0.4, 0)])
    assert result.voc_ap_all_point == pytest.approx(100 * (1 + 2 / 3 + 1 / 2) / 4)
    assert result.voc_ap_11_point == pytest.approx(100 * (3 * 1 + 3 * 2 / 3 + 2 * 1 / 2) / 11)
    best = result.best_f1
    assert (best.threshold, best.f1, best.precision, best.recall) == pytest.approx((0.4, 0.6, 0.5, 0.75))
    assert list(result.by_class) == list(result.curves) == ["cat"]
    assert list(result.by_size) == ["small"]


@pytest.mark.parametrize("flag", ["difficult", "crowd"])
def test_difficult_objects_and_crowds_are_neither_needed_nor_mistakes(flag):
    result = scene([0, 0, 0], [(1, 0.9, 0), (1, 0.8, 0), (0, 0.7, 0)], **{flag: [False, True, True]})
    assert (result.voc_ap_11_point, result.voc_ap_all_point, result.best_f1.f1) == (100, 100, 1)
    assert result.confusion.tolist() == [[1, 0, 0], [0, 0, 0], [0, 0, 0]]


def test_no_threshold_parts_equal_scores():
    assert scene([0], [(0, 0.5, 0), (5, 0.5, 0)]).best_f1.f1 == pytest.approx(2 / 3)


def test_confusion():
    result = scene([0, 0, 1, 1], [(0, 0.9, 0), (1, 0.8, 1), (7, 0.7, 0), (2, 0.6, 1), (3, 0.1, 0)])
    assert result.to_dict()["confusion"]["matrix"] == [[1, 1, 0], [0, 1, 1], [1, 0, 0]]


def test_finding_nothing_scores_zero(tmp_path):
    result = scene([0], [])
    assert (result.ap, result.voc_ap_all_point, result.best_f1) == (0, 0, None)
    assert all(path.stat().st_size for path in draw_plots(result, tmp_path))
    with pytest.raises(LitedetError, match="no usable box"):
        scene([], [])


def test_names_stay_text_in_plots(tmp_path):
    result = scene([0, 1], [(0, 0.9, 0)], classes=(r"$\nonsense$", "../_up"))
    assert sorted(draw_plots(result, tmp_path / "plots")) == sorted(path for path in tmp_path.rglob("*.*"))


@pytest.mark.parametrize(
    ("model", "data", "expected"),
    [
        (("dog", "tv", "cat"), ("cat", "Dog"), [1, -1, 0]),
        (("airplane", "couch"), ("sofa", "aeroplane"), [1, 0]),
        (("0", "1"), ("cat", "dog"), [0, 1]),
        (("cat", "dog"), ("0", "1"), [0, 1]),
        (("0", "1"), ("1", "0"), [1, 0]),
    ],
)
def test_classes_match_by_name(model, data, expected):
    assert label_map(model, data).tolist() == expected


def test_no_class_in_common_is_an_error():
    with pytest.raises(LitedetError, match=r"no name in common; .*--classes"):
        label_map(("cat", "dog", "cow"), ("0", "1"))


def test_a_detector_with_other_classes_in_another_order(tmp_path):
    dataset = load_dataset(put(tmp_path, SPELLINGS["coco"]))
    rows = np.array([[20, 10, 120, 60, 0.9, 2], [0, 0, 50, 25, 0.9, 1], [100, 50, 150, 100, 0.8, 0]], np.float32)
    result = evaluate_detector(lambda _: detections(rows), ("dog", "tv", "cat"), dataset.split(), dataset.classes)
    assert result.by_class == pytest.approx({"cat": 100, "dog": 100 * 51 / 101})
