"""Reading the architecture out of Megvii's and TI's checkpoints, which do not describe themselves."""

from collections.abc import Mapping

from torch import Tensor

from litedet.models.yolox.network import Architecture

_BODY = "backbone.backbone."
_DEPTHS = {1: 0.33, 2: 0.67, 3: 1.0, 4: 1.33}
# A first convolution that saw normalised pixels has outputs of order 1; one that saw 0-255 has them some 50x larger.
_LEGACY_INPUT_VARIANCE = 100.0


def is_yolox(state: Mapping[str, Tensor]) -> bool:
    return "head.cls_preds.0.weight" in state and "head.stems.0.conv.weight" in state


def class_count(state: Mapping[str, Tensor]) -> int:
    return len(state["head.cls_preds.0.weight"])


def read_architecture(state: Mapping[str, Tensor]) -> Architecture:
    """Weights do not record the activation; the stem stands for it, as only TI's ReLU models have two convolutions."""
    if "backbone.out1_cbl.conv.weight" in state:
        return Architecture(act="lrelu", backbone="darknet53")
    repeats = len({key.split(".")[5] for key in state if key.startswith(f"{_BODY}dark2.1.m.")})
    shape = Architecture(
        depth=_DEPTHS.get(repeats, repeats / 3),
        width=len(state["head.stems.0.conv.weight"]) / 256,
        depthwise=f"{_BODY}dark2.0.dconv.conv.weight" in state,
    )
    return shape.replace(act="relu", stem="conv", spp="cascade") if f"{_BODY}stem.1.conv.weight" in state else shape


def saw_normalised_pixels(state: Mapping[str, Tensor]) -> bool:
    """Whether these are weights from before August 2021, which took RGB with ImageNet's mean and deviation."""
    stem = f"{_BODY}stem.conv." if f"{_BODY}stem.conv.conv.weight" in state else f"{_BODY}stem.0."
    variance, weight = state[f"{stem}bn.running_var"].float(), state[f"{stem}conv.weight"].float()
    untrained = bool((variance == 1).all())
    return not untrained and float(variance.sum() / weight.square().sum()) < _LEGACY_INPUT_VARIANCE
