"""Training speed: TI's recipe against ours, and a whole step against the network's bare forward and backward pass.

    python benchmarks/training.py [race] [step] [--data DATASET] [--ckpt FILE] [--target AP] [--json FILE]

Both recipes run in litedet's trainer, since TI's own needs CUDA to validate. That favours TI's side, which gets our
loader and our batched loss. Times are training alone, without validation, on both sides.
"""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any, Literal

import cyclopts
import torch
from kit import BCCD, NANO

from litedet.core.files import write_json
from litedet.data.dataset import Dataset
from litedet.models.checkpoint import Model, load_checkpoint
from litedet.train.batches import Batches
from litedet.train.learner import Learner
from litedet.train.loop import Trainer
from litedet.train.recipe import Recipe, make_recipe
from litedet.train.run import open_dataset
from litedet.train.start import with_classes

# What edgeai-yolox does for nano-ti-lite, with its 300 epochs cut to 20 and its phases in step.
TI_SETTINGS = {
    "batch_size": 8,
    "max_epoch": 20,
    "warmup_epochs": 1,
    "no_aug_epochs": 5,
    "ema": False,  # upstream's average has a decay of at most 0.23 in a run this short
    "channels_last": False,
    "data_num_workers": 1,
}


def race_one(label: str, model: Model, dataset: Dataset, recipe: Recipe, target: float, whole: bool) -> dict[str, Any]:
    """Validates after every epoch, and stops at the target unless the `whole` run is wanted."""
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(model, dataset, recipe.replace(output_dir=folder, exp_name="", eval_interval=1))
        rows = []
        for row in trainer.epochs():
            rows.append({key: row[key] for key in ("epoch", "seconds", "ap")})
            print(f"{label}: epoch {row['epoch']}, {row['seconds']:.0f} s, AP {row['ap']:.1f}", flush=True)
            if row["ap"] >= target and not whole:
                break
    images = len(rows) * trainer.batches.steps * trainer.batches.batch_size
    return {
        "seconds_to_target": next((row["seconds"] for row in rows if row["ap"] >= target), None),
        "seconds": rows[-1]["seconds"],
        "best_ap": max(row["ap"] for row in rows),
        "images_per_second": images / rows[-1]["seconds"],
        "epochs": rows,
    }


def race(model: Model, dataset: Dataset, target: float, whole: bool, ti_epochs: int) -> dict[str, Any]:
    recipes = {
        "ti": make_recipe(model.manifest, TI_SETTINGS | {"max_epoch": ti_epochs}),
        "litedet": make_recipe(model.manifest, fine_tuning=True),
    }
    sides = {label: race_one(label, model, dataset, recipe, target, whole) for label, recipe in recipes.items()}
    print(f"\n| Recipe | images/s | seconds to AP {target} | best AP (seconds run) |\n|---|---|---|---|")
    for label, side in sides.items():
        reached = f"{side['seconds_to_target']:.0f}" if side["seconds_to_target"] else "not reached"
        print(
            f"| {label} | {side['images_per_second']:.1f} | {reached} | {side['best_ap']:.1f} ({side['seconds']:.0f}) |"
        )
    ours, theirs = sides["litedet"]["seconds_to_target"], sides["ti"]["seconds_to_target"]
    share = ours and ours / (theirs or sides["ti"]["seconds"])
    if share:
        print(f"litedet takes {'' if theirs else 'under '}{share:.2f} of TI's time (goal: at most 0.33)")
    return sides | {"target": target, "share_of_time": share}


def step_cost(model: Model, dataset: Dataset, batch_size: int, steps: int) -> dict[str, float]:
    """Whole steps and bare passes in turn, at a fixed square size, with every layer learning."""
    settings = {"batch_size": batch_size, "freeze": 0, "trim": False, "mosaic_prob": 1.0}
    recipe = make_recipe(model.manifest, settings, fine_tuning=True)
    batches, learner = Batches(dataset.split("train"), model.manifest, recipe), Learner(model, recipe)
    network = Learner(model, recipe).network
    images = torch.rand(batch_size, 3, *model.manifest.input_size).mul(255).to(memory_format=torch.channels_last)
    # The first epoch also fills the image cache, so it is timed too.
    stream = (batch for epoch in range(steps + 2) for batch in batches.epoch(epoch, closing=False, workers=0))
    whole, bare = [], []
    for number in range(steps + 2):
        started = time.perf_counter()
        learner.step(next(stream), number, 1e-4, 0.0, closing=False)
        between = time.perf_counter()
        torch.autograd.backward(maps := network(images), [torch.ones_like(raw) for raw in maps])
        network.zero_grad()
        whole.append(between - started)
        bare.append(time.perf_counter() - between)
    whole_ms, bare_ms = (1000 * statistics.fmean(times[2:]) for times in (whole, bare))
    ratio = whole_ms / bare_ms
    print(f"batch {batch_size}: step {whole_ms:.0f} ms, bare pass {bare_ms:.0f} ms, {ratio:.2f}x (goal: at most 1.15)")
    return {"batch_size": batch_size, "step_ms": whole_ms, "bare_ms": bare_ms, "ratio": ratio}


def main(
    *parts: Literal["race", "step"],
    data: Path = BCCD,
    ckpt: Path = NANO,
    target: float = 56.3,
    whole: bool = False,
    ti_epochs: int = 20,
    steps: int = 40,
    json: Path | None = None,
) -> None:
    """Runs the given parts, or both. --whole trains on past the target."""
    dataset = open_dataset(Recipe(data_dir=str(data)))
    model = with_classes(load_checkpoint(ckpt), dataset.classes)
    results: dict[str, Any] = {"threads": torch.get_num_threads()}
    if "step" in parts or not parts:
        results["step"] = [step_cost(model, dataset, batch_size, steps) for batch_size in (4, 8)]
    if "race" in parts or not parts:
        results["race"] = race(model, dataset, target, whole, ti_epochs)
    if json:
        write_json(json, results)


if __name__ == "__main__":
    cyclopts.run(main)
