from litedet.core.manifest import Manifest
from litedet.models.family import Loss


def yolox_loss(manifest: Manifest) -> Loss:
    raise NotImplementedError
