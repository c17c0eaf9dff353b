"""Running any detector over labelled images."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from litedet.core.classes import match_classes, numbered_classes
from litedet.core.console import track
from litedet.core.detections import Detections
from litedet.core.errors import LitedetError
from litedet.core.manifest import Manifest
from litedet.data.dataset import Dataset, Sample
from litedet.evaluate.evaluation import Evaluation
from litedet.runtime.detector import Detector
from litedet.runtime.images import batched, prefetch, read_image


class BatchDetector(Protocol):
    classes: tuple[str, ...]
    manifest: Manifest

    def batch(self, images: Sequence[np.ndarray]) -> list[Detections]: ...


def evaluate_detector(
    detect: Callable[[np.ndarray], Detections],
    model_classes: tuple[str, ...],
    samples: Sequence[Sample],
    data_classes: tuple[str, ...],
) -> Evaluation:
    """COCO AP of `detect`, which takes a BGR image. Detections of classes that the data lacks are set aside."""
    return evaluate_batches(lambda images: [detect(images[0])], model_classes, samples, data_classes)


def evaluate_split(detector: BatchDetector, dataset: Dataset, batch_size: int = 1, workers: int = 1) -> Evaluation:
    """The same on a dataset's validation split, as quickly as this detector can."""
    samples = dataset.split()
    detect, at_once = detector.crew(len(samples)) if isinstance(detector, Detector) else (detector.batch, 1)
    return evaluate_batches(detect, detector.classes, samples, dataset.classes, batch_size, workers, at_once)


def evaluate_batches(
    detect: Callable[[Sequence[np.ndarray]], list[Detections]],
    model_classes: tuple[str, ...],
    samples: Sequence[Sample],
    data_classes: tuple[str, ...],
    batch_size: int = 1,
    workers: int = 1,
    at_once: int = 1,
) -> Evaluation:
    """`workers` threads read the images, and `at_once` threads call `detect`."""
    to_data = label_map(model_classes, data_classes)
    samples, results = list(samples), []
    batches = image_batches(samples, batch_size, workers)
    for batch in prefetch(detect, batches, at_once) if at_once > 1 else map(detect, batches):
        for found in batch:
            if found.labels.max(initial=0) >= len(to_data):
                raise LitedetError(f"the model found class {found.labels.max()}, but has {len(to_data)} class names")
            labels = to_data[found.labels]
            results.append(Detections(found.boxes, found.scores, labels)[labels >= 0])
    return Evaluation(samples, results, data_classes)


def image_batches(samples: Sequence[Sample], size: int, workers: int) -> Iterator[list[np.ndarray]]:
    """The samples' images, read ahead on `workers` threads."""
    if size < 1 or workers < 0:
        raise LitedetError(f"the batch size must be 1 or more and the workers 0 or more, not {size} and {workers}")
    return batched(track(prefetch(_image_of, samples, max(workers, 1)), "Evaluating", len(samples)), size)


def label_map(model_classes: tuple[str, ...], data_classes: tuple[str, ...]) -> np.ndarray:
    """The data's index for each of the model's classes, or -1."""
    model_classes, data_classes = tuple(model_classes), tuple(data_classes)
    count = len(model_classes)
    placeholders = count == len(data_classes) and numbered_classes(count) in (model_classes, data_classes)
    if placeholders and set(model_classes) != set(data_classes):  # digits on both sides are real names
        return np.arange(count)
    places = match_classes(model_classes, data_classes)
    if all(place is None for place in places):
        unnamed = any(names == numbered_classes(len(names)) for names in (model_classes, data_classes))
        raise LitedetError(
            f"the model's {count} classes ({_some(model_classes)}) and the data's {len(data_classes)} "
            f"({_some(data_classes)}) have no name in common{'; name the numbered ones with --classes' * unnamed}"
        )
    return np.array([-1 if place is None else place for place in places])


def _some(names: tuple[str, ...]) -> str:
    return ", ".join(names[:3]) + ", ..." * (len(names) > 3)


def _image_of(sample: Sample) -> np.ndarray:
    image = read_image(sample.image)
    height, width = image.shape[:2]
    if (height, width) != (sample.height, sample.width):
        raise LitedetError(f"{sample.image}: is {width}x{height} but its labels state {sample.width}x{sample.height}")
    return image
