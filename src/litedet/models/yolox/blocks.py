"""YOLOX's building blocks. Attribute names are those of upstream checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": lambda: nn.ReLU(inplace=True),
    "silu": lambda: nn.SiLU(inplace=True),
    "lrelu": lambda: nn.LeakyReLU(0.1, inplace=True),
    "linear": nn.Identity,
}


class ConvUnit(nn.Module):
    """Convolution, batch normalisation, activation."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, act: str, groups: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        self.bn: nn.Module = nn.BatchNorm2d(outputs, eps=1e-3, momentum=0.03)
        self.act = ACTIVATIONS[act]()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(x)))


def named_chain(**layers: nn.Module) -> nn.Sequential:
    chain = nn.Sequential()
    for name, layer in layers.items():
        chain.add_module(name, layer)
    return chain


@dataclass(frozen=True)
class Layers:
    """Makes convolutions in one network's style."""

    act: str
    depthwise: bool = False

    def dense(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> ConvUnit:
        return ConvUnit(inputs, outputs, kernel, stride, self.act)

    def spatial(self, inputs: int, outputs: int, stride: int = 1) -> nn.Module:
        """A 3x3 convolution, separable in depthwise networks."""
        if not self.depthwise:
            return self.dense(inputs, outputs, 3, stride)
        return named_chain(
            dconv=ConvUnit(inputs, inputs, 3, stride, self.act, inputs), pconv=self.dense(inputs, outputs)
        )


class Residual(nn.Sequential):
    def __init__(self, **layers: nn.Module) -> None:
        super().__init__()
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) + input


class CspStage(nn.Module):
    """Half of the channels pass through bottlenecks, half go around them."""

    def __init__(self, make: Layers, inputs: int, outputs: int, repeats: int, shortcut: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.conv1 = make.dense(inputs, half)
        self.conv2 = make.dense(inputs, half)
        self.conv3 = make.dense(2 * half, outputs)
        block = Residual if shortcut else named_chain
        self.m = nn.Sequential(
            *(block(conv1=make.dense(half, half), conv2=make.spatial(half, half)) for _ in range(repeats))
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.conv3(torch.cat([self.m(self.conv1(x)), self.conv2(x)], 1))


class Spp(nn.Module):
    """Max-pools of 5, 9 and 13. Cascaded, they are every second step of one chain of six 3x3 pools."""

    def __init__(self, make: Layers, inputs: int, outputs: int, cascaded: bool) -> None:
        super().__init__()
        self.conv1 = make.dense(inputs, inputs // 2)
        self.conv2 = make.dense(inputs // 2 * 4, outputs)
        self.cascaded = cascaded

    def forward(self, x: Tensor) -> Tensor:
        scales = [self.conv1(x)]
        for kernel in (5, 9, 13):
            scales.append(_pool(_pool(scales[-1], 3), 3) if self.cascaded else _pool(scales[0], kernel))
        return self.conv2(torch.cat(scales, 1))


def _pool(x: Tensor, kernel: int) -> Tensor:
    return nn.functional.max_pool2d(x, kernel, 1, kernel // 2)


class Focus(nn.Module):
    """Megvii's stem: each 2x2 block of pixels becomes 12 channels, column by column."""

    def __init__(self, make: Layers, outputs: int) -> None:
        super().__init__()
        self.conv = make.dense(12, outputs, 3)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(torch.cat([x[..., row::2, column::2] for column in (0, 1) for row in (0, 1)], 1))
