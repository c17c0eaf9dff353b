"""The sample set: a seeded dataset that our own code draws, so that everything runs with no download."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from litedet.core.console import track
from litedet.core.errors import blame
from litedet.data.dataset import Dataset, Sample
from litedet.data.sample_scene import CLASSES, SIDE, draw_scene
from litedet.data.write import write_dataset
from litedet.runtime.images import write_image

SPLIT_SIZES = {"train": 300, "val": 48, "test": 48}


def write_sample_set(folder: Path, sizes: Mapping[str, int] = SPLIT_SIZES, seed: int = 0) -> Path:
    """Draws the set in COCO's layout, unless `folder` exists. The folder appears only once it is whole."""
    if folder.exists():
        return folder
    with blame(folder, "cannot be written", OSError):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
            splits = {
                name: [
                    _draw(Path(scratch, f"{name}_{index:04d}.jpg"), np.random.default_rng([seed, number, index]))
                    for index in track(range(count), f"Drawing the sample set's {name} images")
                ]
                for number, (name, count) in enumerate(sizes.items())
            }
            write_dataset(Dataset(CLASSES, splits), "coco", Path(scratch, "set"))
            Path(scratch, "set").rename(folder)
    return folder


def _draw(path: Path, random: np.random.Generator) -> Sample:
    image, boxes, labels = draw_scene(random)
    write_image(path, image)
    return Sample.plain(path, SIDE, SIDE, boxes, labels)
