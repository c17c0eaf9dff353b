"""From a PyTorch model to the ONNX graph of its fused network."""

import io
import warnings

import onnx
import onnx_ir as ir
import onnxsim
import torch
from onnx_ir.passes import common as passes

from litedet.core.errors import LitedetError
from litedet.graph.io import lowest_ir_version
from litedet.graph.network import Network, normalise, with_batch
from litedet.models.checkpoint import Model
from litedet.models.fuse import fused

DEFAULT_OPSET = 11  # the one that every TIDL release reads
OPSETS = range(11, 21)  # NMS and GatherND came with 11; the TorchScript exporter ends at 20


def trace_network(
    model: Model, opset: int = DEFAULT_OPSET, simplify: bool = True, input_name: str = "images"
) -> Network:
    if opset not in OPSETS:
        raise LitedetError(f"opset {opset} is outside {OPSETS[0]} to {OPSETS[-1]}")
    manifest = model.manifest
    proto = _run_exporter(model, opset, input_name)
    if simplify:
        proto = onnxsim.simplify(proto)[0]
    graph = normalise(ir.from_proto(proto))
    graph.metadata_props.clear()
    passes.RemoveUnusedOpsetsPass()(graph)
    if graph.opset_imports != {"": opset}:
        raise LitedetError(f"torch {torch.__version__} wrote opsets {graph.opset_imports} where {opset} was asked for")
    graph.ir_version, graph.producer_name, graph.producer_version = lowest_ir_version(opset), "litedet", None
    return Network(with_batch(graph, 1, manifest), manifest)


def _run_exporter(model: Model, opset: int, input_name: str) -> onnx.ModelProto:
    """The TorchScript exporter, because the newer one writes opset 18 whatever it is asked for."""
    buffer, manifest = io.BytesIO(), model.manifest
    size = manifest.input_size if manifest.fixed_size else (4 * manifest.side_multiple,) * 2  # small traces sooner
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            fused(model.network).cpu().float(),
            (torch.zeros(1, 3, *size),),
            buffer,  # type: ignore[arg-type]
            input_names=[input_name],
            output_names=[head.name for head in manifest.heads],
            opset_version=opset,
            dynamo=False,
        )
    return onnx.load_model_from_string(buffer.getvalue())
