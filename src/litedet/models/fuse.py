"""Folding batch normalisation into convolutions."""

import copy

from torch import nn
from torch.nn.utils import fuse_conv_bn_eval


def fused(network: nn.Module) -> nn.Module:
    """A copy for inference in which every `conv` has absorbed the `bn` beside it."""
    network = copy.deepcopy(network).eval()
    for module in list(network.modules()):
        conv, norm = getattr(module, "conv", None), getattr(module, "bn", None)
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            module.conv, module.bn = fuse_conv_bn_eval(conv, norm), nn.Identity()
    return network
