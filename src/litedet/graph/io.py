"""ONNX files in and out. Protobuf stays at this edge."""

from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from litedet.core.errors import LitedetError, blame
from litedet.core.files import require_file, write_bytes

MAX_ONNX_BYTES = 2**31 - 1  # protobuf's own limit


def load_graph(path: Path) -> ir.Model:
    require_file(path, MAX_ONNX_BYTES)
    with blame(path, "not a whole ONNX model", DecodeError, ValueError, onnx.checker.ValidationError):
        proto = onnx.load(path, format="protobuf")
        if not proto.graph.node or not proto.opset_import:
            raise LitedetError(f"{path}: not a whole ONNX model (it has no graph)")
        return ir.from_proto(proto)


def to_bytes(model: ir.Model) -> bytes:
    return ir.to_proto(model).SerializeToString()


def save_graph(model: ir.Model, path: Path) -> None:
    write_bytes(path, to_bytes(model))


def set_opset(model: ir.Model, opset: int) -> ir.Model:
    """The model converted up to `opset`, if it is older."""
    if model.opset_imports[""] >= opset:
        return model
    with blame("the graph", f"cannot be converted to opset {opset}", RuntimeError, onnx.version_converter.ConvertError):
        converted = ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), opset))
    converted.ir_version = max(model.ir_version, lowest_ir_version(opset))
    return converted


def lowest_ir_version(opset: int) -> int:
    return onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
