"""A PyTorch model behind the same call as `Detector`."""

from collections.abc import Sequence

import numpy as np
import torch

from litedet.core.detections import Detections
from litedet.core.manifest import Thresholds
from litedet.models.checkpoint import Model
from litedet.runtime.decode import detect_in_maps
from litedet.runtime.preprocess import fit_frame, to_photo, to_tensor


class TorchDetector:
    """Runs the network, as it is, on the device and in the precision of its weights."""

    def __init__(self, model: Model, thresholds: Thresholds | None = None) -> None:
        self.network, self.manifest = model.network, model.manifest
        self.classes = model.manifest.classes
        self.thresholds = thresholds or model.manifest.thresholds

    def raw_maps(self, tensor: np.ndarray) -> list[np.ndarray]:
        images = torch.from_numpy(tensor).to(next(self.network.parameters()))
        with torch.inference_mode():
            maps = self.network(images.contiguous(memory_format=torch.channels_last))
        return [raw.float().cpu().numpy() for raw in maps]

    def __call__(self, image: np.ndarray) -> Detections:
        return self.batch([image])[0]

    def batch(self, images: Sequence[np.ndarray]) -> list[Detections]:
        manifest = self.manifest
        frames, zooms = zip(*(fit_frame(one, manifest.input_size, manifest.preprocess) for one in images), strict=True)
        maps = self.raw_maps(to_tensor(np.stack(frames), manifest.preprocess))
        return [
            to_photo(detect_in_maps(own, manifest, self.thresholds), zoom, image.shape[:2])
            for own, zoom, image in zip(zip(*maps, strict=True), zooms, images, strict=True)
        ]
