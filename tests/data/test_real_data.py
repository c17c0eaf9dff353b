import numpy as np
import pytest
from data.kit import found

from litedet.data.load import calibration_images, load_dataset
from litedet.data.summary import summarise


@pytest.mark.parametrize("spelling", ["voc", "darknet", "cvat", "openimages", "labelme"])
def test_the_spellings_of_voc100_agree(shared, spelling):
    reference, other = (found(load_dataset(shared / "data/voc100" / name)) for name in ("coco", spelling))
    assert (len(reference), sum(map(len, reference.values()))) == (100, 273)
    assert len(other) == (6 if spelling == "labelme" else 100)
    for image, boxes in other.items():
        ours, theirs = (
            sorted(rows, key=lambda row: (row[0], *map(round, row[1:]))) for rows in (boxes, reference[image])
        )
        assert [row[0] for row in ours] == [row[0] for row in theirs]
        np.testing.assert_allclose([row[1:] for row in ours], [row[1:] for row in theirs], atol=0.01)


@pytest.mark.parametrize(
    ("name", "splits", "boxes", "classes"),
    [
        ("coco", {"val": 256}, 2147, 80),
        ("coco/annotations/instances_val2017_with_crowd.json", {"val": 109}, 1047, 80),
        ("coco128", {"train": 128}, 929, 80),
        ("bccd", {"train": 205, "val": 87}, 3941, 3),
        ("voc-csv", {"all": 8}, 16, 15),
        ("roboflow", {"train": 4, "val": 4, "test": 4}, 95, 13),
        ("pascal1", {"all": 3}, 49, 3),
    ],
)
def test_counts(shared, name, splits, boxes, classes):
    dataset = load_dataset(shared / "data" / name)
    summary = summarise(dataset)
    assert {split: counts["images"] for split, counts in summary["splits"].items()} == splits
    assert (summary["boxes"], len(summary["classes"])) == (boxes, classes)
    assert all(sample.image.is_file() for sample in dataset)


def test_calibration_images(shared):
    counts = {name: len(calibration_images(shared / "data" / name)) for name in ("coco128/images", "bccd", "voc100")}
    assert counts == {"coco128/images": 128, "bccd": 205, "voc100": 100}
