"""What shared code needs to know about a family of detectors."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from litedet.core.manifest import Manifest


class Targets(NamedTuple):
    """The labels of a batch, padded to its fullest image."""

    boxes: Tensor  # [B, N, 4] xyxy in input pixels
    labels: Tensor  # [B, N]; -1 marks padding


# Raw maps, targets and whether training is in its last, unaugmented epochs -> named terms, whose sum is the loss.
Loss = Callable[[list[Tensor], Targets, bool], dict[str, Tensor]]


@dataclass(frozen=True)
class Family:
    """A network takes [B, 3, H, W] as `Manifest.preprocess` says and returns one raw map per `Manifest.heads`.

    Fusion folds every module that has both a `conv` and a `bn` attribute.
    """

    build: Callable[[Manifest], nn.Module]
    loss: Callable[[Manifest], Loss]
    # For each parameter whose first dimension depends on the classes: the class of each row, or -1 for shared rows.
    class_rows: Callable[[Manifest], dict[str, list[int]]]
    # A manifest whose classes, architecture, input size or anchors were just changed, with the rest made to agree.
    revise: Callable[[Manifest], Manifest] = lambda manifest: manifest
    # Recipe values that differ from the trainer's own, given whether training starts from trained weights.
    recipe: Callable[[Manifest, bool], dict[str, Any]] = lambda manifest, fine_tuning: {}
    # The backbone's modules by name, from the input on. A recipe's `freeze` counts them.
    stages: Callable[[Manifest], list[str]] = lambda manifest: ["backbone"]
    # Factors on AdamW's rate, by parameter name, for layers that its steps of one size would overwhelm.
    adam_rates: Callable[[Manifest], dict[str, float]] = lambda manifest: {}
    anchored: bool = False  # whether the heads' anchors may be fitted to a dataset
    # Writes the family's own file formats beside a run's best checkpoint.
    companions: Callable[[Path, nn.Module, Manifest], None] = lambda checkpoint, network, manifest: None
