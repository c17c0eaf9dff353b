"""Files as other programs save them again, damaged files, and files past the limits."""

import contextlib

import pytest
from data.kit import IMAGES, SPELLINGS, TRUTH, coco, found, put, voc
from hypothesis import given, settings
from hypothesis import strategies as st

from litedet.core.errors import LitedetError
from litedet.data.check import check_dataset
from litedet.data.load import load_dataset

WINDOWS = {
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "cr": lambda text: text.replace(b"\n", b"\r"),
    "bom": lambda text: b"\xef\xbb\xbf" + text,
    "blank lines": lambda text: text.replace(b"\n", b" \n\n"),
    "no last newline": bytes.rstrip,
}


def resave(root, format, change):
    for name, content in SPELLINGS[format].items():
        if content is not None:
            (root / name).write_bytes(change((root / name).read_bytes()))


@pytest.mark.parametrize("change", WINDOWS)
@pytest.mark.parametrize("format", SPELLINGS)
def test_files_saved_on_windows_read_the_same(tmp_path, format, change):
    resave(put(tmp_path, SPELLINGS[format]), format, WINDOWS[change])
    dataset = load_dataset(tmp_path)
    assert (dataset.format, found(dataset)) == (format, TRUTH)


@pytest.mark.parametrize("format", SPELLINGS)
def test_utf16_reads_the_same_or_is_refused_by_name(tmp_path, format):
    resave(
        put(tmp_path, SPELLINGS[format]), format, lambda text: text.decode().replace("utf-8", "utf-16").encode("utf-16")
    )
    if format in ("voc", "cvat"):
        assert found(load_dataset(tmp_path)) == TRUTH
    else:
        with pytest.raises(LitedetError, match=r"\.(txt|json|csv|yaml|data): .*UTF-8"):
            load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("yolo", "0\t0,35\t0,35\t0,5\t0,5\n1\t0,625\t0,75\t0,25\t0,5\n"),
        ("yolo", "0;0,35;0,35;0,5;0,5\n;;;;\n1;0,625;0,75;0,25;0,5;\n"),
        ("yolo", "0,0.35,0.35,0.5,0.5\n1, 0.625, 0.75, 0.25, 0.5\n"),
        ("yolo", '"0 0.35 0.35 0.5 0.5"\n1.0 6.25E-01 .75 .25 .5\n'),
        ("csv", "a.jpg,a.txt\nb.jpg,b.txt\n"),
        ("csv", 'Pets, 2024\n\nLabel;IMG\n"a.txt";"a.jpg"\n;\nb.txt;b.jpg\n'),
        ("csv", "sep=,\n,img,label\n0,images\\a.jpg,labels\\a.txt\n1, B.JPG, b.txt\n"),
        (
            "openimages",
            "Boxes, all\nimage id;Label Name;YMIN;YMAX;XMIN;XMAX\n"
            "a;cat;0,1;0,6;0,1;0,6\n;;;;;\na;dog;0,5;1;0,5;0,75\nb;dog;0;0,25;0;0,25\n",
        ),
    ],
)
def test_files_saved_by_a_spreadsheet_read_the_same(tmp_path, format, text):
    dataset = load_dataset(put(tmp_path, SPELLINGS[format] | {next(iter(SPELLINGS[format])): text}))
    assert (dataset.format, found(dataset)) == (format, TRUTH)


PIECES = [b"nan", b"-1", b"1e999", b"9" * 30, b"9" * 5000, b"../", b"/", b"\0", b"\xff", b"null", b"&#0;", b"\\ud800"]
PIECES += [bytes([mark]) for mark in b"\n\"',;:[]{}<>*&!# 0"]
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 6), st.sampled_from([b"", *PIECES])), min_size=1, max_size=3)


@pytest.mark.parametrize("format", SPELLINGS)
def test_damaged_files_give_sound_boxes_or_our_error(tmp_path, format):
    path = put(tmp_path, SPELLINGS[format]) / next(iter(SPELLINGS[format]))
    original = path.read_bytes()

    @settings(max_examples=100)
    @given(EDITS, st.booleans())
    def load(edits, by_file):
        content = bytearray(original)
        for place, length, piece in edits:
            start = int(place * len(content))
            content[start : start + length] = piece
        path.write_bytes(content)
        with contextlib.suppress(LitedetError):
            dataset = check_dataset(load_dataset(path if by_file else tmp_path))
            for one in dataset:
                assert (one.boxes >= 0).all() and (one.boxes <= [one.width, one.height] * 2).all()
                assert (one.boxes[:, 2:] > one.boxes[:, :2]).all() and (one.labels < len(dataset.classes)).all()

    load()


def alias_bomb(key):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30)]
    return "\n".join(["a0: &a0 [x]", *levels, f"{key}: *a29", "val: images"])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("data.yaml", alias_bomb("names"), "Expected `str`"),
        ("data.yaml", alias_bomb("train"), "Expected `str`"),
        ("data.yaml", "names: " + "[" * 1500, "recursion"),
        ("data.yaml", "#" * 2**20 + "\n", "larger than the limit"),
        ("data.yaml", "train: images\nnc: 99999999", "class count"),
        ("pets.json", '{"images": [], "categories": [], "x": ' + "[" * 200_000, "recursion"),
        ("pets.json", coco({}, [(str(at), at) for at in range(10_001)]), "over the limit of 10,000"),
        ("a.xml", '<!DOCTYPE annotation [<!ENTITY e "cat">]>' + voc("a.jpg", [("&e;", 1, 1, 5, 5)]), "entities"),
        ("a.xml", voc("a.jpg", [("x" * 300, 1, 1, 5, 5)]), "a.xml: the class name"),
        ("a/" * 40 + "a.txt", "", "nested deeper"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_limits(tmp_path, name, content, cause):
    with pytest.raises(LitedetError, match=cause):
        load_dataset(put(tmp_path, {name: content, **IMAGES}))


def test_huge_numbers_claim_no_memory(tmp_path):
    put(tmp_path, {"a.xml": voc("a.jpg", TRUTH["a.jpg"], size=(10**9, 10**9)), "b.txt": "4e9 .5 .5 .1 .1", **IMAGES})
    assert load_dataset(tmp_path / "a.xml").split()[0].width == 200
    assert load_dataset(tmp_path / "b.txt").classes == ()


def test_a_name_too_long_for_any_file_is_a_missing_image(tmp_path):
    dataset = check_dataset(load_dataset(put(tmp_path, {"pets.json": coco({**TRUTH, "x" * 5000: []}), **IMAGES})))
    assert (found(dataset), [str(problem.kind) for problem in dataset.problems]) == (TRUTH, ["missing image"])


def test_yaml_tags_run_nothing(tmp_path):
    text = f"train: images\nnames: !!python/object/apply:os.mkdir ['{tmp_path}/ran', dog]"
    assert load_dataset(put(tmp_path, SPELLINGS["data.yaml"] | {"data.yaml": text})).classes[1] == "dog"
    assert not (tmp_path / "ran").exists()
