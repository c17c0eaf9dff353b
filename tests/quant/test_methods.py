import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lively import frames, lively

from litedet.graph.io import to_bytes
from litedet.models.trace import trace_network
from litedet.quant import rounding
from litedet.quant.budget import fewest
from litedet.quant.compare import answers
from litedet.quant.diagnose import kernel_counts
from litedet.quant.plan import Tuning, make_plan
from litedet.quant.qdq import quantized
from litedet.quant.quantize import upgraded
from litedet.quant.scheme import Scheme
from litedet.quant.simulate import COMPILER
from litedet.quant.statistics import PatchMoments, gather_statistics
from litedet.runtime.preprocess import to_tensor


def calibrated(name, **architecture):
    network = upgraded(trace_network(lively(name, **architecture)))
    inputs = (to_tensor(frame[None], network.manifest.preprocess) for frame in frames(network.manifest, 8))
    return network, gather_statistics(network, inputs)


@pytest.fixture(scope="module")
def relu():
    return calibrated("yolox-nano-ti-lite")


def correlated_layer(seed, channels, kernel):
    random, size = np.random.default_rng(seed), channels * kernel**2
    weight = random.normal(0.5, 1, (6, channels, kernel, kernel)).astype(np.float32)
    patches = random.normal(size=(400, 3)) @ random.normal(size=(3, size)) + 0.2 * random.normal(size=(400, size))
    pairs = rounding.neighbours(weight.shape, 1)
    steps = weight.reshape(6, -1) / rounding.channel_scales(weight, pairs)[:, None]
    return weight.shape, steps, pairs, patches


@given(st.integers(0, 99), st.integers(1, 9), st.sampled_from([1, 3]), st.floats(1, 1.5))
def test_no_pair_of_products_can_saturate_16_bits(seed, channels, kernel, overshoot):
    shape, steps, pairs, patches = correlated_layer(seed, channels, kernel)
    covariance = np.atleast_2d(np.cov(patches.T))[None]
    for values in (
        rounding.round_nearest(steps * overshoot, pairs),
        rounding.round_compensating(steps * overshoot, covariance, pairs),
    ):
        as_read = values.reshape(shape).transpose(0, 2, 3, 1).reshape(6, -1)
        sums = (as_read[:, :-1] + as_read[:, 1:])[:, :: 1 if channels % 2 else 2]
        assert np.abs(255 * sums).max(initial=0) <= np.iinfo(np.int16).max
        assert np.abs(values).max() <= 127


@given(st.integers(0, 99))
def test_compensated_rounding_moves_the_output_less(seed):
    _, steps, pairs, patches = correlated_layer(seed, 10, 3)
    nearest, compensated = (
        rounding.round_nearest(steps, pairs),
        rounding.round_compensating(steps, np.cov(patches.T)[None], pairs),
    )
    assert np.linalg.norm(patches @ (compensated - steps).T) < 0.5 * np.linalg.norm(patches @ (nearest - steps).T)


@pytest.mark.parametrize(
    "architecture", [{"act": "relu"}, {"act": "lrelu", "depthwise": True}, {"act": "silu", "stem": "focus"}], ids=str
)
def test_equalization_changes_no_output(architecture):
    network, statistics = calibrated("yolox-nano-ti-lite", **architecture)
    plan, photos = make_plan(network, statistics, Tuning(1.0, 1.0), compensate=False), frames(network.manifest, 1)
    equalized = quantized(network.model, plan, float_layers=plan.integers)
    before, after = (next(answers(model, network.manifest, photos)) for model in (network.model, equalized))
    np.testing.assert_allclose(after, before, atol=2e-3)


@pytest.mark.parametrize("every", [None, 2, 3])
def test_onnxruntime_runs_exactly_the_chosen_layers_on_integers(relu, every):
    plan = make_plan(*relu, Tuning(0.5, 1.0), compensate=False)
    spared = list(plan.integers)[::every] if every else []
    assert kernel_counts(to_bytes(quantized(relu[0].model, plan, spared))) == (84 - len(spared), len(spared))


def test_box_ranges_cover_a_frame_filling_object_that_calibration_never_saw(relu):
    grids = make_plan(*relu, Tuning(0.0, 0.0), compensate=False).grids
    for level, stride in enumerate((8, 16, 32)):
        assert np.exp(grids[f"/head/reg_preds.{level}/Conv_output_0"].limits[1]) * stride >= 128


def test_tda4vm_is_symmetric_per_tensor_and_optionally_powers_of_two(relu):
    plan = make_plan(*relu, COMPILER, Scheme(on_soc=True, per_channel=False, power_of_two=True), compensate=False)
    assert {grid.zero_point for grid in plan.grids.values()} == {0, 128}
    assert all(len(set(weights.scales)) == 1 for weights in plan.integers.values())
    scales = [grid.scale for grid in plan.grids.values()] + [weights.scales[0] for weights in plan.integers.values()]
    assert not (np.log2(scales) % 1).any()


@given(st.integers(1, 70), st.integers(1, 60))
def test_the_search_finds_the_fewest(needed, most):
    assert fewest(lambda count: count >= needed, most) == (needed if needed <= most else None)


def test_calibration_memory_does_not_grow_with_the_images(relu):
    network = relu[0]
    tensor = to_tensor(frames(network.manifest, 1)[0][None], network.manifest.preprocess)

    def peak(count):
        tracemalloc.start()
        gather_statistics(network, (tensor + index for index in range(count)))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(48) < 1.1 * peak(12)


def test_covariance_survives_values_far_from_zero(relu):
    conv = next(node for node in relu[0].model.graph if node.name == "/head/cls_preds.0/Conv")
    moments, random = PatchMoments(conv), np.random.default_rng(0)
    for _ in range(20):
        moments.update(random.normal(3000, 1, (16, 12, 16)).astype(np.float32), random.random((160, 2)))
    moments.flush()
    np.testing.assert_allclose(moments.covariance[0], np.eye(16), atol=0.2)
    np.testing.assert_allclose(moments.mean, 3000, atol=0.2)
