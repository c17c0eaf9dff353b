"""Any folder or file of labels as a `Dataset`."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from litedet.core.classes import read_classes
from litedet.core.errors import LitedetError
from litedet.data.assemble import assemble
from litedet.data.dataset import Dataset
from litedet.data.detect import format_of_file, format_of_folder
from litedet.data.documents import read_json
from litedet.data.finder import ImageFinder
from litedet.data.formats import coco, cvat, labelme, pascal, tables, voc, yolo_layout
from litedet.data.problems import Kind
from litedet.data.reading import Columns, Reading
from litedet.data.splits import split_of
from litedet.data.tree import OUR_MARK, Tree, absolute, folder_of
from litedet.runtime.images import find_images, is_image_name

log = logging.getLogger(__name__)

READERS: dict[str, Callable[[Reading, Sequence[str]], list[Columns]]] = {
    "coco": coco.read,
    "voc": voc.read,
    "yolo": yolo_layout.read_folder,
    "data.yaml": yolo_layout.read_description,
    "darknet": yolo_layout.read_darknet,
    "csv": tables.read_pair_lists,
    "openimages": tables.read_open_images,
    "pascal": pascal.read,
    "cvat": cvat.read,
    "labelme": labelme.read,
}


class Mark(msgspec.Struct):
    model_labelled: bool = False


def load_dataset(
    path: Path,
    *,
    images: Path | None = None,
    classes: Path | None = None,
    train_ann: str | None = None,
    val_ann: str | None = None,
) -> Dataset:
    """Read the labels, in whatever format. `litedet.data.check` then looks at the images.

    `images` is where the images are, `classes` a file of class names, and `train_ann` and `val_ann` choose among
    a folder's COCO files.
    """
    path = Path(path)
    if not path.exists():
        raise LitedetError(f"{path}: no such file or folder")
    tree = Tree(path) if path.is_dir() else None
    reading = Reading(path, ImageFinder(images, tree), read_classes(classes) if classes else None, tree)
    files: list[str] = []
    if chosen := {split: name for split, name in (("train", train_ann), ("val", val_ann)) if name}:
        format, parts = "coco", coco.read_splits(reading, _chosen_files(reading, chosen))
    elif found := _detect(reading):
        format, files = found
        parts = READERS[format](reading, files)
    elif tree and len(tree.nested_outputs) == 1:
        log.info(f"{path}: reading the dataset in {tree.nested_outputs[0]}")
        return load_dataset(tree.nested_outputs[0], images=images, classes=classes)
    else:
        raise LitedetError(f"{path}: holds no labels in COCO, VOC, YOLO, CSV, PASCAL, CVAT or LabelMe form")
    if tree and format in ("voc", "labelme", "pascal"):
        _report_unlabelled(reading, tree, parts)
    dataset = assemble(reading, parts, format)
    return replace(dataset, model_labelled=_is_model_labelled(path), label_files={*files, *dataset.label_files})


def _detect(reading: Reading) -> tuple[str, list[str]] | None:
    if reading.tree:
        return format_of_folder(reading.tree)
    file = absolute(reading.source).as_posix()
    return format_of_file(file), [file]


def _chosen_files(reading: Reading, names: dict[str, str]) -> dict[str, str]:
    """The COCO files that the user named, and the usual ones for a split that was not named."""
    root, files = reading.source if reading.tree else reading.source.parent, {}
    for split, name in names.items():
        file = next((path for path in (root / "annotations" / name, root / name, Path(name)) if path.is_file()), None)
        if file is None:
            raise LitedetError(f"{root / 'annotations' / name}: no such file")
        files[split] = absolute(file).as_posix()
    rest = reading.tree.files(".json") if reading.tree else [absolute(reading.source).as_posix()]
    for split in {"train", "val"} - files.keys():
        own = [file for file in rest if file not in files.values() and reading.file_split(file) == split]
        files |= reading.one_per_split(coco.standard_files(own) or own)
    return files


def _report_unlabelled(reading: Reading, tree: Tree, parts: list[Columns]) -> None:
    """These formats write a file for a background image too, so an image with none has not been looked at."""
    used = {image for part in parts for image in part.images}
    folders = set(map(folder_of, used))
    skipped = {Path(problem.file).stem for problem in reading.problems if problem.kind == Kind.NOT_READ}
    for image in tree.images:
        if image not in used and folder_of(image) in folders and Path(image).stem not in skipped:
            reading.report(Kind.NO_LABEL_FILE, image, "left out; a label file with no object makes it background")


def _is_model_labelled(path: Path) -> bool:
    marks = (folder / OUR_MARK for folder in (path, *absolute(path).parents[:2]))
    return any(read_json(mark, Mark, "litedet's mark").model_labelled for mark in marks if mark.is_file())


def calibration_images(path: Path) -> list[Path]:
    """One image, a bare folder's images, or a dataset's: those of its training split where it has one."""
    path = Path(path)
    if not path.is_dir():
        return find_images(path) if is_image_name(path.name) else _training_images(path)
    tree = Tree(path)
    try:
        return _training_images(path)
    except LitedetError:
        if not tree.images:
            raise LitedetError(f"{path}: holds no images, and no dataset that names any") from None
    # Calibration needs no labels, so none, broken ones or several sets of them are no obstacle.
    training = [image for image in tree.images if split_of(*tree.folders_to(image)) == "train"]
    return [Path(image) for image in training or tree.images]


def _training_images(path: Path) -> list[Path]:
    dataset = load_dataset(path)
    samples = dataset.splits.get("train") or dataset.splits.get("other") or dataset.split() or list(dataset)
    if images := sorted({sample.image for sample in samples if sample.image.is_file()}):
        return images
    raise LitedetError(f"{path}: none of its images was found, such as {samples[0].image}")
