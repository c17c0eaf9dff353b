"""The YOLOX networks: a backbone, a feature pyramid and decoupled heads."""

import math
from typing import Annotated, Literal

import msgspec
import torch
from torch import Tensor, nn

from litedet.core.manifest import Manifest, Record
from litedet.models.yolox.blocks import ConvUnit, CspStage, Focus, Layers, Residual, Spp

PRIOR_LOGIT = math.log(0.01 / 0.99)  # untrained scores start at 1%


class Architecture(Record, frozen=True):
    """What `Manifest.architecture` holds for this family."""

    depth: Annotated[float, msgspec.Meta(gt=0, le=3)] = 1.0
    width: Annotated[float, msgspec.Meta(ge=1 / 16, le=2)] = 1.0  # the largest still fits an ONNX file's 2 GiB
    act: Literal["relu", "silu", "lrelu"] = "silu"
    stem: Literal["focus", "conv"] = "focus"
    spp: Literal["parallel", "cascade"] = "parallel"
    depthwise: bool = False
    backbone: Literal["csp", "darknet53"] = "csp"

    @staticmethod
    def of(manifest: Manifest) -> "Architecture":
        return msgspec.convert(manifest.architecture, Architecture)

    @property
    def repeats(self) -> int:
        return max(round(3 * self.depth), 1)

    def channels(self, full: int) -> int:
        return int(full * self.width)


class Backbone(nn.Module):
    """Five stages, of which the last three feed the pyramid."""

    def __init__(self, stem: nn.Module, stages: list[nn.Sequential]) -> None:
        super().__init__()
        self.stem = stem
        self.dark2, self.dark3, self.dark4, self.dark5 = stages

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        fine = self.dark3(self.dark2(self.stem(images)))
        middle = self.dark4(fine)
        return fine, middle, self.dark5(middle)


