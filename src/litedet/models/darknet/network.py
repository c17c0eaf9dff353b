"""The PyTorch network for a list of layers."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from litedet.core.manifest import Manifest
from litedet.models.darknet.describe import plan
from litedet.models.darknet.layers import (
    Architecture,
    Connected,
    Convolutional,
    Detection,
    Dropout,
    MaxPool,
    Route,
    Shortcut,
    Upsample,
    Yolo,
    sources,
)
from litedet.models.darknet.pool import max_pool
from litedet.models.darknet.shapes import Step

BN_EPSILON = 1e-6  # as in OpenCV's reader; Darknet's own builds lie on both sides of it
PRIOR_LOGIT = math.log(0.01 / 0.99)
_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "leaky": lambda: nn.LeakyReLU(0.1, inplace=True),
    "relu": lambda: nn.ReLU(inplace=True),
    "linear": nn.Identity,
    "logistic": nn.Sigmoid,
    "swish": nn.SiLU,
    "mish": nn.Mish,
}


class WholeMapConv(nn.Conv2d):
    """A connected layer, as a convolution that covers its whole input: in that form it is fused and quantized."""

    def forward(self, x: Tensor) -> Tensor:
        if torch.jit.is_tracing():
            return super().forward(x)
        # The same sums as a matrix product, which PyTorch does much more quickly. The order suits channels-last.
        rows, matrix = (tensor.permute(0, 2, 3, 1).flatten(1) for tensor in (x, self.weight))
        return functional.linear(rows, matrix, self.bias)[:, :, None, None]


class Unit(nn.Module):
    """A convolution, its batch normalisation if it has one, and its activation."""

    def __init__(self, conv: nn.Conv2d, activation: str) -> None:
        super().__init__()
        self.conv = conv
        self.bn = nn.BatchNorm2d(conv.out_channels, BN_EPSILON) if conv.bias is None else nn.Identity()
        self.act = _ACTIVATIONS[activation]()
        if conv.bias is not None and activation != "linear":
            # He's scale. With PyTorch's own, the signal dies out in a deep network that has no normalisation.
            conv.weight.detach().mul_(math.sqrt(6))
            nn.init.zeros_(conv.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(x)))


class Join(nn.Module):
    def forward(self, *maps: Tensor) -> Tensor:
        return torch.cat(maps, 1) if len(maps) > 1 else maps[0]


class Sum(nn.Module):
    def __init__(self, activation: str) -> None:
        super().__init__()
        self.act = _ACTIVATIONS[activation]()

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.act(first + second)


class Grid(nn.Module):
    """Rearranges YOLOv1's vector into a raw map, with the cell's class scores repeated for each box."""

    order: Tensor

    def __init__(self, order: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("order", torch.tensor(order), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(1)[:, self.order]


def vector_order(side: int, boxes: int, classes: int) -> np.ndarray:
    """[boxes, 5 + classes, side, side]: each value's place in Darknet's vector of classes, confidences and boxes."""
    cells = side * side
    places = np.arange(cells * (classes + 5 * boxes))
    scores, confidences, coordinates = np.split(places, [cells * classes, cells * (classes + boxes)])
    rows = [
        coordinates.reshape(cells, boxes, 4),
        confidences.reshape(cells, boxes, 1),
        scores.reshape(cells, 1, classes).repeat(boxes, axis=1),
    ]
    return np.concatenate(rows, axis=2).transpose(1, 2, 0).reshape(boxes, 5 + classes, side, side)


def _module(step: Step, boxes: int) -> nn.Module:
    layer, (inputs, height, width), outputs = step.layer, step.taken, step.given.channels
    match layer:
        case Convolutional(size=size, stride=stride, groups=groups, batch_normalize=normalise):
            conv = nn.Conv2d(inputs, outputs, size, stride, layer.margin, groups=groups, bias=not normalise)
            return Unit(conv, layer.activation)
        case Connected(batch_normalize=normalise):
            return Unit(WholeMapConv(inputs, outputs, (height, width), bias=not normalise), layer.activation)
        case MaxPool(size=size, stride=stride):
            return max_pool(size, stride, step.taken)
        case Upsample(stride=stride):
            return nn.Upsample(scale_factor=stride)
        case Dropout(probability=probability):
            return nn.Dropout(probability)
        case Route():
            return Join()
        case Shortcut(activation=activation):
            return Sum(activation)
        case Detection():
            side = step.given.height
            return Grid(vector_order(side, boxes, outputs // boxes - 5).reshape(-1, side, side))
    return nn.Identity()


class Stack(nn.Module):
    """Runs layers in order and returns the output of each head, or of the last layer where there is no head."""

    def __init__(self, steps: Sequence[Step], architecture: Architecture) -> None:
        super().__init__()
        modules, backbone = [_module(step, architecture.boxes) for step in steps], len(architecture.backbone)
        self.backbone, self.head = nn.ModuleList(modules[:backbone]), nn.ModuleList(modules[backbone:])
        self.inputs = [[index + offset for offset in sources(step.layer)] for index, step in enumerate(steps)]
        self.last_use = {source: index for index, taken in enumerate(self.inputs) for source in taken}
        heads = [index for index, step in enumerate(steps) if isinstance(step.layer, Yolo | Detection)]
        self.outputs = heads or [len(steps) - 1]

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = {-1: images}
        for index, module in enumerate([*self.backbone, *self.head]):
            maps[index] = module(*(maps[source] for source in self.inputs[index]))
            for source in {source for source in self.inputs[index] if self.last_use[source] == index}:
                del maps[source]
        return [maps[index] for index in self.outputs]

    def units(self) -> Iterator[Unit]:
        """The layers that have weights, in order."""
        return (module for module in [*self.backbone, *self.head] if isinstance(module, Unit))


def build_darknet(manifest: Manifest) -> Stack:
    network = Stack(plan(manifest), Architecture.of(manifest.architecture))
    parameters = dict(network.named_parameters())
    for name, columns in _head_columns(manifest).items():
        bias = parameters[f"{name}.bias"].detach()
        if manifest.box_coding == "yolov1":
            # Linear outputs: start each box in the middle of its cell at a quarter of the image, with scores near 0.
            parameters[f"{name}.weight"].detach().mul_(0.1)
            bias.copy_(torch.tensor(np.where(columns < 4, 0.5, 0.0)))
        else:
            bias.copy_(torch.tensor(np.where(columns < 4, 0.0, PRIOR_LOGIT)))
    return network


def backbone_stages(manifest: Manifest) -> list[str]:
    return [f"backbone.{index}" for index in range(len(Architecture.of(manifest.architecture).backbone))]


def class_rows(manifest: Manifest) -> dict[str, list[int]]:
    return {
        f"{name}.{part}": np.maximum(columns - 5, -1).tolist()
        for name, columns in _head_columns(manifest).items()
        for part in ("weight", "bias")
    }


def _head_columns(manifest: Manifest) -> dict[str, np.ndarray]:
    """For each convolution that feeds a head: which of x, y, w, h, objectness, classes each of its outputs is."""
    architecture = Architecture.of(manifest.architecture)
    ends = [(index, layer) for index, layer in enumerate(architecture.head) if isinstance(layer, Yolo | Detection)]
    row = np.arange(manifest.row_width)
    result = {}
    for (index, layer), level in zip(ends, manifest.heads, strict=True):
        if isinstance(layer, Detection):
            order = vector_order(architecture.side, architecture.boxes, len(manifest.classes))
            columns = np.empty(order.max() + 1, int)
            columns[order] = row[:, None, None]
        else:
            columns = np.tile(row, len(level.anchors))
        result[f"head.{index - 1}.conv"] = columns
    return result
