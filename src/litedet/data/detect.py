"""Telling a dataset's format from its files."""

import logging
import mmap
import re
from collections import defaultdict
from pathlib import Path

from litedet.core.errors import LitedetError, blame
from litedet.data.documents import head_of
from litedet.data.formats.yolo import LabelFinder, label_files
from litedet.data.tree import Tree, folder_of, name_of

log = logging.getLogger(__name__)

_BY_SUFFIX = {".json": "coco", ".xml": "voc", ".yaml": "data.yaml", ".yml": "data.yaml", ".data": "darknet"}
_DESCRIPTIONS = ("data.yaml", "darknet", "csv")  # files that say which label files make up the dataset
_A_FILE_AN_IMAGE = ("voc", "labelme", "pascal")
_TRIES_PER_FOLDER = 50


def format_of_file(file: str) -> str:
    """For a file that the user named. One that is broken goes to the reader of its suffix, which says how."""
    suffix = Path(file).suffix.lower()
    format = _sniff(file) or (_BY_SUFFIX | {".txt": "yolo"}).get(suffix)
    if format:
        return format
    if suffix in (".csv", ".tsv"):
        raise LitedetError(
            f"{file}: neither `img,label` rows nor Open Images columns (ImageID, LabelName, XMin, XMax, YMin, YMax) "
            "in UTF-8 text"
        )
    raise LitedetError(f"{file}: not a dataset; expected a folder, or a .json, .xml, .yaml, .data, .csv or .txt file")


def format_of_folder(tree: Tree) -> tuple[str, list[str]] | None:
    """The format and its files, or None where the folder holds no labels."""
    top = _group(tree.top_files(".yaml", ".yml", ".data", ".csv", ".tsv"))
    for format in _DESCRIPTIONS:
        if format in top:
            return format, top[format]
    found = _group(tree.files(".json", ".xml", ".yaml", ".yml", ".data", ".csv", ".tsv", ".txt"))
    if len(found) > 1:
        places = ", ".join(f"{format} in {_place(tree, format, files)}" for format, files in found.items())
        raise LitedetError(f"{tree.root}: holds labels in several formats ({places}); name one of those")
    if found:
        format, files = found.popitem()
        if format not in (*_DESCRIPTIONS, "pascal") and label_files(tree) and tree.images:
            log.warning(f"{tree.root}: reading its {format} labels, not the YOLO text files that it also holds")
        return format, files
    files = label_files(tree)
    return ("yolo", files) if files or any(map(LabelFinder().of, tree.images)) else None


def _place(tree: Tree, format: str, files: list[str]) -> Path:
    return Path(folder_of(files[0]) if format in _A_FILE_AN_IMAGE else files[0]).relative_to(tree.root)


def _group(files: list[str]) -> dict[str, list[str]]:
    """Files by format. One VOC, LabelMe or PASCAL file speaks for its folder, so a broken one is not passed over."""
    alike = defaultdict(list)
    for file in files:
        alike[folder_of(file), file.rpartition(".")[2].lower()].append(file)
    found = defaultdict(list)
    for (_, suffix), own in alike.items():
        formats: dict[str, str | None] = {}
        for file in own[: 3 if suffix == "txt" else _TRIES_PER_FOLDER]:
            format = formats[file] = _sniff(file)
            if format in _A_FILE_AN_IMAGE:
                formats |= {file: format for file in own if not formats.get(file) and not _is_note(file)}
                break
        for file, format in formats.items():
            if format:
                found[format].append(file)
    return found


def _is_note(file: str) -> bool:
    return name_of(file).lower().startswith(("readme", "license", "classes."))


def _sniff(file: str) -> str | None:
    suffix = Path(file).suffix.lower()
    # Without its zeros UTF-16 is told too, and then refused by name instead of being passed over.
    head = (
        head_of(file, 2**16 if suffix in (".yaml", ".yml") else 4096).replace(b"\0", b"").replace(b"\r", b"\n").lower()
    )
    if name_of(file).lower() in ("data.yaml", "data.yml", "obj.data"):
        return _BY_SUFFIX[suffix]
    if suffix == ".json":
        return _sniff_json(file, head)
    for suffixes, pattern, format in (
        ((".xml",), rb"<annotations[\s>]", "cvat"),
        ((".xml",), rb"<annotation[\s>/]|<!doctype annotation", "voc"),
        ((".yaml", ".yml"), rb"(?m)^[^\w \t\n]{0,4}(names|nc)\W{0,2}:", "data.yaml"),
        ((".data",), rb"(?m)^\W{0,4}(train|valid)\s*=", "darknet"),
        ((".csv", ".tsv"), rb"image.?id.*x.?min|x.?min.*image.?id", "openimages"),
        ((".csv", ".tsv"), rb"\w\.txt", "csv"),
        ((".txt",), rb"(?m)^\W{0,4}compatible with pascal annotation|^image filename\s*:", "pascal"),
    ):
        if suffix in suffixes and re.search(pattern, head):
            return format
    return None


def _sniff_json(file: str, head: bytes) -> str | None:
    if re.search(rb'"(shapes|imagepath|imagedata)"', head):
        return "labelme"
    name = name_of(file).lower()
    if name.startswith(("captions_", "person_keypoints_", "image_info_", "panoptic_", "stuff_")):
        return None
    if name.startswith(("instances_", "_annotations")):
        return "coco"
    if not head:
        return None
    with (
        blame(file, "cannot be read", OSError),
        Path(file).open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        keys = (b'"images"', b'"annotations"', b'"categories"', b'"file_name"')
        return "coco" if sum(key in head or content.find(key) >= 0 for key in keys) > 1 else None
