import json
import sys

import cv2
import numpy as np
import pytest
import torch
from families.small_networks import V1, V3, from_text, run

from litedet.core.errors import LitedetError
from litedet.core.manifest import IMAGENET
from litedet.models.checkpoint import load_checkpoint, read_pickle, save_checkpoint, untrained
from litedet.models.darknet.features import with_features
from litedet.models.darknet.hub import hub_features
from litedet.models.darknet.layers import Architecture
from litedet.models.darknet.network import Stack
from litedet.models.darknet.shapes import trace
from litedet.models.table import MODELS
from litedet.train.class_folders import read_class_folders
from litedet.train.pretrain import PretrainOptions, pretrain_backbone, top_hits

COLOURS = {"blue": (200, 40, 40), "green": (40, 200, 40), "red 빨강": (40, 40, 200)}
QUICK = PretrainOptions(epochs=6, batch_size=6, lr=0.1, size=32)
PIXELS = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def paint(folder, count):
    random = np.random.default_rng(count)
    for name, colour in COLOURS.items():
        (folder / name).mkdir(parents=True)
        for index in range(count):
            image = (colour + random.integers(-40, 40, (40, 50, 3))).astype(np.uint8)
            (folder / name / f"{index}.PNG").write_bytes(cv2.imencode(".png", image)[1].tobytes())


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colours")
    paint(folder / "train", 12)
    paint(folder / "Val", 2)
    return folder


def hub_folder(folder, architecture, state):
    safetensors = pytest.importorskip("safetensors.torch")
    pytest.importorskip("huggingface_hub")
    (folder / "config.json").write_text(json.dumps({"architecture": architecture, "pretrained_cfg": PIXELS}))
    safetensors.save_file(state, folder / "model.safetensors")
    return str(folder)


def test_class_folders_with_and_without_splits(colours):
    split, whole = read_class_folders(colours), read_class_folders(colours / "train")
    assert split.classes == whole.classes == tuple(COLOURS)
    assert [len(part) for part in (split.training, split.validation, whole.training, whole.validation)] == [
        36,
        6,
        30,
        6,
    ]
    assert not set(whole.training) & set(whole.validation)
    assert all(path.parent.name == split.classes[label] for path, label in split.training + split.validation)


def test_folders_that_cannot_be_learnt_from_are_refused(tmp_path, refused):
    paint(tmp_path / "train", 1)
    assert "no images to validate on" in refused("pretrain", "--data", tmp_path)
    assert "two or more classes" in refused("pretrain", "--data", tmp_path / "train/blue")
    paint(tmp_path / "val", 1)
    (tmp_path / "val/blue").rename(tmp_path / "val/navy")
    assert "navy: is a class that" in refused("pretrain", "--data", tmp_path)
    assert "only YOLOv1 and YOLOv3" in refused("pretrain", "-n", "yolox-s", "--data", tmp_path)
    assert "not valid" in refused("pretrain", "--epochs", 0, "--data", tmp_path)


def test_top_hits():
    scores = torch.arange(7.0).repeat(4, 1)
    assert top_hits(scores, torch.tensor([6, 5, 2, 1])) == (1, 3)


def test_pretrained_layers_become_the_detectors_backbone(colours, tmp_path):
    manifest = from_text(tmp_path, V1)
    outcome = pretrain_backbone(manifest, colours, tmp_path / "run", QUICK)
    assert (outcome.top1, outcome.top5) == (100, 100)
    model = with_features(manifest, str(outcome.checkpoint))
    learnt = read_pickle(outcome.checkpoint)["classifier"]
    for key, value in model.network.backbone.state_dict().items():
        assert torch.equal(value, learnt[f"backbone.{key}"])
    with pytest.raises(LitedetError, match="reads inner layers of its own backbone"):
        with_features(MODELS["yolov3-tiny"].manifest, str(outcome.checkpoint))
    with pytest.raises(LitedetError, match="holds a run already"):
        pretrain_backbone(manifest, colours, tmp_path / "run", QUICK)


def test_a_resumed_run_equals_an_unbroken_one(colours, tmp_path):
    manifest = from_text(tmp_path, V3)
    whole = pretrain_backbone(manifest, colours, tmp_path / "whole", QUICK.replace(epochs=3))
    pretrain_backbone(manifest, colours, tmp_path / "cut", QUICK.replace(epochs=1))
    with pytest.raises(LitedetError, match="began with another seed"):
        pretrain_backbone(manifest, colours, tmp_path / "cut", QUICK.replace(seed=1), resume=True)
    resumed = pretrain_backbone(manifest, colours, tmp_path / "cut", QUICK.replace(epochs=3), resume=True)
    assert resumed.history == whole.history
    other = pretrain_backbone(manifest, colours, tmp_path / "other", QUICK.replace(epochs=1, seed=1))
    assert other.history[0] != whole.history[0]


