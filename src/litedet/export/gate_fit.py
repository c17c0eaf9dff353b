"""Fitting each gate to the model's own objectness. No labels are needed."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import onnx_ir as ir
import torch
from torch import nn

from litedet.core.manifest import Manifest
from litedet.graph.edit import Builder, array_of, operand, set_outputs, static_shape
from litedet.graph.fast import ALL_STEPS, Steps, costly_levels
from litedet.graph.gate import Gate
from litedet.graph.integer import INPUT_ZERO
from litedet.graph.io import to_bytes
from litedet.graph.network import Network
from litedet.runtime.decode import cell_rows
from litedet.runtime.images import prefetch, read_reduced
from litedet.runtime.preprocess import network_input
from litedet.runtime.session import open_session

_STEM_BYTES = 2**27  # of the photos that are held in memory, before their extra views
_HIDDEN = 16
_STEPS, _BATCH, _RATE = 500, 8, 0.02
_MISS_WEIGHT = 30.0  # a missed cell costs a detection; a needless one only time
_MISSED_SHARE = 0.002  # of confident held-out cells may lie below the level from which the margin is counted
_MARGIN = 0.75  # logits
_FEWEST_CELLS = 100  # confident held-out cells needed to set a threshold from
_UNSEEN_LEVEL_MARGIN = 2.0


@dataclass(frozen=True)
class _Level:
    """One level over many views: uint8 stems [N, H, W, C], and objectness and best score [N, H, W]."""

    zero: int  # the stems' zero point
    stems: np.ndarray
    objectness: np.ndarray
    scores: np.ndarray


def gated_levels(network: Network, steps: Steps = ALL_STEPS) -> list[int]:
    """Those worth a gate. Towers that stayed float have no integer stem for it to read."""
    levels = costly_levels(network.model, steps.gated_above)
    return [index for index, towers in levels.items() if towers.stem.dtype == ir.DataType.UINT8]


def fit_gates(
    network: Network, manifest: Manifest, levels: Sequence[int], fitting: Sequence[Path], held_out: Sequence[Path]
) -> dict[int, Gate]:
    """A gate for each of these levels, or none where the held-out images show no objects to set them by."""
    conf = manifest.thresholds.conf
    most = min(_STEM_BYTES // sum(_stem_bytes(network, level) for level in levels) + 1, 96)
    checks = _observe(network, levels, _views(held_out[:most], manifest))
    if not 0 < conf < 1 or not any((level.scores >= conf).any() for level in checks.values()):
        return {}
    gates = {}
    for index, level in _observe(network, levels, _views(fitting[:most], manifest)).items():
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            gate = _fit(level)
        gates[index] = gate.shifted(math.log(conf / (1 - conf)) - _lowest_vote(gate, checks[index], conf))
    return gates


def _stem_bytes(network: Network, level: int) -> int:
    return math.prod(static_shape(costly_levels(network.model, 0)[level].stem))


def _views(paths: Sequence[Path], manifest: Manifest) -> Iterator[np.ndarray]:
    """Each photo; a mirrored close-up of it; and, from every few, a crowded collage of small ones."""
    height, width = manifest.input_size
    random, recent = np.random.default_rng(0), []
    for photo, _ in prefetch(lambda path: read_reduced(path, (2 * height, 2 * width)), paths):
        yield network_input(photo, manifest)
        sides = np.maximum(np.array(photo.shape[:2]) * random.uniform(0.6, 1.0), 1).astype(int)
        top, left = random.integers(0, photo.shape[:2] - sides + 1)
        yield network_input(cv2.flip(photo[top : top + sides[0], left : left + sides[1]], 1), manifest)
        recent.append(cv2.resize(photo, (width // 2, height // 2), interpolation=cv2.INTER_AREA))
        if len(recent) == 4:
            yield network_input(np.vstack([np.hstack(recent[:2]), np.hstack(recent[2:])]), manifest)
            recent = recent[2:]


def _observe(network: Network, chosen: Sequence[int], inputs: Iterable[np.ndarray]) -> dict[int, _Level]:
    model = network.model.clone()
    add = Builder(model.graph, "observed")
    levels = {index: towers for index, towers in costly_levels(model, 0).items() if index in chosen}
    zeros = {index: _zero_point(towers.stem) for index, towers in levels.items()}
    set_outputs(model, [*model.graph.outputs, *(add.channels_last(towers.stem) for towers in levels.values())])
    session, heads = open_session(to_bytes(model)), len(network.manifest.heads)
    seen: dict[int, list[tuple[np.ndarray, ...]]] = {index: [] for index in levels}
    for tensor in inputs:
        outputs = session.run(None, {str(model.graph.inputs[0].name): tensor})
        for index, stem in zip(levels, outputs[heads:], strict=True):
            rows = cell_rows([outputs[index]], network.manifest).reshape(*stem.shape[1:3], -1)
            seen[index].append((stem[0].copy(), rows[..., 4].copy(), rows[..., 4] * rows[..., 5:].max(axis=2)))
    return {index: _Level(zeros[index], *map(np.stack, zip(*views, strict=True))) for index, views in seen.items()}


def _zero_point(stem: ir.Value) -> int:
    # DequantizeLinear holds its zero point in the same place as QLinearConv.
    return int(array_of(operand(stem.consumers()[0], INPUT_ZERO)))


def _fit(level: _Level) -> Gate:
    stems, targets = torch.from_numpy(level.stems).permute(0, 3, 1, 2), torch.from_numpy(level.objectness)[:, None]
    sample = stems[:: max(len(stems) // 16, 1)].float() - level.zero
    mean, deviation = sample.mean((0, 2, 3)), sample.std((0, 2, 3)) + 1
    squeeze, vote = nn.Conv2d(stems.shape[1], _HIDDEN, 1), nn.Conv2d(_HIDDEN, 1, 3, padding=1)
    optimizer = torch.optim.Adam([*squeeze.parameters(), *vote.parameters()])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _RATE, total_steps=_STEPS, pct_start=0.1)

    def squeeze_parameters() -> tuple[torch.Tensor, torch.Tensor]:
        """Standardising the input is folded into the weights, which costs nothing per cell."""
        weight = squeeze.weight / deviation[:, None, None]
        return weight, squeeze.get_parameter("bias") - weight.flatten(1) @ mean

    def hidden(batch: torch.Tensor) -> torch.Tensor:
        return nn.functional.conv2d(batch, *squeeze_parameters()).relu_()

    for _ in range(_STEPS):
        chosen = torch.randint(len(stems), (_BATCH,))
        votes = vote(hidden(stems[chosen].float().sub_(level.zero)))
        loss = nn.functional.binary_cross_entropy_with_logits(
            votes, targets[chosen], pos_weight=torch.tensor(_MISS_WEIGHT)
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        weight, bias = squeeze_parameters()
        limit = 1.5 * float(hidden(sample).max()) + 1e-6
        return Gate(
            level.zero, weight.numpy(), bias.numpy(), limit, vote.weight.detach().numpy(), float(vote.bias or 0)
        )


def _lowest_vote(gate: Gate, level: _Level, conf: float) -> float:
    """The vote from which the gate should fire, with its safety margin."""
    lows = []
    for stem, scores in zip(level.stems, level.scores, strict=True):
        hidden = np.maximum((stem.astype(np.float32) - level.zero) @ gate.squeeze[:, :, 0, 0].T + gate.squeeze_bias, 0)
        votes = nn.functional.conv2d(torch.from_numpy(hidden).permute(2, 0, 1), torch.from_numpy(gate.vote), padding=1)
        lows.append(votes[0].numpy()[scores >= conf] + gate.vote_bias)
    confident = np.concatenate(lows)
    # With the miss weight, a well-fitted gate votes about this much for a cell at the threshold.
    expected = math.log(_MISS_WEIGHT * conf / (1 - conf))
    if len(confident) < _FEWEST_CELLS:
        return min([expected, *confident.tolist()]) - _MARGIN - _UNSEEN_LEVEL_MARGIN
    return min(float(np.quantile(confident, _MISSED_SHARE)), expected) - _MARGIN
