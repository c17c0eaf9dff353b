import numpy as np
import pytest
from onnx import TensorProto
from onnx.numpy_helper import from_array
from tidl.tidl_graphs import Net, findings_for, only

X = "images"
NONE = np.zeros(0, np.float32)
TORCH_RESIZE = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def resize(net, scales=(1.0, 1.0, 2.0, 2.0), **attributes):
    return net("Resize", X, NONE, scales, **TORCH_RESIZE | attributes)


def pool(net, kernel, stride, op="MaxPool", **attributes):
    return net(op, X, kernel_shape=[kernel] * 2, strides=[stride] * 2, **attributes)


def computed(net, value):
    """The same values, but not stored in the file."""
    return net("Add", value, np.zeros_like(value))


def batch_norm(net, **options):
    return net("BatchNormalization", X, *[np.ones(3)] * 4, **options)


BROKEN = {
    "computed weights": ("conv-weights", lambda n: n("Conv", X, computed(n, np.ones((4, 3, 1, 1))))),
    "unequal strides": ("conv-stride", lambda n: n.conv(X, 3, 4, (3, 3), strides=[1, 2])),
    "9x9 at stride 2": ("conv-kernel", lambda n: n.conv(X, 3, 4, (9, 9), 2)),
    "7x7 at stride 4": ("conv-kernel", lambda n: n.conv(X, 3, 4, (7, 7), 4)),
    "depthwise 9x9": ("conv-depthwise", lambda n: n.conv(X, 1, 3, (9, 9), group=3)),
    "depthwise at stride 3": ("conv-depthwise", lambda n: n.conv(X, 1, 3, (5, 5), 3, group=3)),
    "padding beyond the width": ("conv-padding", lambda n: n.conv(X, 3, 4, (3, 3), pads=[0, 97, 0, 0])),
    "5x5 pool": ("pool-kernel", lambda n: pool(n, 5, 1)),
    "2x2 pool at stride 1": ("pool-kernel", lambda n: pool(n, 2, 1)),
    "average pool at stride 3": ("pool-kernel", lambda n: pool(n, 3, 3, "AveragePool")),
    "large global pool": ("pool-kernel", lambda n: n("GlobalAveragePool", X)),
    "dilated pool": ("pool-dilation", lambda n: pool(n, 3, 1, dilations=[2, 2])),
    "pool with indices": ("pool-outputs", lambda n: pool(n, 3, 1, more=["indices"])),
    "resize by 3": ("resize-scale", lambda n: resize(n, (1.0, 1.0, 3.0, 3.0))),
    "shrinking": ("resize-scale", lambda n: resize(n, (1.0, 1.0, 0.5, 0.5))),
    "uneven resize": ("resize-scale", lambda n: resize(n, (1.0, 1.0, 4.0, 2.0))),
    "resized channels": ("resize-scale", lambda n: resize(n, (1.0, 2.0, 2.0, 2.0))),
    "ONNX's default resize": ("resize-mode", lambda n: n("Resize", X, NONE, [1.0, 1.0, 2.0, 2.0])),
    "asymmetric linear": ("resize-mode", lambda n: resize(n, mode="linear")),
    "aligned corners": ("resize-mode", lambda n: resize(n, coordinate_transformation_mode="align_corners")),
    "exclude_outside": ("resize-mode", lambda n: resize(n, exclude_outside=1)),
    "strided slice": ("slice-step", lambda n: n("Slice", X, [0], [64], [2], [2])),
    "5-D slice": ("slice-shape", lambda n: n("Slice", n("Reshape", X, [1, 3, 2, 32, 96]), [0], [1], [2])),
    "split of a batch": ("slice-shape", lambda n: n("Split", n("Reshape", X, [3, 1, 64, 96]), axis=2, more=["b"])),
    "batch concat": ("concat-axis", lambda n: n("Concat", X, X, axis=0)),
    "batch concat, counted from the end": ("concat-axis", lambda n: n("Concat", X, X, axis=-4)),
    "three addends": ("elementwise", lambda n: n("Sum", X, X, X)),
    "7-D": ("rank", lambda n: n("Relu", n("Reshape", X, [1, 3, 2, 2, 2, 8, 96]))),
    "clip above zero": ("clip-range", lambda n: n("Clip", X, 1.0, 6.0)),
    "clip up to zero": ("clip-range", lambda n: n("Clip", X, -1.0, 0.0)),
    "computed clip": ("clip-range", lambda n: n("Clip", X, 0.0, computed(n, np.array(6.0)))),
    "computed statistics": ("batchnorm", lambda n: n("BatchNormalization", X, *[computed(n, np.ones(3))] * 4)),
    "reflecting pad": ("pad", lambda n: n("Pad", X, [0, 0, 1, 1] * 2, mode="reflect")),
    "grey pad": ("pad", lambda n: n("Pad", X, [0, 0, 1, 1] * 2, 114.0)),
    "padded channels": ("pad", lambda n: n("Pad", X, [0, 1, 0, 0] * 2)),
    "inner cast": ("cast", lambda n: n("Relu", n("Cast", n("Relu", X), to=TensorProto.FLOAT))),
    "identity": ("operator", lambda n: n("Identity", X)),
    "dropout": ("operator", lambda n: n("Dropout", X)),
    "softplus": ("operator", lambda n: n("Softplus", X)),
}
ALLOWED = {
    "7x7 at stride 2": lambda n: n.conv(X, 3, 4, (7, 7), 2),
    "11x11 at stride 4": lambda n: n.conv(X, 3, 4, (11, 11), 4),
    "3x3 at stride 3": lambda n: n.conv(X, 3, 4, (3, 3), 3),
    "depthwise 5x5": lambda n: n.conv(X, 1, 3, (5, 5), group=3),
    "depthwise 1x3": lambda n: n.conv(X, 1, 3, (1, 3), group=3),
    "3x3 pool": lambda n: pool(n, 3, 1),
    "2x2 pool at stride 2": lambda n: pool(n, 2, 2),
    "torch's upsampling": resize,
    "bilinear by 4": lambda n: n("Resize", X, NONE, [1.0, 1.0, 4.0, 4.0], mode="linear"),
    "resize by sizes": lambda n: n("Resize", X, NONE, NONE, [1, 3, 128, 192], **TORCH_RESIZE),
    "plain slice": lambda n: n("Slice", X, [0], [2], [1], [1]),
    "channel concat": lambda n: n("Concat", X, X, axis=1),
    "SiLU": lambda n: n("Mul", X, n("Sigmoid", X)),
    "ReLU6": lambda n: n("Clip", X, 0.0, 6.0),
    "clip with no maximum": lambda n: n("Clip", X, 0.0),
    "batch norm": batch_norm,
    "zero pad": lambda n: n("Pad", X, [0, 0, 1, 1] * 2),
    "cast of the input": lambda n: n("Relu", n("Cast", X, to=TensorProto.FLOAT)),
    "weights in a Constant node": lambda n: n("Conv", X, n("Constant", value=from_array(np.ones((4, 3, 1, 1), "f")))),
}