def test_the_rate_falls_on_a_plateau(colours, tmp_path):
    manifest = from_text(tmp_path, V1.replace("batch_normalize=1", ""))
    options = QUICK.replace(epochs=4, lr=1e-6, patience=1)
    rates = [row["lr"] for row in pretrain_backbone(manifest, colours, tmp_path / "run", options).history]
    assert rates == pytest.approx([1e-6, 1e-6, 1e-6, 1e-7])


def test_sources_that_are_no_features(tmp_path, monkeypatch):
    manifest = from_text(tmp_path, V1)
    save_checkpoint(tmp_path / "detector.pth", untrained(manifest))
    torch.save({"backbone_layers": '[{"type": "maxpool"}]', "classifier": {"backbone.0.x": 1}}, tmp_path / "odd.pth")
    huge = '[{"type": "connected", "output": 1000000}]'
    torch.save({"backbone_layers": huge, "classifier": {}}, tmp_path / "huge.pth")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    for source, message in {
        tmp_path / "detector.pth": "to start from a detector, use -c",
        tmp_path / "absent.pth": "no such file",
        tmp_path / "odd.pth": "do not fit its layers",
        tmp_path / "huge.pth": "the limit is 500,000,000",
        "timm/resnet50.a1_in1k": "`backbones` extra",
    }.items():
        with pytest.raises(LitedetError, match=message):
            with_features(manifest, str(source))


@pytest.mark.parametrize(
    ("architecture", "message"),
    [("resnet50d", "is a resnet50d; --features takes"), ("resnet18", "are not those of resnet18")],
)
def test_hub_models_that_would_be_misread_are_refused(tmp_path, architecture, message):
    with pytest.raises(LitedetError, match=message):
        hub_features(hub_folder(tmp_path, architecture, {"conv1.weight": torch.zeros(1)}))


def test_nothing_is_downloaded_offline():
    pytest.importorskip("huggingface_hub")
    with pytest.raises(LitedetError, match="LITEDET_OFFLINE"):
        hub_features("timm/no-such-model")


def test_a_detector_on_hub_features_reloads_from_its_checkpoint_alone(tmp_path):
    widths, state = {0: 64, 3: 128, 6: 256, 8: 256, 11: 512, 13: 512, 16: 512, 18: 512}, {}
    for inputs, (place, width) in zip([3, *widths.values()], widths.items(), strict=False):
        conv = torch.nn.Conv2d(inputs, width, 3)
        state |= {f"features.{place}.{key}": value for key, value in conv.state_dict().items()}
    model = with_features(from_text(tmp_path, V1), hub_folder(tmp_path, "vgg11", state))
    assert model.manifest.preprocess.mean == pytest.approx(IMAGENET.mean)
    assert model.manifest.preprocess.scale == pytest.approx(IMAGENET.scale)
    save_checkpoint(tmp_path / "m.pth", model)
    (tmp_path / "model.safetensors").unlink()
    again = load_checkpoint(tmp_path / "m.pth")
    assert again.manifest == model.manifest
    torch.testing.assert_close(run(again.network, (64, 64)), run(model.network, (64, 64)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "resnet34", "resnet50", "vgg16", "vgg11_bn"])
def test_hub_features_equal_timms(tmp_path, name):
    theirs = pytest.importorskip("timm").create_model(name, features_only=name.startswith("vgg")).eval()
    for module in theirs.modules():
        if isinstance(module, torch.nn.Conv2d) and module.bias is not None:
            torch.nn.init.normal_(module.bias, std=0.1)
        if isinstance(module, torch.nn.BatchNorm2d):
            module.running_var.uniform_(1e-5, 1e-4)  # so that epsilon matters
            torch.nn.init.uniform_(module.weight, 0.003, 0.01)
            torch.nn.init.normal_(module.running_mean, std=0.1)
    state = {key.replace("features_", "features."): value for key, value in theirs.state_dict().items()}
    features = hub_features(hub_folder(tmp_path, name, state))
    ours = Stack(trace(Architecture(features.layers), (64, 96)), Architecture(features.layers)).eval()
    ours.backbone.load_state_dict(features.state)
    expected = run(theirs, (64, 96))[-1] if name.startswith("vgg") else run(theirs.forward_features, (64, 96))
    torch.testing.assert_close(run(ours, (64, 96))[0], expected, rtol=1e-3, atol=1e-5 * expected.max())
