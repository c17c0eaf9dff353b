"""Class names: the public sets, and the files that list them."""

from pathlib import Path

from litedet.core.errors import LitedetError
from litedet.core.files import read_text
from litedet.core.manifest import MAX_CLASSES

COCO_CLASSES = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat", "traffic light",
    "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog", "horse", "sheep", "cow",
    "elephant", "bear", "zebra", "giraffe", "backpack", "umbrella", "handbag", "tie", "suitcase", "frisbee",
    "skis", "snowboard", "sports ball", "kite", "baseball bat", "baseball glove", "skateboard", "surfboard",
    "tennis racket", "bottle", "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple",
    "sandwich", "orange", "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch",
    "potted plant", "bed", "dining table", "toilet", "tv", "laptop", "mouse", "remote", "keyboard", "cell phone",
    "microwave", "oven", "toaster", "sink", "refrigerator", "book", "clock", "vase", "scissors", "teddy bear",
    "hair drier", "toothbrush",
)  # fmt: skip
VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog",
    "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip

# VOC and Darknet's coco.names spell these COCO classes their own way.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def numbered_classes(count: int) -> tuple[str, ...]:
    """Placeholder names for classes that nothing names."""
    return tuple(str(index) for index in range(count))


def default_classes(count: int) -> tuple[str, ...]:
    """Names for a model that carries none: COCO's where it has 80 classes, else numbers."""
    return COCO_CLASSES if count == len(COCO_CLASSES) else numbered_classes(count)


def match_classes(wanted: tuple[str, ...], known: tuple[str, ...]) -> list[int | None]:
    """Where each wanted class stands in `known`: by its exact name, else by its usual other spellings."""
    exact = {name: index for index, name in enumerate(known)}
    loose = {_plain(name): index for index, name in enumerate(known) if name not in wanted}
    return [exact.get(name, loose.get(_plain(name))) for name in wanted]


def _plain(name: str) -> str:
    key = name.casefold().replace(" ", "").replace("_", "").replace("-", "")
    return _SYNONYMS.get(key, key)


def read_classes(path: Path, count: int | None = None) -> tuple[str, ...]:
    """One name a line. With `count`, the file must hold exactly that many."""
    names = tuple(name for line in read_text(path).splitlines() if (name := line.strip()))
    if not 1 <= len(names) <= MAX_CLASSES:
        raise LitedetError(f"{path}: lists {len(names):,} class names; expected 1 to {MAX_CLASSES:,}, one a line")
    if count is not None and len(names) != count:
        raise LitedetError(f"{path}: lists {len(names)} class names, but the model has {count} classes")
    return names
