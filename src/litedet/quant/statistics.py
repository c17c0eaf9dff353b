"""One streaming pass over the calibration images. Memory does not grow with their number."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from litedet.graph.edit import operand, static_shape
from litedet.graph.io import to_bytes
from litedet.graph.network import Network
from litedet.quant.topology import Topology
from litedet.runtime.session import open_session

PATCHES_PER_IMAGE = 160
MAX_COVARIANCE_SIDE = 2304  # wider layers average their rounding errors away, and their matrices would be huge
_PATCHES_PER_UPDATE = 1280
_IMAGES_FOR_PATCHES = 128  # the moments have settled by then


class Extremes:
    """Per channel: the lowest and highest value of all images, and of a typical one."""

    def __init__(self, channels: int) -> None:
        self.record, self._sum, self._count = np.zeros((2, channels)), np.zeros((2, channels)), 0

    def update(self, feature_map: np.ndarray) -> None:
        values = feature_map.reshape(len(feature_map), -1)
        reach = np.maximum([-values.min(axis=1), values.max(axis=1)], 0)
        self.record = np.maximum(self.record, reach)
        self._sum += reach
        self._count += 1

    def reach(self, share: float) -> np.ndarray:
        """[2, channels]: how far below and above zero to cover, `share` of the way from typical to the record."""
        typical = self._sum / self._count
        # The fewer the images, the more likely the next one sets a new record.
        return (typical + share * (self.record - typical)) * (1 + share / self._count)


class PatchMoments:
    """Mean and covariance of the patches that a convolution multiplies, by group: [G, K] and [G, K, K]."""

    def __init__(self, conv: ir.Node) -> None:
        _, per_group, *kernel = static_shape(operand(conv, 1))
        self._groups = conv.attributes.get_int("group", 1)
        self._grid = static_shape(conv.outputs[0])[2:]
        self._strides = np.array(conv.attributes.get_ints("strides", (1, 1)))
        dilations, pads = conv.attributes.get_ints("dilations", (1, 1)), conv.attributes.get_ints("pads", (0,) * 4)
        self._taps = np.indices(kernel).reshape(2, -1).T * dilations - pads[:2]
        side = per_group * len(self._taps)
        self._sum, self._count = np.zeros((self._groups, side)), 0
        self._products = np.zeros((self._groups, side, side), np.float32) if side <= MAX_COVARIANCE_SIDE else None
        self._origin = np.zeros((self._groups, side), np.float32)
        self._pending: list[np.ndarray] = []

    def update(self, feature_map: np.ndarray, spots: np.ndarray) -> None:
        """`spots` are [N, 2] positions, as shares of the height and width."""
        cells = (spots * self._grid).astype(int)
        cells = cells[: self._grid[0] * self._grid[1]]
        taps = cells[None] * self._strides + self._taps[:, None]
        inside = ((taps >= 0) & (taps < feature_map.shape[1:])).all(axis=2)
        flat = (taps[..., 0] * feature_map.shape[2] + taps[..., 1]) * inside
        patches = feature_map.reshape(len(feature_map), -1).take(flat, axis=1) * inside
        self._pending.append(patches.reshape(self._groups, -1, len(cells)))
        if len(self._pending) * PATCHES_PER_IMAGE >= _PATCHES_PER_UPDATE:
            self.flush()

    def flush(self) -> None:
        if self._pending:
            patches = np.concatenate(self._pending, axis=2)
            if not self._count:  # float32 products of values far from zero would lose their variance
                self._origin = patches.mean(axis=2)
            patches -= self._origin[..., None]
            self._pending, self._count = [], self._count + patches.shape[2]
            self._sum += patches.sum(axis=2)
            if self._products is not None:
                self._products += patches @ patches.transpose(0, 2, 1)

    @property
    def mean(self) -> np.ndarray:
        return self._origin + self._sum / self._count

    @property
    def covariance(self) -> np.ndarray | None:
        """None where the layer is too wide, or has seen too few patches to say."""
        if self._products is None or self._count < self._sum.shape[1]:
            return None
        drift = self._sum / self._count
        return self._products / self._count - drift[:, :, None] * drift[:, None, :]


@dataclass(frozen=True)
class Statistics:
    extremes: dict[str, Extremes]  # by tensor
    moments: dict[str, PatchMoments]  # by convolution; siblings share theirs


def gather_statistics(network: Network, inputs: Iterable[np.ndarray], patches: bool = True) -> Statistics:
    model = network.model.clone()
    topology = Topology(model.graph)
    model.graph.outputs.clear()
    model.graph.outputs.extend(topology.tensors[1:])
    session = open_session(to_bytes(model))
    names = [str(value.name) for value in topology.tensors]
    extremes = {str(value.name): Extremes(static_shape(value)[1]) for value in topology.tensors}

    shared: dict[tuple[str, str], PatchMoments] = {}
    moments = {}
    for conv in topology.convs if patches else ():
        key = str(operand(conv).name), str(sorted(map(str, conv.attributes.values())))
        if key not in shared:
            shared[key] = PatchMoments(conv)
        moments[str(conv.name)] = shared[key]

    random = np.random.default_rng(0)
    for count, tensor in enumerate(inputs):
        maps = dict(zip(names, [tensor, *session.run(None, {names[0]: tensor})], strict=True))
        for name, extreme in extremes.items():
            extreme.update(maps[name][0])
        spots = random.random((PATCHES_PER_IMAGE, 2))
        for (name, _), moment in shared.items() if count < _IMAGES_FOR_PATCHES else ():
            moment.update(maps[name][0], spots)
    for moment in shared.values():
        moment.flush()
    return Statistics(extremes, moments)
