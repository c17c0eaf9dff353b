"""A folder that Darknet trains from as it is."""

import logging
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from PIL import ExifTags, Image

from litedet.core.files import staged
from litedet.data.dataset import Dataset, Sample
from litedet.data.formats.yolo_text import label_text
from litedet.data.write import copy_images, log_losses, refuse_source, require_absent, write_notes
from litedet.runtime.images import read_image, write_image

log = logging.getLogger(__name__)

ARCHIVE = "darknet.zip"
_IMAGES = "obj"  # Darknet looks for labels elsewhere if a path holds "images"
_LISTS = {"train": "train.txt", "val": "test.txt"}
_DARKNET_SUFFIXES = (".jpg", ".jpeg", ".png", ".JPG", ".JPEG")


def write_darknet(
    dataset: Dataset, folder: Path, cfgs: Mapping[str, str] | None = None, zipped: bool = False, seed: int = 0
) -> None:
    """`cfgs` are network definitions to put in the folder, as text by file name. Darknet is run from the folder."""
    texts = dict(cfgs or {})
    texts["obj.data"] = (
        f"classes = {len(dataset.classes)}\ntrain = train.txt\nvalid = test.txt\nnames = classes.txt\nbackup = backup\n"
    )
    require_absent(folder, [*texts, *_LISTS.values(), _IMAGES, "backup", "classes.txt", ARCHIVE])
    refuse_source(dataset, folder)
    dataset = replace(dataset, splits=dict(zip(_LISTS, _two_splits(dataset, seed), strict=True)))
    with staged(folder, "dataset") as stage:
        for split, samples in copy_images(dataset, stage, _IMAGES, _copy_upright).splits.items():
            texts[_LISTS[split]] = "".join(f"{_IMAGES}/{sample.image.name}\n" for sample in samples)
            for sample in samples:
                sample.image.with_suffix(".txt").write_text(label_text(sample), encoding="utf-8")
        (stage / "backup").mkdir()  # Darknet fails at its first save without it
        for name, text in (texts | {"backup/.keep": ""}).items():
            (stage / name).write_text(text, encoding="utf-8", newline="\n")
        write_notes(dataset, stage, classes=True)
        if zipped:
            _zip(stage)
    log_losses(dataset, "yolo")


def _two_splits(dataset: Dataset, seed: int) -> tuple[Sequence[Sample], Sequence[Sample]]:
    splits = dataset.splits
    if "train" in splits and "val" not in splits and any(len(one.labels) for one in splits.get("test", ())):
        train, held = splits["train"], splits["test"]
    else:
        train, held = dataset.training_splits(seed)
    if left_out := sum(map(len, splits.values())) - len(train) - len(held):
        boxes = sum(len(one.labels) for one in dataset) - sum(len(one.labels) for one in (*train, *held))
        log.warning(f"Darknet takes two splits; left out {left_out:,} images with {boxes:,} boxes of the others")
    return train, held


def _copy_upright(source: Path, target: Path) -> Path:
    """Some builds of Darknet ignore EXIF rotation, and all find labels for a few extensions only."""
    with Image.open(source) as image:
        turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1) != 1
    if target.suffix not in _DARKNET_SUFFIXES:
        target = target.with_suffix(".png")
    elif not turned:
        return shutil.copyfile(source, target)
    write_image(target, read_image(source))
    return target


def _zip(stage: Path) -> None:
    files = sorted(path for path in stage.rglob("*") if path.is_file())
    with zipfile.ZipFile(stage / ARCHIVE, "w") as archive:  # stored: the images are compressed already
        for path in files:
            archive.write(path, path.relative_to(stage))
