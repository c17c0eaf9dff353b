"""A PyTorch model behind the same call as `Detector`."""

from collections.abc import Sequence

import numpy as np
import torch

from litedet.core.detections import Detections
from litedet.core.manifest import Thresholds
from litedet.models.checkpoint import Model
from litedet.runtime.decode import cell_rows, select_detections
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
        cells = cell_rows(self.raw_maps(to_tensor(np.stack(frames), manifest.preprocess)), manifest)
        return [
            to_photo(select_detections(rows, manifest, self.thresholds), zoom, image.shape[:2])
            for rows, zoom, image in zip(cells, zooms, images, strict=True)
        ]
