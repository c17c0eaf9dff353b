import json
import zipfile

import numpy as np
import pytest
import yaml
from data.kit import HEIGHT, IMAGES, SPELLINGS, TRUTH, WIDTH, coco, detections, found, put, voc
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

from litedet.core.errors import LitedetError
from litedet.data.check import require_usable
from litedet.data.dataset import Dataset, Sample
from litedet.data.labelled import save_model_labels
from litedet.data.load import load_dataset
from litedet.data.write import WRITERS, write_dataset

AWKWARD = ["../../up", '<b a="1">&amp;', "=SUM(A1)", "no", "007", "a: b # c", "it's", "고양이", "$x$", "*a", "[1]"]
CFG = """[net]
batch=64
max_batches = 500200
steps=400000
scales=.1
[convolutional]
filters=255
# the head
[convolutional]
filters=255
[yolo]
mask = 3,4,5
classes=80
[convolutional]
size=1
[yolo]
mask = 0,1
classes=80
"""


def snapshot(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def spans(limit):
    return st.tuples(st.floats(0, limit - 1), st.floats(0.1, limit)).map(lambda s: (s[0], min(s[0] + s[1], limit)))


BOXES = st.lists(st.tuples(spans(WIDTH), spans(HEIGHT), st.integers(0, 2)), max_size=4)


@pytest.mark.parametrize("format", WRITERS)
def test_round_trip(tmp_path_factory, format):
    photos = put(tmp_path_factory.mktemp("photos"), {"0.jpg": None, "1 é.x.PNG": None, "2.jpg": None})

    @settings(max_examples=25)
    @given(st.lists(BOXES, min_size=3, max_size=3), st.permutations(AWKWARD))
    def convert(images, names):
        samples = [
            Sample.plain(path, WIDTH, HEIGHT, [(x[0], y[0], x[1], y[1]) for x, y, _ in rows], [row[2] for row in rows])
            for path, rows in zip(sorted(photos.iterdir()), images, strict=True)
        ]
        dataset, root = (
            Dataset(tuple(names), {"train": samples[:2], "val": samples[2:]}),
            tmp_path_factory.mktemp("out"),
        )
        write_dataset(dataset, format, root / "a/b/c")
        again = load_dataset(root / "a/b/c")
        assert (again.classes, list(again.splits), again.problems) == (dataset.classes, ["train", "val"], ())
        assert all(root / "a/b/c" in path.parents for path in snapshot(root))
        for before, after in zip(dataset, again, strict=True):
            assert (after.image.read_bytes(), after.labels.tolist()) == (
                before.image.read_bytes(),
                before.labels.tolist(),
            )
            np.testing.assert_allclose(after.boxes, before.boxes, atol=2e-3)

    convert()


def test_the_worked_yolo_line(tmp_path, cli):
    put(tmp_path / "in", {"a.xml": voc("a.jpg", [("plate", 39, 39, 138, 79)], size=(174, 83))})
    Image.new("RGB", (174, 83)).save(tmp_path / "in/a.jpg")
    cli("data", "convert", tmp_path / "in", "--to", "yolo", "-o", tmp_path / "out")
    assert (tmp_path / "out/labels/all/a.txt").read_text() == "0 0.508621 0.710843 0.568966 0.481928\n"
    description = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    assert description == {"train": "images/all", "nc": 1, "names": ["plate"]}


def test_what_a_format_cannot_hold_is_counted(tmp_path, cli):
    content = coco()
    content["annotations"][0] |= {"iscrowd": 1, "area": 77}
    content["annotations"][1] |= {"difficult": 1}
    root = put(tmp_path / "in", {"pets.json": content, **IMAGES})
    printed = {format: cli("data", "convert", root, "--to", format, "-o", tmp_path / format) for format in WRITERS}
    assert "crowd regions dropped: 1" in printed["yolo"] and "written as ordinary ones: 1" in printed["yolo"]
    assert "crowd regions written as difficult boxes: 1" in printed["voc"]
    assert load_dataset(tmp_path / "voc").split()[0].difficult.tolist() == [True, True]
    assert "warning" not in printed["coco"]
    first = COCO(tmp_path / "coco/annotations/instances_all.json").anns[1]
    assert (first["bbox"], first["iscrowd"], first["area"]) == ([20, 10, 100, 50], 1, 77)


@pytest.mark.parametrize("format", WRITERS)
def test_images_of_one_name_keep_their_own_labels_inside_the_output(tmp_path, cli, format):
    names = ["../outside/a.jpg", "x/A.png", "y/a.jpg", "y/a_2.jpg", "y/classes.jpg"]
    truth = {name: [("cat", 1, 1, 10 + at, 10)] for at, name in enumerate(names)}
    root = put(tmp_path / "in", {"pets.json": coco(truth), **dict.fromkeys(names)})
    before = snapshot(tmp_path)
    assert "images renamed" in cli("data", "convert", root, "--to", format, "-o", tmp_path / "out")
    assert {path: text for path, text in snapshot(tmp_path).items() if tmp_path / "out" not in path.parents} == before
    written = {int(one.boxes[0, 2]) - 10: one.image.read_bytes() for one in load_dataset(tmp_path / "out")}
    assert written == {at: (root / name).read_bytes() for at, name in enumerate(names)}


def test_nothing_is_written_over(tmp_path, cli, refused):
    root = put(tmp_path / "in", {"a.xml": voc("a.jpg", TRUTH["a.jpg"]), "a.jpg": None})
    (tmp_path / "link").symlink_to(root)
    cli("data", "convert", root, "--to", "yolo", "-o", root / "out")
    before = snapshot(root)
    assert "own folder" in refused("data", "convert", root, "--to", "voc", "-o", tmp_path / "link")
    assert "already exists" in refused("data", "convert", root, "--to", "coco", "-o", root / "out")
    assert "choose from coco, voc, yolo" in refused("data", "convert", root, "--to", "tf", "-o", root / "new")
    assert snapshot(root) == before
    assert found(load_dataset(root)) == {"a.jpg": TRUTH["a.jpg"]}


def test_a_failed_conversion_leaves_nothing(tmp_path):
    dataset = load_dataset(put(tmp_path / "in", SPELLINGS["coco"]))
    (tmp_path / "in/images/b.jpg").unlink()
    with pytest.raises(LitedetError, match=r"b\.jpg: cannot be copied"):
        write_dataset(dataset, "yolo", tmp_path / "out")
    assert not snapshot(tmp_path / "out")


def test_split_command(tmp_path, cli, refused):
    truth = {f"{at}.jpg": [("dog" if at < 2 else "cat", 1, 1, 9, 9)] for at in range(20)}
    root = put(tmp_path / "in", {"pets.json": coco(truth), **dict.fromkeys(truth)})
    assert "train 16, val 4" in cli("data", "split", root, "-o", tmp_path / "out")
    dataset = require_usable(load_dataset(tmp_path / "out"))
    assert (dataset.format, found(dataset), dataset.problems) == ("coco", truth, ())
    assert "between 0 and 1" in refused("data", "split", root, "-o", tmp_path / "new", "--val-share", 20)


def test_darknet_folder(tmp_path, cli):
    root = put(tmp_path / "in", {"train.json": coco({"a.jpg": TRUTH["a.jpg"]}), "images/a.jpg": None, "net.cfg": CFG})
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (HEIGHT, WIDTH)).save(root / "images/b.jpg", exif=exif)
    put(root, {"val.json": coco({"b.jpg": TRUTH["b.jpg"]})})
    out = tmp_path / "out"
    cli("data", "darknet", root, "-o", out, "--cfg", root / "net.cfg", "--zip")
    assert " ".join((out / "net.cfg").read_text().split()) == (
        "[net] batch=64 max_batches=4000 steps=3200,3600 scales=.1,.1 [convolutional] filters=255 # the head "
        "[convolutional] filters=21 [yolo] mask = 3,4,5 classes=2 "
        "[convolutional] filters=14 size=1 [yolo] mask = 0,1 classes=2"
    )
    assert [(out / name).read_text() for name in ("train.txt", "test.txt")] == ["obj/a.jpg\n", "obj/b.jpg\n"]
    assert (root / "net.cfg").read_text() == CFG and (out / "backup").is_dir()
    with Image.open(out / "obj/b.jpg") as upright, zipfile.ZipFile(out / "darknet.zip") as archive:
        assert upright.size == (WIDTH, HEIGHT)
        archive.extractall(tmp_path / "unpacked")
    assert found(load_dataset(tmp_path / "unpacked")) == TRUTH


@pytest.mark.parametrize("format", WRITERS)
def test_a_models_labels_are_marked_and_stay_marked(tmp_path, cli, format):
    frames = put(tmp_path / "frames", {"a.jpg": None, "b.jpg": None})
    rows = np.array([[0, 0, 50, 25, 0.9, 1]], np.float32)
    results = [(frames / f"{stem}.jpg", (HEIGHT, WIDTH), detections(rows[:n])) for n, stem in enumerate("ab")]
    save_model_labels(results, ("cat", "dog"), format, tmp_path / "out/dataset")
    assert found(load_dataset(tmp_path / "out")) == {"a.jpg": [], "b.jpg": TRUTH["b.jpg"]}
    assert any(b"model-labelled" in content for content in snapshot(tmp_path / "out").values())
    cli("data", "convert", tmp_path / "out", "--to", "coco", "-o", tmp_path / "again")
    assert "model-labelled" in cli("data", "check", tmp_path / "again", "--json", tmp_path / "check.json")
    assert json.loads((tmp_path / "check.json").read_text())["model_labelled"]
