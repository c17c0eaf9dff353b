"""The network inside a detector's graph: everything from the image to the raw heads."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common as passes

from litedet.core.classes import default_classes
from litedet.core.errors import LitedetError
from litedet.core.manifest import Manifest, anchor_free_heads
from litedet.graph.edit import (
    Builder,
    ancestors,
    array_of,
    forget_shapes,
    is_constant,
    operand,
    set_outputs,
    sole_reader,
    static_shape,
)
from litedet.graph.io import load_graph
from litedet.runtime.describe import describe, takes_frames
from litedet.runtime.session import open_session


@dataclass(frozen=True)
class Network:
    """A graph for one image whose outputs are the raw maps of `manifest.heads`."""

    model: ir.Model
    manifest: Manifest
    source_heads: tuple[str, ...] | None = None  # their names in the file that it was cut from, if it has them


def load_network(path: Path, classes: Path | None = None) -> Network:
    """The network in one of our files or in anyone's YOLOX export."""
    return cut_network(*load_detector_graph(path, classes), path)


def load_detector_graph(path: Path, classes: Path | None = None) -> tuple[ir.Model, Manifest]:
    session = open_session(path, threads=1)
    manifest = describe(session, path, classes)
    if takes_frames(session):
        raise LitedetError(f"{path}: is a fast file, whose heads are sparse; give the dense m.onnx")
    return normalise(load_graph(path)), manifest


def normalise(model: ir.Model) -> ir.Model:
    """Constants become initializers, Identity nodes go, and every node gets a name of its own."""
    passes.RemoveInitializersFromInputsPass()(model)
    passes.IdentityEliminationPass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.NameFixPass()(model)
    return model


def cut_network(model: ir.Model, manifest: Manifest, source: Path | str) -> Network:
    model = with_batch(model, 1, manifest)
    values = ir.convenience.create_value_mapping(model.graph)
    names: tuple[str, ...] | None = tuple(head.name for head in manifest.heads)
    if names and all(name in values for name in names):
        heads = [values[name] for name in names]
    else:
        known = set(values)
        heads = _find_yolox_heads(model.graph, source)
        names = tuple(str(head.name) for head in heads) if all(head.name in known for head in heads) else None
        count = static_shape(heads[0])[1] - 5
        manifest = manifest.replace(
            heads=anchor_free_heads(tuple(manifest.input_size[0] // static_shape(head)[2] for head in heads)),
            classes=manifest.classes if len(manifest.classes) == count else default_classes(count),
        )
        for head, description in zip(heads, manifest.heads, strict=True):
            head.name = description.name
    set_outputs(model, heads)
    return Network(model, manifest, names)


def with_batch(model: ir.Model, batch: int | str, manifest: Manifest) -> ir.Model:
    """A copy for this batch size (a name makes it variable), with the shape of every tensor worked out."""
    model = model.clone()
    images, shape = model.graph.inputs[0], ir.Shape([batch, 3, *manifest.input_size])
    if images.shape != shape:
        images.shape = shape
        forget_shapes(model)
        add = Builder(model.graph, "batch")
        for node in model.graph:
            if node.op_type == "Reshape" and is_constant(node.inputs[1]) and array_of(operand(node, 1))[0] == 1:
                node.replace_input_with(1, add.constant([0, *array_of(operand(node, 1))[1:]]))
    return passes.ShapeInferencePass(strict_mode=False)(model).model


def _find_yolox_heads(graph: ir.Graph, source: Path | str) -> list[ir.Value]:
    """Each level ends in three convolutions: boxes and objectness, which share their input, and classes."""
    convs = [node for node in graph if node.op_type == "Conv"]
    inner = ancestors(operand(conv) for conv in convs)
    levels: dict[int, list[ir.Node]] = defaultdict(list)
    for conv in convs:
        shape = conv.outputs[0].shape
        if conv not in inner and shape is not None and shape.is_static():
            levels[static_shape(conv.outputs[0])[2]].append(conv)
    heads = [_level_head(graph, levels[rows]) for rows in sorted(levels, reverse=True)]
    found = [head for head in heads if head is not None]
    if not found or len(found) < len(heads):
        raise LitedetError(f"{source}: does not end in YOLOX's box, objectness and class convolutions")
    return found


def _level_head(graph: ir.Graph, convs: list[ir.Node]) -> ir.Value | None:
    def role(conv: ir.Node) -> tuple[bool, int]:
        alone = sum(_unrounded(operand(other)) is _unrounded(operand(conv)) for other in convs) == 1
        return alone, -static_shape(conv.outputs[0])[1]

    parts = [_dequantized(conv.outputs[0]) for conv in sorted(convs, key=role)]
    channels = [static_shape(part)[1] for part in parts]
    if len(parts) != 3 or channels[:2] != [4, 1]:
        return None
    for reader in parts[0].consumers():
        if reader.op_type == "Concat" and list(reader.inputs) == parts:
            return reader.outputs[0]
    head = Builder(graph, "head")("Concat", *parts, axis=1)
    head.type, head.shape = parts[0].type, ir.Shape([1, sum(channels), *static_shape(parts[0])[2:]])
    return head


def _unrounded(value: ir.Value) -> ir.Value:
    while (node := value.producer()) and node.op_type in ("Min", "QuantizeLinear", "DequantizeLinear"):
        value = operand(node)
    return value


def _dequantized(value: ir.Value) -> ir.Value:
    while reader := sole_reader(value, "QuantizeLinear", "DequantizeLinear"):
        value = reader.outputs[0]
    return value
