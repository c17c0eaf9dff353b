"""Darknet's max pool. It pads by size - 1 in all, so an even window pads the far edges more than the near ones."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from litedet.models.darknet.shapes import Shape


def max_pool(size: int, stride: int, taken: Shape) -> nn.Module:
    reaches_far_edge = any((side - 1) % stride == 0 for side in (taken.height, taken.width))
    if size % 2 or not reaches_far_edge:
        return nn.MaxPool2d(size, stride, (size - 1) // 2)
    return LopsidedPool(size, stride)


class LopsidedPool(nn.Module):
    def __init__(self, size: int, stride: int) -> None:
        super().__init__()
        self.size, self.stride = size, stride

    def forward(self, x: Tensor) -> Tensor:
        return _Lopsided.apply(x, self.size, self.stride)


class _Lopsided(torch.autograd.Function):
    """PyTorch pads both edges alike and ONNX need not, so this says how to export as a single MaxPool."""

    @staticmethod
    def forward(context: Any, x: Tensor, size: int, stride: int) -> Tensor:
        every_window = max_pool2d(x, size, 1, size // 2, return_indices=True)
        maxima, context.places = (part[..., 1::stride, 1::stride] for part in every_window)
        context.shape = x.shape
        return maxima.clone()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        sums = gradients[0].new_zeros(context.shape)
        sums.flatten(2).scatter_add_(2, context.places.flatten(2), gradients[0].flatten(2))
        return sums, None, None

    @staticmethod
    def symbolic(graph: Any, x: Any, size: int, stride: int) -> Any:
        pads = [size // 2 - 1] * 2 + [size // 2] * 2
        return graph.op("MaxPool", x, kernel_shape_i=[size, size], strides_i=[stride, stride], pads_i=pads)
