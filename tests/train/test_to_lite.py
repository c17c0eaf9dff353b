import json

import numpy as np
import pytest
import torch

from litedet.models.checkpoint import load_checkpoint, save_checkpoint, untrained
from litedet.models.table import MODELS
from litedet.models.yolox.lite import fade_activations, restructured, with_relu
from litedet.train.select import select


@pytest.fixture
def megvii():
    manifest = select("yolox-nano", None, ["width", "0.0625", "test_size", "64,96"]).manifest
    model = untrained(manifest.replace(classes=("green", "blue", "red")))
    for _ in range(3):  # statistics that are not the initial ones
        model.network.train()(torch.rand(2, 3, 64, 96) * 255)
    model.network.eval()
    return model


def test_the_stem_and_spp_steps_are_exact(megvii):
    images, exact = torch.randint(256, (1, 3, 256, 288)).float(), restructured(megvii)
    assert exact.manifest.architecture == megvii.manifest.architecture | {"stem": "conv", "spp": "cascade"}
    stems = [model.network.backbone.backbone.stem(images) for model in (megvii, exact)]
    torch.testing.assert_close(*stems, atol=1e-3, rtol=0)
    torch.testing.assert_close(exact.network(images), megvii.network(images), atol=1e-3, rtol=0)


def test_megviis_nano_keeps_the_reference_outputs(shared):
    reference = np.load(shared / "reference" / "yolox_nano_dog.npz")
    network = restructured(load_checkpoint(shared / "weights" / "yolox_nano.pth")).network
    for raw, stride in zip(network(torch.from_numpy(reference["images"]).float()), (8, 16, 32), strict=True):
        np.testing.assert_allclose(raw.detach(), reference[f"stride{stride}"], atol=1e-3, rtol=0)


def test_the_activation_fades_from_the_source_to_relu(megvii):
    images, lite = torch.rand(1, 3, 64, 64) * 255, with_relu(restructured(megvii))
    under_relu = lite.network(images)
    for share, expected in ((0, megvii.network(images)), (1, under_relu)):
        fade_activations(lite.network, "silu", share)
        torch.testing.assert_close(lite.network(images), expected, atol=1e-4, rtol=0)


def test_a_converted_yolox_s_is_the_built_in_ti_lite_model():
    lite = with_relu(restructured(untrained(MODELS["yolox-s"].manifest)))
    assert lite.manifest.replace(weights="trained") == MODELS["yolox-s-ti-lite"].manifest


def test_conversion_keeps_the_shape_and_classes_and_reports_both_scores(tmp_path, megvii, blocks, cli, refused):
    save_checkpoint(tmp_path / "silu.pth", megvii)
    run = ("--output-dir", tmp_path, "--epochs", 1, "test_size", "96,128")
    printed = cli("to-lite", "-c", tmp_path / "silu.pth", "--data", blocks, *run)
    assert "before and" in printed and json.loads((tmp_path / "to_lite.json").read_text()).keys() == {"before", "after"}
    manifest = load_checkpoint(tmp_path / "best_ckpt.pth").manifest
    assert manifest.architecture == megvii.manifest.architecture | {"stem": "conv", "spp": "cascade", "act": "relu"}
    assert (manifest.classes, manifest.input_size) == (megvii.manifest.classes, (96, 128))
    # The data never labels green, so its labels would teach that green things are background.
    assert "iou" not in (tmp_path / "metrics.csv").read_text()
    assert "ti-lite model already" in refused(
        "to-lite", "-c", tmp_path / "best_ckpt.pth", "--data", blocks, "--output-dir", tmp_path
    )


def test_data_of_other_classes_is_refused(tmp_path, megvii, make_blocks, refused):
    save_checkpoint(tmp_path / "silu.pth", megvii)
    data = make_blocks(tmp_path / "data", classes=("cat", "dog"))
    assert "fine-tune" in refused("to-lite", "-c", tmp_path / "silu.pth", "--data", data, "--output-dir", tmp_path)
