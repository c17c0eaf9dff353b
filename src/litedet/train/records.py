"""What a run leaves to look at: metrics, curves and pictures."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from litedet.core.detections import Detections
from litedet.core.errors import LitedetError
from litedet.core.files import atomic, write_text
from litedet.data.dataset import Sample
from litedet.models.checkpoint import Model
from litedet.models.detector import TorchDetector
from litedet.runtime.draw import draw_detections
from litedet.runtime.images import read_image, write_image
from litedet.train.batches import Batch

Row = dict[str, float]  # one epoch: epoch, seconds, lr, the loss and its terms, and ap and ap50 if it was validated

MAX_TILES = 16
TILE_SIDE = 416
_NOT_LOSSES = ("epoch", "seconds", "lr", "ap", "ap50")


def write_metrics(path: Path, history: Sequence[Row]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys([*history[0], "ap", "ap50"])), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: f"{value:.6g}" for key, value in row.items()} for row in history)
    write_text(path, text.getvalue())


def draw_curves(path: Path, history: Sequence[Row]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    losses = [key for key in history[0] if key not in _NOT_LOSSES]
    panels = (("Training loss", losses, ""), ("Validation AP", ["ap", "ap50"], "o"))
    for axes, (title, keys, marker) in zip(figure.subplots(1, 2), panels, strict=True):
        for key in keys:
            rows = [row for row in history if key in row]
            axes.plot([row["epoch"] for row in rows], [row[key] for row in rows], label=key, marker=marker)
        axes.set(title=title, xlabel="epoch")
        axes.grid(alpha=0.3)
        axes.legend()
    with atomic(path) as scratch:
        figure.savefig(scratch)


def draw_batch(path: Path, batch: Batch, classes: Sequence[str]) -> None:
    """The frames with their boxes, as the network gets them."""
    tiles = []
    for frame, boxes, labels in zip(batch.frames[:MAX_TILES], *batch.targets, strict=False):
        truth = Detections(boxes.numpy(), np.ones(len(boxes)), labels.numpy())
        tiles.append(draw_detections(frame, truth[truth.labels >= 0], classes, scores=False))
    write_image(path, _sheet(tiles))


def draw_predictions(path: Path, model: Model, samples: Sequence[Sample]) -> None:
    detect, tiles = TorchDetector(model), []
    for sample in samples[:: math.ceil(len(samples) / 9)]:
        image = read_image(sample.image)
        found, zoom = detect(image), TILE_SIDE / max(image.shape[:2])
        tile = cv2.resize(
            image, [max(round(side * zoom), 1) for side in image.shape[1::-1]], interpolation=cv2.INTER_AREA
        )
        tiles.append(draw_detections(tile, Detections(found.boxes * zoom, found.scores, found.labels), detect.classes))
    write_image(path, _sheet(tiles))


def _sheet(tiles: Sequence[np.ndarray], gap: int = 4) -> np.ndarray:
    columns = math.ceil(math.sqrt(len(tiles)))
    height, width = (max(tile.shape[axis] for tile in tiles) + gap for axis in (0, 1))
    sheet = np.full((height * math.ceil(len(tiles) / columns), width * columns, 3), 255, np.uint8)
    for index, tile in enumerate(tiles):
        top, left = index // columns * height, index % columns * width
        sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return sheet


class Board:
    """TensorBoard's view of the metrics."""

    def __init__(self, folder: Path, first_epoch: int) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise LitedetError("TensorBoard is missing: install litedet's `tensorboard` extra") from error
        self._writer = SummaryWriter(str(folder), purge_step=first_epoch)

    def add(self, row: Row) -> None:
        for key in row.keys() - {"epoch"}:
            self._writer.add_scalar(key, row[key], int(row["epoch"]))
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
