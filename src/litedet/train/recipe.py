"""How a model is trained. Keys that upstream's Exp classes have keep their names and, from scratch, their values."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from litedet.core.errors import LitedetError, blame
from litedet.core.manifest import EVAL_THRESHOLDS, Manifest, Record, Side, check_size
from litedet.models.table import family_of

Settings = Mapping[str, Any]  # the keys that a file or a command line sets

MAX_EPOCHS = 100_000
MAX_BATCH = 65_536
SMALL_SET_IMAGES = 2000
FINE_TUNE_EPOCHS, FINE_TUNE_MAX_EPOCHS = 30, 600
FINE_TUNE_MIN_IMAGES = 2400  # a tiny set gets more epochs, so that it gets enough steps

Odds = Annotated[float, Meta(ge=0, le=1)]
Rate = Annotated[float, Meta(gt=0, le=1e6)]
Amount = Annotated[float, Meta(ge=0, le=1e6)]
Epochs = Annotated[int, Meta(ge=0, le=MAX_EPOCHS)]
Interval = Annotated[int, Meta(ge=1, le=MAX_EPOCHS)]
Zoom = Annotated[float, Meta(ge=0.01, le=16)]
Units = Annotated[int, Meta(ge=1, le=256)]  # of 32 pixels
Text = Annotated[str, Meta(max_length=4096, pattern=r"^[^\x00]*$")]


class Recipe(Record, frozen=True, kw_only=True):
    # The run
    output_dir: Text = "YOLOX_outputs"
    exp_name: Text = ""
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    eval_interval: Interval | None = 10  # epochs; None validates five times a run
    print_interval: Interval | None = None  # steps between lines with the loss
    save_history_ckpt: bool = False  # keep epoch_N_ckpt.pth at every validation
    test_conf: Odds = EVAL_THRESHOLDS.conf
    nmsthre: Odds = EVAL_THRESHOLDS.iou
    logger: Literal["csv", "tensorboard"] = "csv"

    # The machine
    device_type: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    fp16: bool = False
    channels_last: bool = True
    data_num_workers: Annotated[int, Meta(ge=0, le=256)] | None = None
    cache: bool = False  # small sets are cached unasked

    # The data
    data_dir: Text | None = None
    train_ann: Text | None = None
    val_ann: Text | None = None
    test_ann: Text | None = None
    fit_anchors: bool = False

    # Sizes
    input_size: tuple[Side, Side] | None = None  # height, width in training; None is the model's own
    multiscale_range: Annotated[int, Meta(ge=0, le=64)] = 5
    random_size: tuple[Units, Units] | None = None
    trim: bool = False  # drop the part of the frame that would be padding in nearly every image
    crop: tuple[Side, Side] | None = None  # train on windows of this size, cut from the frame

    # Augmentation
    mosaic_prob: Odds = 1.0
    mosaic_scale: tuple[Zoom, Zoom] = (0.1, 2.0)
    enable_mixup: bool = True
    mixup_prob: Odds = 1.0
    mixup_scale: tuple[Zoom, Zoom] = (0.5, 1.5)
    hsv_prob: Odds = 1.0
    flip_prob: Odds = 0.5
    degrees: Annotated[float, Meta(ge=0, le=180)] = 10.0
    translate: Odds = 0.1
    shear: Annotated[float, Meta(ge=0, le=40)] = 2.0
    affine_prob: Odds = 0.0  # odds that an image outside a mosaic is zoomed, turned and shifted like one

    # Optimisation
    batch_size: Annotated[int, Meta(ge=1, le=MAX_BATCH)] = 64
    max_epoch: Interval | None = 300  # None goes by the size of the set
    epoch_factor: Annotated[int, Meta(ge=1, le=100)] = 1  # on the number that the size of the set gives
    warmup_epochs: Amount = 5
    no_aug_epochs: Epochs | None = 15  # None is the last fifth
    optimizer: Literal["sgd", "adamw"] = "sgd"
    basic_lr_per_img: Rate = 0.01 / 64
    lr: Rate | None = None  # the rate of a whole batch; wins over basic_lr_per_img
    head_lr_factor: Rate = 1.0  # for the layers whose size depends on the classes
    warmup_lr: Amount = 0.0
    min_lr_ratio: Odds = 0.05
    scheduler: Literal["yoloxwarmcos", "warmcos", "cos", "multistep"] = "yoloxwarmcos"
    milestones: tuple[Odds, ...] = (0.8, 0.9)  # shares of the run after which `multistep` multiplies by gamma
    gamma: Odds = 0.1
    momentum: Annotated[float, Meta(gt=0, lt=1)] = 0.9
    weight_decay: Odds = 5e-4
    clip_norm: Rate | None = None
    ema: bool = True
    freeze: Annotated[int, Meta(ge=0, le=10_000)] = 0  # backbone stages that stay as they are
    distill_weight: Amount = 1.0

    def __post_init__(self) -> None:
        for key in ("mosaic_scale", "mixup_scale", "random_size"):
            if (span := getattr(self, key)) and span[0] > span[1]:
                raise ValueError(f"{key} must run from low to high, not {span}")

    @property
    def folder(self) -> Path:
        return Path(self.output_dir, self.exp_name)

    @property
    def peak_lr(self) -> float:
        return self.lr or self.basic_lr_per_img * self.batch_size

    def epochs(self, images: int) -> int:
        usual = min(max(math.ceil(FINE_TUNE_MIN_IMAGES / images), FINE_TUNE_EPOCHS), FINE_TUNE_MAX_EPOCHS)
        return self.max_epoch or self.epoch_factor * usual


FINE_TUNING: Settings = {
    "optimizer": "adamw",
    "lr": 2.5e-4,  # 1e-3 adapts sooner to images unlike COCO's, but forgets much of what helps with photos
    "head_lr_factor": 30.0,
    "batch_size": 4,
    "max_epoch": None,
    "warmup_epochs": 0.5,
    "no_aug_epochs": None,
    "eval_interval": None,
    "scheduler": "warmcos",
    "multiscale_range": 0,
    "trim": True,
    "mosaic_prob": 0.5,
    "affine_prob": 0.5,
    "mosaic_scale": (0.6, 1.4),
    "enable_mixup": False,
    "degrees": 0.0,
    "shear": 0.0,
}
# From scratch, upstream's SGD needs a hundred times the steps that a small set gives it.
SMALL_SET: Settings = {
    **FINE_TUNING,
    "lr": 3e-3,
    "head_lr_factor": 1.0,
    "epoch_factor": 5,
    "warmup_epochs": 2,
    "random_size": None,
}


def run_name(manifest: Manifest) -> str:
    """A checkpoint may call its model anything, which must not become a path."""
    return re.sub(r"[^\w.-]+|^\.+", "_", manifest.model)[:100] or "model"


def make_recipe(
    manifest: Manifest, settings: Settings | None = None, *, fine_tuning: bool = False, small_set: bool = False
) -> Recipe:
    """The default recipe, changed first by the model's family and then by `settings`."""
    given = dict(settings or {})
    defaults = {"exp_name": run_name(manifest), **(FINE_TUNING if fine_tuning else {})}
    defaults |= family_of(manifest).recipe(manifest, fine_tuning)
    if small_set and "optimizer" not in defaults and not {"optimizer", "lr", "basic_lr_per_img"} & given.keys():
        defaults |= SMALL_SET
    # A default must not mask the key that the user did set.
    if "basic_lr_per_img" in given:
        defaults |= {"lr": None, "optimizer": "sgd", "head_lr_factor": 1.0}
    if "multiscale_range" in given or "input_size" in given:
        defaults["random_size"] = None
    recipe = to_recipe(defaults | given, "the recipe")
    for size in (recipe.input_size, recipe.crop):
        manifest.resized(size)
    return recipe


def to_recipe(settings: Settings, source: Path | str, other_keys: Iterable[str] = ()) -> Recipe:
    """Refuses unknown keys and impossible values. `other_keys` only help to suggest what was meant."""
    for key in settings:
        if key not in Recipe.__struct_fields__:
            near = difflib.get_close_matches(key[:100], [*Recipe.__struct_fields__, *other_keys], 1)
            hint = f"did you mean {near[0]}?" if near else "docs/training.md lists the keys"
            raise LitedetError(f"{source}: unknown key {key[:100]!r}; {hint}")
    with blame(source, "a setting is not valid", ValueError, OverflowError):
        recipe = msgspec.convert(dict(settings), Recipe, strict=False)
    for size in filter(None, (recipe.input_size, recipe.crop)):
        check_size(size)
    return recipe