def _csp_backbone(shape: Architecture, make: Layers) -> Backbone:
    base = shape.channels(64)
    stem: nn.Module = Focus(make, base)
    if shape.stem == "conv":
        # Always ReLU first: on non-negative pixels it lets one-hot kernels reproduce Focus exactly.
        stem = nn.Sequential(ConvUnit(3, 12, 3, 2, "relu"), make.dense(12, base, 3))
    stages = []
    for factor, repeats in ((2, shape.repeats), (4, 3 * shape.repeats), (8, 3 * shape.repeats)):
        width = base * factor
        stages.append(nn.Sequential(make.spatial(width // 2, width, 2), CspStage(make, width, width, repeats, True)))
    width = base * 16
    spp = Spp(make, width, width, shape.spp == "cascade")
    stages.append(
        nn.Sequential(make.spatial(width // 2, width, 2), spp, CspStage(make, width, width, shape.repeats, False))
    )
    return Backbone(stem, stages)


def _upsample(x: Tensor) -> Tensor:
    return nn.functional.interpolate(x, scale_factor=2.0, mode="nearest")


class PathAggregation(nn.Module):
    """CSPDarknet under a top-down, then bottom-up pyramid."""

    def __init__(self, shape: Architecture, make: Layers) -> None:
        super().__init__()
        fine, middle, coarse = self.widths = tuple(shape.channels(full) for full in (256, 512, 1024))
        self.backbone = _csp_backbone(shape, make)
        self.lateral_conv0 = make.dense(coarse, middle)
        self.C3_p4 = CspStage(make, 2 * middle, middle, shape.repeats, False)
        self.reduce_conv1 = make.dense(middle, fine)
        self.C3_p3 = CspStage(make, 2 * fine, fine, shape.repeats, False)
        self.bu_conv2 = make.spatial(fine, fine, 2)
        self.C3_n3 = CspStage(make, 2 * fine, middle, shape.repeats, False)
        self.bu_conv1 = make.spatial(middle, middle, 2)
        self.C3_n4 = CspStage(make, 2 * middle, coarse, shape.repeats, False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        fine, middle, coarse = self.backbone(images)
        coarse = self.lateral_conv0(coarse)
        middle = self.reduce_conv1(self.C3_p4(torch.cat([_upsample(coarse), middle], 1)))
        fine = self.C3_p3(torch.cat([_upsample(middle), fine], 1))
        middle = self.C3_n3(torch.cat([self.bu_conv2(fine), middle], 1))
        return fine, middle, self.C3_n4(torch.cat([self.bu_conv1(middle), coarse], 1))


class DarknetPyramid(nn.Module):
    """Darknet-53 with SPP under a top-down pyramid."""

    widths = (128, 256, 512)

    def __init__(self, shape: Architecture, make: Layers) -> None:
        super().__init__()

        def stage(width: int, repeats: int) -> list[nn.Module]:
            half = width // 2
            blocks = (
                Residual(layer1=make.dense(width, half), layer2=make.dense(half, width, 3)) for _ in range(repeats)
            )
            return [make.dense(half, width, 3, 2), *blocks]

        def five_layers(inputs: int, width: int, middle: nn.Module | None = None) -> list[nn.Module]:
            wide = 2 * width
            first = [make.dense(inputs, width), make.dense(width, wide, 3)]
            return [*first, middle or make.dense(wide, width), make.dense(width, wide, 3), make.dense(wide, width)]

        last = stage(1024, 4) + five_layers(1024, 512, Spp(make, 1024, 512, shape.spp == "cascade"))
        stages = [nn.Sequential(*layers) for layers in (stage(128, 2), stage(256, 8), stage(512, 8), last)]
        self.backbone = Backbone(nn.Sequential(make.dense(3, 32, 3), *stage(64, 1)), stages)
        self.out1_cbl = make.dense(512, 256)
        self.out1 = nn.Sequential(*five_layers(768, 256))
        self.out2_cbl = make.dense(256, 128)
        self.out2 = nn.Sequential(*five_layers(384, 128))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        fine, middle, coarse = self.backbone(images)
        middle = self.out1(torch.cat([_upsample(self.out1_cbl(coarse)), middle], 1))
        return self.out2(torch.cat([_upsample(self.out2_cbl(middle)), fine], 1)), middle, coarse


class DecoupledHead(nn.Module):
    """On each level, one tower for boxes and objectness and one for classes."""

    def __init__(self, make: Layers, inputs: tuple[int, ...], width: int, classes: int) -> None:
        super().__init__()

        def towers() -> nn.ModuleList:
            return nn.ModuleList(nn.Sequential(make.spatial(width, width), make.spatial(width, width)) for _ in inputs)

        def predictions(channels: int, bias: float | None = None) -> nn.ModuleList:
            convs = [nn.Conv2d(width, channels, 1) for _ in inputs]
            for conv in convs:
                if bias is not None and conv.bias is not None:
                    nn.init.constant_(conv.bias, bias)
            return nn.ModuleList(convs)

        self.cls_convs, self.reg_convs = towers(), towers()
        self.cls_preds = predictions(classes, PRIOR_LOGIT)
        self.reg_preds = predictions(4)
        self.obj_preds = predictions(1, PRIOR_LOGIT)
        self.stems = nn.ModuleList(make.dense(channels, width) for channels in inputs)

    def forward(self, features: tuple[Tensor, ...]) -> list[Tensor]:
        maps = []
        for level, feature in enumerate(features):
            stem = self.stems[level](feature)
            boxes, classes = self.reg_convs[level](stem), self.cls_convs[level](stem)
            parts = [self.reg_preds[level](boxes), self.obj_preds[level](boxes), self.cls_preds[level](classes)]
            maps.append(torch.cat(parts, 1))
        return maps


class Yolox(nn.Module):
    """Returns the raw maps at strides 8, 16 and 32."""

    def __init__(self, manifest: Manifest) -> None:
        super().__init__()
        shape = Architecture.of(manifest)
        make = Layers(shape.act, shape.depthwise)
        self.backbone = DarknetPyramid(shape, make) if shape.backbone == "darknet53" else PathAggregation(shape, make)
        self.head = DecoupledHead(make, self.backbone.widths, shape.channels(256), len(manifest.classes))

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.head(self.backbone(images))
