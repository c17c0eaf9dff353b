"""What a run leaves to look at: metrics, curves and pictures."""

import csv
import io
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import numpy as np

from litedet.core.detections import Detections
from litedet.core.errors import blame
from litedet.core.files import atomic, write_text
from litedet.data.dataset import Sample
from litedet.data.preview import contact_sheet, draw_samples
from litedet.models.checkpoint import Model
from litedet.models.detector import TorchDetector
from litedet.runtime.draw import draw_detections
from litedet.runtime.images import read_image, write_image
from litedet.train.batches import Batch

Row = dict[str, float]  # one epoch: epoch, seconds, lr, the loss and its terms, and ap and ap50 if it was validated

MAX_TILES = 16
_NOT_LOSSES = ("epoch", "seconds", "lr", "ap", "ap50")


def summary(row: Row, epochs: int) -> str:
    accuracy = f"  AP {row['ap']:.1f}  AP50 {row['ap50']:.1f}" if "ap" in row else ""
    if not row["epoch"]:
        return f"at the start{accuracy}"
    left = timedelta(seconds=round(row["seconds"] / row["epoch"] * (epochs - row["epoch"])))
    return f"epoch {row['epoch']}/{epochs}  loss {row['loss']:.3f}{accuracy}{f'  ({left} left)' if left else ''}"


def write_metrics(path: Path, history: Sequence[Row]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys([*history[-1], "ap", "ap50"])), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: f"{value:.6g}" for key, value in row.items()} for row in history)
    write_text(path, text.getvalue())


def draw_curves(path: Path, history: Sequence[Row]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    losses = [key for key in history[-1] if key not in _NOT_LOSSES]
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
    write_image(path, contact_sheet(tiles))


def draw_predictions(path: Path, model: Model, samples: Sequence[Sample]) -> None:
    detect, chosen = TorchDetector(model), samples[:: math.ceil(len(samples) / 9)]
    draw_samples(path, [(sample, detect(read_image(sample.image))) for sample in chosen], detect.classes)


@contextmanager
def tensorboard(folder: Path, first_epoch: int, enabled: bool) -> Iterator[Callable[[Row], None]]:
    """Yields the function that shows an epoch in TensorBoard."""
    if not enabled:
        yield lambda row: None
        return
    with blame("--logger tensorboard", "needs litedet's `tensorboard` extra", ImportError):
        from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder / "tensorboard"), purge_step=first_epoch) as writer:

        def show(row: Row) -> None:
            for key in row.keys() - {"epoch"}:
                writer.add_scalar(key, row[key], int(row["epoch"]))
            writer.flush()

        yield show
