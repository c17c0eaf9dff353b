"""From a Megvii YOLOX to a ti-lite one: the exact steps, and the activation that fades from one to the other."""

from typing import cast

import torch
from torch import Tensor, nn

from litedet.core.errors import LitedetError
from litedet.models.checkpoint import Model, untrained
from litedet.models.table import MODELS
from litedet.models.yolox.blocks import ACTIVATIONS, ConvUnit
from litedet.models.yolox.network import Architecture

STEM = "backbone.backbone.stem"
PIXEL_SHUFFLE = f"{STEM}.0"  # the convolution that stands for Focus
# Typical of pixels, so that its normalisation is still near an identity if later training uses batch statistics.
_PIXEL_MEAN, _PIXEL_DEVIATION = 114.0, 64.0


def restructured(model: Model) -> Model:
    """The same function, with a convolutional stem in place of Focus and cascaded pools in SPP."""
    manifest = model.manifest
    if manifest.family != "yolox" or Architecture.of(manifest).backbone != "csp":
        raise LitedetError(f"{manifest.model} has no ti-lite form; only YOLOX on CSPDarknet has one")
    result, state = _blank(model, stem="conv", spp="cascade"), model.network.state_dict()
    if Architecture.of(manifest).stem == "focus":
        if any(manifest.preprocess.mean):
            raise LitedetError(f"{manifest.model} takes normalised pixels, whose negative half a ReLU stem would lose")
        state = {key.replace(f"{STEM}.conv.", f"{STEM}.1."): value for key, value in state.items()}
        state |= {f"{PIXEL_SHUFFLE}.{key}": value for key, value in _space_to_depth().state_dict().items()}
    result.network.load_state_dict(state)
    return result


def with_relu(model: Model) -> Model:
    """The same weights under ReLU. This changes the outputs, until the model is fine-tuned."""
    result = _blank(model, act="relu")
    result.network.load_state_dict(model.network.state_dict())
    return result


def _blank(model: Model, **changes: str) -> Model:
    architecture = model.manifest.architecture | changes
    twins = (name for name, spec in MODELS.items() if spec.manifest.architecture == architecture)
    name = next(twins, model.manifest.model + "-relu" * ("act" in changes))
    manifest = model.manifest.replace(model=name, architecture=architecture)
    return Model(untrained(manifest).network, manifest)


@torch.no_grad()
def _space_to_depth() -> ConvUnit:
    """One-hot kernels pick Focus's pixels, the normalisation undoes itself, and ReLU passes what is not negative."""
    unit = ConvUnit(3, 12, 3, 2, "relu")
    unit.conv.weight.zero_()
    for block, (column, row) in enumerate([(0, 0), (0, 1), (1, 0), (1, 1)]):
        unit.conv.weight[3 * block : 3 * block + 3, :, 1 + row, 1 + column] = torch.eye(3)
    values = {"running_mean": _PIXEL_MEAN, "bias": _PIXEL_MEAN, "weight": _PIXEL_DEVIATION}
    values["running_var"] = _PIXEL_DEVIATION**2 - cast(nn.BatchNorm2d, unit.bn).eps
    for name, value in values.items():
        getattr(unit.bn, name).fill_(value)
    return unit


class Fading(nn.Module):
    """Between another activation, at a share of 0, and ReLU, at 1."""

    def __init__(self, source: str, share: float) -> None:
        super().__init__()
        self.source, self.share = ACTIVATIONS[source](), share
        self.source.inplace = False  # type: ignore[assignment]

    def forward(self, x: Tensor) -> Tensor:
        return torch.lerp(self.source(x), x.relu(), self.share)


def fade_activations(network: nn.Module, source: str, share: float) -> None:
    """Puts every activation of a ReLU network that far on the way from `source`."""
    for name, module in network.named_modules():
        if isinstance(module, ConvUnit) and name != PIXEL_SHUFFLE:
            module.act = Fading(source, share) if share < 1 else ACTIVATIONS["relu"]()
