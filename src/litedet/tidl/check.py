"""Checks a model and its prototxt against TI's documented rules, without TI's tools."""

from collections.abc import Iterator
from pathlib import Path

import onnx

from litedet.core.errors import LitedetError, blame
from litedet.core.targets import SOCS, Target
from litedet.tidl import heads, settings, structure
from litedet.tidl.finding import Finding
from litedet.tidl.operators import check_operator
from litedet.tidl.schema import YoloLayer, read_prototxt
from litedet.tidl.view import STANDARD_DOMAINS, GraphView, label

__all__ = ["Finding", "check_model"]

# What onnx and the rules raise on nodes whose attributes or constants contradict their operator.
_MALFORMED = (
    onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, TypeError, LookupError,
    ZeroDivisionError,
)  # fmt: skip


def check_model(
    model: Path, prototxt: Path | None, target: Target, release: str = structure.DEFAULT_RELEASE
) -> list[Finding]:
    """Everything that breaks a rule on this SoC and TIDL release, the blocking findings first."""
    if not target.is_ti:
        raise LitedetError(f"target {target.name} has no TIDL rules; choose from {', '.join(s.name for s in SOCS)}")
    limits = structure.find_release(release)
    with blame(model, "not a well-formed ONNX graph", *_MALFORMED):
        graph = GraphView(model)
        _require_connected(graph)
        layer, findings = _read_layer(prototxt, graph) if prototxt else (None, list(_check_no_prototxt(graph)))
        backbone = _backbone(graph, layer, has_tail=bool(prototxt or findings))
        _require_valid_nodes(graph, backbone)
        findings += structure.check_versions(graph, limits)
        findings += structure.check_names(graph)
        findings += _check_backbone(graph, backbone, target)
        if layer is not None:
            findings += _check_layer(layer, graph)
    return sorted(findings, key=lambda finding: not finding.blocking)


def _require_connected(graph: GraphView) -> None:
    known = {"", *graph.producers, *graph.constants, *(value.name for value in graph.inputs)}
    for name in (*(name for node in graph.nodes for name in node.input), *(value.name for value in graph.outputs)):
        if name not in known:
            raise ValueError(f"nothing writes the tensor {name!r}")


def _require_valid_nodes(graph: GraphView, nodes: list[onnx.NodeProto]) -> None:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, dict.fromkeys(STANDARD_DOMAINS, graph.opset)
    for node in nodes:
        plain = not any(a.HasField("g") or a.HasField("t") for a in node.attribute)  # these need the outer graph
        if plain and not node.domain and onnx.defs.has(node.op_type, graph.opset):
            onnx.checker.check_node(node, context)


def _read_layer(prototxt: Path, graph: GraphView) -> tuple[YoloLayer | None, list[Finding]]:
    """The prototxt's YOLO layer, unless it is too incomplete or too foreign to check any further."""
    layers, unknown = read_prototxt(prototxt)
    if len(layers) != 1:
        message = f"it has {len(layers)} tidl_yolo blocks, and a YOLO model needs one"
        return None, [Finding(prototxt.name, "yolo-block", message, settings.REWRITE)]
    findings = [*settings.missing_fields(layers[0]), *heads.missing_heads(layers[0], graph)]
    layer = None if findings else layers[0]
    if unknown:
        message = f"fields outside TI's published YOLO schema are not checked ({unknown.rstrip('.')})"
        fix = "check the spelling, as a field that the compiler does not know aborts it"
        findings.append(Finding(prototxt.name, "unknown-field", message, fix, blocking=False))
    return layer, findings


def _check_no_prototxt(graph: GraphView) -> Iterator[Finding]:
    for node in graph.nodes:
        if node.op_type == "NonMaxSuppression":
            message = "decoding and NMS stay on the Arm core unless a prototxt replaces them"
            yield Finding(label(node), "no-prototxt", message, "pass --prototxt, or make one with `litedet prototxt`")
            return


def _backbone(graph: GraphView, layer: YoloLayer | None, has_tail: bool) -> list[onnx.NodeProto]:
    """The nodes that must run on the accelerator. The compiler drops the tail unchecked."""
    if layer is not None:
        return graph.ancestors(level.input for level in layer.yolo_param)
    if has_tail:  # its start is unknown, but every convolution lies before it
        return graph.ancestors(node.output[0] for node in graph.nodes if node.op_type == "Conv")
    return graph.ancestors(value.name for value in graph.outputs)


def _check_backbone(graph: GraphView, backbone: list[onnx.NodeProto], target: Target) -> Iterator[Finding]:
    yield from structure.check_shapes(graph, backbone)
    yield from structure.check_size(backbone)
    yield from structure.check_quantizers(graph, backbone, target)
    yield from structure.check_activations(backbone, target)
    for node in backbone:
        yield from check_operator(node, graph, target)


def _check_layer(layer: YoloLayer, graph: GraphView) -> Iterator[Finding]:
    yield from settings.check_values(layer)
    yield from settings.check_code_type(layer, graph)
    yield from heads.check_heads(layer, graph)
    yield from heads.check_cut(layer, graph)
    yield from settings.check_outputs(layer, graph)
    yield from settings.check_thresholds(layer, graph)
