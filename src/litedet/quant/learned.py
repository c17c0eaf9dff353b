"""The ranges that quantization-aware training learned, as a checkpoint stores them and export applies them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import onnx_ir as ir

from litedet.core.errors import LitedetError, blame
from litedet.core.manifest import Manifest, Positive, Record
from litedet.core.targets import Target, find_target
from litedet.graph.edit import Builder, operand, substitute, tidy
from litedet.graph.network import Network, cut_network, load_detector_graph
from litedet.quant import rounding
from litedet.quant.plan import Plan
from litedet.quant.scheme import Grid
from litedet.quant.topology import Topology, conv_parameters

CHECKPOINT_KEY = "quantization"


class Learned(Record, frozen=True):
    """Keyed by `stable_keys`."""

    target_name: str
    grids: dict[str, tuple[Positive, Annotated[int, msgspec.Meta(ge=0, le=255)]]]  # scale, zero point
    weight_scales: dict[str, list[Positive]]

    @staticmethod
    def of(extras: Mapping[str, Any], manifest: Manifest) -> "Learned | None":
        if CHECKPOINT_KEY not in extras:
            return None
        with blame(manifest.model, "its learned ranges are broken", msgspec.DecodeError, TypeError):
            return msgspec.json.decode(extras[CHECKPOINT_KEY], type=Learned)

    @property
    def target(self) -> Target:
        return find_target(self.target_name)

    def plan(self, network: Network) -> Plan:
        topology = Topology(network.model.graph)
        keys = stable_keys(topology)
        if set(keys.values()) != self.grids.keys():
            raise LitedetError(f"{network.manifest.model}: its learned ranges do not fit this graph")
        floats, integers = {}, {}
        for conv in topology.convs:
            weight, bias = floats[str(conv.name)] = conv_parameters(conv)
            scales = np.array(self.weight_scales[keys[str(conv.outputs[0].name)]], np.float32)
            pairs = rounding.neighbours(weight.shape, conv.attributes.get_int("group", 1))
            values = rounding.round_nearest(weight.reshape(len(weight), -1) / scales[:, None], pairs)
            integers[str(conv.name)] = rounding.IntegerWeights(
                values.astype(np.int8).reshape(weight.shape), scales, bias
            )
        return Plan({name: Grid(*self.grids[key]) for name, key in keys.items()}, floats, integers)


def stable_keys(topology: Topology) -> dict[str, str]:
    """A name for each tensor that no exporter can change: the layer before it, and the steps from there."""
    keys = {str(topology.input.name): "input"}
    for node in topology.nodes:
        is_conv = node in topology.convs
        key = (
            str(operand(node, 1).name).removesuffix(".weight")
            if is_conv
            else f"{keys[str(operand(node).name)]}>{node.op_type}"
        )
        keys[str(node.outputs[0].name)] = key
    return keys


def with_clips(path: Path, learned: Learned) -> ir.Model:
    """The float file with a Clip at each learned range, which is how TI's compiler is told of them."""
    model, manifest = load_detector_graph(path)
    network = cut_network(model, manifest, path)
    grids, rectified = learned.plan(network).grids, Topology(network.model.graph).rectified
    add, heads = Builder(model.graph, "learned"), {head.name for head in manifest.heads}
    for node in list(model.graph):
        value = node.outputs[0]
        if node.op_type in ("Conv", "Add", "Relu") and value.name in grids and value.name not in rectified:
            grid = grids[value.name]
            source = operand(node) if node.op_type == "Relu" else add.like(node)
            clipped = add("Clip", source, *grid.limits)
            substitute(value, clipped)
            # The 16-bit list names convolutions' outputs, and the prototxt names what the tail reads.
            heir = clipped if node.op_type == "Relu" or value.name in heads else source
            heir.name, heir.type, heir.shape = value.name, value.type, value.shape
    tidy(model)
    return model
