"""What `litedet eval` does around the metric: choosing the images, and writing the results."""

import logging
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from litedet.core.classes import numbered_classes
from litedet.core.files import refuse_overwrite, write_json
from litedet.core.manifest import EVAL_THRESHOLDS, Size, Thresholds
from litedet.data.check import check_images, require_boxes
from litedet.data.dataset import Dataset
from litedet.data.load import load_dataset
from litedet.data.preview import draw_samples
from litedet.data.problems import log_problems
from litedet.data.splits import split_of
from litedet.evaluate.evaluation import Evaluation
from litedet.evaluate.run import BatchDetector, evaluate_split, image_batches, label_map
from litedet.runtime.detector import Detector

log = logging.getLogger(__name__)

_DRAWN_IMAGES = 16


@dataclass(frozen=True)
class Subject:
    """The labelled images to evaluate on."""

    dataset: Dataset  # of one split
    model_classes: Path | None  # the user's file of names, where the data had no need of it


def load_subject(
    data: Path,
    split: str | None = None,
    *,
    images: Path | None = None,
    classes: Path | None = None,
    annotations: str | None = None,
) -> Subject:
    """One split of a dataset, checked. `classes` names the data's classes where it has none, else the model's."""
    dataset = load_dataset(data, images=images, val_ann=annotations)
    if classes and dataset.classes == numbered_classes(len(dataset.classes)) and dataset.format != "coco":
        dataset, classes = load_dataset(data, images=images, classes=classes), None
    name = "val" if annotations else split
    if name and split_of(name) == "val" and "val" not in dataset.splits:
        dataset = check_images(dataset)  # first, as training does, so that the split comes out the same
        dataset = replace(dataset, splits={"val": dataset.training_splits()[1]})
    else:
        dataset = check_images(dataset.only(name))
    log_problems(dataset.problems)
    require_boxes(dataset)
    if name is None and dataset.split_name() not in ("val", "test"):
        log.info(
            f"{data} has no validation split, so all of it is used; --split val takes the 20% that training holds out"
        )
    if dataset.model_labelled:
        log.warning(f"{data} is model-labelled: AP measures agreement with that model")
    return Subject(dataset, classes)


def onnx_detector(
    model: Path,
    thresholds: Thresholds = EVAL_THRESHOLDS,
    *,
    classes: Path | None = None,
    threads: int | None = None,
    provider: str = "cpu",
    size: Size | None = None,
) -> Detector:
    """The file, run at these thresholds whatever it holds."""
    conf, iou, keep = thresholds.conf, thresholds.iou, thresholds.keep
    detector = Detector(model, threads, conf, iou=iou, keep=keep, classes=classes, provider=provider, input_size=size)
    if not detector.manifest.heads:
        log.warning(f"{model}: its own NMS and score threshold cannot be changed, and may cost it AP")
    return detector


def evaluate_dataset(detector: BatchDetector, dataset: Dataset, batch_size: int = 1, workers: int = 1) -> Evaluation:
    """Evaluate on the dataset's validation split, and say which classes could not take part."""
    result = evaluate_split(detector, dataset, batch_size, workers)
    known = {dataset.classes[label] for label in label_map(detector.classes, dataset.classes) if label >= 0}
    if unknown := [name for name in result.by_class if name not in known]:
        log.warning(f"classes that the model lacks, which count as AP 0: {_listed(unknown)}")
    if absent := [name for name in dataset.classes if name not in result.by_class]:
        log.warning(f"classes absent from {dataset.split_name()}, left out of the mean: {_listed(absent)}")
    return result


def time_dataset(detector: BatchDetector, dataset: Dataset, batch_size: int = 1, workers: int = 1) -> float:
    """Median seconds an image, from the decoded photo to its boxes."""
    seconds = []
    for images in image_batches(dataset.split(), batch_size, workers):
        start = time.perf_counter()
        detector.batch(images)
        seconds.append((time.perf_counter() - start) / len(images))
    return statistics.median(seconds)


def _listed(names: Sequence[str], limit: int = 12) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def save_results(result: Evaluation, json: Path | None, folder: Path | None, predictions: bool = False) -> list[Path]:
    """Write the figures to `json`, and the plots, perhaps with a sheet of predictions, into `folder`."""
    written = []
    if json:
        write_json(json, result.to_dict())
        written.append(json)
    if folder:
        from litedet.evaluate.plots import draw_plots

        names = ("pr_curves.png", "confusion.png", "predictions.jpg")
        refuse_overwrite([folder / name for name in names], (sample.image for sample in result.samples))
        written += draw_plots(result, folder)
    if folder and predictions:
        pairs = list(zip(result.samples, result.results, strict=True))[:: -(-len(result.samples) // _DRAWN_IMAGES)]
        written.append(folder / "predictions.jpg")
        draw_samples(written[-1], [(one, found[found.scores >= result.conf]) for one, found in pairs], result.classes)
    return written
