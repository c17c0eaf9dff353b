"""Finding, reading and writing image files. Training, calibration and prediction all read through here."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
from PIL import ExifTags, Image

from litedet.core.errors import LitedetError, blame
from litedet.core.files import require_file, write_bytes
from litedet.core.manifest import Size

T = TypeVar("T")
R = TypeVar("R")

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
MAX_PIXELS = 160_000_000
_REDUCED = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap height and width


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")


def find_images(path: Path) -> list[Path]:
    """The image itself, or every image in the folder and below it, sorted. Hidden files are skipped."""
    if not path.is_dir():
        require_file(path)
        return [path]
    found = []
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        found += [Path(folder, name) for name in names if is_image_name(name)]
    if not found:
        raise LitedetError(f"{path}: holds no images ({', '.join(IMAGE_SUFFIXES)})")
    return sorted(found)


def image_size(path: Path) -> Size:
    """Height and width after EXIF rotation, from the header alone."""
    require_file(path)
    errors = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
    with blame(path, "not a readable image", *errors), Image.open(path) as image:
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise LitedetError(f"{path}: {width}x{height} is over the limit of {MAX_PIXELS:,} pixels")
        # The base class reads the header only, where the PNG one would decode the pixels. TIFF sizes come turned.
        turned = image.format != "TIFF" and Image.Image.getexif(image).get(ExifTags.Base.Orientation) in _QUARTER_TURNS
    return (width, height) if turned else (height, width)


def read_image(path: Path) -> np.ndarray:
    """The image as 8-bit BGR, turned upright as its EXIF data says."""
    return read_reduced(path, None)[0]


def read_reduced(path: Path, needed: Size | None) -> tuple[np.ndarray, Size]:
    """The image and its full size. A large JPEG is decoded at 1/2, 1/4 or 1/8 where that still covers `needed`."""
    size = image_size(path)
    flag = cv2.IMREAD_COLOR
    if needed and path.suffix.lower() in (".jpg", ".jpeg"):
        spare = min(size[0] / needed[0], size[1] / needed[1])
        flag = next((reduced for factor, reduced in _REDUCED.items() if factor <= spare), flag)
    with blame(path, "not a readable image", OSError, cv2.error):
        image = cv2.imdecode(np.fromfile(path, np.uint8), flag)
    if image is None:
        raise LitedetError(f"{path}: the image is truncated or corrupt")
    return image, (image.shape[0], image.shape[1]) if flag == cv2.IMREAD_COLOR else size


def write_image(path: Path, image: np.ndarray) -> None:
    with blame(path, "cannot be written as an image", cv2.error):
        write_bytes(path, cv2.imencode(path.suffix, image)[1].tobytes())


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Lists of `size` items, and then the rest. Python 3.11 has no `itertools.batched`."""
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


def prefetch(work: Callable[[T], R], items: Iterable[T], workers: int = 1) -> Iterator[R]:
    """`map` on background threads that stay only a few items ahead, so memory is flat."""
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
