"""Starting a detector from a trained backbone: `litedet pretrain`'s, or one from the model hub."""

from pathlib import Path

import msgspec

from litedet.core.errors import LitedetError, blame
from litedet.core.manifest import Manifest
from litedet.models.checkpoint import Model, read_pickle
from litedet.models.darknet.describe import revise
from litedet.models.darknet.hub import Features, hub_features
from litedet.models.darknet.layers import Architecture, Layer, Layers, sources
from litedet.models.darknet.network import build_darknet

# The keys of a pretraining checkpoint: the backbone's layers as JSON, and the classifier's weights.
LAYERS_KEY, WEIGHTS_KEY = "backbone_layers", "classifier"


def split_layers(manifest: Manifest) -> tuple[tuple[Layer, ...], tuple[Layer, ...]]:
    """The backbone and the rest, each layer with its own say on normalisation."""
    if manifest.box_coding == "yolox":
        raise LitedetError(f"{manifest.model}: only YOLOv1 and YOLOv3 models have features to pretrain or replace")
    architecture = Architecture.of(manifest.architecture)
    if not architecture.backbone:
        raise LitedetError(f"{manifest.model}: has no backbone to pretrain or replace")
    return architecture.layers[: len(architecture.backbone)], architecture.layers[len(architecture.backbone) :]


def with_features(manifest: Manifest, source: str) -> Model:
    """The model with `source` as its backbone, and an untrained head."""
    backbone, head = split_layers(manifest)
    path = Path(source)
    features = _pretrained(path) if path.is_file() or path.suffix == ".pth" else hub_features(source)
    taps_backbone = any(index + min(sources(layer)) < -1 for index, layer in enumerate(head))
    if taps_backbone and features.layers != backbone:
        raise LitedetError(f"{source}: {manifest.model} reads inner layers of its own backbone, so no other one fits")
    architecture = Architecture.of(manifest.architecture).replace(backbone=features.layers, head=head, batch_norm=False)
    preprocess = features.preprocess.replace(resize=manifest.preprocess.resize)
    manifest = revise(manifest.replace(architecture=architecture.describe(), preprocess=preprocess, weights="random"))
    network = build_darknet(manifest)
    with blame(source, "its weights do not fit its layers", RuntimeError):
        network.backbone.load_state_dict(features.state)
    if not all(tensor.isfinite().all() for tensor in network.backbone.state_dict().values()):
        raise LitedetError(f"{source}: holds NaN or infinite weights")
    return Model(network.eval(), manifest)


def _pretrained(path: Path) -> Features:
    content = read_pickle(path)
    if LAYERS_KEY not in content:
        raise LitedetError(f"{path}: not a checkpoint of `litedet pretrain`; to start from a detector, use -c")
    errors = (msgspec.DecodeError, RecursionError, KeyError, TypeError, AttributeError)
    with blame(path, "not a whole checkpoint of `litedet pretrain`", *errors):
        layers = msgspec.json.decode(content[LAYERS_KEY], type=Layers)
        weights = content[WEIGHTS_KEY].items()
        state = {key.removeprefix("backbone."): value for key, value in weights if key.startswith("backbone.")}
    return Features(layers, state)
