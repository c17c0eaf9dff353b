"""From a BGR photo to the network's input, and from its boxes back to the photo."""

import cv2
import numpy as np

from litedet.core.boxes import clip_boxes
from litedet.core.detections import Detections
from litedet.core.manifest import PAD_VALUE, Manifest, Preprocess, Size

Zoom = tuple[float, float]  # input pixels per photo pixel, along x and y


def fitted_size(photo: Size, size: Size, preprocess: Preprocess) -> tuple[Size, Zoom]:
    """How large a photo becomes inside an input of `size`."""
    if preprocess.resize == "stretch":
        return size, (size[1] / photo[1], size[0] / photo[0])
    ratio = min(size[0] / photo[0], size[1] / photo[1])
    return (max(int(photo[0] * ratio), 1), max(int(photo[1] * ratio), 1)), (ratio, ratio)


def fit_frame(
    image: np.ndarray, size: Size, preprocess: Preprocess, trim: int | None = None
) -> tuple[np.ndarray, Zoom]:
    """The photo at the top left of a grey frame of `size`, or of the next multiple of `trim` that holds it."""
    (height, width), zoom = fitted_size((image.shape[0], image.shape[1]), size, preprocess)
    if trim:
        size = (height + -height % trim, width + -width % trim)
    frame = np.empty((*size, 3), np.uint8)
    cv2.resize(image, (width, height), dst=frame[:height, :width], interpolation=cv2.INTER_LINEAR)
    frame[height:] = PAD_VALUE
    frame[:height, width:] = PAD_VALUE
    return frame, zoom


def to_tensor(frames: np.ndarray, preprocess: Preprocess) -> np.ndarray:
    """uint8 BGR frames [B, H, W, 3] as the float32 [B, 3, H, W] that a network takes."""
    batch = np.empty((len(frames), 3, *frames.shape[1:3]), np.float32)
    for tensor, frame in zip(batch, frames, strict=True):
        planes = cv2.split(frame)
        for channel, plane in enumerate(planes[::-1] if preprocess.color == "rgb" else planes):
            tensor[channel] = plane
    if any(preprocess.mean):
        batch -= np.array(preprocess.mean, np.float32)[:, None, None]
    if preprocess.scale != (1, 1, 1):
        batch *= np.array(preprocess.scale, np.float32)[:, None, None]
    return batch


def network_input(image: np.ndarray, manifest: Manifest) -> np.ndarray:
    """One photo as the [1, 3, H, W] input of a dense network."""
    return to_tensor(fit_frame(image, manifest.input_size, manifest.preprocess)[0][None], manifest.preprocess)


def to_photo(rows: np.ndarray, zoom: Zoom, photo: Size) -> Detections:
    """Rows of x1, y1, x2, y2, score, class in input pixels, as detections clipped to the photo."""
    boxes = clip_boxes(rows[:, :4] / np.array(zoom * 2, np.float32), *photo)
    found = Detections(boxes, rows[:, 4], rows[:, 5].astype(np.int64))
    # A box that lies wholly in the padding is clipped to nothing.
    return found[(boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])]
