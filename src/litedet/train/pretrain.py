"""Trains a detector's backbone as a classifier, as the YOLOv1 paper does, for `litedet train --features`."""

import hashlib
import logging
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from litedet.core.console import track
from litedet.core.errors import LitedetError, blame
from litedet.core.manifest import Manifest, Record, check_size
from litedet.models.checkpoint import read_pickle, write_pickle
from litedet.models.darknet.describe import DARKNET_PIXELS
from litedet.models.darknet.features import LAYERS_KEY, WEIGHTS_KEY, split_layers
from litedet.models.darknet.layers import Architecture, Layer
from litedet.models.darknet.network import Stack
from litedet.models.darknet.shapes import trace
from litedet.runtime.images import prefetch
from litedet.runtime.preprocess import to_tensor
from litedet.train.class_folders import ClassFolders, Example, centre_crop, random_crop, read_class_folders
from litedet.train.distributed import pick_device
from litedet.train.folder import BEST, LATEST, claim_folder
from litedet.train.optimise import make_optimizer
from litedet.train.recipe import Interval, Rate, Recipe
from litedet.train.records import Row

log = logging.getLogger(__name__)

CLIP_NORM = 5.0  # twenty layers with no normalisation can otherwise blow up in the first steps


class PretrainOptions(Record, frozen=True):
    epochs: Interval = 90
    batch_size: Annotated[int, msgspec.Meta(ge=1, le=65_536)] = 64
    lr: Rate = 0.01
    patience: Annotated[int, msgspec.Meta(ge=0)] = 3  # epochs with no better validation loss, before lr falls tenfold
    size: int = 224
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0


@dataclass(frozen=True)
class Pretrained:
    checkpoint: Path  # the best one
    top1: float
    top5: float
    history: list[Row]


class Classifier(Stack):
    """The backbone, an average pool and one connected layer."""

    def __init__(self, layers: tuple[Layer, ...], side: int, classes: int) -> None:
        architecture = Architecture(layers)
        steps = trace(architecture, (side, side))
        super().__init__(steps, architecture)
        self.scores = nn.Linear(steps[-1].given.channels, classes)

    def classify(self, images: Tensor) -> Tensor:
        return self.scores(self(images)[0].mean((2, 3)))


def pretrain_backbone(
    manifest: Manifest,
    data: Path,
    folder: Path,
    options: PretrainOptions | None = None,
    *,
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
) -> Pretrained:
    """Leaves best_ckpt.pth and latest_ckpt.pth in `folder`. A resumed run may change only its number of epochs."""
    with blame("pretraining", "an option is not valid", msgspec.ValidationError):
        options = msgspec.convert(msgspec.to_builtins(options or PretrainOptions()), PretrainOptions)
    check_size((options.size, options.size))
    run = _Run(split_layers(manifest)[0], read_class_folders(data), options, pick_device(device))
    if resume:
        run.restore(folder / LATEST)
    claim_folder(folder, resume=resume, overwrite=overwrite)
    for epoch in range(len(run.history), options.epochs):
        row = run.epoch(epoch)
        if row is run.best():
            write_pickle(folder / BEST, run.result())
        write_pickle(folder / LATEST, run.result() | run.progress())
        log.info(
            "epoch %d/%d  lr %.3g  loss %.3f  top-1 %.1f  top-5 %.1f",
            *(epoch + 1, options.epochs, row["lr"], row["loss"], row["top1"], row["top5"]),
        )
    best = run.best()
    log.info(
        "Best top-1 %.1f, top-5 %.1f. Use it with: litedet train --features %s",
        best["top1"],
        best["top5"],
        folder / BEST,
    )
    return Pretrained(folder / BEST, best["top1"], best["top5"], run.history)


def top_hits(scores: Tensor, labels: Tensor) -> tuple[int, int]:
    """How many labels come first, and how many among the first five."""
    hits = scores.topk(min(5, scores.shape[1])).indices == labels[:, None]
    return int(hits[:, 0].sum()), int(hits.sum())


