"""The training loop, which is the same for every family."""

import hashlib
import logging
import math
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import torch

from litedet.core.console import track
from litedet.core.errors import LitedetError, blame
from litedet.core.manifest import EVAL_THRESHOLDS
from litedet.data.dataset import Dataset, Sample
from litedet.evaluate.run import evaluate_detector
from litedet.models.checkpoint import Model, load_checkpoint, save_checkpoint
from litedet.models.detector import TorchDetector
from litedet.models.fuse import fused
from litedet.models.table import family_of
from litedet.train import records
from litedet.train.batches import Batches
from litedet.train.distributed import ALONE, Team
from litedet.train.folder import BEST, LATEST, METRICS, PROGRESS, Progress, claim_folder, read_best, read_progress
from litedet.train.learner import UNGUIDED, Guidance, Learner
from litedet.train.optimise import Schedule
from litedet.train.recipe import Recipe

log = logging.getLogger(__name__)

SAVING_SHARE = 0.05  # of the time; where saving would take more, epochs between validations go unsaved


@dataclass(frozen=True)
class Outcome:
    checkpoint: Path  # the best one
    ap: float
    ap50: float
    history: list[records.Row]


def fit(
    model: Model,
    dataset: Dataset,
    recipe: Recipe,
    guidance: Guidance = UNGUIDED,
    *,
    resume: bool = False,
    overwrite: bool = False,
    validate_start: bool = False,
    team: Team = ALONE,
) -> Outcome:
    """Trains a model whose classes are the dataset's, into `recipe.folder`. The model itself is left as it is.

    To `resume`, pass the model that the run's latest checkpoint holds.
    """
    trainer = Trainer(model, dataset, recipe, guidance, team)
    if resume:
        trainer.restore(model)
    if team.leads:
        claim_folder(recipe.folder, resume=resume, overwrite=overwrite)
    if validate_start and not resume:
        trainer.validate_start()
    for _ in trainer.epochs():
        pass
    return trainer.finish()


def validate(model: Model, samples: Sequence[Sample], classes: tuple[str, ...], recipe: Recipe) -> tuple[float, float]:
    """AP and AP50."""
    thresholds = EVAL_THRESHOLDS.updated(recipe.test_conf, recipe.nmsthre)
    detect = TorchDetector(Model(fused(model.network), model.manifest), thresholds)
    result = evaluate_detector(detect, model.manifest.classes, samples, classes)
    return float(result.ap), float(result.ap50)


