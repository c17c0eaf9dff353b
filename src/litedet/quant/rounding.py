"""Weights to int8, with each rounding error made up for by the weights not yet rounded."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

LEVELS = 127
# x86 CPUs without VNNI add two neighbouring uint8 x int8 products in 16 bits: 255 * 128 is the most that fits.
PAIR_LIMIT = 128
_DAMPING = 0.01
_BLOCK = 64


@dataclass(frozen=True)
class IntegerWeights:
    values: np.ndarray  # int8, in the shape of the float weights
    scales: np.ndarray  # one for each output channel
    bias: np.ndarray  # float

    def as_floats(self) -> tuple[np.ndarray, np.ndarray]:
        return self.values * self.scales[:, None, None, None], self.bias


def neighbours(shape: tuple[int, ...], groups: int) -> np.ndarray | None:
    """[K, 1 or 2]: the weights of a filter that the kernel may pair with each one; K stands for none.

    The kernel reads a filter by row, column and channel, two at a time. With an odd number of channels the pairs
    depend on where a row starts, so both sides count.
    """
    if shape[1] == 1 and shape[0] == groups > 1:
        return None  # depthwise kernels widen before they add
    channels, size = shape[1], int(np.prod(shape[1:]))
    order = np.arange(size).reshape(shape[1:]).transpose(1, 2, 0).ravel()
    places = np.arange(size)
    sides = np.stack([places - 1, places + 1] if channels % 2 else [places ^ 1], axis=1)
    result = np.empty_like(sides)
    result[order] = np.append(order, size)[sides]
    return result


def channel_scales(weight: np.ndarray, pairs: np.ndarray | None) -> np.ndarray:
    """The finest step of each filter at which no weight and no pair overflows."""
    filters = weight.reshape(len(weight), -1)
    scales = np.abs(filters).max(axis=1) / LEVELS
    if pairs is not None:
        sums = filters + _beside(filters, pairs[:, -1])
        scales = np.maximum(scales, np.abs(sums).max(axis=1) / PAIR_LIMIT)
    return scales


def round_nearest(steps: np.ndarray, pairs: np.ndarray | None) -> np.ndarray:
    """`steps` [O, K] are weights over their scales."""
    rounded = np.rint(steps).clip(-LEVELS, LEVELS)
    if pairs is None:
        return rounded
    excess = reduce(np.maximum, (np.abs(rounded + _beside(rounded, side)) for side in pairs.T)) - PAIR_LIMIT
    over = excess > 0
    rounded[over] -= np.sign(rounded[over]) * np.ceil(excess[over] / 2)
    return rounded


def _beside(filters: np.ndarray, side: np.ndarray) -> np.ndarray:
    return np.pad(filters, ((0, 0), (0, 1))).take(side, axis=1)


def round_compensating(steps: np.ndarray, covariance: np.ndarray, pairs: np.ndarray | None) -> np.ndarray:
    """Round `steps` [O, K] so that the layer's output, on inputs with this covariance [G, K, K], moves least.

    This is the method of GPTQ (Frantar et al., 2022), taking the inputs with most variance first.
    """
    groups, size = covariance.shape[:2]
    variances = np.einsum("gkk->gk", covariance)
    order = np.argsort(variances.mean(axis=0), kind="stable")
    damping = _DAMPING * np.abs(variances).mean(axis=1)[:, None, None] + 1e-12
    # The output error is |e L|^2 for H = L L'. Going backwards, each weight can cancel one term of that sum.
    factor = np.linalg.cholesky(covariance[:, order][:, :, order] + damping * np.eye(size))
    feedback = (factor / np.einsum("gkk->gk", factor)[:, None, :]).transpose(0, 2, 1).astype(np.float32)
    wanted = steps.reshape(groups, -1, size).transpose(0, 2, 1)[:, order].astype(np.float32)
    errors = np.zeros_like(wanted)
    rounded = np.zeros((size + 1, groups, wanted.shape[2]), np.float32)
    for stop in range(size, 0, -_BLOCK):
        start = max(stop - _BLOCK, 0)
        aims = wanted[:, start:stop] + feedback[:, start:stop, stop:] @ errors[:, stop:]
        for place in range(stop - 1, start - 1, -1):
            aim = aims[:, place - start] + (feedback[:, place, None, place:stop] @ errors[:, place:stop])[:, 0]
            value = np.rint(aim)
            if pairs is not None:
                beside = rounded[pairs[order[place]]]
                value = np.minimum(np.maximum(value, -PAIR_LIMIT - beside.min(axis=0)), PAIR_LIMIT - beside.max(axis=0))
            rounded[order[place]] = value = np.minimum(np.maximum(value, -LEVELS), LEVELS)
            errors[:, place] = wanted[:, place] - value
    return rounded[:size].reshape(size, -1).T
