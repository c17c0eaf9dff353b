import numpy as np
import onnx
import pytest
from tidl.tidl_graphs import yolox

from litedet.runtime.images import write_image


@pytest.fixture
def photos(tmp_path):
    """Three pictures of different shapes."""
    random = np.random.default_rng(1)
    paths = [tmp_path / "photos" / f"사진 {index}.png" for index in range(3)]
    for path, size in zip(paths, ((50, 200), (130, 70), (64, 96)), strict=True):
        write_image(path, random.integers(0, 256, (*size, 3), np.uint8))
    return paths


@pytest.fixture
def megvii(tmp_path):
    """A file as Megvii exports it: undecoded, with the sigmoids before each head's Concat."""
    onnx.save(yolox(tail="output", sigmoid_first=True, prefix="level"), tmp_path / "theirs.onnx")
    return tmp_path / "theirs.onnx"
