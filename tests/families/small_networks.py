"""Networks small enough to work out by hand."""

import numpy as np
import torch

from litedet.models.checkpoint import untrained
from litedet.models.darknet.cfg import manifest_from_cfg

# Two classes; heads of strides 32 and 16. Tests count on these line numbers.
V3 = """[net]
width=64
height=64

[convolutional]
batch_normalize=1
filters=4
size=3
stride=4
pad=1
activation=leaky

[maxpool]
size=4
stride=4

[convolutional]
filters=4
groups=2
size=3
pad=1
activation=relu

[dropout]
probability=.25

[shortcut]
from=-3

[maxpool]
size=2
stride=2

[convolutional]
filters=14
activation=linear

[yolo]
mask=1,2
anchors=4,6, 16,16, 64,32
classes=2
num=3
ignore_thresh=.7

[route]
layers=-3

[upsample]
stride=2

[route]
layers=-1, 4

[convolutional]
filters=7
activation=linear

[yolo]
mask=0
anchors=4,6, 16,16, 64,32
classes=2
num=3
ignore_thresh=.7
"""

# Three classes; 2x2 cells of two boxes.
V1 = """[net]
width=64
height=64

[convolutional]
batch_normalize=1
filters=4
size=3
stride=8
pad=1
activation=leaky

[maxpool]
size=2
stride=2

[connected]
output=6
batch_normalize=1
activation=leaky

[connected]
output=52
activation=linear

[detection]
classes=3
coords=4
side=2
num=2
sqrt=1
rescore=1
coord_scale=5
noobject_scale=.5
"""


def from_text(folder, text, classes=None):
    path = folder / "net.cfg"
    path.write_bytes(text.encode())
    return manifest_from_cfg(path, classes)


def scrambled(manifest):
    """A model in which no two tensors, the normalisations' included, could be swapped unnoticed."""
    model, random = untrained(manifest), np.random.default_rng(0)
    for name, tensor in model.network.state_dict().items():
        if tensor.is_floating_point():
            low = 0.5 if name.endswith("running_var") else -0.5
            tensor.copy_(torch.tensor(random.uniform(low, low + 1, tensor.shape)))
    return model


def run(network, size, batch=2):
    with torch.no_grad():
        return network(torch.rand(batch, 3, *size, generator=torch.Generator().manual_seed(0)))
