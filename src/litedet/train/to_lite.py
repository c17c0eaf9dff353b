"""Turning a trained Megvii YOLOX into a ti-lite model, without training from scratch."""

import logging
from dataclasses import dataclass
from pathlib import Path

from litedet.core.errors import LitedetError
from litedet.core.files import write_json
from litedet.models.checkpoint import load_checkpoint
from litedet.models.yolox.lite import PIXEL_SHUFFLE, fade_activations, restructured, with_relu
from litedet.models.yolox.network import Architecture
from litedet.train.folder import LATEST, require_free
from litedet.train.learner import Guidance
from litedet.train.loop import fit, validate
from litedet.train.optimise import normalise_kernels
from litedet.train.recipe import Settings, make_recipe, run_name
from litedet.train.run import open_dataset
from litedet.train.select import select
from litedet.train.start import in_model_classes

log = logging.getLogger(__name__)

FADE_SHARE = 0.3  # of the run, over which the activation becomes ReLU
RECIPE = {"lr": 1e-3, "max_epoch": 15, "freeze": 0, "head_lr_factor": 1.0}


@dataclass(frozen=True)
class Conversion:
    checkpoint: Path
    ap_before: float
    ap_after: float


def to_lite(
    ckpt: Path,
    data: Path,
    output_dir: Path | None = None,
    *,
    settings: Settings | None = None,
    images: Path | None = None,
    classes: Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> Conversion:
    """Replaces the stem and SPP exactly, then fades the activation to ReLU while the original teaches."""
    selection = select(None, settings=settings)
    source = selection.applied(load_checkpoint(ckpt))
    exact = restructured(source)
    act = Architecture.of(source.manifest).act
    if act == "relu" and exact.manifest.architecture == source.manifest.architecture:
        raise LitedetError(f"{ckpt}: is a ti-lite model already")
    given = {**RECIPE, "exp_name": f"{run_name(source.manifest)}-to-lite", **selection.settings, "data_dir": str(data)}
    given |= {"output_dir": str(output_dir), "exp_name": ""} if output_dir else {}
    recipe = make_recipe(exact.manifest, given, fine_tuning=True)
    if recipe.freeze:
        raise LitedetError("to-lite changes every layer's activation, so none can be frozen")
    resuming = resume and (recipe.folder / LATEST).exists()
    require_free(recipe.folder, resuming or overwrite, [ckpt])

    exact, dataset, labels_cover = in_model_classes(exact, open_dataset(recipe, images, classes))
    before, before50 = validate(exact, dataset.split("val"), dataset.classes, recipe)
    log.info("%s before conversion: AP %.1f, AP50 %.1f", source.manifest.model, before, before50)
    normalise_kernels(exact.network)
    student = load_checkpoint(recipe.folder / LATEST, with_relu(exact).manifest) if resuming else with_relu(exact)
    student.network.get_submodule(PIXEL_SHUFFLE).requires_grad_(Architecture.of(source.manifest).stem == "conv")
    guidance = Guidance(
        teacher=source.network,
        use_labels=labels_cover,
        hook=lambda network, done: fade_activations(network, act, done / FADE_SHARE),
    )
    outcome = fit(student, dataset, recipe, guidance, resume=resuming, overwrite=overwrite)

    scores = {"before": {"ap": before, "ap50": before50}, "after": {"ap": outcome.ap, "ap50": outcome.ap50}}
    write_json(recipe.folder / "to_lite.json", scores)
    log.info("AP %.1f before and %.1f after conversion to %s", before, outcome.ap, student.manifest.model)
    return Conversion(outcome.checkpoint, before, outcome.ap)
