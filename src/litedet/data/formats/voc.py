"""Pascal VOC XML. xmin, ymin, xmax, ymax are taken as they stand, so a width is xmax - xmin.

That is how labelImg and CVAT write them. The original VOC files count from 1, which moves an edge by one pixel.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from litedet.core.classes import read_classes
from litedet.core.errors import LitedetError
from litedet.core.files import read_text
from litedet.data.dataset import Dataset, Sample
from litedet.data.documents import read_xml
from litedet.data.finder import loose_key
from litedet.data.problems import Kind
from litedet.data.reading import Box, Columns, Entry, Reading, is_set, number
from litedet.data.splits import split_of
from litedet.data.tree import folder_of, name_of, stem_of

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_LISTS = ("train", "val", "valid", "validation", "test", "trainval")


def read(reading: Reading, files: Sequence[str]) -> list[Columns]:
    if reading.tree and (names := reading.tree.root / "classes.txt").is_file():
        reading.classes += read_classes(names)
    by_folder = defaultdict(list)
    for file in files:
        by_folder[folder_of(file)].append(file)
    return [Columns.of(entry for home, own in by_folder.items() for entry in _folder_entries(reading, home, own))]


def _folder_entries(reading: Reading, home: str, files: list[str]) -> Iterator[Entry]:
    lists = _image_sets(Path(home).parent) if reading.tree and name_of(home).lower() == "annotations" else {}
    if not lists:
        yield from (_entry(reading, file, reading.folder_split(file)) for file in files)
        return
    by_id = {loose_key(stem_of(file)): file for file in files}
    for split, ids in lists.items():
        for key in ids:
            if key in by_id:
                yield _entry(reading, by_id[key], split)
            elif image := reading.finder.find(key, home):
                reading.report(Kind.NO_LABEL_FILE, image, f"listed in {split} with no XML file; counts as background")
                yield Entry(split, image, image, [])
            else:
                reading.report(Kind.MISSING_IMAGE, Path(home).parent, f"{key!r} in {split} has no image or XML file")
    for key in sorted(by_id.keys() - {key for ids in lists.values() for key in ids}):
        boxes = len(read_xml(Path(by_id[key])).findall("object"))
        reading.report(Kind.NOT_READ, by_id[key], "in no list of ImageSets; left out", dropped=boxes)


def _image_sets(root: Path) -> dict[str, list[str]]:
    """The image ids of each split."""
    folder = next((path for path in (root / "ImageSets" / "Main", root / "ImageSets") if path.is_dir()), None)
    files = {path.stem.lower(): path for path in folder.glob("*.[tT][xX][tT]")} if folder else {}
    lists: dict[str, list[str]] = {}
    for name in (name for name in _LISTS if name in files):
        lines = (line.strip().strip('"').replace("\\", "/") for line in read_text(files[name]).splitlines())
        ids = dict.fromkeys(loose_key(name_of(line)) for line in lines if line)
        if name == "trainval":
            held = set(lists.get("val", ()))
            ids = {key: None for key in ids if key not in held}
        if ids:
            lists.setdefault(split_of(name) or name, list(ids))
    return lists


def _entry(reading: Reading, file: str, split: str) -> Entry:
    root = read_xml(Path(file))
    if root.tag != "annotation":
        raise LitedetError(f"{file}: not a VOC annotation; its root is <{root.tag[:40]}>")
    home, named = folder_of(file), (root.findtext("filename") or "").strip()
    # Renaming a pair of files leaves <filename> stale, so where the two disagree the XML file's own name wins.
    agree = loose_key(name_of(named.replace("\\", "/"))) == loose_key(stem_of(file))
    names = [named] if agree else [f"{stem_of(file)}.jpg", named]
    found = (image for name in names if (image := reading.finder.find(name, home)))
    image = next(found, f"{home}/{named or stem_of(file)}")
    height, width = (_side(root.findtext(f"size/{side}")) for side in ("height", "width"))
    return Entry(split, file, image, list(_boxes(reading, file, root)), (height, width))


def _side(text: str | None) -> int:
    try:
        return min(max(round(float(text or 0)), 0), 2**31)
    except (ValueError, OverflowError):
        return 0


def _boxes(reading: Reading, file: str, root: Element) -> Iterator[Box]:
    for place, item in enumerate(root.findall("object"), 1):  # an object's <part>s are no objects
        name, box = (item.findtext("name") or "").strip(), item.find("bndbox")
        if not name:
            raise LitedetError(f"{file}: object {place} has no <name>")
        if box is None:
            reading.report(Kind.NOT_A_BOX, file, f"object {place} has no <bndbox>; dropped", dropped=1)
            continue
        corners = [number(box.findtext(key), f"{file}: <{key}> of object {place}") for key in _CORNERS]
        yield Box(name, corners, difficult=is_set(item.findtext("difficult")))


def write(dataset: Dataset, stage: Path) -> None:
    """Every sample's image already lies in `stage`."""
    (stage / "Annotations").mkdir()
    (stage / "ImageSets" / "Main").mkdir(parents=True)
    for split, samples in dataset.splits.items():
        ids = "".join(f"{sample.image.stem}\n" for sample in samples)
        (stage / "ImageSets" / "Main" / f"{split}.txt").write_text(ids, encoding="utf-8")
        for sample in samples:
            (stage / "Annotations" / f"{sample.image.stem}.xml").write_bytes(_document(dataset, sample))


def _document(dataset: Dataset, sample: Sample) -> bytes:
    root = Element("annotation")
    _add(root, filename=sample.image.name)
    if dataset.model_labelled:
        _add(SubElement(root, "source"), annotation="model-labelled")
    _add(SubElement(root, "size"), width=sample.width, height=sample.height, depth=3)
    for box, label, hard in zip(sample.boxes.tolist(), sample.labels, sample.difficult | sample.crowd, strict=True):
        item = SubElement(root, "object")
        _add(item, name=dataset.classes[label], pose="Unspecified", truncated=0, difficult=int(hard))
        corners = (f"{value:.3f}".rstrip("0").rstrip(".") for value in box)
        _add(SubElement(item, "bndbox"), **dict(zip(_CORNERS, corners, strict=True)))
    indent(root)
    return tostring(root, encoding="utf-8") + b"\n"


def _add(parent: Element, **children: object) -> None:
    for tag, value in children.items():
        SubElement(parent, tag).text = str(value)
