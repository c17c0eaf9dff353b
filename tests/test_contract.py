"""What every row of the model table must do. Each model keeps its layers, but gets two classes and a small input."""

import numpy as np
import onnx
import pytest
import torch

from litedet import Detector
from litedet.core.manifest import Manifest, Thresholds
from litedet.export.pipeline import ExportOptions, export_model
from litedet.graph.network import load_network
from litedet.models.checkpoint import untrained
from litedet.models.detector import TorchDetector
from litedet.models.family import Targets
from litedet.models.fuse import fused
from litedet.models.table import MODELS, build_network, family_of
from litedet.quant.compare import answers
from litedet.runtime.images import write_image
from litedet.runtime.preprocess import to_tensor
from litedet.tidl.prototxt import why_no_prototxt
from litedet.train.batches import Batch
from litedet.train.learner import Learner
from litedet.train.recipe import make_recipe

QUICK = ("yolox-nano-ti-lite",)
CONF = 1e-6  # untrained networks score low
LEFTOVERS = {"BatchNormalization", "Dropout", "Identity", "Pad", "ScatterND"}


def shrunk(manifest):
    """Wider than high, where the family allows it."""
    if manifest.fixed_size:
        manifest = manifest.replace(input_size=(64, 64), architecture=manifest.architecture | {"side": 2})
    else:
        manifest = manifest.resized((64, 96))
    return family_of(manifest).revise(manifest.replace(classes=("nut", "bolt")))


def frames(manifest, count):
    """Blocks of random colour."""
    height, width = manifest.input_size
    blocks = np.random.default_rng(0).integers(0, 256, (count, height // 8, width // 8, 3), np.uint8)
    return blocks.repeat(8, 1).repeat(8, 2)


def images(manifest, count):
    return torch.from_numpy(to_tensor(frames(manifest, count), manifest.preprocess))


@pytest.fixture(
    scope="module", params=[pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in MODELS]
)
def model(request):
    """Untrained, but with statistics that carry the image through to the heads, so that comparisons mean something."""
    model = untrained(shrunk(MODELS[request.param].manifest))
    norms = [module for module in model.network.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    with torch.no_grad():
        for norm in norms:
            norm.momentum = 1.0
            norm.bias.fill_(1.0)  # mostly clear of the activation's bend, or a deep network amplifies every rounding
        model.network.train()(images(model.manifest, 8))
        for name in family_of(model.manifest).class_rows(model.manifest):
            if name.endswith("bias"):
                model.network.get_parameter(name).add_(0.3)  # YOLOv1's scores are linear and start around 0
    model.network.eval()
    return model


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    for index, frame in enumerate(frames(model.manifest, 8)):
        write_image(folder / f"calib/{index}.png", frame)
    report = export_model(model, folder / "m.onnx", ExportOptions(export_det=True, conf=CONF, calib=folder / "calib"))
    yield folder, report
    for path in folder.glob("*.onnx"):
        path.unlink()


@pytest.mark.parametrize("name", MODELS)
def test_the_manifest_alone_builds_the_full_size_network(name):
    manifest = Manifest.from_json(MODELS[name].manifest.to_json(), name)
    assert manifest == MODELS[name].manifest == family_of(manifest).revise(manifest)
    with torch.device("meta"):
        network = build_network(manifest)
    state = network.state_dict()
    assert all(len(rows) == len(state[key]) for key, rows in family_of(manifest).class_rows(manifest).items())
    assert all(network.get_submodule(stage) is not None for stage in family_of(manifest).stages(manifest))
    assert len({head.stride for head in manifest.heads}) == len(manifest.heads)


def test_there_is_a_raw_map_for_each_head_and_fusion_keeps_it(model):
    manifest, network = model.manifest, fused(model.network)
    height, width = manifest.input_size
    with torch.no_grad():
        before, after = (version(images(manifest, 2)) for version in (model.network, network))
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules())
    for head, old, new in zip(manifest.heads, before, after, strict=True):
        assert old.shape == (2, len(head.anchors) * 7, height // head.stride, width // head.stride)
        assert (old - new).abs().max() < 0.01 * (old[0] - old[1]).abs().max()


def test_a_training_step_moves_the_weights_and_lowers_the_loss(model):
    height, width = model.manifest.input_size
    # One object near the far corner, and one image of background.
    boxes = torch.tensor([[[width - 26.0, height - 20, width - 2, height - 2]], [[0, 0, 0, 0]]])
    batch = Batch(frames(model.manifest, 2), Targets(boxes, torch.tensor([[1], [-1]])))
    settings = {"device_type": "cpu", "clip_norm": 1.0, "weight_decay": 0, "ema": False}
    learner = Learner(model, make_recipe(model.manifest, settings))
    losses = []
    for number in range(2):
        torch.manual_seed(0)  # the same dropout
        losses.append(sum(learner.step(batch, number, 1e-3, 0, False).values()))
    assert 0 < losses[1] < losses[0]
    assert not torch.equal(next(learner.model.network.parameters()), next(model.network.parameters()))


def test_the_exported_graph_is_plain(model, exported):
    folder, report = exported
    graph = onnx.load(folder / "m.onnx")
    assert [(opset.domain, opset.version) for opset in graph.opset_import] == [("", 11)]
    assert not LEFTOVERS & {node.op_type for node in graph.graph.node}
    assert {head.name for head in model.manifest.heads} <= {name for node in graph.graph.node for name in node.output}
    assert (folder / "m.prototxt").exists() == (why_no_prototxt(model.manifest) is None)
    assert report.parity["max_difference"] < 1e-3
    if model.manifest.model.endswith("-ti-lite"):
        assert not [finding for finding in report.tidl["findings"] if finding["blocking"]]


def test_the_onnx_file_finds_what_pytorch_finds(model, exported):
    photo = frames(model.manifest, 1)[0].repeat(2, 0).repeat(2, 1)
    expected = TorchDetector(model, Thresholds(conf=CONF))(photo)
    detect = Detector(exported[0] / "m.onnx", threads=1)
    found = detect(photo)
    assert len(expected) > 0
    assert found.scores[0] == pytest.approx(expected.scores[0], rel=1e-2)
    assert expected.found_in(found, 0.95).mean() >= 0.9


def test_int8_runs_in_integers_and_stays_close(model, exported):
    folder, report = exported
    assert not report.int8["float_convolutions"]
    # Every cell counts: the one best score of an untrained network moves by a third with the CPU's float rounding.
    networks = (load_network(folder / name).model for name in ("m.onnx", "m.int8.onnx"))
    exact, rounded = (np.stack([*answers(one, model.manifest, frames(model.manifest, 8))])[..., 4] for one in networks)
    assert np.median(np.abs(rounded / exact - 1)) < 0.15
    # The error is also small beside what the image changes, where that is more than a step or two.
    assert np.std(rounded - exact) < 0.6 * np.std(exact - exact.mean(axis=0)) + 0.02 * exact.mean()


@pytest.mark.parametrize("name", ["m.onnx", "m.int8.onnx"])
def test_a_blank_frame_gives_an_empty_result(exported, name):
    assert Detector(exported[0] / name, threads=1, conf=1.0)(np.full((48, 80, 3), 114, np.uint8)).boxes.shape == (0, 4)
