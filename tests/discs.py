"""A dataset so easy that a very narrow model learns it in a minute: coloured discs on a mottled ground.

The files in fixtures/ were made from it by format version 1, and must never be made again: later releases open them.
"""

from pathlib import Path

import cv2
import numpy as np

COLORS = {"red": (40, 40, 220), "green": (40, 200, 40), "blue": (220, 60, 40)}
HEIGHT, WIDTH = 120, 160


def write_discs(folder, train, val, seed=0):
    folder, random = Path(folder), np.random.default_rng(seed)
    for split, count in (("train", train), ("val", val)):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for index in range(count):
            image, lines = cv2.resize(random.integers(70, 160, (6, 8, 3), np.uint8), (WIDTH, HEIGHT)), []
            for cell in random.permutation(12)[: random.integers(3, 7)]:
                radius, label = int(random.integers(9, 18)), int(random.integers(3))
                x, y = (np.array([cell % 4, cell // 4]) * 40 + random.integers(radius, 41 - radius, 2)).tolist()
                cv2.circle(image, (x, y), radius, list(COLORS.values())[label], -1, cv2.LINE_AA)
                lines.append(f"{label} {x / WIDTH} {y / HEIGHT} {2 * radius / WIDTH} {2 * radius / HEIGHT}\n")
            cv2.imwrite(str(folder / "images" / split / f"{split}{index}.jpg"), image)
            (folder / "labels" / split / f"{split}{index}.txt").write_text("".join(lines))
    (folder / "classes.txt").write_text("\n".join(COLORS))
    return folder
