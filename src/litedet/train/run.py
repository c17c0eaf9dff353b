"""`litedet train` as a function."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import torch

from litedet.core.errors import LitedetError
from litedet.core.targets import find_target
from litedet.data.check import require_usable
from litedet.data.dataset import Dataset
from litedet.data.load import load_dataset
from litedet.models.checkpoint import Model, load_checkpoint
from litedet.train.distributed import ONE_MACHINE, Cluster, launch, pick_device
from litedet.train.folder import BEST, LATEST, PROGRESS, claim_folder, read_progress, require_free
from litedet.train.learner import training_device
from litedet.train.loop import fit
from litedet.train.optimise import normalise_kernels
from litedet.train.recipe import SMALL_SET_IMAGES, Recipe, Settings, make_recipe, run_name, to_recipe
from litedet.train.select import Selection, load_selected, select
from litedet.train.start import in_model_classes, starting_model, with_fitted_anchors

log = logging.getLogger(__name__)

COCO_FOLDER = Path("datasets", "COCO")
CPU_BATCH = 16  # upstream's 64 is for eight GPUs, and at 640 pixels outgrows a computer's RAM


def train(
    name: str | None = None,
    data: Path | None = None,
    *,
    exp_file: Path | None = None,
    ckpt: str | None = None,
    output_dir: Path | None = None,
    experiment_name: str | None = None,
    settings: Settings | None = None,
    overrides: Sequence[str] = (),
    classes: Path | None = None,
    images: Path | None = None,
    features: str | None = None,
    resume: bool = False,
    start_epoch: int | None = None,
    overwrite: bool = False,
    qat_target: str | None = None,
    cluster: Cluster = ONE_MACHINE,
) -> Path:
    """Trains a model, from scratch or from `ckpt`, and returns the path of the best checkpoint.

    `settings` are recipe keys, such as `{"max_epoch": 10}`. With `resume`, a run that saved nothing starts anew.
    """
    if resume and overwrite:
        raise LitedetError("--resume continues a run and --overwrite discards it; choose one")
    if qat_target is not None and (resume or ckpt in (None, "random")):
        raise LitedetError("--qat fine-tunes the trained model that -c gives, and cannot be resumed")
    if start_epoch is not None and (start_epoch < 1 or not resume):
        raise LitedetError("--start_epoch counts from 1 and needs --resume")
    selection = select(name, exp_file, overrides, experiment_name=experiment_name, classes=classes, settings=settings)
    given = dict(selection.settings) | ({"data_dir": str(Path(data).absolute())} if data else {})
    if output_dir:
        given |= {"output_dir": str(output_dir), "exp_name": experiment_name or ""}
    elif "exp_name" not in given and ckpt and Path(ckpt).is_file():
        given["exp_name"] = run_name(load_checkpoint(Path(ckpt)).manifest)
    asked = to_recipe(given, "the command line")
    training_device(asked)  # before the dataset is read or any process starts

    if qat_target is not None:
        return _quantization_aware(selection, str(ckpt), given, images, classes, overwrite, qat_target)
    if resume and (source := _resumable(asked.folder, ckpt)):
        model, recipe = _resumed(source, selection, given, start_epoch)
        work = partial(fit, model, open_dataset(recipe, images, classes), recipe, resume=True)
    else:
        require_free(asked.folder, overwrite, [ckpt, features])
        if resume:
            log.info("%s holds no run to resume; starting one", asked.folder)
        dataset = open_dataset(asked, images, classes)
        model, recipe, knows_all = _started(selection, given, ckpt, features, dataset)
        work = partial(fit, model, dataset, recipe, overwrite=overwrite, validate_start=knows_all)

    if cluster.devices is None and recipe.batch_size > CPU_BATCH and recipe.device_type in ("auto", "cuda"):
        cluster = replace(cluster, devices=torch.cuda.device_count())  # a small batch is not worth sharing
    launch(work, cluster, recipe.device_type)
    return recipe.folder / BEST


def _quantization_aware(
    selection: Selection,
    ckpt: str,
    given: Settings,
    images: Path | None,
    classes: Path | None,
    overwrite: bool,
    target: str,
) -> Path:
    from litedet.train.qat import RECIPE, train_qat

    find_target(target)
    model = load_selected(selection, ckpt)
    recipe = make_recipe(model.manifest, {**RECIPE, **given}, fine_tuning=True)
    require_free(recipe.folder, overwrite, [ckpt])
    model, dataset, _ = in_model_classes(model, open_dataset(recipe, images, classes))
    claim_folder(recipe.folder, resume=False, overwrite=overwrite)
    return train_qat(model, dataset, recipe, target)


def open_dataset(recipe: Recipe, images: Path | None = None, classes: Path | None = None) -> Dataset:
    """The recipe's dataset, checked before any time is spent on it."""
    if recipe.data_dir is None and not COCO_FOLDER.is_dir():
        raise LitedetError(f"no dataset: give one with --data, or put COCO in {COCO_FOLDER}")
    dataset = load_dataset(
        Path(recipe.data_dir or COCO_FOLDER),
        images=images,
        classes=classes,
        train_ann=recipe.train_ann,
        val_ann=recipe.val_ann,
    )
    dataset = require_usable(dataset)
    return replace(dataset, splits=dict(zip(("train", "val"), dataset.training_splits(), strict=True)))


