"""A read-only index over an ONNX file. It uses plain `onnx`, since onnx-ir would double the checker's start-up."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import NodeProto, TensorProto

from litedet.core.errors import LitedetError, blame
from litedet.core.files import require_file
from litedet.core.manifest import METADATA_KEY, Manifest

MAX_MODEL_BYTES = 2**31
MAX_NODES = 100_000
STANDARD_DOMAINS = ("", "ai.onnx")
QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
_MAX_KEPT_VALUES = 1024  # rules and shape inference read only small constants
_VALUE_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data")

Shape = tuple[int | None, ...]  # None where a dimension is not fixed


class GraphView:
    def __init__(self, path: Path) -> None:
        self.model = _load_without_weights(path)
        graph = self.model.graph
        self.nodes = list(graph.node)
        self.producers = {name: node for node in self.nodes for name in node.output if name}
        self.constants = {tensor.name: tensor for tensor in graph.initializer} | dict(_constant_nodes(self.nodes))
        self.inputs = [value for value in graph.input if value.name not in self.constants]
        self.outputs = list(graph.output)
        self.opset = max((o.version for o in self.model.opset_import if o.domain in STANDARD_DOMAINS), default=0)
        self.stored_shapes = _shapes(graph)
        self.inferred_shapes = _infer_shapes(self.model)
        text = next((entry.value for entry in self.model.metadata_props if entry.key == METADATA_KEY), None)
        self.manifest = Manifest.from_json(text, path) if text else None

    def shape(self, tensor: str) -> tuple[int, ...] | None:
        """The tensor's shape where it is fixed."""
        if tensor in self.constants:
            return tuple(self.constants[tensor].dims)
        return static(self.inferred_shapes.get(tensor)) or static(self.stored_shapes.get(tensor))

    def is_constant(self, tensor: str) -> bool:
        """Stored in the file, as it is or behind quantizers."""
        for _ in QUANTIZERS:
            if tensor in self.producers and self.producers[tensor].op_type in QUANTIZERS:
                tensor = self.producers[tensor].input[0]
        return tensor in self.constants

    def value(self, tensor: str) -> np.ndarray | None:
        """A small constant's values, flat."""
        constant = self.constants.get(tensor)
        if constant is None or constant.external_data or math.prod(constant.dims) > _MAX_KEPT_VALUES:
            return None
        return onnx.numpy_helper.to_array(constant).ravel()

    def ancestors(self, tensors: Iterable[str]) -> list[NodeProto]:
        """The nodes that these tensors depend on, in file order."""
        seen: set[int] = set()
        pending = list(tensors)
        while pending:
            node = self.producers.get(pending.pop())
            if node is not None and id(node) not in seen:
                seen.add(id(node))
                pending += _reads(node)
        return [node for node in self.nodes if id(node) in seen]

    def head_sources(self, head: str) -> list[NodeProto]:
        """The nodes that compute a head's values, looking through those that only move them."""
        sources, seen, pending = [], set(), [head]
        while pending:
            tensor = pending.pop()
            if tensor in seen or tensor not in self.producers:
                continue
            seen.add(tensor)
            node = self.producers[tensor]
            if node.op_type == "Concat":
                pending += reversed(node.input)
            elif node.op_type in ("Identity", "Split", "Slice", *QUANTIZERS) or self._marks_range(node):
                pending += node.input[:1]
            else:
                sources.append(node)
        return sources

    def _marks_range(self, node: NodeProto) -> bool:
        """A Clip that lets negative values through records a trained range; one from zero is an activation."""
        low = self.value(operand(node, 1)) if node.op_type == "Clip" else None
        return low is not None and bool(low[0] < 0)


def label(node: NodeProto) -> str:
    """How a finding names a node."""
    return node.name or f"the {node.op_type} that writes {node.output[0] if node.output else 'nothing'}"


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    value = next((onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)
    return value.decode() if isinstance(value, bytes) else value


def operand(node: NodeProto, index: int) -> str:
    """The name of an optional input, empty where it is left out."""
    return node.input[index] if index < len(node.input) else ""


def static(shape: Shape | None) -> tuple[int, ...] | None:
    if shape is None or None in shape:
        return None
    return tuple(side for side in shape if side is not None)


def _load_without_weights(path: Path) -> onnx.ModelProto:
    require_file(path, MAX_MODEL_BYTES)
    with blame(path, "not a readable ONNX file", DecodeError, OSError):
        model = onnx.load(path, format="protobuf", load_external_data=False)
    if not model.graph.node or not model.graph.output:
        raise LitedetError(f"{path}: holds no ONNX graph")
    if len(model.graph.node) > MAX_NODES:
        raise LitedetError(f"{path}: has more than {MAX_NODES:,} nodes")
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) > _MAX_KEPT_VALUES:
            for field in _VALUE_FIELDS:
                tensor.ClearField(field)
    return model


def _constant_nodes(nodes: list[NodeProto]) -> Iterator[tuple[str, TensorProto]]:
    for node in nodes:
        if node.op_type == "Constant":
            value = onnx.helper.get_attribute_value(node.attribute[0])
            yield (
                node.output[0],
                value if isinstance(value, TensorProto) else onnx.numpy_helper.from_array(np.array(value)),
            )


def _reads(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for body in (a.g for a in node.attribute if a.HasField("g")):  # If and Loop read outer tensors by name
        for inner in body.node:
            yield from _reads(inner)


def _shapes(graph: onnx.GraphProto) -> dict[str, Shape]:
    return {
        value.name: tuple(dim.dim_value if dim.dim_value > 0 else None for dim in value.type.tensor_type.shape.dim)
        for value in (*graph.value_info, *graph.input, *graph.output)
        if value.type.tensor_type.HasField("shape")
    }


def _infer_shapes(model: onnx.ModelProto) -> dict[str, Shape]:
    """Shapes that follow from the inputs alone, whatever the file claims."""
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    bare.graph.ClearField("value_info")
    for output in bare.graph.output:
        output.type.tensor_type.ClearField("shape")
    return _shapes(onnx.shape_inference.infer_shapes(bare, data_prop=True).graph)
