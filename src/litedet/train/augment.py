"""Mosaic, mixup, affine, flip and HSV.

All the geometry of an image is one matrix, so it is resampled once, straight into the part of the frame that it covers.
"""

import math

import cv2
import numpy as np

from litedet.core.boxes import box_areas, clip_boxes
from litedet.core.manifest import PAD_VALUE, Size
from litedet.train.recipe import Recipe
from litedet.train.store import ImageStore, Labelled

MIN_SIDE = 1.0  # pixels
MIN_VISIBLE = 0.15  # a box of which less is in the frame shows too little of its object
HSV_SHIFTS = (5, 30, 30)

Placed = tuple[Labelled, np.ndarray]  # an image, and the 3x3 matrix from its pixels to the frame's


class Augmenter:
    """Draws one frame of `size`, in which the images appear at `zoom` times their stored size."""

    def __init__(self, store: ImageStore, recipe: Recipe, size: Size, zoom: float, random: np.random.Generator) -> None:
        self.store, self.recipe, self.size, self.zoom, self.random = store, recipe, size, zoom, random
        self.extent = np.array(size[::-1], float)

    def frame(self, index: int, closing: bool) -> Labelled:
        """The last epochs keep only flips and colour changes."""
        recipe, item = self.recipe, self.store[index]
        if not closing and self._chance(recipe.mosaic_prob):
            frame = render(self._mosaic(item), self.size)
            if recipe.enable_mixup and self._chance(recipe.mixup_prob):
                frame = self._mixup(frame)
        elif not closing and self._chance(recipe.affine_prob):
            frame = render([self._moved(item)], self.size)
        else:
            frame = render([self._upright(item, self.zoom)], self.size)
        if self._chance(recipe.hsv_prob):
            self._shift_colours(frame.image)
        return frame

    def _chance(self, odds: float) -> bool:
        return self.random.random() < odds

    def _other(self) -> Labelled:
        return self.store[int(self.random.integers(len(self.store)))]

    def _flip(self, item: Labelled) -> np.ndarray:
        mirror = np.array([[-1.0, 0, item.image.shape[1]], [0, 1, 0], [0, 0, 1]])
        return mirror if self._chance(self.recipe.flip_prob) else np.eye(3)

    def _upright(self, item: Labelled, zoom: float) -> Placed:
        """At the top left, as in inference. Of an image larger than the frame, any part may show."""
        overhang = np.maximum(_extent(item) * zoom - self.extent, 0)
        return item, _shift(-np.round(self.random.random(2) * overhang)) @ np.diag([zoom, zoom, 1]) @ self._flip(item)

    def _moved(self, item: Labelled) -> Placed:
        affine, zoom = self._affine()
        slack = np.abs(_extent(item) - self.extent / zoom)
        centre = _extent(item) / 2 + self.random.uniform(-0.5, 0.5, 2) * slack
        return item, affine @ _shift(-centre) @ self._flip(item)

    def _mosaic(self, first: Labelled) -> list[Placed]:
        """Four images that meet at one corner."""
        meeting = self._affine()[0] @ _shift(self.random.uniform(-0.5, 0.5, 2) * self.extent / self.zoom)
        items = [first, self._other(), self._other(), self._other()]
        corners = self.random.permutation([(0, 0), (0, 1), (1, 0), (1, 1)])
        return [
            (item, meeting @ _shift(-corner * _extent(item)) @ self._flip(item))
            for item, corner in zip(items, corners, strict=True)
        ]

    def _affine(self) -> tuple[np.ndarray, float]:
        """A random zoom, turn and shear that takes the origin near the frame's middle, and that zoom."""
        recipe, uniform = self.recipe, self.random.uniform
        zoom, angle = self.zoom * uniform(*recipe.mosaic_scale), math.radians(uniform(-1, 1) * recipe.degrees)
        shear = np.tan(np.radians(uniform(-1, 1, 2) * recipe.shear))
        matrix = _shift((0.5 + uniform(-1, 1, 2) * recipe.translate) * self.extent)
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        matrix[:2, :2] = zoom * np.array([[1, shear[0]], [shear[1], 1]]) @ turn
        return matrix, zoom

    def _mixup(self, frame: Labelled) -> Labelled:
        zoom = self.zoom * self.random.uniform(*self.recipe.mixup_scale)
        other = render([self._upright(self._other(), zoom)], self.size)
        image = cv2.addWeighted(frame.image, 0.5, other.image, 0.5, 0)
        return Labelled(image, np.concatenate([frame.boxes, other.boxes]), np.concatenate([frame.labels, other.labels]))

    def _shift_colours(self, image: np.ndarray) -> None:
        shifts = np.round(self.random.uniform(-1, 1, 3) * HSV_SHIFTS * self.random.integers(0, 2, 3))
        if shifts.any():
            table = np.arange(256)[:, None] + shifts
            table[:, 0] %= 180
            shifted = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV), table.clip(0, 255).astype(np.uint8)[None])
            cv2.cvtColor(shifted, cv2.COLOR_HSV2BGR, dst=image)


def render(placed: list[Placed], size: Size) -> Labelled:
    """The images on a grey frame, with the boxes that stay in sight."""
    frame = np.full((*size, 3), PAD_VALUE, np.uint8)
    for item, matrix in placed:
        _paste(frame, item, matrix)
    whole = np.concatenate([_move_boxes(item.boxes, matrix) for item, matrix in placed])
    boxes = clip_boxes(whole, *size)
    seen = ((boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= MIN_SIDE) & (
        box_areas(boxes) >= MIN_VISIBLE * box_areas(whole)
    )
    return Labelled(frame, boxes[seen].astype(np.float32), np.concatenate([item.labels for item, _ in placed])[seen])


def _paste(frame: np.ndarray, item: Labelled, matrix: np.ndarray) -> None:
    covered = clip_boxes(_move_boxes(np.array([[0, 0, *_extent(item)]]), matrix), *frame.shape[:2])
    left, top, right, bottom = covered[0].round().astype(int).tolist()
    if right <= left or bottom <= top:
        return
    # OpenCV counts from the middle of a pixel, and boxes from its corner.
    local = (_shift(np.array([-left - 0.5, -top - 0.5])) @ matrix @ _shift(np.array([0.5, 0.5])))[:2]
    border = cv2.BORDER_TRANSPARENT if matrix[0, 1] or matrix[1, 0] else cv2.BORDER_REPLICATE
    cv2.warpAffine(item.image, local, (right - left, bottom - top), frame[top:bottom, left:right], borderMode=border)


def _move_boxes(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The upright boxes around the moved ones."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2 @ matrix[:2, :2].T + matrix[:2, 2]
    halves = (boxes[:, 2:] - boxes[:, :2]) / 2 @ np.abs(matrix[:2, :2].T)
    return np.concatenate([centres - halves, centres + halves], axis=1)


def _extent(item: Labelled) -> np.ndarray:
    return np.array(item.image.shape[1::-1], float)


def _shift(offset: np.ndarray) -> np.ndarray:
    return np.array([[1, 0, offset[0]], [0, 1, offset[1]], [0, 0, 1]], float)
