"""Contact sheets: many images with their boxes, in one picture."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np

from litedet.core.detections import Detections
from litedet.core.errors import LitedetError
from litedet.core.files import refuse_overwrite
from litedet.data.check import check_images
from litedet.data.dataset import Dataset, Sample
from litedet.data.problems import log_problems
from litedet.runtime.draw import draw_detections
from litedet.runtime.images import read_reduced, write_image

MAX_TILES = 256
TILE_SIDE = 640
_GAP = 4


def preview_dataset(dataset: Dataset, path: Path, count: int = 16, seed: int = 0) -> int:
    """Draw a seeded choice of the images with their labels. Returns how many were drawn."""
    if not 1 <= count <= MAX_TILES or seed < 0:
        raise LitedetError(f"expected 1 to {MAX_TILES} images and a seed of 0 or more, not {count} and {seed}")
    samples = list(dataset)
    refuse_overwrite([path], (sample.image for sample in samples))
    picks = sorted(np.random.default_rng(seed).permutation(len(samples))[:count])
    chosen = check_images(
        Dataset(dataset.classes, {"preview": [samples[at] for at in picks]}, problems=dataset.problems)
    )
    log_problems(chosen.problems)
    if not chosen.split():
        raise LitedetError(f"{dataset.source}: none of the chosen images can be read")
    truth = [(one, Detections(one.boxes, np.ones(len(one.labels)), one.labels)) for one in chosen]
    draw_samples(path, truth, dataset.classes, scores=False)
    return len(truth)


def draw_samples(
    path: Path, pairs: Iterable[tuple[Sample, Detections]], classes: Sequence[str], scores: bool = True
) -> None:
    """A contact sheet of these images, each with the given boxes."""
    tiles = []
    for sample, found in pairs:
        zoom = TILE_SIDE / max(sample.height, sample.width)
        height, width = max(round(sample.height * zoom), 1), max(round(sample.width * zoom), 1)
        tile = cv2.resize(read_reduced(sample.image, (height, width))[0], (width, height), interpolation=cv2.INTER_AREA)
        tiles.append(draw_detections(tile, Detections(found.boxes * zoom, found.scores, found.labels), classes, scores))
    write_image(path, contact_sheet(tiles))


def contact_sheet(tiles: Sequence[np.ndarray]) -> np.ndarray:
    """The pictures in a grid that is about square, each in the middle of its cell."""
    columns = math.ceil(math.sqrt(len(tiles)))
    height, width = (max(tile.shape[axis] for tile in tiles) + _GAP for axis in (0, 1))
    sheet = np.full((height * math.ceil(len(tiles) / columns), width * columns, 3), 255, np.uint8)
    for index, tile in enumerate(tiles):
        top = index // columns * height + (height - tile.shape[0]) // 2
        left = index % columns * width + (width - tile.shape[1]) // 2
        sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return sheet
