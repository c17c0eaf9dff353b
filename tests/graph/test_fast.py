from functools import cache

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lively import frames, lively

from litedet.core.manifest import CONF_TENSOR, IMAGENET, Thresholds
from litedet.graph import kernels
from litedet.graph.edit import Builder, array_of, operand
from litedet.graph.fast import Steps, costly_levels, fast_graph, integer_network
from litedet.graph.gate import Gate
from litedet.graph.io import to_bytes
from litedet.graph.network import Network, with_batch
from litedet.models.trace import trace_network
from litedet.quant.plan import Tuning, make_plan
from litedet.quant.qdq import quantized
from litedet.quant.quantize import upgraded
from litedet.quant.statistics import gather_statistics
from litedet.runtime.decode import detect_in_maps
from litedet.runtime.preprocess import to_tensor
from litedet.runtime.session import open_session

EVERYWHERE = Steps(sparse_above=0)
KEEP_ALL = Thresholds(iou=1.0, keep=10_000)  # so that a tie cannot change which boxes remain


@cache
def dense(name, integer):
    model = lively(name.removesuffix("-legacy"))
    if name.endswith("-legacy"):
        model.manifest = model.manifest.replace(preprocess=IMAGENET)
    network = trace_network(model)
    if not integer:
        return network
    network, manifest = upgraded(network), model.manifest
    statistics = gather_statistics(
        network, (to_tensor(f[None], manifest.preprocess) for f in frames(manifest, 4)), False
    )
    return Network(quantized(network.model, make_plan(network, statistics, Tuning(0.5, 1.0))), manifest)


def random_gates(network, logits):
    random, gates = np.random.default_rng(0), {}
    for level, towers in costly_levels(network.model, 0).items():
        zero = int(array_of(operand(towers.stem.consumers()[0], 2)))
        squeeze, vote = random.normal(size=(16, 16, 1, 1)) / 100, random.normal(size=(1, 16, 3, 3)) / 16
        gates[level] = Gate(zero, squeeze, np.zeros(16), 8.0, vote - vote.mean(), logits)
    return gates


@cache
def fast(name, integer, gate_logits=None):
    network = integer_network(dense(name, integer))
    gates = {} if gate_logits is None else random_gates(network, gate_logits)
    graph = to_bytes(
        fast_graph(network, network.manifest.replace(output="detections", thresholds=KEEP_ALL), gates, EVERYWHERE)
    )
    onnx.checker.check_model(graph, full_check=True)
    return graph


def run(graph, frame, conf):
    session = open_session(graph, 1, constants={CONF_TENSOR: np.array([conf], np.float32)})
    return session.run(None, {"images": frame[None]})[0]


def contains(rows, others):
    return all(np.isclose(rows, row, rtol=1e-3, atol=1e-3).all(axis=1).any() for row in others)


@pytest.mark.parametrize(
    "variant",
    [
        ("yolox-nano-ti-lite", False),
        ("yolox-nano", False),
        ("yolox-nano-ti-lite-legacy", False),
        ("yolox-nano-ti-lite", True),
        ("yolox-nano-ti-lite", True, 50.0),
        ("yolox-nano", True, 50.0),
    ],
    ids=str,
)
@settings(max_examples=5)
@given(st.integers(0, 99), st.integers(1, 4), st.integers(1, 4), st.sampled_from([0.0, 0.1, 0.3, 0.6, 1.0]))
def test_sparse_heads_give_the_dense_detections_at_any_size(variant, seed, rows, columns, conf):
    network = dense(*variant[:2])
    manifest = network.manifest.resized((32 * rows, 32 * columns))
    frame = frames(manifest, seed % 3 + 1)[-1]
    session = open_session(to_bytes(with_batch(network.model, 1, manifest)), 1)
    maps = [raw[0] for raw in session.run(None, {"images": to_tensor(frame[None], manifest.preprocess)})]
    expected, actual = detect_in_maps(maps, manifest, KEEP_ALL.updated(conf)), run(fast(*variant), frame, conf)
    assert contains(actual, expected[expected[:, 4] > conf + 1e-4])
    assert contains(expected, actual[actual[:, 4] > conf + 1e-4])


def test_a_gate_only_removes_boxes_and_opens_as_the_threshold_falls():
    frame = frames(dense("yolox-nano-ti-lite", True).manifest, 1)[0]
    exact, gated = (fast("yolox-nano-ti-lite", True, *gate) for gate in ((), (-1.5,)))
    everything, some, lowered = run(exact, frame, 0.25), run(gated, frame, 0.25), run(gated, frame, 0.001)
    assert 0 < len(some) < len(everything)
    assert contains(everything, some)
    assert contains(lowered, everything)
    assert len(run(fast("yolox-nano-ti-lite", True, -50.0), frame, 0.25)) == 0


def test_nothing_is_converted_between_integer_kernels(tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    open_session(fast("yolox-nano-ti-lite", True, 50.0), options=options)
    nodes = onnx.load(tmp_path / "optimised.onnx").graph.node
    converted = {
        node.output[0] for node in nodes if node.op_type in ("Transpose", "QuantizeLinear", "DequantizeLinear")
    }
    assert not [node.name for node in nodes if node.op_type.startswith("QLinear") and converted & set(node.input)]
    assert not {"Conv", "QuantizeLinear", "Resize"} & {node.op_type for node in nodes}


def test_every_packing_gives_the_same_bytes():
    model, tried = integer_network(dense("yolox-nano-ti-lite", True)).model, 0
    for conv in [node for node in model.graph if node.op_type == "QLinearConv"][:6]:
        pixels = np.random.default_rng(0).integers(0, 256, tuple(operand(conv).shape), np.uint8)
        source = ir.val("x", ir.DataType.UINT8, pixels.shape)
        graph = ir.Graph([source], [], nodes=[], opset_imports={"": 13}, name="packings")
        add = Builder(graph, "test")
        graph.outputs.append(add.like(conv, source, *(array_of(x) for x in conv.inputs[1:])))
        graph.outputs.extend(kernels.packed(add, conv, source, packing) for packing in kernels.packings(conv, 8))
        plain, *others = open_session(to_bytes(ir.Model(graph, ir_version=7))).run(None, {"x": pixels})
        assert all(np.array_equal(plain, other) for other in others)
        tried += len(others)
    assert tried > 20
