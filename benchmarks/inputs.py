"""Generates the inputs of commands.py: `python benchmarks/inputs.py FOLDER FACTOR`."""

import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
from kit import COCO, COCO128, DATA, ROOT

from litedet.data.dataset import Dataset, Sample
from litedet.data.sample import write_sample_set
from litedet.data.write import write_dataset
from litedet.runtime.images import find_images, read_image, write_image

sys.path.append(str(ROOT / "tests"))
from discs import write_discs


def write_random_labels(folder: Path, images: list[Path], boxes: int, classes: int) -> None:
    random, (height, width) = np.random.default_rng(0), read_image(images[0]).shape[:2]
    samples = []
    for image in images:
        corners, sides = random.uniform(0, min(height, width) - 40, (boxes, 2)), random.uniform(10, 40, (boxes, 2))
        labels = random.integers(classes, size=boxes)
        samples.append(Sample.plain(image, width, height, np.hstack([corners, corners + sides]), labels))
    write_dataset(Dataset(tuple(f"c{n}" for n in range(classes)), {"train": samples}), "yolo", folder)


def write_clip(path: Path, image: np.ndarray, frames: int) -> None:
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 25, image.shape[1::-1])
    for frame in range(frames):
        video.write(np.roll(image, 2 * frame, axis=1))
    video.release()


def write_inputs(root: Path, factor: int) -> None:
    images = find_images(write_sample_set(root / "set", {"train": 40 * factor, "val": 10 * factor}))
    write_random_labels(root / "crowded", images[:40], 30 * factor, 3)
    write_random_labels(root / "classes", images[:40], 30, 30 * factor)
    write_discs(root / "discs", 40 * factor, 10 * factor)
    (write_discs(root / "things", 40 * factor, 10 * factor) / "classes.txt").write_text("cup\nbowl\nfrisbee")
    write_clip(root / "clip.mp4", read_image(images[0]), 100 * factor)
    for image in images[:20]:
        size = (3840, 2160) if factor > 1 else (1216, 684)
        write_image(root / "large" / image.name, cv2.resize(read_image(image), size))
    for index, image in enumerate(images[: 32 * factor]):
        write_image(root / "classify" / "ab"[index % 2] / image.name, read_image(image))
    photos = [photo for folder in (COCO, COCO128, DATA / "voc100") for photo in find_images(folder)]
    (root / "photos").mkdir()
    for index in range(50 * factor):
        shutil.copyfile(photos[index % len(photos)], root / "photos" / f"{index}.jpg")


if __name__ == "__main__":
    write_inputs(Path(sys.argv[1]), int(sys.argv[2]))
