"""Training from scratch on the sample set, in minutes on a CPU."""

from dataclasses import dataclass
from pathlib import Path

from litedet.data.load import load_dataset
from litedet.data.sample import write_sample_set
from litedet.models.table import find_model
from litedet.train.recipe import FINE_TUNING
from litedet.train.run import train

INPUT_SIDE = 320
# Most of an image is bench, and a part is small, so windows teach as much as whole frames at a fraction of the cost.
RECIPE = {
    **FINE_TUNING,
    "lr": 4e-3,
    "head_lr_factor": 1.0,
    "batch_size": 12,
    "max_epoch": 60,
    "warmup_epochs": 2,
    "crop": (128, 128),
    "mosaic_prob": 0.0,
    "affine_prob": 0.5,
    "mosaic_scale": (0.8, 1.25),
    "random_size": None,
    "eval_interval": 10,
}


@dataclass(frozen=True)
class SampleRun:
    checkpoint: Path
    data: Path  # the dataset; training and the choice of checkpoint never saw its `test` split
    unseen_image: Path


def train_on_sample(name: str, folder: Path) -> SampleRun:
    """Draws the set and trains the model under `folder`. A finished run is reused, and an interrupted one resumed."""
    manifest = find_model(name).manifest
    data = write_sample_set(folder / "data")
    overrides = [] if manifest.fixed_size else ["test_size", str(INPUT_SIDE)]
    settings = {**RECIPE, "crop": None} if manifest.fixed_size else RECIPE
    checkpoint = train(name, data, output_dir=folder / "train", settings=settings, overrides=overrides, resume=True)
    return SampleRun(checkpoint, data, load_dataset(data).split("test")[0].image)
