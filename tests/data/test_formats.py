import json

import numpy as np
import pytest
from data.kit import IMAGES, LABELS, NAMES, SPELLINGS, TRUTH, coco, found, kinds, put, voc

from litedet.core.errors import LitedetError
from litedet.data.load import calibration_images, load_dataset

A, B = ({name: TRUTH[name]} for name in TRUTH)


def sizes(dataset):
    return {name: len(samples) for name, samples in dataset.splits.items()}


@pytest.mark.parametrize("format", SPELLINGS)
def test_every_spelling_gives_the_same_boxes(tmp_path, format):
    root = put(tmp_path / "데이터 v1.2", SPELLINGS[format])
    dataset = load_dataset(root)
    assert (dataset.format, dataset.classes, found(dataset), kinds(dataset)) == (format, ("cat", "dog"), TRUTH, [])
    sample = dataset.split()[0]
    assert (sample.width, sample.height, sample.boxes.dtype, sample.labels.dtype) == (200, 100, np.float32, np.int64)
    assert found(load_dataset(root / next(iter(SPELLINGS[format]))))["a.jpg"] == TRUTH["a.jpg"]


@pytest.mark.parametrize("format", SPELLINGS)
def test_images_elsewhere_are_found_through_the_given_folder(tmp_path, format):
    root = put(tmp_path / "x/y/set", {name: text for name, text in SPELLINGS[format].items() if text is not None})
    photos = put(tmp_path / "photos", {"a.jpg": None, "b.jpg": None})
    dataset = load_dataset(root, images=photos)
    assert found(dataset) == TRUTH
    assert {sample.image.parent for sample in dataset} == {photos}


def test_coco_ids_are_never_remapped_and_splits_match_by_name(tmp_path):
    train = coco(A, (("dog", 90), ("pets", 0), ("cat", 3)))
    val = coco(B, (("dog", 1), ("cat", 2)))
    files = {"train/_annotations.coco.json": train, "valid/_annotations.coco.json": val}
    dataset = load_dataset(put(tmp_path, {**files, "train/a.jpg": None, "valid/b.jpg": None}))
    assert (dataset.classes, found(dataset), sizes(dataset)) == (("pets", "cat", "dog"), TRUTH, {"train": 1, "val": 1})


def test_undeclared_coco_ids_are_dropped_and_counted(tmp_path):
    content = coco(ids=(("dog", 90),))
    content["annotations"].append({"image_id": 99, "category_id": "90", "bbox": [1, 1, 5, 5]})
    dataset = load_dataset(put(tmp_path, {"pets.json": content, **IMAGES}))
    assert [(str(one.kind), one.dropped) for one in dataset.problems] == [("unknown class", 1), ("missing image", 1)]
    assert "47" in dataset.problems[0].detail


def test_standard_coco_names_win_and_others_can_be_chosen(tmp_path):
    files = {"instances_val2017.json": coco(A), "instances_val2017_b.json": coco(B), "captions_val2017.json": coco()}
    put(tmp_path, {f"annotations/{name}": content for name, content in files.items()})
    put(tmp_path, {"val2017/a.jpg": None, "val2017/b.jpg": None})
    assert found(load_dataset(tmp_path)) == A
    chosen = load_dataset(tmp_path, train_ann="instances_val2017_b.json")
    assert {name: samples[0].image.name for name, samples in chosen.splits.items()} == {
        "train": "b.jpg",
        "val": "a.jpg",
    }
    assert all(sample.image.is_file() for sample in chosen)


@pytest.mark.parametrize("folder", ["train2017", "images/train", "images/2024/may", "photos"])
def test_coco_images_in_the_usual_places(tmp_path, folder):
    put(
        tmp_path,
        {"annotations/train.json": coco(), f"{folder}/a.jpg": None, "masks/b.png": None, "val2017/a.jpg": None},
    )
    first, second = load_dataset(tmp_path)
    assert first.image == tmp_path / folder / "a.jpg" and not second.image.exists()