def _resumable(folder: Path, ckpt: str | None) -> Path | None:
    """The run's latest checkpoint. `-c` may name an earlier one, or one for an empty folder to take over."""
    latest, named = folder / LATEST, Path(ckpt or "")
    if named.suffix == ".pth" and named.is_file() and (not latest.exists() or named.parent.samefile(folder)):
        extras = load_checkpoint(named).extras
        if PROGRESS in extras:
            return named
        if "optimizer" in extras:
            log.warning("%s: upstream's optimiser state cannot be resumed; fine-tuning from its weights", named)
    return latest if latest.exists() else None


def _resumed(path: Path, selection: Selection, given: Settings, start_epoch: int | None) -> tuple[Model, Recipe]:
    """The run goes on under its own recipe, changed only by what is given now."""
    model = load_checkpoint(path)
    if selection.manifest and selection.manifest.model != model.manifest.model:
        raise LitedetError(f"{path}: is a run of {model.manifest.model}, not of {selection.manifest.model}")
    progress = read_progress(model, path)
    if start_epoch is not None:
        earlier = [row for row in progress.history if row["epoch"] < start_epoch]
        model.extras[PROGRESS] = msgspec.json.encode(progress.replace(epoch=start_epoch - 1, history=earlier)).decode()
    log.info("Resuming %s, which has trained for %d epochs", path, progress.epoch)
    return model, to_recipe({**progress.recipe, "output_dir": Recipe().output_dir, **given}, path)


def _started(
    selection: Selection, given: Settings, ckpt: str | None, features: str | None, dataset: Dataset
) -> tuple[Model, Recipe, bool]:
    """A new run's model and recipe, and whether the model knows every class already."""
    if selection.num_classes not in (None, len(dataset.classes)):
        log.warning("num_classes is %d, but the dataset's %d are used", selection.num_classes, len(dataset.classes))
    seed, training = to_recipe(given, "the recipe").seed, dataset.split("train")
    model, knows_all = starting_model(selection, ckpt, features, dataset.classes, seed)
    model = selection.applied(model)
    fine_tuning = ckpt not in (None, "random") or features is not None
    recipe = make_recipe(model.manifest, given, fine_tuning=fine_tuning, small_set=len(training) < SMALL_SET_IMAGES)
    if recipe.freeze and not fine_tuning:
        raise LitedetError("freezing would keep untrained weights; give trained ones with -c or --features")
    if knows_all and "head_lr_factor" not in given:
        recipe = recipe.replace(head_lr_factor=1.0)
    if "batch_size" not in given and pick_device(recipe.device_type).type == "cpu":
        recipe = recipe.replace(batch_size=min(recipe.batch_size, CPU_BATCH))
    if fine_tuning and recipe.optimizer == "adamw":
        normalise_kernels(model.network)
    return with_fitted_anchors(model, training, seed) if recipe.fit_anchors else model, recipe, knows_all
