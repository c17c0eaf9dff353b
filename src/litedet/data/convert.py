"""What `litedet data convert` and `split` do: check a dataset, then write it anew."""

from dataclasses import replace
from pathlib import Path

from litedet.data.assemble import no_images
from litedet.data.check import check_images, class_problems
from litedet.data.dataset import Dataset
from litedet.data.problems import log_problems
from litedet.data.write import require_room, write_dataset

_OWN_FORMAT = {"voc": "voc", **dict.fromkeys(("yolo", "data.yaml", "darknet", "csv"), "yolo")}


def convert_dataset(dataset: Dataset, format: str, folder: Path) -> Dataset:
    """Write the usable images and boxes in `format`, and return them."""
    require_room(format, folder)
    dataset = _usable(dataset)
    write_dataset(dataset, format, folder)
    return dataset


def split_dataset(
    dataset: Dataset, folder: Path, share: float = 0.2, seed: int = 0, format: str | None = None
) -> Dataset:
    """Write a new training and validation split, and return it. A test split beside others stays as it is."""
    format = format or _OWN_FORMAT.get(dataset.format, "coco")
    require_room(format, folder)
    dataset = _usable(dataset)
    kept = {"test": dataset.splits["test"]} if "test" in dataset.splits and len(dataset.splits) > 1 else {}
    # By path, so that an image that was in two splits is not in two again.
    pool = {one.image: one for name, samples in dataset.splits.items() if name not in kept for one in samples}
    train, val = dataset.divide(list(pool.values()), share, seed)
    dataset = replace(dataset, splits={"train": train, "val": val, **kept})
    log_problems(class_problems(dataset))
    write_dataset(dataset, format, folder)
    return dataset


def _usable(dataset: Dataset) -> Dataset:
    dataset = check_images(dataset)
    log_problems(dataset.problems)
    if not any(dataset.splits.values()):
        raise no_images(dataset.source, dataset.problems)
    return dataset
