import json

import cv2
import numpy as np
import pytest

from litedet.data.load import load_dataset

COLOURS = {"red": (40, 40, 230), "blue": (230, 40, 40)}


def write_blocks(folder, count=8, size=(64, 96), classes=tuple(COLOURS), seed=0):
    """Red and blue rectangles, in COCO form; validation is a copy of training. The last image is empty."""
    random, (height, width) = np.random.default_rng(seed), size
    (folder / "annotations").mkdir(parents=True)
    images, boxes, pictures = [], [], []
    for index in range(count):
        picture = random.integers(60, 90, (height, width, 3), dtype=np.uint8)
        for half, label in enumerate(random.permutation(2).tolist() if index < count - 1 else []):
            w, h = random.integers(16, min(width // 2, height) - 2, 2).tolist()
            x, y = half * width // 2 + int(random.integers(width // 2 - w)), int(random.integers(height - h))
            picture[y : y + h, x : x + w] = list(COLOURS.values())[label]
            boxes.append({"id": len(boxes) + 1, "image_id": index, "category_id": label, "bbox": [x, y, w, h]})
        images.append({"id": index, "file_name": f"{index}.png", "width": width, "height": height})
        pictures.append(picture)
    categories = [{"id": label, "name": name} for label, name in enumerate(classes)]
    for shade, split in enumerate(("train2017", "val2017")):
        (folder / split).mkdir()
        for index, picture in enumerate(pictures):
            cv2.imwrite(str(folder / split / f"{index}.png"), picture + shade)
        document = {"images": images, "annotations": boxes, "categories": categories}
        (folder / "annotations" / f"instances_{split}.json").write_text(json.dumps(document))
    return folder


@pytest.fixture(scope="session")
def make_blocks():
    return write_blocks


@pytest.fixture(scope="session")
def blocks(tmp_path_factory):
    return write_blocks(tmp_path_factory.mktemp("blocks"))


@pytest.fixture(scope="session")
def dataset(blocks):
    return load_dataset(blocks)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A recipe for the smallest network there can be."""
    path = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    path.write_text(
        'model = "yolox-nano-ti-lite"\nwidth = 0.0625\ntest_size = [64, 96]\noptimizer = "adamw"\nlr = 3e-3\n'
        "batch_size = 4\nmax_epoch = 2\nmultiscale_range = 1\nenable_mixup = true\n"
    )
    return path