class _Run:
    def __init__(
        self, layers: tuple[Layer, ...], data: ClassFolders, options: PretrainOptions, device: torch.device
    ) -> None:
        self.layers, self.data, self.options, self.device = layers, data, options, device
        torch.manual_seed(options.seed)
        self.network = Classifier(layers, options.size, len(data.classes))
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizer = make_optimizer(self.network, Recipe(lr=options.lr), {})
        self.plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(self.optimizer, patience=options.patience)
        self.history: list[Row] = []

    def epoch(self, epoch: int) -> Row:
        rate, loss = self.optimizer.param_groups[0]["lr"], self._train(epoch)
        row = {"epoch": epoch + 1, "lr": rate, "loss": loss, **self._validate()}
        if not math.isfinite(loss + row["val_loss"]):
            raise LitedetError(f"pretraining diverged in epoch {epoch + 1}, at learning rate {rate:.3g}; lower --lr")
        self.plateau.step(row["val_loss"])
        self.history.append(row)
        return row

    def best(self) -> Row:
        return max(self.history, key=lambda row: (row["top1"], -row["val_loss"]))

    def _train(self, epoch: int) -> float:
        examples, options = self.data.training, self.options
        torch.manual_seed(hash((options.seed, epoch)))  # for dropout
        # Whole batches only, the last filled from the first: normalisation needs more than one image.
        size = min(options.batch_size, len(examples))
        steps = math.ceil(len(examples) / size)
        order = np.resize(np.random.default_rng([options.seed, epoch]).permutation(len(examples)), steps * size)
        batches = self._batches([examples[index] for index in order], size, epoch)
        self.network.train()
        total = 0.0
        for images, labels in track(batches, f"epoch {epoch + 1}/{options.epochs}", steps):
            loss = cross_entropy(self.network.classify(images), labels)
            if not math.isfinite(total := total + loss.item()):
                break
            loss.backward()
            nn.utils.clip_grad_norm_(self.network.parameters(), CLIP_NORM)
            self.optimizer.step()
            self.optimizer.zero_grad()
        return total / steps

    @torch.no_grad()
    def _validate(self) -> Row:
        self.network.eval()
        sums = np.zeros(3)
        for images, labels in self._batches(self.data.validation, self.options.batch_size, None):
            scores = self.network.classify(images)
            sums += (cross_entropy(scores, labels, reduction="sum").item(), *top_hits(scores, labels))
        loss, top1, top5 = (sums / len(self.data.validation)).tolist()
        return {"val_loss": loss, "top1": 100 * top1, "top5": 100 * top5}

    def _batches(self, examples: Sequence[Example], size: int, epoch: int | None) -> Iterator[tuple[Tensor, Tensor]]:
        """Random crops in a training epoch, else central ones."""
        side = self.options.size

        def load(start: int) -> tuple[Tensor, Tensor]:
            paths, labels = zip(*examples[start : start + size], strict=True)
            random = None if epoch is None else np.random.default_rng([self.options.seed, epoch, start + 1])
            crops = [random_crop(path, side, random) if random else centre_crop(path, side) for path in paths]
            return torch.from_numpy(to_tensor(np.stack(crops), DARKNET_PIXELS)), torch.tensor(labels)

        workers = 1 if self.device.type == "cpu" else min(os.cpu_count() or 1, 8)
        for images, labels in prefetch(load, range(0, len(examples), size), workers):
            yield images.to(self.device, memory_format=torch.channels_last), labels.to(self.device)

    def result(self) -> dict[str, Any]:
        layers = msgspec.json.encode(self.layers).decode()
        state = {key: value.cpu() for key, value in self.network.state_dict().items()}
        return {LAYERS_KEY: layers, WEIGHTS_KEY: state, "classes": self.data.classes, "history": self.history}

    def progress(self) -> dict[str, Any]:
        states = {"optimizer": self.optimizer.state_dict(), "plateau": self.plateau.state_dict()}
        return {"setup": self._setup(), **states}

    def _setup(self) -> dict[str, Any]:
        """What must stay the same for a run to go on."""
        listing = b"\0".join(os.fsencode(f"{label}/{path.name}") for path, label in self.data.training)
        settings = {key: value for key, value in msgspec.structs.asdict(self.options).items() if key != "epochs"}
        return settings | {
            "model": msgspec.json.encode(self.layers).decode(),
            "data": hashlib.sha256(listing).hexdigest(),
        }

    def restore(self, path: Path) -> None:
        content = read_pickle(path)
        errors = (KeyError, RuntimeError, ValueError, TypeError, AttributeError)
        with blame(path, "holds no pretraining state to resume", *errors):
            if changed := [key for key, value in self._setup().items() if content["setup"][key] != value]:
                raise LitedetError(f"{path}: this run began with another {changed[0]}; resume it as it was started")
            self.network.load_state_dict(content[WEIGHTS_KEY])
            self.optimizer.load_state_dict(content["optimizer"])
            self.plateau.load_state_dict(content["plateau"])
            self.history = msgspec.convert(content["history"], Annotated[list[Row], msgspec.Meta(min_length=1)])
