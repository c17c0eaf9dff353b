"""Rules on the file as a whole: versions, shapes, names and quantization."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from onnx import NodeProto

from litedet.core.errors import LitedetError
from litedet.core.targets import Target
from litedet.tidl.finding import Finding, some
from litedet.tidl.view import QUANTIZERS, GraphView, attribute, label, static

DEFAULT_RELEASE = "11.0"
_MIN_OPSET = 9
_MAX_NODES_PER_SUBGRAPH = 864
_TABLE_LOOKUPS = ("Sigmoid", "HardSigmoid", "Tanh", "Elu", "Softmax")


class Release(NamedTuple):
    since: tuple[int, ...]
    opset: int
    ir_version: int

    def __str__(self) -> str:
        return ".".join(map(str, self.since))


_RELEASES = (Release((8, 6), 11, 7), Release((9, 1), 18, 8), Release((10, 1), 19, 8), Release((11, 2, 16), 21, 10))


def find_release(name: str) -> Release:
    """The limits of a TIDL release, spelled as 10.1 or as TI's tag 10_01_04_00."""
    if re.fullmatch(r"[0-9]{1,2}([._][0-9]{1,2}){0,3}", name):
        version = tuple(map(int, re.split("[._]", name)))
        for release in reversed(_RELEASES):
            if version >= release.since:
                return release._replace(since=version)
    raise LitedetError(f"unknown TIDL release {name!r}; give {_RELEASES[0]} or later, such as {DEFAULT_RELEASE}")


def check_versions(graph: GraphView, release: Release) -> Iterator[Finding]:
    versions = (
        ("opset", "opset", graph.opset, "export with opset 11"),
        ("ir-version", "ir_version", graph.model.ir_version, "set model.ir_version = 7 before saving"),
    )
    for rule, field, found, fix in versions:
        first = next((known for known in _RELEASES if found <= getattr(known, field)), None)
        message = f"{field} {found} " + (f"needs TIDL {first} or later" if first else "is too new for any TIDL release")
        if found > getattr(release, field):
            yield Finding("model", rule, f"{message}; TIDL {release} reads up to {getattr(release, field)}", fix)
        elif first != _RELEASES[0]:
            yield Finding("model", rule, message, f"for an older release, {fix}", blocking=False)
    if graph.opset < _MIN_OPSET:
        yield Finding("model", "opset", f"opset {graph.opset} is older than {_MIN_OPSET}", "export with opset 11")


def check_shapes(graph: GraphView, backbone: list[NodeProto]) -> Iterator[Finding]:
    read = {name for node in backbone for name in node.input}
    for image in (value.name for value in graph.inputs if value.name in read):
        shape = graph.shape(image)
        if shape is None:
            yield Finding(image, "static-shape", "the input's shape is not fixed", "export without dynamic axes")
            return  # every later tensor would repeat this
        if len(shape) != 4 or shape[0] != 1:
            yield Finding(image, "input", f"the input is {list(shape)}, not [1, C, H, W]", "export with batch size 1")
    unknown, stale = [], []
    for node in backbone:
        for tensor in (name for name in node.output if name and not graph.is_constant(name)):
            stored = static(graph.stored_shapes.get(tensor))
            if stored is None:
                unknown.append(label(node))
            elif stored != graph.shape(tensor):
                stale.append(label(node))
    if unknown:
        fix = "save the file after onnxsim or onnx.shape_inference"
        yield Finding(some(unknown), "static-shape", "no fixed output shape is stored in the file", fix)
    if stale:
        message = "the stored output shape does not follow from the input's"
        yield Finding(some(stale), "stale-shape", message, "export again at the size that you need")


def check_names(graph: GraphView) -> Iterator[Finding]:
    """TIDL tells the backbone from the tail by node name."""
    nodes = [node for node in graph.nodes if node.op_type != "Constant"]
    fix = "give every node its own name"
    if unnamed := [label(node) for node in nodes if not node.name]:
        yield Finding(some(unnamed), "node-name", "the node has no name", fix)
    for name, count in Counter(node.name for node in nodes if node.name).items():
        if count > 1:
            yield Finding(name, "node-name", f"{count} nodes share this name", fix)


def check_size(backbone: list[NodeProto]) -> Iterator[Finding]:
    count = sum(node.op_type not in ("Constant", *QUANTIZERS) for node in backbone)
    if count > _MAX_NODES_PER_SUBGRAPH:
        message = f"its {count} nodes are split into subgraphs of at most {_MAX_NODES_PER_SUBGRAPH}"
        yield Finding("model", "node-count", message, "fuse and simplify the graph, or use a smaller model")


def check_quantizers(graph: GraphView, backbone: list[NodeProto], target: Target) -> Iterator[Finding]:
    quantizers = [node for node in backbone if node.op_type in QUANTIZERS]
    fix = "give TI's compiler the float file, which it calibrates itself"
    per_axis = [n for n in quantizers if attribute(n, "axis", 1) != 1 and graph.shape(n.input[1]) not in ((), (1,))]
    if per_axis:
        message = "TI documents Q/DQ nodes with axis 1 only"
        yield Finding(some([label(node) for node in per_axis]), "quantized", message, fix)
    elif quantizers and not target.per_channel:
        yield Finding(label(quantizers[0]), "quantized", f"TI documents no Q/DQ import for {target.name}", fix)
    elif quantizers:
        message = "a Q/DQ file needs advanced_options:prequantized_model = 1 and cannot have 16-bit layers"
        yield Finding(label(quantizers[0]), "quantized", message, fix, blocking=False)


def check_activations(backbone: list[NodeProto], target: Target) -> Iterator[Finding]:
    slow = [label(node) for node in backbone if node.op_type in _TABLE_LOOKUPS]
    if slow and target.name == "am62a":
        message = "am62a has no lookup table for this activation, so it runs slowly"
        yield Finding(some(slow), "slow-activation", message, "use ReLU, as `litedet to-lite` does", blocking=False)
