"""The model that a run starts from."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from litedet.core.classes import match_classes, numbered_classes
from litedet.core.errors import LitedetError
from litedet.core.manifest import Head, Manifest
from litedet.data.anchors import fit_anchors
from litedet.data.dataset import Dataset, Sample
from litedet.models.checkpoint import Model, untrained
from litedet.models.darknet.features import with_features
from litedet.models.darknet.weights import is_darknet_weights
from litedet.models.table import family_of
from litedet.models.weights import load_weights
from litedet.train.select import Selection

log = logging.getLogger(__name__)


def starting_model(
    selection: Selection, ckpt: str | None, features: str | None, classes: tuple[str, ...], seed: int
) -> tuple[Model, bool]:
    """A model of these classes (from a checkpoint, on features or untrained), and whether it knows them all."""
    if ckpt and features:
        raise LitedetError("-c and --features both give starting weights; choose one")
    if ckpt not in (None, "random"):
        # Darknet publishes files that hold the backbone alone.
        model = load_weights(str(ckpt), selection.manifest, strict=not is_darknet_weights(Path(str(ckpt))))
        return with_classes(Model(model.network, model.manifest), classes, seed), None not in _sources(
            classes, model.manifest.classes
        )
    if selection.manifest is None:
        raise LitedetError("name a model with -n or -f, or give a checkpoint with -c")
    manifest = _for_classes(selection.manifest, classes)
    if features is None:
        return untrained(manifest, seed), False
    torch.manual_seed(seed)
    return with_features(manifest, features), False


def with_classes(model: Model, classes: tuple[str, ...], seed: int = 0) -> Model:
    """The model with heads for other classes. A class that it knows by name keeps what it has learned."""
    sources, family = _sources(classes, model.manifest.classes), family_of(model.manifest)
    if sources == list(range(len(model.manifest.classes))):
        return Model(model.network, model.manifest.replace(classes=classes))
    manifest = _for_classes(model.manifest, classes)
    network = untrained(manifest, seed).network
    old, new = model.network.state_dict(), network.state_dict()
    old_rows, new_rows = family.class_rows(model.manifest), family.class_rows(manifest)
    for name, rows in new_rows.items():
        theirs, ours = _rows_by_class(old_rows[name]), _rows_by_class(rows)
        for label, source in [(-1, -1), *enumerate(sources)]:
            if source is not None:
                new[name][ours[label]] = old[name][theirs[source]]
    network.load_state_dict(old | {name: new[name] for name in new_rows})
    log.info("Classes that keep their trained outputs: %d of %d", len(classes) - sources.count(None), len(classes))
    return Model(network, manifest)


def _sources(classes: tuple[str, ...], known: tuple[str, ...]) -> list[int | None]:
    """Where each class stands in the model. Upstream's checkpoints hold no names, so theirs go by position."""
    unnamed = known == numbered_classes(len(classes)) and set(known) != set(classes)
    return list(range(len(classes))) if unnamed else match_classes(classes, known)


def in_model_classes(model: Model, dataset: Dataset) -> tuple[Model, Dataset, bool]:
    """For runs that must keep a model's classes: the dataset in those classes, and whether it labels them all."""
    known = model.manifest.classes
    sources = _sources(dataset.classes, known)
    if sources == list(range(len(known))):
        return with_classes(model, dataset.classes), dataset, True
    if set(sources) == {None}:
        raise LitedetError(
            f"{dataset.source}: shares no class name with {model.manifest.model}; "
            "give data of the model's classes, or first fine-tune it on this data with `litedet train -c`"
        )
    to_model = np.array([-1 if source is None else source for source in sources])

    def relabelled(sample: Sample) -> Sample:
        kept = to_model[sample.labels] >= 0
        parts = {name: getattr(sample, name) for name in ("boxes", "crowd", "difficult", "areas")}
        chosen = {name: part[kept] for name, part in parts.items() if part is not None}
        return replace(sample, labels=to_model[sample.labels[kept]], **chosen)

    splits = {name: list(map(relabelled, samples)) for name, samples in dataset.splits.items()}
    return model, replace(dataset, classes=known, splits=splits), len(set(sources) - {None}) == len(known)


def _for_classes(manifest: Manifest, classes: tuple[str, ...]) -> Manifest:
    return family_of(manifest).revise(manifest.replace(classes=classes))


def _rows_by_class(rows: list[int]) -> dict[int, list[int]]:
    grouped = defaultdict(list)
    for row, label in enumerate(rows):
        grouped[label].append(row)
    return grouped


def with_fitted_anchors(model: Model, samples: Sequence[Sample], seed: int) -> Model:
    """The smallest anchors go to the finest head."""
    manifest = model.manifest
    if not family_of(manifest).anchored:
        raise LitedetError(f"{manifest.model} has no anchors to fit")
    count = sum(len(head.anchors) for head in manifest.heads)
    left = iter(fit_anchors(samples, count, manifest.input_size, manifest.preprocess, seed).sizes)
    fine_first = sorted(manifest.heads, key=lambda head: head.stride)
    fitted = {head.stride: Head(head.stride, tuple(next(left) for _ in head.anchors)) for head in fine_first}
    log.info("Anchors: %s", " ".join(f"{w:.0f},{h:.0f}" for head in fitted.values() for w, h in head.anchors))
    return Model(model.network, manifest.replace(heads=tuple(fitted[head.stride] for head in manifest.heads)))
