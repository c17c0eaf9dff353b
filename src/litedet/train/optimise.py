"""The optimiser, its schedule and the running average of the weights."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import nn

from litedet.train.recipe import Recipe

MAX_RESCALING = 50  # a dead kernel stays small
MAX_DECAY = 0.9998
AVERAGED_SHARE = 1 / 6  # the average looks back over about this share of the steps so far


def make_optimizer(network: nn.Module, recipe: Recipe, rates: Mapping[str, float]) -> torch.optim.Optimizer:
    """`rates` multiplies the rate of the parameters whose names end in its keys. Only kernels decay."""
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            factor = next((factor for ending, factor in rates.items() if name.endswith(ending)), 1.0)
            groups.setdefault((factor, recipe.weight_decay if parameter.ndim > 1 else 0.0), []).append(parameter)
    options = [{"params": group, "factor": factor, "weight_decay": decay} for (factor, decay), group in groups.items()]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(options, recipe.peak_lr, recipe.momentum, nesterov=True, foreach=True)
    return torch.optim.AdamW(options, recipe.peak_lr, (recipe.momentum, 0.99), fused=True)


@torch.no_grad()
def normalise_kernels(network: nn.Module) -> None:
    """Scales every kernel that is followed by normalisation to length 1, without changing any output.

    Adam's steps have one size whatever the size of the weights, which differs a hundredfold between checkpoints and
    layers. After this, one learning rate means the same for all of them.
    """
    for unit in network.modules():
        conv, norm = getattr(unit, "conv", None), getattr(unit, "bn", None)
        if isinstance(conv, nn.Conv2d) and conv.bias is None and isinstance(norm, nn.BatchNorm2d):
            assert norm.running_mean is not None and norm.running_var is not None
            factors = conv.weight.flatten(1).norm(dim=1).reciprocal().clamp(1 / MAX_RESCALING, MAX_RESCALING)
            deviations = (norm.running_var + norm.eps).sqrt() * factors
            conv.weight.mul_(factors[:, None, None, None])
            norm.running_mean *= factors
            norm.running_var *= factors**2
            norm.weight.mul_((norm.running_var + norm.eps).sqrt() / deviations)


@dataclass(frozen=True)
class Schedule:
    """A run's length and phases, in epochs."""

    recipe: Recipe
    epochs: int

    @property
    def closing_epochs(self) -> int:
        """A run too short for the recipe's phases still spends most of its time between them."""
        wanted = self.recipe.no_aug_epochs
        if wanted is not None and (wanted < self.epochs or self.recipe.mosaic_prob == 0):
            return min(wanted, self.epochs)
        return round(self.epochs / 5)

    def is_closing(self, epoch: int) -> bool:
        return epoch >= self.epochs - self.closing_epochs

    def validates_after(self, epoch: int) -> bool:
        return (epoch + 1) % (self.recipe.eval_interval or math.ceil(self.epochs / 5)) == 0 or epoch + 1 == self.epochs

    def rate(self, elapsed: float) -> float:
        """The learning rate after `elapsed` epochs."""
        recipe, peak = self.recipe, self.recipe.peak_lr
        warmup = 0 if recipe.scheduler == "cos" else min(recipe.warmup_epochs, self.epochs / 4)
        if elapsed < warmup:
            power = 2 if recipe.scheduler == "yoloxwarmcos" else 1
            return recipe.warmup_lr + (peak - recipe.warmup_lr) * (elapsed / warmup) ** power
        if recipe.scheduler == "multistep":
            return peak * recipe.gamma ** sum(elapsed > share * self.epochs for share in recipe.milestones)
        end = self.epochs - (self.closing_epochs if recipe.scheduler == "yoloxwarmcos" else 0)
        cosine = (1 + math.cos(math.pi * (elapsed - warmup) / (end - warmup))) / 2 if elapsed < end else 0
        return peak * (recipe.min_lr_ratio + (1 - recipe.min_lr_ratio) * cosine)


class Average:
    """Keeps `target` at a moving average of `source`'s weights, or at their latest values when not `enabled`."""

    def __init__(self, target: nn.Module, source: nn.Module, enabled: bool, frozen: tuple[str, ...] = ()) -> None:
        old, new = target.state_dict(), source.state_dict()
        names = [name for name in new if not name.startswith(frozen)]
        self._old, self._new = ([state[n] for n in names if new[n].is_floating_point()] for state in (old, new))
        self._counters = [(old[name], new[name]) for name in names if not new[name].is_floating_point()]
        self._enabled = enabled

    def update(self, step: int) -> None:
        decay = min(1 - 1 / (1 + AVERAGED_SHARE * step), MAX_DECAY) if self._enabled else 0.0
        torch._foreach_lerp_(self._old, self._new, 1 - decay)
        for old, new in self._counters:
            old.copy_(new)
