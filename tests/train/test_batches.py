import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from litedet.core.manifest import Preprocess
from litedet.data.dataset import Sample
from litedet.data.load import load_dataset
from litedet.data.sample import write_sample_set
from litedet.models.table import MODELS
from litedet.runtime.images import read_image
from litedet.runtime.preprocess import fit_frame
from litedet.train.batches import Batches
from litedet.train.distributed import Team
from litedet.train.recipe import Recipe

MANIFEST = MODELS["yolox-nano-ti-lite"].manifest.replace(input_size=(96, 128))
PLAIN = Recipe(mosaic_prob=0, hsv_prob=0, flip_prob=0, multiscale_range=0, batch_size=4)


def first(samples, recipe, manifest=MANIFEST, **options):
    return next(Batches(samples, manifest, recipe, **options).epoch(0, False, 0))


@pytest.mark.parametrize("resize", ["letterbox", "stretch"])
def test_an_unaugmented_frame_is_the_one_that_inference_sees(dataset, resize):
    manifest, sample = MANIFEST.replace(preprocess=Preprocess(resize=resize)), dataset.split("train")[0]
    batch = first([sample], PLAIN, manifest)
    frame, zoom = fit_frame(read_image(sample.image), manifest.input_size, manifest.preprocess)
    assert np.array_equal(batch.frames[0], frame)
    np.testing.assert_allclose(batch.targets.boxes[0], sample.boxes * (zoom * 2), atol=0.5)


@given(st.integers(0, 10_000), st.sampled_from([{"mosaic_prob": 1}, {"affine_prob": 1}, {"crop": (64, 64)}]))
def test_boxes_follow_their_objects(dataset, seed, kind):
    changes = {"flip_prob": 0.5, "multiscale_range": 1, "mosaic_scale": (0.7, 1.5), "enable_mixup": False}
    batch = first(dataset.split("train"), PLAIN.replace(seed=seed, degrees=0, shear=0, **changes, **kind))
    for frame, boxes, labels in zip(batch.frames, *batch.targets, strict=True):
        for (left, top, right, bottom), label in zip(boxes.round().int().tolist(), labels.tolist(), strict=True):
            if label >= 0:
                coloured = np.pad(frame[..., 0 if label else 2] > 160, 2)
                assert coloured[top + 3 : bottom + 1, left + 3 : right + 1].all()
                assert not coloured[top, left + 3 : right + 1].any() or right - left < 3 or "mosaic_prob" in kind


@given(st.integers(0, 10_000))
def test_a_turned_box_is_tight_around_its_object(tmp_path_factory, seed):
    path = tmp_path_factory.getbasetemp() / "white.png"
    cv2.imwrite(str(path), cv2.rectangle(np.zeros((96, 128, 3), np.uint8), (50, 38), (79, 57), (255,) * 3, -1))
    recipe = PLAIN.replace(seed=seed, affine_prob=1, degrees=45, shear=8, mosaic_scale=(0.9, 1.1), flip_prob=0.5)
    batch = first([Sample.plain(path, 128, 96, [[50, 38, 80, 58]], [0])], recipe)
    x, y, width, height = cv2.boundingRect((batch.frames[0, ..., 0] > 128).astype(np.uint8))
    np.testing.assert_allclose(batch.targets.boxes[0, 0], [x, y, x + width, y + height], atol=1.5)


def test_no_box_is_capped_and_crowds_are_left_out(dataset):
    sample, crowd = dataset.split("train")[0], np.arange(301) == 0
    crowded = Sample(sample.image, 96, 64, sample.boxes[[0] * 301], np.zeros(301, np.int64), crowd, crowd)
    assert first([crowded], PLAIN).targets.labels.shape == (1, 300)


def test_an_epoch_holds_every_image_including_background(dataset):
    batches = list(Batches(dataset.split("train"), MANIFEST, PLAIN.replace(batch_size=3)).epoch(0, False, 0))
    assert len({frame.tobytes() for batch in batches for frame in batch.frames}) == 8
    assert any((labels < 0).all() for batch in batches for labels in batch.targets.labels)


def test_batches_do_not_depend_on_threads_or_on_the_number_of_processes(dataset):
    samples, recipe = dataset.split("train"), Recipe(batch_size=4, multiscale_range=1)
    alone = first(samples, recipe)
    threaded = next(Batches(samples, MANIFEST, recipe).epoch(0, False, 2))
    assert np.array_equal(threaded.frames, alone.frames) and torch.equal(threaded.targets.boxes, alone.targets.boxes)
    assert np.array_equal(first(samples, recipe, team=Team(1, 2)).frames, alone.frames[1::2])
    assert not np.array_equal(first(samples, recipe.replace(seed=1)).frames, alone.frames)


def test_trimming_drops_only_padding_and_multi_scale_keeps_the_aspect(dataset):
    samples, square = dataset.split("train"), MANIFEST.replace(input_size=(192, 192))
    assert first(samples, PLAIN.replace(trim=True), square).frames.shape[1:3] == (128, 192)
    wide = MANIFEST.replace(input_size=(128, 256))
    shapes = {first(samples[:1], PLAIN.replace(multiscale_range=1, seed=s), wide).frames.shape[1:3] for s in range(20)}
    assert shapes == {(96, 192), (128, 256), (160, 320)}


def test_the_cache_cannot_go_stale(tmp_path):
    sample, recipe = Sample.plain(tmp_path / "a.png", 128, 96, [[1, 1, 9, 9]], [0]), PLAIN.replace(cache=True)
    for shade, size in ((10, (96, 128)), (200, (192, 256))):
        cv2.imwrite(str(sample.image), np.full((96, 128, 3), shade, np.uint8))
        assert np.array_equal(first([sample], recipe.replace(input_size=size)).frames[0], np.full((*size, 3), shade))


def test_a_phone_photo_is_turned_upright(tmp_path):
    stored, exif = np.zeros((128, 96, 3), np.uint8), Image.Exif()
    stored[96:, :32], exif[0x0112] = 255, 6  # the bottom left corner becomes the top left
    Image.fromarray(stored).save(tmp_path / "사진 1.v2.jpg", exif=exif)
    batch = first([Sample.plain(tmp_path / "사진 1.v2.jpg", 128, 96, [[0, 0, 32, 32]], [0])], PLAIN)
    assert batch.frames[0, :30, :30].min() > 200 and batch.targets.boxes[0, 0].tolist() == [0, 0, 32, 32]


def test_the_sample_set_is_seeded_and_its_splits_differ(tmp_path):
    one, two = (load_dataset(write_sample_set(tmp_path / name, {"train": 2, "val": 1})) for name in "ab")
    assert one.classes == ("nut", "bolt", "washer") and not one.problems
    assert [sample.image.read_bytes() for sample in one] == [sample.image.read_bytes() for sample in two]
    assert len({sample.image.read_bytes() for sample in one}) == 3 and all(len(sample.labels) > 4 for sample in one)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]
