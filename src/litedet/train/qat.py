"""Quantization-aware training: a short fine-tune of the fused, rounded network, distilled from the float one."""

import copy
import logging
import math
from pathlib import Path

import msgspec
import torch
from torch import nn

from litedet.core.console import track
from litedet.core.errors import LitedetError
from litedet.core.targets import find_target
from litedet.data.dataset import Dataset
from litedet.graph.network import Network
from litedet.models.checkpoint import Model, save_checkpoint
from litedet.models.trace import trace_network
from litedet.quant.calibration import calibrate, spread
from litedet.quant.learned import CHECKPOINT_KEY, Learned, stable_keys
from litedet.quant.plan import Plan
from litedet.quant.qdq import simulated
from litedet.quant.quantize import tuned_plan, upgraded
from litedet.quant.scheme import schemes_of
from litedet.quant.topology import Topology
from litedet.train import records
from litedet.train.batches import Batches
from litedet.train.folder import BEST, LATEST
from litedet.train.learner import Guidance, Learner
from litedet.train.optimise import Schedule
from litedet.train.recipe import Recipe, Settings
from litedet.train.rounded import RoundedNetwork

log = logging.getLogger(__name__)

RECIPE: Settings = {
    "lr": 0.02,
    "optimizer": "adamw",
    "weight_decay": 0.0,
    "freeze": 0,
    "max_epoch": None,
}  # lr: in steps
_IMAGES_SEEN = 800  # unless --epochs says otherwise
_CALIBRATION_IMAGES = 128
_SCALE_RATE = 0.3  # of the weights' rate


def train_qat(model: Model, dataset: Dataset, recipe: Recipe, target: str) -> Path:
    """Returns the checkpoint, with its learned ranges, that agrees best with the float model on held-out images."""
    manifest, scheme = model.manifest, schemes_of(find_target(target))[0]
    training = dataset.training_splits()[0]
    network = upgraded(trace_network(model))
    calibration = calibrate(network, [sample.image for sample in spread(training, _CALIBRATION_IMAGES)])
    start = RoundedNetwork(network, tuned_plan(network, calibration.statistics, calibration.probe, scheme), scheme)
    guidance = Guidance(teacher=model.network, use_labels=False, rates={"log_stretch": _SCALE_RATE})
    learner = Learner(Model(start, manifest), recipe, guidance)
    batches = Batches([sample for sample in training if sample.image not in calibration.held_out], manifest, recipe)
    schedule = Schedule(recipe, recipe.max_epoch or math.ceil(_IMAGES_SEEN / len(training)))
    history: list[records.Row] = []
    for epoch in range(schedule.epochs + 1):
        if epoch:
            _train_epoch(learner, batches, schedule, epoch - 1)
        assert isinstance(learner.model.network, RoundedNetwork)
        plan = learner.model.network.plan()
        difference = calibration.check.difference(simulated(network.model, plan))
        log.info(
            "epoch %d/%d  score error %.4f  box error %.4f",
            epoch,
            schedule.epochs,
            difference.score_error,
            difference.box_error,
        )
        best = all(difference.total < row["error"] for row in history)
        history.append({"epoch": epoch, "error": difference.total, "score_error": difference.score_error})
        for name in (BEST, LATEST) if best else (LATEST,):
            save_checkpoint(recipe.folder / name, _as_checkpoint(model, network, plan, target))
        records.write_metrics(recipe.folder / "metrics.csv", history)
    log.info("Best checkpoint, for %s (%s): %s", target, scheme, recipe.folder / BEST)
    return recipe.folder / BEST


def _train_epoch(learner: Learner, batches: Batches, schedule: Schedule, epoch: int) -> None:
    closing = schedule.is_closing(epoch)
    for step, batch in enumerate(track(batches.epoch(epoch, closing, 0), f"epoch {epoch + 1}", batches.steps)):
        elapsed = epoch + (step + 1) / batches.steps
        terms = learner.step(
            batch, epoch * batches.steps + step, schedule.rate(elapsed), elapsed / schedule.epochs, closing
        )
        if not math.isfinite(terms["distill"]):
            raise LitedetError(f"training diverged in epoch {epoch + 1}; lower lr. The best checkpoint so far is kept")


@torch.no_grad()
def _as_checkpoint(source: Model, network: Network, plan: Plan, target: str) -> Model:
    """The usual architecture, with weights on their grids and normalisation that only adds the bias."""
    result, topology = copy.deepcopy(source.network), Topology(network.model.graph)
    keys, scales = stable_keys(topology), {}
    for node in topology.convs:
        path, weights = keys[str(node.outputs[0].name)], plan.integers[str(node.name)]
        scales[path] = weights.scales.tolist()
        weight, bias = map(torch.from_numpy, weights.as_floats())
        result.get_parameter(f"{path}.weight").copy_(weight)
        norm = getattr(result.get_submodule(path.rpartition(".")[0]), "bn", None)
        if isinstance(norm, nn.BatchNorm2d):
            norm.reset_running_stats()
            norm.weight.fill_(math.sqrt(1 + norm.eps))
            norm.bias.copy_(bias)
        else:
            result.get_parameter(f"{path}.bias").copy_(bias)
    grids = {keys[name]: (grid.scale, grid.zero_point) for name, grid in plan.grids.items()}
    learned = Learned(find_target(target).name, grids, scales)
    return Model(result, source.manifest, {CHECKPOINT_KEY: msgspec.json.encode(learned).decode()})
