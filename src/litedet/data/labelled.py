"""A detector's results as a model-labelled dataset, for people to correct and train on."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from litedet.core.detections import Detections
from litedet.core.manifest import Size
from litedet.data.dataset import Dataset, Sample
from litedet.data.splits import UNSPLIT
from litedet.data.write import require_room, write_dataset
from litedet.runtime.predict import Prediction, SkippedImages

log = logging.getLogger(__name__)


@contextmanager
def model_labels(classes: Sequence[str], format: str, folder: Path) -> Iterator[Callable[[Prediction], None]]:
    """Yields the `on_image` for `predict`, and then writes what that was given, even if some images were skipped."""
    require_room(format, folder)
    results: list[Prediction] = []
    try:
        yield results.append
    except SkippedImages:
        save_model_labels(results, classes, format, folder)
        raise
    save_model_labels(results, classes, format, folder)


def save_model_labels(
    results: Sequence[tuple[Path, Size, Detections]], classes: Sequence[str], format: str, folder: Path
) -> None:
    """Write each image, given with its height and width, and its detections into `folder`."""
    samples = [
        Sample.plain(image, width, height, found.boxes, found.labels) for image, (height, width), found in results
    ]
    write_dataset(Dataset(tuple(classes), {UNSPLIT: samples}, model_labelled=True), format, folder)
    boxes = sum(len(sample.labels) for sample in samples)
    log.info(f"wrote a model-labelled {format} dataset of {len(samples):,} images and {boxes:,} boxes to {folder}")
