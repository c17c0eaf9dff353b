"""An ImageNet-style folder, with a subfolder for each class, and the crops that a classifier sees of it."""

import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from litedet.core.errors import LitedetError
from litedet.runtime.images import find_images, read_reduced

HELD_OUT = 10  # every tenth image of a class, where the folder has no validation split
CENTRE_SHARE = 224 / 256
_VALIDATION_NAMES = ("val", "valid", "validation", "test")

Example = tuple[Path, int]


@dataclass(frozen=True)
class ClassFolders:
    classes: tuple[str, ...]
    training: list[Example]
    validation: list[Example]


def read_class_folders(folder: Path) -> ClassFolders:
    """`folder` holds train/CLASS and val/CLASS, or the class folders themselves."""
    if not folder.is_dir():
        raise LitedetError(f"{folder}: no such folder")
    splits = {name.lower(): path for name, path in _subfolders(folder).items()}
    source = splits.get("train", folder)
    training = {name: find_images(path) for name, path in _subfolders(source).items()}
    if len(training) < 2:
        raise LitedetError(f"{source}: needs a subfolder of images for each of two or more classes")
    held = next((splits[name] for name in _VALIDATION_NAMES if name in splits and "train" in splits), None)
    if held:
        validation = {name: find_images(path) for name, path in _subfolders(held).items()}
        if unknown := sorted(validation.keys() - training.keys()):
            raise LitedetError(f"{held / unknown[0]}: is a class that {source} does not have")
    else:
        validation = {name: images[1::HELD_OUT] for name, images in training.items()}
        for images in training.values():
            del images[1::HELD_OUT]
    labels = {name: label for label, name in enumerate(training)}
    train, val = (
        [(image, labels[name]) for name in split for image in split[name]] for split in (training, validation)
    )
    if not val:
        raise LitedetError(f"{held or source}: has no images to validate on; each class needs a subfolder of them")
    return ClassFolders(tuple(training), train, val)


def _subfolders(folder: Path) -> dict[str, Path]:
    return {path.name: path for path in sorted(folder.iterdir()) if path.is_dir() and not path.name.startswith(".")}


def centre_crop(path: Path, side: int) -> np.ndarray:
    image = read_reduced(path, (2 * side, 2 * side))[0]
    edge = math.ceil(min(image.shape[:2]) * CENTRE_SHARE)
    top, left = ((length - edge) // 2 for length in image.shape[:2])
    return cv2.resize(image[top : top + edge, left : left + edge], (side, side))


def random_crop(path: Path, side: int, random: np.random.Generator) -> np.ndarray:
    """A quarter to all of the image, a little stretched, and mirrored half the time."""
    image = read_reduced(path, (2 * side, 2 * side))[0]
    size = np.array(image.shape[:2])
    edge, stretch = math.sqrt(size.prod() * random.uniform(0.25, 1)), (4 / 3) ** random.uniform(-0.5, 0.5)
    window = np.minimum(np.ceil([edge * stretch, edge / stretch]).astype(int), size)
    top, left = random.integers(size - window, endpoint=True)
    crop = cv2.resize(image[top : top + window[0], left : left + window[1]], (side, side))
    return cv2.flip(crop, 1) if random.random() < 0.5 else crop
