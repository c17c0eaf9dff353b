"""An ONNX detector behind one call."""

import copy
import threading
from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Literal, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageOps

from litedet.core.detections import Detections
from litedet.core.errors import LitedetError, blame
from litedet.core.manifest import CONF_TENSOR, IOU_TENSOR, KEEP_TENSOR, Size, Thresholds
from litedet.runtime.decode import select_detections
from litedet.runtime.describe import INPUT_TYPES, describe, takes_frames
from litedet.runtime.images import batched, read_image
from litedet.runtime.preprocess import Zoom, fit_frame, to_photo, to_tensor
from litedet.runtime.session import CPU_PROVIDER, open_session, usable_cores

Picture = np.ndarray | Image.Image | str | PathLike[str]
Color = Literal["bgr", "rgb"]

_IMAGES_FOR_A_CREW = 24  # fewer do not repay a second session
_LARGEST_CREW = 8  # more would wait for Python's lock


class Crew(NamedTuple):
    """`batch` is meant to be called from this many threads at once."""

    batch: Callable[[Sequence[Picture]], list[Detections]]
    workers: int


class Detector:
    """Finds objects with an ONNX file, or with a folder compiled for a TI SoC. Safe to call from several threads.

    Size, classes, preprocessing and thresholds come from the file; `conf`, `iou` and `keep` override its thresholds.
    """

    def __init__(
        self,
        model: str | PathLike[str],
        threads: int | None = None,
        conf: float | None = None,
        *,
        iou: float | None = None,
        keep: int | None = None,
        classes: str | PathLike[str] | None = None,
        provider: str = "cpu",
        input_size: Size | None = None,
    ) -> None:
        self.path, options = Path(model), None
        if self.path.is_dir():
            from litedet.runtime.tidl import compiled_model

            (self.path, options), provider = compiled_model(self.path), "TIDLExecutionProvider"
        self.session = open_session(self.path, threads, provider, options)
        self.manifest = describe(self.session, self.path, Path(classes) if classes else None, input_size)
        self.classes = self.manifest.classes
        self.thresholds = self.manifest.thresholds.updated(conf, iou, keep)
        self._nms_inside = self.manifest.output in ("detections", "dets_labels")
        constants = _looser_constants(self.manifest.thresholds, self.thresholds)
        if constants and options is not None:
            raise LitedetError(f"{model}: its thresholds are compiled in; export again with --conf and --nms")
        self._threads = threads or usable_cores()
        self._constants = constants if self._nms_inside and self.manifest.heads else {}
        if self._constants:
            self.session = open_session(self.path, threads, provider, constants=self._constants)
        self.provider: str = self.session.get_providers()[0]
        source = self.session.get_inputs()[0]
        self._input_name, self._input_type = source.name, INPUT_TYPES[source.type]
        self._fixed_batch = source.shape[0] if isinstance(source.shape[0], int) else None
        self._takes_frames = takes_frames(self.session)
        self._trim = (
            self.manifest.side_multiple if self._takes_frames and not isinstance(source.shape[1], int) else None
        )

    def __call__(self, image: Picture, color: Color = "bgr") -> Detections:
        """Detect in a uint8 array (BGR unless `color` says otherwise), a PIL image or an image file."""
        return self.batch([image], color)[0]

    def batch(self, images: Sequence[Picture], color: Color = "bgr") -> list[Detections]:
        """Detect in several images, in as few runs as the file's batch size allows."""
        found = []
        for group in batched(images, self._fixed_batch or len(images)):
            photos = [_as_bgr(image, color) for image in group]
            tensor, zooms = self.prepare(photos)
            found += self.finish(self.infer(tensor), zooms, [photo.shape[:2] for photo in photos])
        return found

    def crew(self, images: int) -> Crew:
        """The quickest way through this many images. Cores do more with an image each than by sharing every one."""
        if self.provider != CPU_PROVIDER or self._threads == 1 or images < _IMAGES_FOR_A_CREW:
            return Crew(partial(_in_turn, threading.Lock(), self.batch), 2)  # one decodes while the other detects
        twin, workers = copy.copy(self), min(self._threads, _LARGEST_CREW)
        twin.session = open_session(self.path, self._threads - workers + 1, constants=self._constants)
        return Crew(twin.batch, workers)

    def prepare(self, photos: Sequence[np.ndarray]) -> tuple[np.ndarray, list[Zoom]]:
        """The first stage: one batch of BGR photos as the input tensor."""
        manifest = self.manifest
        fitted = [fit_frame(photo, manifest.input_size, manifest.preprocess, self._trim) for photo in photos]
        frames = [frame for frame, _ in fitted] + [fitted[0][0]] * ((self._fixed_batch or 0) - len(photos))
        tensor = frames[0][None] if len(frames) == 1 else np.stack(frames)
        if not self._takes_frames:
            tensor = to_tensor(tensor, manifest.preprocess).astype(self._input_type, copy=False)
        return tensor, [zoom for _, zoom in fitted]

    def infer(self, tensor: np.ndarray) -> list[np.ndarray]:
        """The second stage: the graph."""
        with blame(self.path, "ONNXRuntime cannot run it", Exception):
            return self.session.run(None, {self._input_name: tensor})

    def finish(self, outputs: list[np.ndarray], zooms: Sequence[Zoom], sizes: Sequence[Size]) -> list[Detections]:
        """The last stage: the graph's outputs as detections in each photo's own pixels."""
        result = outputs[0].astype(np.float32, copy=False)
        if self.manifest.output == "dets_labels":
            result = np.concatenate([result, outputs[1].reshape(*result.shape[:-1], 1)], axis=-1, dtype=np.float32)
        if self._nms_inside:
            count = self._fixed_batch or len(zooms)
            per_image = map(self._best_rows, result.reshape(count, result.size // (6 * count), 6))
        else:
            per_image = (select_detections(rows, self.manifest, self.thresholds) for rows in result)  # type: ignore[assignment]
        return [to_photo(rows, zoom, size) for zoom, size, rows in zip(zooms, sizes, per_image, strict=False)]

    def _best_rows(self, rows: np.ndarray) -> np.ndarray:
        # Batched graphs and TI's devices pad with class -1, and the devices do not sort.
        rows = rows[(rows[:, 4] >= self.thresholds.conf) & (rows[:, 5] >= 0)]
        return rows[np.argsort(-rows[:, 4], kind="stable")[: self.thresholds.keep]]


def _in_turn(
    lock: threading.Lock, batch: Callable[[Sequence[Picture]], list[Detections]], images: Sequence[Picture]
) -> list[Detections]:
    with lock:
        return batch(images)


def _looser_constants(built_in: Thresholds, wanted: Thresholds) -> dict[str, np.ndarray]:
    """Graph constants to override. Stricter thresholds need none: filtering the output gives the same boxes."""
    constants = {}
    if wanted.conf < built_in.conf:
        constants[CONF_TENSOR] = np.array([wanted.conf], np.float32)
    if wanted.iou != built_in.iou:
        constants[IOU_TENSOR] = np.array([wanted.iou], np.float32)
    if wanted.keep > built_in.keep:
        constants[KEEP_TENSOR] = np.array([wanted.keep], np.int64)
    return constants


def _as_bgr(image: Picture, color: Color) -> np.ndarray:
    if isinstance(image, str | PathLike):
        return read_image(Path(image))
    if isinstance(image, Image.Image):
        image, color = np.asarray(ImageOps.exif_transpose(image).convert("RGB")), "rgb"
    if color not in ("bgr", "rgb"):
        raise LitedetError(f"color must be 'bgr' or 'rgb', not {color!r}")
    shaped = (
        isinstance(image, np.ndarray) and image.size and image.ndim >= 2 and image.shape[2:] in ((), (1,), (3,), (4,))
    )
    if not shaped or image.dtype != np.uint8:
        given = f"{image.dtype} {list(image.shape)}" if isinstance(image, np.ndarray) else type(image).__name__
        raise LitedetError(f"an image must be a uint8 array [height, width, 3], not {given}")
    if image.shape[2:] in ((), (1,)):
        return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
    if color == "rgb":
        return cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return image if image.shape[2] == 3 else cv2.cvtColor(image, cv2.COLOR_BGRA2BGR)
