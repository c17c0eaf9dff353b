"""Telling splits by their names, and making one."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from litedet.core.errors import LitedetError

_WORDS = {
    "train": "train", "training": "train", "trainval": "train",
    "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
UNSPLIT = "all"


def split_of(*names: str) -> str | None:
    """train, val or test, from the first of these file or folder names that tells."""
    for name in names:
        told = {_WORDS[word] for word in re.findall("[a-z]+", name.lower()) if word in _WORDS}
        if len(told) == 1:
            return told.pop()
    return None


def choose_validation(classes_by_image: Sequence[set[int]], share: float, seed: int) -> np.ndarray:
    """A mask of `share` of the images, such that each class is on both sides where it can be."""
    if not 0 < share < 1:
        raise LitedetError(f"the validation share must lie between 0 and 1, not {share}")
    if seed < 0:
        raise LitedetError(f"the seed must not be negative, as {seed} is")
    count = len(classes_by_image)
    order = np.random.default_rng(seed).permutation(count).tolist()
    holders = defaultdict(list)
    for index in order:
        for label in sorted(classes_by_image[index]):
            holders[label].append(index)
    left = Counter({label: len(images) for label, images in holders.items()})
    held = np.zeros(count, bool)

    def can_spare(index: int) -> bool:
        return not held[index] and all(left[label] > 1 for label in classes_by_image[index])

    def hold(index: int) -> None:
        held[index] = True
        left.subtract(classes_by_image[index])

    for label in sorted(holders, key=lambda label: len(holders[label])):
        if left[label] == len(holders[label]):
            spare = next(filter(can_spare, holders[label]), None)
            if spare is not None:
                hold(spare)
    if not held.any():  # validation needs a box, even at the cost of a class that training then lacks
        hold(next((index for index in order if classes_by_image[index]), order[0]))
    missing = min(round(count * share), count - 1) - int(held.sum())
    for index in order:
        if missing > 0 and can_spare(index):
            hold(index)
            missing -= 1
    return held
