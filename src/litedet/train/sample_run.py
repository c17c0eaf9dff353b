"""Training from scratch on the sample set, in minutes on a CPU."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from litedet.core.manifest import Manifest
from litedet.data.load import load_dataset
from litedet.data.sample import write_sample_set
from litedet.models.table import family_of, find_model
from litedet.models.zoo import count_cost
from litedet.train.recipe import SMALL_SET
from litedet.train.run import train

INPUT_SIDE = 320
# The parts are small, so a window teaches nearly as much as a whole frame, at a fraction of the cost.
WINDOW = (128, 128)
RECIPE = {**SMALL_SET, "batch_size": 8, "mosaic_prob": 0.0, "mosaic_scale": (0.8, 1.25)}
# A larger network gets fewer epochs, so that the run takes about as long.
EPOCH_GFLOPS = 28
MIN_EPOCHS, MAX_EPOCHS = 6, 45


@dataclass(frozen=True)
class SampleRun:
    checkpoint: Path
    data: Path  # the dataset; neither training nor the choice of checkpoint saw its `test` split
    unseen_image: Path


def train_on_sample(name: str, folder: Path) -> SampleRun:
    """Draws the set and trains the model under `folder`. A finished run is reused, and an interrupted one resumed."""
    manifest = find_model(name).manifest
    data = write_sample_set(folder / "data")
    overrides = [] if manifest.fixed_size else ["test_size", str(INPUT_SIDE)]
    settings = _settings(manifest)
    checkpoint = train(name, data, output_dir=folder / "train", settings=settings, overrides=overrides, resume=True)
    return SampleRun(checkpoint, data, load_dataset(data).split("test")[0].image)


def _settings(manifest: Manifest) -> dict[str, Any]:
    crop = None if manifest.fixed_size else WINDOW
    epochs = round(EPOCH_GFLOPS / count_cost(manifest, crop or manifest.input_size)[1])
    own = {"crop": crop, "max_epoch": min(max(epochs, MIN_EPOCHS), MAX_EPOCHS), "freeze": 0}
    return RECIPE | family_of(manifest).recipe(manifest, True) | own
