import numpy as np
import pytest
import torch
from conftest import ROOT

from litedet.graph.io import to_bytes
from litedet.models.checkpoint import Model, load_checkpoint
from litedet.models.detector import TorchDetector
from litedet.models.fuse import fused
from litedet.models.table import MODELS, build_network
from litedet.models.trace import trace_network
from litedet.models.yolox.blocks import Layers, Spp
from litedet.runtime.images import read_image
from litedet.runtime.preprocess import network_input
from litedet.runtime.session import open_session


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith("yolox")])
def test_keys_and_parameters_are_upstreams(shared, name):
    reference = shared / "reference" / "state-dict-keys" / f"{name.replace('yolox-darknet53', 'yolov3')}.txt"
    header, *lines = reference.read_text().splitlines()
    with torch.device("meta"):
        network = build_network(MODELS[name].manifest)
    own = {f"{key} {list(value.shape)}" for key, value in network.state_dict().items() if "num_batches" not in key}
    assert own == set(lines)
    assert sum(parameter.numel() for parameter in network.parameters()) == int(header.split()[1])


@pytest.mark.parametrize("name", ["yolox_nano", "yolox_nano_ti_lite"])
def test_raw_heads_are_upstreams_unfused_fused_and_in_onnxruntime(shared, name):
    model, reference = (
        load_checkpoint(shared / "weights" / f"{name}.pth"),
        np.load(shared / f"reference/{name}_dog.npz"),
    )
    images = reference["images"].astype(np.float32)
    # OpenCV's releases may round a resized pixel differently.
    assert np.abs(network_input(read_image(shared / "data" / "dog.jpg"), model.manifest) - images).max() <= 1
    for maps in (
        TorchDetector(model).raw_maps(images),
        TorchDetector(Model(fused(model.network), model.manifest)).raw_maps(images),
        open_session(to_bytes(trace_network(model).model)).run(None, {"images": images}),
    ):
        for raw, stride in zip(maps, (8, 16, 32), strict=True):
            np.testing.assert_allclose(raw, reference[f"stride{stride}"], atol=1e-3, rtol=0)


def test_cascaded_pools_equal_5_9_13():
    cascade, parallel = (Spp(Layers("silu"), 8, 8, cascaded).eval() for cascaded in (True, False))
    parallel.load_state_dict(cascade.state_dict())
    x = torch.randn(2, 8, 15, 20, generator=torch.Generator().manual_seed(0))
    assert torch.equal(cascade(x), parallel(x))


def test_the_zoo_table_is_current(cli):
    table = cli("models").partition("\n\n")[0]
    assert "2,257,403" in table
    assert table in (ROOT / "models" / "README.md").read_text()
