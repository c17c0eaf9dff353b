"""Tiny hand-built detectors that pass every rule, for tests to break one at a time."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from litedet.core.manifest import Manifest, anchor_free_heads
from litedet.core.targets import find_target
from litedet.tidl.check import check_model
from litedet.tidl.prototxt import prototxt_text


class Net:
    def __init__(self, shape=(1, 3, 64, 96), opset=11):
        self.shape, self.opset, self.nodes, self.constants = shape, opset, [], []
        self.random = np.random.default_rng(0)

    def constant(self, value):
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype == np.float64 else value
        self.constants.append(numpy_helper.from_array(value, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def __call__(self, op, *inputs, out=None, more=(), **attributes):
        name = f"{op}_{len(self.nodes)}"
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op, inputs, [out or f"{name}_out", *more], name, **attributes))
        return self.nodes[-1].output[0]

    def conv(self, x, inputs, outputs, kernel=(1, 1), stride=1, gain=1.0, **attributes):
        weights = self.random.normal(size=(outputs, inputs, *kernel)) * gain / np.sqrt(inputs * np.prod(kernel))
        attributes = {"strides": [stride] * 2, "pads": [side // 2 for side in kernel] * 2} | attributes
        return self("Conv", x, weights, **attributes)

    def model(self, *outputs):
        images = helper.make_tensor_value_info("images", TensorProto.FLOAT, self.shape)
        values = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", [images], values, self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("custom", 1)]
        opsets = opsets[: 1 + any(node.domain for node in self.nodes)]
        return onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets, ir_version=7))


def manifest_of(classes=3, size=(64, 96)):
    names = tuple(f"class {index}" for index in range(classes))
    return Manifest(model="toy", family="yolox", classes=names, input_size=size, heads=anchor_free_heads())


def yolox(classes=3, size=(64, 96), tail="detections", sigmoid_first=False, order=(0, 1, 2), prefix="head_stride"):
    """A YOLOX in miniature. Its `detections` have the right shape and no meaning; `output` is Megvii's."""
    net = Net((1, 3, *size))
    x, levels = net("Relu", net.conv("images", 3, 8, (3, 3), 2, gain=0.01)), []
    for stride in (4, 8, 16, 32):
        x = net("Relu", net.conv(x, 8, 8, (3, 3), 2, gain=1.5))
        if stride > 4:
            boxes, kinds = (net("Relu", net.conv(x, 8, 8)) for _ in range(2))
            parts = [net.conv(boxes, 8, 4), net.conv(boxes, 8, 1, gain=3), net.conv(kinds, 8, classes, gain=3)]
            parts[1:] = [net("Sigmoid", part) if sigmoid_first else part for part in parts[1:]]
            head = net("Concat", *(parts[index] for index in order), axis=1, out=f"{prefix}{stride}")
            levels.append(net("Reshape", head, [1, 5 + classes, -1]))
    cells = net("Transpose", net("Concat", *levels, axis=2), perm=[0, 2, 1], out="output")
    if tail == "output":
        return net.model(cells)
    if tail == "dets_labels":
        labels = net("ArgMax", cells, axis=2, keepdims=0, out="labels")
        return net.model(net("Slice", cells, [0], [5], [2], out="dets"), labels)
    rows = net("Identity", net("Slice", net("Squeeze", cells, axes=[0]), [0], [6], [1]))  # unchecked, as it is tail
    return net.model(net("Identity", rows, out="detections"))


def toy_prototxt(classes=3, size=(64, 96), outputs=("detections",)):
    return prototxt_text(manifest_of(classes, size), outputs)


def findings_for(folder, model, text=None, target="am68a", **options):
    onnx.save(model, folder / "m.onnx")
    if text is not None:
        (folder / "m.prototxt").write_bytes(text.encode())
    prototxt = None if text is None else folder / "m.prototxt"
    return check_model(folder / "m.onnx", prototxt, find_target(target), **options)


def only(findings, rule, blocking=True):
    """The findings as text, after asserting that this rule alone is broken."""
    assert {(finding.rule, finding.blocking) for finding in findings} == {(rule, blocking)}, findings
    assert all(finding.node and finding.message and finding.fix for finding in findings)
    return "\n".join(map(str, findings))


def assert_same_detections(device, graph):
    """Compares two lists of outputs, in either layout and any row order, and returns the number of boxes."""
    first, second = (o[0] if len(o) == 1 else np.column_stack([o[0][0], o[1][0]]) for o in (device, graph))
    first = first[first[:, 5] >= 0]
    assert first.shape == second.shape
    if len(first):
        close = np.isclose(first[:, None], second, rtol=1e-5, atol=[1e-3] * 4 + [1e-6, 0]).all(axis=2)
        assert close.any(axis=0).all() and close.any(axis=1).all()
    return len(first)
