"""A dataset as a new folder of COCO, VOC or YOLO files, with copies of its images."""

import logging
import re
import shutil
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from litedet.core.console import track
from litedet.core.errors import LitedetError, blame
from litedet.core.files import staged
from litedet.data.dataset import Dataset, Sample
from litedet.data.formats import coco, voc, yolo
from litedet.data.tree import OUR_MARK

log = logging.getLogger(__name__)

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class Writer(NamedTuple):
    write: Callable[[Dataset, Path], None]
    image_folder: str
    entries: tuple[str, ...]  # all that it puts in the output folder


WRITERS = {
    "coco": Writer(coco.write, "images/{split}", ("annotations", "images")),
    "voc": Writer(voc.write, "JPEGImages", ("Annotations", "ImageSets", "JPEGImages", "classes.txt")),
    "yolo": Writer(yolo.write, "images/{split}", ("images", "labels", "data.yaml")),
}


def require_room(format: str, folder: Path) -> Writer:
    """Refuse an unknown format, or a folder that already holds a dataset. Call it before long work."""
    if format.lower() not in WRITERS:
        raise LitedetError(f"cannot write the format {format!r}; choose from {', '.join(WRITERS)}")
    require_absent(folder, {name for writer in WRITERS.values() for name in writer.entries})
    return WRITERS[format.lower()]


def require_absent(folder: Path, names: Iterable[str]) -> None:
    """Labels may have been corrected since they were written, and old files among new ones make a wrong dataset."""
    for path in (folder / name for name in sorted(names)):
        if path.exists() or path.is_symlink():
            raise LitedetError(f"{path}: already exists, and a dataset is never written over; choose a new folder")


def write_dataset(dataset: Dataset, format: str, folder: Path) -> None:
    writer, format = require_room(format, folder), format.lower()
    refuse_source(dataset, folder)
    if format == "voc" and (odd := next(filter(_NOT_IN_XML.search, dataset.classes), None)):
        raise LitedetError(f"{dataset.source}: the class name {odd!r} has a character that XML cannot hold")
    if "other" in dataset.splits:
        splits = dict(dataset.splits)
        log.warning(f"images that were in no split, written as training images: {len(splits['other']):,}")
        splits["train"] = [*splits.get("train", ()), *splits.pop("other")]
        dataset = replace(dataset, splits=splits)
    with staged(folder, "dataset") as stage:
        writer.write(copy_images(dataset, stage, writer.image_folder), stage)
        write_notes(dataset, stage, "classes.txt" in writer.entries)
    log_losses(dataset, format)


def refuse_source(dataset: Dataset, folder: Path) -> None:
    home = dataset.source.parent if dataset.source.is_file() else dataset.source
    if folder.exists() and home.exists() and folder.samefile(home):
        raise LitedetError(f"{folder}: is the dataset's own folder; write elsewhere")


def write_notes(dataset: Dataset, stage: Path, classes: bool) -> None:
    (stage / OUR_MARK).write_bytes(msgspec.json.encode({"model_labelled": dataset.model_labelled}))
    if classes:
        (stage / "classes.txt").write_text("".join(f"{name}\n" for name in dataset.classes), encoding="utf-8")


def copy_images(
    dataset: Dataset, stage: Path, image_folder: str, copy: Callable[[Path, Path], Path] = shutil.copyfile
) -> Dataset:
    """The dataset with its images copied below `stage`, each under a stem of its own."""
    names, splits = _Names(), {}
    for split, samples in dataset.splits.items():
        if not split.isalnum():
            raise LitedetError(f"{dataset.source}: the split name {split!r} is not just letters and digits")
        folder = stage / image_folder.format(split=split)
        folder.mkdir(parents=True, exist_ok=True)
        copies: list[Sample] = []
        for sample in track(samples, f"Copying {split}"):
            with blame(sample.image, "cannot be copied", OSError):
                copies.append(replace(sample, image=copy(sample.image, folder / names.of(sample.image))))
        if copies:
            splits[split] = copies
    if names.changed:
        log.warning(f"images renamed, to give each label file a name of its own: {names.changed:,}")
    return replace(dataset, splits=splits)


class _Names:
    """File names whose stems differ on any file system, and that survive as a line of a list."""

    def __init__(self) -> None:
        self._taken = Counter(["classes", "train", "val", "valid", "test"])
        self.changed = 0

    def of(self, image: Path) -> str:
        base = "".join(c if c.isprintable() and c not in '\\"' else "_" for c in image.stem).strip().lstrip(".") or "_"
        stem = base
        while self._taken[_key(stem)]:
            self._taken[_key(base)] += 1
            stem = f"{base}_{self._taken[_key(base)]}"
        self._taken[_key(stem)] += 1
        self.changed += stem != image.stem
        return stem + image.suffix


def _key(stem: str) -> str:
    return unicodedata.normalize("NFC", stem).lower()


def log_losses(dataset: Dataset, format: str) -> None:
    """Count what the format cannot say."""
    crowd = sum(int(sample.crowd.sum()) for sample in dataset)
    if crowd and format != "coco":
        log.warning(f"crowd regions {'written as difficult boxes' if format == 'voc' else 'dropped'}: {crowd:,}")
    if format == "yolo" and (difficult := sum(int(sample.difficult.sum()) for sample in dataset)):
        log.warning(f"difficult boxes written as ordinary ones: {difficult:,}")