def test_a_missing_image_is_not_replaced_by_its_namesake_in_another_folder(tmp_path):
    content = coco({"cam1/a.jpg": TRUTH["a.jpg"], "cam1/b.jpg": []})
    put(tmp_path / "coco", {"pets.json": content, "images/cam1/b.jpg": None, "images/cam2/a.jpg": None})
    assert not load_dataset(tmp_path / "coco").split()[0].image.exists()
    put(tmp_path / "yolo", {"labels/cam1/a.txt": LABELS["a"], "labels/cam1/b.txt": LABELS["b"], **NAMES})
    put(tmp_path / "yolo", {"images/cam1/b.jpg": None, "images/cam2/a.jpg": None})
    assert found(load_dataset(tmp_path / "yolo")) == {"a.jpg": [], **B}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"one.json": coco(), "two.json": coco()}, "one.json and .*two.json could be meant"),
        ({"pets.json": coco(), "xml/a.xml": voc("a.jpg", [])}, "several formats"),
        ({"pets.json": coco(ids=(("cat", 1), ("dog", 1)))}, "category id 1 is given twice"),
        ({"labels/a.txt": "0 70 35 100 50\n"}, r"a.txt: line 1: holds 100, where YOLO labels are fractions"),
        ({"labels/a.txt": "0 0.5 0.5 0.1 0.1 0.93\n"}, "a.txt: line 1: expected `class x y width height`"),
        ({"labels/a.txt": "", "classes.txt": "cat\ncat\n"}, "'cat' is given to two class numbers"),
        ({"data.yaml": "train: images\nnc: 3\nnames: [a, b]\n"}, "states 3 classes but names 2"),
        ({"data.yaml": "train: nowhere\nnames: [a]\n"}, "'nowhere' for train, which does not exist"),
        ({"a.xml": voc("a.jpg", [("cat", 1, 2, "", 4)])}, "a.xml: <xmax> of object 1: expected a number"),
        ({"a.xml": voc("a.jpg", []), "b.xml": ""}, "b.xml: not readable as XML"),
        ({"annotations.xml": "<annotations><track/></annotations>"}, "video tracks"),
        ({"b.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax\na,cat,0,1,0,6,0,1,0,6\n"}, "quote decimal commas"),
        ({"pets.csv": "a.jpg,gone.txt\n"}, "line 1: the label file 'gone.txt'"),
        ({}, "holds no labels"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused_with_its_cause(tmp_path, files, cause):
    with pytest.raises(LitedetError, match=cause):
        load_dataset(put(tmp_path, {**IMAGES, **files}))


def test_voc_as_tools_really_write_it(tmp_path):
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
    files = {
        "a.xml": voc("renamed since.png", [("cat", 12.5, 10, 120, 60)], size=(0, 0), extra=part),
        "b.xml": voc("b.jpg", TRUTH["b.jpg"], extra="<difficult>1</difficult>"),
    }
    dataset = load_dataset(put(tmp_path, {**files, "a.JPG": None, "b.jpg": None, "c.jpg": None}))
    assert found(dataset) == {"a.JPG": [("cat", 12.5, 10, 120, 60)], **B}
    assert [(sample.width, sample.difficult.tolist()) for sample in dataset] == [(200, [False]), (200, [True])]
    assert [(str(one.kind), one.file) for one in dataset.problems] == [
        ("image without a label file", str(tmp_path / "c.jpg")),
        ("no stated size", str(tmp_path / "a.xml")),
    ]


@pytest.mark.parametrize(
    ("lists", "expected", "dropped"),
    [
        ({"train": "a", "val": "b", "trainval": "a\nb", "cat_train": "a 1"}, {"train": 1, "val": 1}, 0),
        ({"trainval": "a", "test": "b"}, {"train": 1, "test": 1}, 0),
        ({"trainval": "a\nb", "val": "b"}, {"train": 1, "val": 1}, 0),
        ({"train": "a"}, {"train": 1}, 1),
        ({"default": "a\nb"}, {"all": 2}, 0),
    ],
)
def test_image_sets(tmp_path, lists, expected, dropped):
    put(
        tmp_path / "VOC2007", {**SPELLINGS["voc"], **{f"ImageSets/Main/{name}.txt": ids for name, ids in lists.items()}}
    )
    dataset = load_dataset(tmp_path)
    assert (sizes(dataset), sum(problem.dropped for problem in dataset.problems)) == (expected, dropped)


@pytest.mark.parametrize(
    ("images", "labels", "description"),
    [
        ("images/{}/day 1", "labels/{}/day 1", None),
        ("{}/images", "{}/labels", None),
        ("{}", "{}", None),
        ("Images/{}", "Labels/{}", "names: [cat, dog]"),
        ("{}/images", "{}/labels", "train: ../train/images\nval: ../valid/images\ntest: ../test/images"),
        ("images/{}", "labels/{}", "path: ../datasets/pets\ntrain: images/train\nval: [images/valid]\ntest:"),
        ("images/{}", "labels/{}", "train: /content/pets/images/train\nval: C:\\pets\\images\\valid"),
    ],
)
def test_yolo_layouts(tmp_path, images, labels, description):
    for split, stem in (("train", "a"), ("valid", "b")):
        put(tmp_path, {f"{images.format(split)}/{stem}.jpg": None, f"{labels.format(split)}/{stem}.txt": LABELS[stem]})
    put(tmp_path, {**NAMES, "README.txt": "Pets", **({"data.yaml": description} if description else {})})
    dataset = load_dataset(tmp_path)
    assert (found(dataset), sizes(dataset)) == (TRUTH, {"train": 1, "val": 1})


def test_yolo_classes_are_numbers_until_a_file_names_them(tmp_path):
    root = put(tmp_path / "set", {**IMAGES, "labels/a.txt": LABELS["a"], "labels/b.txt": "1 0 0 0.25 0 0.1 0.25\n"})
    assert load_dataset(root).classes == ("0", "1")
    assert found(load_dataset(root, classes=put(tmp_path, NAMES) / "classes.txt")) == TRUTH
    short = load_dataset(root, classes=put(tmp_path, {"one.txt": "cat"}) / "one.txt")
    assert [(str(one.kind), one.dropped) for one in short.problems] == [("unknown class", 1)] * 2


def test_yaml_names_stay_text(tmp_path):
    put(tmp_path, {**SPELLINGS["data.yaml"], "data.yaml": "train: images\nnames: [no, 007, null]"})
    assert load_dataset(tmp_path).classes == ("no", "007", "null")


@pytest.mark.parametrize("name", ["Cat", "cat.", "\uff43at"])
def test_a_class_spelled_another_way_is_reported(tmp_path, name):
    dataset = load_dataset(put(tmp_path, SPELLINGS["voc"] | {"Annotations/b.xml": voc("b.jpg", [(name, 1, 1, 9, 9)])}))
    assert (len(dataset.classes), kinds(dataset)) == (3, ["classes spelled alike"])


def test_both_unicode_forms_of_a_name_are_one_class(tmp_path):
    files = {"a.xml": voc("a.jpg", [("caf\u00e9", 1, 1, 9, 9)]), "b.xml": voc("b.jpg", [("cafe\u0301", 1, 1, 9, 9)])}
    assert load_dataset(put(tmp_path, {**files, **IMAGES})).classes == ("caf\u00e9",)


@pytest.mark.parametrize(
    ("format", "files"),
    [
        ("yolo", {"labels/b.txt": ""}),
        ("yolo", {"labels/b.txt": "\r\n"}),
        ("voc", {"Annotations/b.xml": voc("b.jpg", [])}),
        ("coco", {"pets.json": coco({**A, "b.jpg": []})}),
        ("labelme", {"notes/b.json": {"shapes": [], "imagePath": "b.jpg"}}),
    ],
)
def test_images_without_objects_are_background(tmp_path, format, files):
    dataset = load_dataset(put(tmp_path, SPELLINGS[format] | files))
    assert found(dataset) == {**A, "b.jpg": []}
    assert dataset.split()[1].boxes.shape == (0, 4)


def test_shapes_become_the_box_around_them(tmp_path):
    shapes = '<box label="cat" xtl="50" ytl="40" xbr="110" ybr="60" rotation="90"/><points label="cat" points="1,1"/>'
    cvat = f'<annotations><image name="a.jpg" width="200" height="100">{shapes}</image></annotations>'
    circle = {"shapes": [{"label": "cat", "shape_type": "circle", "points": [[50, 50], [53, 54]]}]}
    put(tmp_path, {"a.xml": cvat, "a.json": circle, **IMAGES})
    turned = load_dataset(tmp_path / "a.xml")
    assert (found(turned), kinds(turned)) == ({"a.jpg": [("cat", 70, 20, 90, 80)]}, ["shape that is not a box"])
    assert found(load_dataset(tmp_path / "a.json")) == {"a.jpg": [("cat", 45, 45, 55, 55)]}


def test_open_images_codes_and_groups(tmp_path):
    rows = "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\nb,/m/0bt9lr,0,0.25,0,0.25,1\n"
    files = {"validation-annotations-bbox.csv": rows, "class-descriptions-boxable.csv": "/m/0bt9lr,dog\n"}
    dataset = load_dataset(put(tmp_path, {**files, "validation/b.jpg": None}))
    assert (found(dataset), dataset.split("valid")[0].crowd.tolist()) == (B, [True])


def test_calibration_takes_any_images_and_prefers_training_ones(tmp_path):
    bare = put(tmp_path / "bare", {"1.jpg": None, "night/2.PNG": None, "notes.txt": "hello"})
    assert calibration_images(bare) == [bare / "1.jpg", bare / "night/2.PNG"]
    assert calibration_images(bare / "1.jpg") == [bare / "1.jpg"]
    split = put(tmp_path / "set", {"train.json": coco(A), "val.json": coco(B), **IMAGES})
    assert calibration_images(split) == calibration_images(split / "train.json") == [split / "images/a.jpg"]
    with pytest.raises(LitedetError, match="holds no images"):
        calibration_images(put(tmp_path / "x/y/z", {"notes.json": json.dumps({})}))


def test_linked_folders_are_followed_once(tmp_path):
    root = put(tmp_path / "set", {"labels/a.txt": LABELS["a"], "labels/b.txt": LABELS["b"], **NAMES})
    (root / "images").symlink_to(put(tmp_path / "disk", IMAGES) / "images")
    (root / "labels/loop").symlink_to(root)
    assert found(load_dataset(root)) == TRUTH
