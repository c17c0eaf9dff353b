"""One training step, and everything that it changes."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from litedet.core.errors import LitedetError
from litedet.core.manifest import Manifest
from litedet.models.checkpoint import Model
from litedet.models.family import Targets
from litedet.models.fuse import fused
from litedet.models.table import family_of
from litedet.train.batches import Batch
from litedet.train.distill import distillation_loss
from litedet.train.distributed import ALONE, Team, pick_device
from litedet.train.optimise import Average, make_optimizer
from litedet.train.recipe import Recipe


@dataclass(frozen=True)
class Guidance:
    """What conversion and quantization-aware training add to a plain run."""

    teacher: nn.Module | None = None  # returns the same raw maps, which the network learns to imitate
    use_labels: bool = True  # else only the teacher counts, as where the labels leave some classes out
    rates: Mapping[str, float] = field(default_factory=dict)  # ending of a parameter's name -> factor on its rate
    hook: Callable[[nn.Module, float], None] | None = None  # gets the live network and the share done, before each step


UNGUIDED = Guidance()


def training_device(recipe: Recipe, team: Team = ALONE) -> torch.device:
    device = pick_device(recipe.device_type, team)
    if recipe.fp16 and device.type != "cuda":
        raise LitedetError(f"--fp16 needs CUDA, and this run is on the {device.type.upper()}")
    return device


class Learner:
    """Trains a live copy of the model's network. `self.model` holds the averaged weights, which are the result."""

    def __init__(self, model: Model, recipe: Recipe, guidance: Guidance = UNGUIDED, team: Team = ALONE) -> None:
        self.recipe, self.guidance, self.device = recipe, guidance, training_device(recipe, team)
        channels_last = recipe.channels_last and self.device.type != "mps"
        self._layout = torch.channels_last if channels_last else torch.contiguous_format
        manifest, family = model.manifest.replace(weights="trained"), family_of(model.manifest)
        self.model = Model(self._placed(copy.deepcopy(model.network)).eval(), manifest)
        frozen = family.stages(manifest)[: recipe.freeze]
        self.network = self._placed(_live_copy(model.network, frozen))
        self._average = Average(self.model.network, self.network, recipe.ema, tuple(f"{name}." for name in frozen))
        self._norms = {m: m.momentum for m in self.network.modules() if isinstance(m, nn.BatchNorm2d) and m.momentum}
        self._forward = team.wrap(self.network, self.device)
        self._teacher = None if guidance.teacher is None else self._placed(fused(guidance.teacher))
        self._loss = family.loss(manifest)
        self.optimizer = make_optimizer(self.network, recipe, _rates(manifest, recipe) | dict(guidance.rates))
        self._scaler = torch.amp.GradScaler("cuda", enabled=recipe.fp16)

    def _placed(self, network: nn.Module) -> nn.Module:
        return network.to(self.device, memory_format=self._layout)  # type: ignore[call-overload]

    def step(self, batch: Batch, number: int, rate: float, share_done: float, closing: bool) -> dict[str, float]:
        """Returns the terms of the loss on the run's `number`th batch, and learns from it if they are finite."""
        if self.guidance.hook:
            self.guidance.hook(self.network, share_done)
        for norm, momentum in self._norms.items():
            # The statistics that the network came with describe other images, or none.
            norm.momentum = max(momentum, 2 / (number + 2))
        with _within_memory(batch):
            terms = self._terms(batch, closing)
            losses = torch.stack(list(terms.values()))
            values = dict(zip(terms, losses.tolist(), strict=True))
            if all(map(math.isfinite, values.values())):
                self._descend(losses.sum(), rate)
                self._average.update(number)
        return values

    def _terms(self, batch: Batch, closing: bool) -> dict[str, Tensor]:
        images = self._images(batch)
        with torch.autocast(self.device.type, torch.float16, enabled=self.recipe.fp16):
            maps = self._forward(images)
            with torch.no_grad():
                taught = None if self._teacher is None else self._teacher(images)
        maps = [raw.float() for raw in maps]
        targets = Targets(*(part.to(self.device) for part in batch.targets))
        terms = self._loss(maps, targets, closing) if self.guidance.use_labels else {}
        if taught is not None:
            terms["distill"] = self.recipe.distill_weight * distillation_loss(maps, taught, self.model.manifest)
        return terms

    def _images(self, batch: Batch) -> Tensor:
        """The frames travel as bytes and become the network's input on its device."""
        preprocess = self.model.manifest.preprocess
        frames = torch.from_numpy(batch.frames).to(self.device)
        frames = (frames.flip(3) if preprocess.color == "rgb" else frames).float()
        if any(preprocess.mean) or preprocess.scale != (1, 1, 1):
            frames.sub_(frames.new_tensor(preprocess.mean)).mul_(frames.new_tensor(preprocess.scale))
        return frames.permute(0, 3, 1, 2).contiguous(memory_format=self._layout)

    def _descend(self, loss: Tensor, rate: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["factor"]
        self._scaler.scale(loss).backward()
        if self.recipe.clip_norm:
            self._scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(
                self.network.parameters(), self.recipe.clip_norm, foreach=self.device.type != "mps"
            )
        self._scaler.step(self.optimizer)
        self._scaler.update()
        self.optimizer.zero_grad()

    def is_finite(self) -> bool:
        return all(value.isfinite().all() for value in self.model.network.state_dict().values())

    def state(self) -> dict[str, Any]:
        """What resuming needs besides `self.model`."""
        moments = self.optimizer.state_dict()["state"]
        return {"live": self.network.state_dict(), "moments": moments, "scaler": self._scaler.state_dict()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.network.load_state_dict(state["live"])
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["moments"]})
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])


@contextmanager
def _within_memory(batch: Batch) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # only CUDA's has a type of its own
        if not any(words in str(error) for words in ("out of memory", "allocate memory")):
            raise
        count, height, width, _ = batch.frames.shape
        raise LitedetError(f"out of memory on {count} images of {height}x{width}; lower -b or input_size") from error


def _rates(manifest: Manifest, recipe: Recipe) -> dict[str, float]:
    family = family_of(manifest)
    own = family.adam_rates(manifest) if recipe.optimizer == "adamw" else {}
    return own | {name: recipe.head_lr_factor * own.get(name, 1.0) for name in family.class_rows(manifest)}


def _live_copy(network: nn.Module, frozen: list[str]) -> nn.Module:
    """A copy to train. Frozen stages are fused, and normalisation that does not learn keeps its statistics too."""
    live = copy.deepcopy(network).train()
    for name in frozen:
        live.set_submodule(name, fused(live.get_submodule(name)).requires_grad_(False))
    for module in live.modules():
        if isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad:
            module.eval()
    return live
