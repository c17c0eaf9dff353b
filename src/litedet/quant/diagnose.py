"""What an INT8 graph really does: which kernels run it, and where its error builds up."""

import tempfile
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from litedet.graph.io import load_graph, to_bytes
from litedet.runtime.session import open_session


def kernel_counts(model: Path | bytes, trial: np.ndarray | None = None) -> tuple[int, int]:
    """Integer and float convolutions in ONNXRuntime's optimised graph, which is run once on `trial` if given."""
    with tempfile.TemporaryDirectory() as folder:
        options = ort.SessionOptions()
        options.optimized_model_filepath = str(Path(folder, "optimised.onnx"))
        session = open_session(model, options=options)
        ops = [node.op_type for node in load_graph(Path(options.optimized_model_filepath)).graph]
    if trial is not None:
        session.run(None, {session.get_inputs()[0].name: trial})
    return ops.count("QLinearConv"), sum(op in ("Conv", "FusedConv", "NhwcFusedConv") for op in ops)


def layer_errors(exact: ir.Model, rounded: ir.Model, tensor: np.ndarray) -> dict[str, float]:
    """At each convolution's output: the error built up so far, relative to the signal (both root mean square)."""
    expected, actual = _conv_outputs(exact, tensor), _conv_outputs(rounded, tensor)
    return {
        name: float(np.linalg.norm(actual[name] - signal) / (np.linalg.norm(signal) + 1e-12))
        for name, signal in expected.items()
    }


def _conv_outputs(model: ir.Model, tensor: np.ndarray) -> dict[str, np.ndarray]:
    model = model.clone()
    convs = [node for node in model.graph if node.op_type == "Conv"]
    model.graph.outputs.clear()
    model.graph.outputs.extend(conv.outputs[0] for conv in convs)
    outputs = open_session(to_bytes(model)).run(None, {model.graph.inputs[0].name: tensor})
    return {str(conv.name): output for conv, output in zip(convs, outputs, strict=True)}
