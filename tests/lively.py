"""Small untrained models that still detect things, for tests that compare two ways of computing one result."""

import numpy as np
import torch

from litedet.core.classes import numbered_classes
from litedet.models.checkpoint import Model, untrained
from litedet.models.table import MODELS
from litedet.quant.calibration import generated_frame
from litedet.runtime.preprocess import to_tensor


def lively(name="yolox-nano-ti-lite", size=(96, 128), classes=3, **architecture):
    base = MODELS[name].manifest
    manifest = base.replace(
        architecture=base.architecture | {"width": 0.0625} | architecture,
        input_size=size,
        classes=numbered_classes(classes),
    )
    network = untrained(manifest).network.train()
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.constant_(module.bias, 1.0)
    with torch.no_grad():
        network(torch.from_numpy(to_tensor(np.stack(frames(manifest, 8)), manifest.preprocess)))
        for level in range(3):
            network.head.obj_preds[level].weight *= 3
            network.head.obj_preds[level].bias -= network.head.obj_preds[level].weight.sum() - 3
            network.head.cls_preds[level].bias.zero_()
    return Model(network.eval(), manifest)


def frames(manifest, count):
    return [generated_frame(manifest, seed) for seed in range(count)]


def assert_same(first, second, atol=1e-4):
    """Whatever the order of equal scores."""
    assert len(first) == len(second)
    np.testing.assert_allclose(first.scores, second.scores, atol=atol)
    assert first.found_in(second, 0.995).all()
