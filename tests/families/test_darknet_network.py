import numpy as np
import pytest
import torch
from families.small_networks import V1, V3, from_text, run, scrambled
from hypothesis import given
from hypothesis import strategies as st

from litedet.core.manifest import Thresholds
from litedet.models.checkpoint import untrained
from litedet.models.darknet.layers import Architecture, Connected, Convolutional, MaxPool
from litedet.models.darknet.network import Stack, WholeMapConv, class_rows
from litedet.models.darknet.pool import max_pool
from litedet.models.darknet.shapes import Shape, trace
from litedet.models.table import MODELS, build_network
from litedet.runtime.decode import cell_rows, select_detections


@given(st.integers(1, 6), st.integers(1, 4), st.integers(1, 9), st.integers(1, 9))
def test_pooling_has_darknets_windows(size, stride, height, width):
    architecture = Architecture((MaxPool(size, stride),))
    # All negative, so that padding with zeros would show.
    image = -1 - np.random.default_rng(0).random((1, 3, height, width), np.float32)
    (pooled,) = Stack(trace(architecture, (height, width)), architecture)(torch.tensor(image))
    starts = [range(-((size - 1) // 2), side - (size - 1) // 2, stride) for side in (height, width)]
    windows = [
        [image[0, :, max(y, 0) : y + size, max(x, 0) : x + size].max((1, 2)) for x in starts[1]] for y in starts[0]
    ]
    np.testing.assert_array_equal(pooled[0].permute(1, 2, 0), windows)


@pytest.mark.parametrize(("size", "stride"), [(2, 1), (2, 2), (4, 3)])
def test_pooling_passes_gradients_to_the_maxima(size, stride):
    maps = torch.arange(70.0, dtype=torch.float64).sin().view(1, 2, 5, 7).requires_grad_()
    assert torch.autograd.gradcheck(max_pool(size, stride, Shape(2, 5, 7)), maps)


def test_a_connected_layer_is_a_matrix_product_and_a_convolution():
    layer, maps = WholeMapConv(3, 5, (2, 4)), torch.randn(2, 3, 2, 4)
    expected = (maps.flatten(1) @ layer.weight.flatten(1).T + layer.bias)[:, :, None, None]
    torch.testing.assert_close(layer(maps), expected)
    torch.testing.assert_close(torch.nn.Conv2d.forward(layer, maps), expected)


def test_yolov1_reads_darknets_vector(tmp_path):
    model = untrained(from_text(tmp_path, V1))
    # Four cells: 12 class scores, 8 confidences, then 8 boxes. The second box of the top right cell finds class 2.
    vector = torch.zeros(52)
    vector[1 * 3 + 2], vector[12 + 3] = 0.9, 0.8
    vector[20 + 3 * 4 : 20 + 4 * 4] = torch.tensor([0.25, 0.5, 0.5, 0.25])
    *_, last = model.network.units()
    last.conv.load_state_dict({"weight": torch.zeros_like(last.conv.weight), "bias": vector})
    rows = cell_rows([raw.numpy() for raw in run(model.network, (64, 64))], model.manifest)[0]
    np.testing.assert_allclose(select_detections(rows, model.manifest, Thresholds()), [[32, 14, 48, 18, 0.72, 2]], 1e-6)


@pytest.mark.parametrize("text", [V3, V1], ids=["v3", "v1"])
def test_class_rows_are_those_that_move_the_class(tmp_path, text):
    model = scrambled(from_text(tmp_path, text))
    before = run(model.network, (64, 64))
    for name, rows in class_rows(model.manifest).items():
        model.network.state_dict()[name][torch.tensor(rows) == 1] += 1
    for old, new in zip(before, run(model.network, (64, 64)), strict=True):
        moved = (old != new).unflatten(1, (-1, model.manifest.row_width)).movedim(2, 0).flatten(1)
        assert moved[5 + 1].all()
        assert moved.any(1).sum() == 1


def test_yolov1_is_the_papers_network():
    manifest = MODELS["yolov1"].manifest
    architecture = Architecture.of(manifest.architecture)
    kinds = [type(layer) for layer in architecture.layers]
    assert (kinds.count(Convolutional), kinds.count(Connected)) == (24, 2)
    assert sum(isinstance(layer, Convolutional) for layer in architecture.backbone) == 20
    with torch.device("meta"):
        network = build_network(manifest)
    *_, hidden, last = network.units()
    assert (hidden.conv.weight.shape, last.conv.weight.shape) == ((4096, 1024, 7, 7), (7 * 7 * 30, 4096, 1, 1))
    assert not any(".bn." in key for key in network.state_dict())


def test_the_signal_survives_twenty_layers_without_normalisation():
    architecture = Architecture(Architecture.of(MODELS["yolov1"].manifest.architecture).backbone)
    torch.manual_seed(0)
    (features,) = run(Stack(trace(architecture, (96, 96)), architecture), (96, 96))
    assert 0.01 < (features[0] - features[1]).std() < 10