class Trainer:
    def __init__(
        self, model: Model, dataset: Dataset, recipe: Recipe, guidance: Guidance = UNGUIDED, team: Team = ALONE
    ) -> None:
        if model.manifest.classes != dataset.classes:
            raise LitedetError(f"{model.manifest.model} has other classes than the dataset")
        training, self.validation = dataset.training_splits()
        self.batches = Batches(training, model.manifest, recipe, team)
        # The rate follows the batch that a small set really gives.
        self.recipe = recipe.replace(batch_size=self.batches.batch_size)
        self.team, self.folder = team, recipe.folder
        self.schedule = Schedule(self.recipe, recipe.epochs(len(training)))
        self.learner = Learner(model, self.recipe, guidance, team)
        self.progress = Progress(msgspec.to_builtins(recipe), _fingerprint(training), [])
        self.best: records.Row | None = None
        self._next_save = -math.inf

    def restore(self, model: Model) -> None:
        latest = self.folder / LATEST
        progress = read_progress(model, latest)
        if progress.data != self.progress.data:
            raise LitedetError(
                f"{self.folder}: the training images or labels have changed, so this run cannot be resumed; "
                f"start another from its weights with -c {latest} and a new --output-dir"
            )
        for key in ("optimizer", "freeze"):
            if progress.recipe.get(key) != self.progress.recipe[key]:
                raise LitedetError(f"{latest}: was trained with {key} {progress.recipe.get(key)}, which cannot change")
        self.progress = self.progress.replace(history=progress.history, epoch=progress.epoch)
        with blame(latest, "its training state is broken", KeyError, RuntimeError, ValueError, TypeError):
            self.learner.restore(model.extras["learner"])
        if self.team.leads:
            self.best = read_best(self.folder)
            for row in progress.history[-1:]:  # in case the run was killed between its two checkpoints
                self._keep_if_best(row)

    def validate_start(self) -> None:
        """Lets the starting weights compete, so that the best checkpoint is never worse than they are."""
        self._record({"epoch": 0, "seconds": 0.0}, validating=True)

    def epochs(self) -> Iterator[records.Row]:
        """Trains, validates and saves one epoch after another."""
        first, total, recipe = self.progress.epoch, self.schedule.epochs, self.recipe
        if self.team.leads and first < total:
            log.info(
                f"Training {self.learner.model.manifest.model} on the {self.learner.device.type.upper()}: "
                f"{len(self.batches.store):,} images, {len(self.validation):,} for validation, epochs {first + 1} to "
                f"{total}, batch {recipe.batch_size}, {recipe.optimizer} at {recipe.peak_lr:.3g}"
            )
        with records.tensorboard(self.folder, first + 1, self.team.leads and recipe.logger == "tensorboard") as show:
            for epoch in range(first, total):
                row = self._train(epoch)
                self._record(row, self.schedule.validates_after(epoch))
                show(row)
                yield row

    def _train(self, epoch: int) -> records.Row:
        started, closing, steps = time.perf_counter(), self.schedule.is_closing(epoch), self.batches.steps
        torch.manual_seed(hash((self.recipe.seed, epoch, self.team.rank)))  # for dropout
        batches = self.batches.epoch(epoch, closing, self._workers())
        label = f"epoch {epoch + 1}/{self.schedule.epochs}"
        sums: Counter[str] = Counter()
        for step, batch in enumerate(track(batches, label, steps) if self.team.leads else batches):
            if epoch == step == 0 and self.team.leads:
                records.draw_batch(self.folder / "batch.jpg", batch, self.learner.model.manifest.classes)
            elapsed = epoch + (step + 1) / steps
            rate = self.schedule.rate(elapsed)
            terms = self.learner.step(batch, epoch * steps + step, rate, elapsed / self.schedule.epochs, closing)
            if broken := [name for name, value in terms.items() if not math.isfinite(value)]:
                raise self._diverged(f"the {broken[0]} loss is {terms[broken[0]]} at step {step + 1} of {label}", rate)
            sums.update({"loss": sum(terms.values()), **terms})
            if self.team.leads and self.recipe.print_interval and (step + 1) % self.recipe.print_interval == 0:
                log.info("%s  step %d/%d  loss %.3f", label, step + 1, steps, sums["loss"] / (step + 1))
        seconds = time.perf_counter() - started + (self.progress.history[-1]["seconds"] if self.progress.history else 0)
        return {"epoch": epoch + 1, "seconds": seconds, "lr": rate} | {key: sums[key] / steps for key in sums}

    def _workers(self) -> int:
        """On a CPU the network keeps every core busy, so loading gains from few threads or none."""
        if self.recipe.data_num_workers is not None:
            return self.recipe.data_num_workers
        return torch.get_num_threads() // 4 if self.learner.device.type == "cpu" else min(os.cpu_count() or 1, 8)

    def _diverged(self, what: str, rate: float) -> LitedetError:
        advice = "train without --fp16 or lower lr" if self.recipe.fp16 else "lower lr or set clip_norm"
        kept = f"; {self.folder / LATEST} is the last good checkpoint" if (self.folder / LATEST).exists() else ""
        return LitedetError(f"training diverged: {what}, at learning rate {rate:.3g}; {advice}{kept}")

    def _record(self, row: records.Row, validating: bool) -> None:
        model = self.learner.model
        self.progress = self.progress.replace(history=[*self.progress.history, row], epoch=int(row["epoch"]))
        if not self.team.leads or (not validating and time.perf_counter() < self._next_save):
            return
        if not self.learner.is_finite():
            raise self._diverged(f"the weights are not finite after epoch {row['epoch']}", row["lr"])
        if validating:
            row["ap"], row["ap50"] = validate(model, self.validation, model.manifest.classes, self.recipe)
        started = time.perf_counter()
        extras = {PROGRESS: msgspec.json.encode(self.progress).decode(), "learner": self.learner.state()}
        kept = [f"epoch_{row['epoch']}_ckpt.pth"] if validating and self.recipe.save_history_ckpt else []
        for name in (*kept, LATEST):
            save_checkpoint(self.folder / name, Model(model.network, model.manifest, extras))
        self._keep_if_best(row)
        self._next_save = started + (time.perf_counter() - started) / SAVING_SHARE
        records.write_metrics(self.folder / "metrics.csv", self.progress.history)
        log.info(records.summary(row, self.schedule.epochs))

    def _keep_if_best(self, row: records.Row) -> None:
        """Of equals, the later wins."""
        if "ap" in row and (self.best is None or (row["ap"], row["epoch"]) > (self.best["ap"], self.best["epoch"])):
            model, self.best = self.learner.model, row
            save_checkpoint(self.folder / BEST, Model(model.network, model.manifest, {METRICS: row}))

    def finish(self) -> Outcome:
        model, history = self.learner.model, self.progress.history
        if not self.team.leads:
            return Outcome(self.folder / BEST, math.nan, math.nan, history)
        if self.best is None:
            raise LitedetError(f"{self.folder}: has trained for {self.progress.epoch} epochs already; raise --epochs")
        model = model if self.best is history[-1] else load_checkpoint(self.folder / BEST)
        records.write_metrics(self.folder / "metrics.csv", history)
        records.draw_curves(self.folder / "curves.png", history)
        records.draw_predictions(self.folder / "predictions.jpg", model, self.validation)
        family_of(model.manifest).companions(self.folder / BEST, model.network, model.manifest)
        ap, ap50, epoch = self.best["ap"], self.best["ap50"], self.best["epoch"]
        when = f"after epoch {epoch:.0f}" if epoch else "before training, which did not improve on it"
        log.info("Best validation AP %.1f, AP50 %.1f, %s: %s", ap, ap50, when, self.folder / BEST)
        return Outcome(self.folder / BEST, ap, ap50, history)


def _fingerprint(samples: Sequence[Sample]) -> str:
    """Of the names and labels, so that a dataset may move between a kill and its resumption."""
    digest = hashlib.sha256()
    for sample in samples:
        digest.update(os.fsencode(sample.image.name) + sample.boxes.tobytes() + sample.labels.tobytes())
    return digest.hexdigest()