def check(folder, build, target="am68a", opset=11):
    net = Net(opset=opset)
    return findings_for(folder, net.model(build(net)), target=target), net


@pytest.mark.parametrize("case", BROKEN)
def test_a_node_that_breaks_one_limit_is_named(tmp_path, case):
    rule, build = BROKEN[case]
    findings, net = check(tmp_path, build)
    only(findings, rule)
    assert {finding.node for finding in findings} <= {node.name for node in net.nodes}


@pytest.mark.parametrize("case", ALLOWED)
def test_a_node_within_the_limits_passes(tmp_path, case):
    assert check(tmp_path, ALLOWED[case])[0] == []


@pytest.mark.parametrize(
    ("rule", "build"),
    [
        ("slice-bounds", lambda n: n("Slice", X, computed(n, np.array([0])), [64], [2])),
        ("resize-scale", lambda n: resize(n, computed(n, np.ones(4)))),
        ("reshape", lambda n: n("Reshape", X, computed(n, np.array([1, 3, 64, 96])))),
        ("pad", lambda n: n("Pad", X, computed(n, np.zeros(8, np.int64)))),
        ("elementwise", lambda n: n("Add", X, np.ones(5))),
        ("operator", lambda n: n("Relu", X, domain="custom")),
    ],
)
def test_nodes_whose_shapes_cannot_be_inferred(tmp_path, rule, build):
    net = Net()
    model = net.model(build(net))
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    only(findings_for(tmp_path, model), rule)


@pytest.mark.parametrize("target", ["am62a", "am67a"])
def test_the_small_socs_have_narrower_limits(tmp_path, target):
    only(check(tmp_path, ALLOWED["3x3 at stride 3"], target)[0], "conv-kernel")
    only(check(tmp_path, lambda n: n.conv(X, 3, 4, (3, 3), pads=[97, 0, 0, 0]), target)[0], "conv-padding")


def test_older_opsets_keep_settings_in_attributes(tmp_path):
    only(check(tmp_path, lambda n: n("Clip", X, min=1.0), opset=9)[0], "clip-range")
    only(check(tmp_path, lambda n: n("Pad", X, pads=[0, 0, 1, 1] * 2, value=1.0), opset=9)[0], "pad")
    assert check(tmp_path, lambda n: n("Resize", X, [1.0, 1.0, 2.0, 2.0]), opset=10)[0] == []


def test_notes_do_not_block(tmp_path):
    only(check(tmp_path, lambda n: n("Softmax", X))[0], "operator-unchecked", blocking=False)
    only(check(tmp_path, ALLOWED["SiLU"], "am62a")[0], "slow-activation", blocking=False)
