"""Looking at a dataset's images and classes: what `litedet data check` prints and training runs first."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from litedet.core.console import track
from litedet.core.errors import LitedetError
from litedet.data.assemble import first_cause, no_images, unreadable
from litedet.data.dataset import Dataset, Sample
from litedet.data.problems import Kind, Problem, log_problems
from litedet.runtime.images import batched, prefetch, read_reduced

_BATCH = 32


def require_usable(dataset: Dataset) -> Dataset:
    """The dataset without its unusable images. Logs every kind of problem; refuses a split with no usable box."""
    dataset = check_dataset(dataset)
    log_problems(dataset.problems)
    require_boxes(dataset)
    return dataset


def check_dataset(dataset: Dataset) -> Dataset:
    """The dataset without its unusable images, and with every problem in `problems`."""
    dataset = check_images(dataset)
    return replace(dataset, problems=(*dataset.problems, *_leaks(dataset), *class_problems(dataset)))


def check_images(dataset: Dataset) -> Dataset:
    """The dataset without the images that are missing, corrupt, or of another size than their labels state."""
    problems, splits = list(dataset.problems), {}
    for name, samples in dataset.splits.items():
        batches = list(batched(samples, _BATCH))
        results = prefetch(lambda batch: list(map(_image_problem, batch)), batches, min(os.cpu_count() or 1, 8))
        found = [problem for batch in track(results, f"Checking {name}", len(batches)) for problem in batch]
        problems += filter(None, found)
        splits[name] = [one for one, bad in zip(samples, found, strict=True) if not bad] if any(found) else samples
    return replace(dataset, splits=splits, problems=tuple(problems))


def require_boxes(dataset: Dataset) -> None:
    """Refuse a split with no usable box. A test split may have none, beside others: many are unlabelled."""
    if not any(dataset.splits.values()):
        raise no_images(dataset.source, dataset.problems)
    for name, samples in dataset.splits.items():
        if (name != "test" or len(dataset.splits) == 1) and all(sample.crowd.all() for sample in samples):
            cause = first_cause(dataset.problems)
            raise LitedetError(f"{dataset.source}: the split {name!r} has no usable box{cause}")


def _image_problem(sample: Sample) -> Problem | None:
    try:
        # Only decoding finds a truncated file, and a JPEG decodes several times faster at an eighth of its size.
        height, width = read_reduced(sample.image, (1, 1))[1]
    except (LitedetError, OSError) as error:
        return unreadable(sample.image, error, len(sample.labels))
    if (height, width) == (sample.height, sample.width):
        return None
    swapped = ", swapped, as when a labelling tool ignores EXIF rotation" * (
        (width, height) == (sample.height, sample.width)
    )
    detail = f"is {width}x{height} but its labels state {sample.width}x{sample.height}{swapped}; left out"
    return Problem(Kind.WRONG_SIZE, str(sample.image), detail, len(sample.labels))


def _leaks(dataset: Dataset) -> Iterator[Problem]:
    """Images that two splits share, under any name. Only files of equal length are compared."""
    by_length: dict[int, list[tuple[str, Path]]] = defaultdict(list)
    for name, samples in dataset.splits.items() if len(dataset.splits) > 1 else ():
        for sample in samples:
            by_length[sample.image.stat().st_size].append((name, sample.image))
    for alike in (alike for alike in by_length.values() if alike[0][0] != alike[-1][0]):
        first: dict[bytes, tuple[str, Path]] = {}
        for name, image in alike:
            other_split, other = first.setdefault(hashlib.sha256(image.read_bytes()).digest(), (name, image))
            if other_split != name:
                copy = "" if other == image else f", as {other}"
                yield Problem(Kind.IN_TWO_SPLITS, str(image), f"is in {name} and also in {other_split}{copy}")


def class_counts(samples: Sequence[Sample], classes: int) -> np.ndarray:
    """Boxes of each class, crowd regions aside."""
    labels = [sample.labels[~sample.crowd] for sample in samples]
    return np.bincount(np.concatenate([np.zeros(0, np.int64), *labels]), minlength=classes)


def class_problems(dataset: Dataset) -> Iterator[Problem]:
    counts = {name: class_counts(samples, len(dataset.classes)) for name, samples in dataset.splits.items()}
    source = str(dataset.source)
    for label, name in enumerate(dataset.classes):
        if not any(own[label] for own in counts.values()):
            yield Problem(Kind.UNUSED_CLASS, source, f"{name!r} has no box")
        elif "val" in counts and not counts["val"][label]:
            yield Problem(Kind.ABSENT_FROM_VALIDATION, source, f"{name!r} is left out of the mean AP")
        elif "train" in counts and not counts["train"][label]:
            yield Problem(Kind.ABSENT_FROM_TRAINING, source, f"{name!r} cannot be learned")
