"""The description that travels in every checkpoint and ONNX file.

It is the only source for the graph's tail, the prototxt and the runtime.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec

from litedet.core.errors import LitedetError, blame

FORMAT_VERSION = 1
METADATA_KEY = "litedet"
MAX_SIDE = 8192
MAX_CLASSES = 10_000
MAX_KEEP = 100_000
MAX_MANIFEST_CHARACTERS = 4 * 2**20
SIDE_MULTIPLE = 32
PAD_VALUE = 114

# Graph constants that the runtime overrides, so that a threshold below the exported one really applies.
CONF_TENSOR, IOU_TENSOR, KEEP_TENSOR = "score_threshold", "iou_threshold", "max_detections"

Side = Annotated[int, msgspec.Meta(ge=1, le=MAX_SIDE)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
Size = tuple[int, int]  # height, width
BoxCoding = Literal["yolox", "yolov3", "yolov1"]
OutputKind = Literal["raw", "decoded", "detections", "dets_labels"]


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An immutable, validated piece of JSON."""

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)


class Head(Record, frozen=True):
    """One raw map [B, anchors * (5 + classes), H / stride, W / stride]: x, y, w, h, objectness, classes."""

    stride: Side
    anchors: Annotated[tuple[tuple[Positive, Positive], ...], msgspec.Meta(min_length=1, max_length=64)]  # w, h pixels

    @property
    def name(self) -> str:
        """The tensor's name in every graph that we write."""
        return f"head_stride{self.stride}"


class Preprocess(Record, frozen=True):
    """How a photo becomes the input: fit to size, order the colours, then (pixel - mean) * scale."""

    color: Literal["bgr", "rgb"] = "bgr"
    resize: Literal["letterbox", "stretch"] = "letterbox"
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    scale: tuple[Positive, Positive, Positive] = (1.0, 1.0, 1.0)


IMAGENET = Preprocess(color="rgb", mean=(123.675, 116.28, 103.53), scale=(1 / 58.395, 1 / 57.12, 1 / 57.375))


class Thresholds(Record, frozen=True):
    conf: float = 0.25
    iou: float = 0.45
    keep: int = 200

    def __post_init__(self) -> None:
        for name, value in (("score", self.conf), ("NMS IoU", self.iou)):
            if not 0 <= value <= 1:
                raise LitedetError(f"the {name} threshold must lie between 0 and 1, not {value}")
        if not 1 <= self.keep <= MAX_KEEP:
            raise LitedetError(f"the number of boxes to keep must lie between 1 and {MAX_KEEP}, not {self.keep}")

    def updated(self, conf: float | None = None, iou: float | None = None, keep: int | None = None) -> "Thresholds":
        """These thresholds, with the ones that are given put in their place."""
        given: dict[str, Any] = {"conf": conf, "iou": iou, "keep": keep}
        return Thresholds(**msgspec.structs.asdict(self) | {key: v for key, v in given.items() if v is not None})


EVAL_THRESHOLDS = Thresholds(conf=0.001, iou=0.65, keep=200)


class Manifest(Record, frozen=True, kw_only=True):
    version: int = FORMAT_VERSION
    model: str
    family: str
    architecture: dict[str, Any] = {}  # what the family needs to build the network
    classes: Annotated[tuple[str, ...], msgspec.Meta(min_length=1, max_length=MAX_CLASSES)]
    input_size: tuple[Side, Side]  # height, width
    fixed_size: bool = False  # the network ends in a fully connected layer, so no other size works
    preprocess: Preprocess = Preprocess()
    box_coding: BoxCoding = "yolox"
    heads: Annotated[tuple[Head, ...], msgspec.Meta(max_length=16)]
    thresholds: Thresholds = Thresholds()
    weights: Literal["trained", "random"] = "trained"
    output: OutputKind = "raw"  # what an ONNX file returns

    @property
    def row_width(self) -> int:
        """Channels per anchor."""
        return 5 + len(self.classes)

    @property
    def side_multiple(self) -> int:
        return max([SIDE_MULTIPLE, *(head.stride for head in self.heads)])

    def resized(self, size: Size | None) -> "Manifest":
        """The same model at another input size, which must be one that it can take."""
        if size is None or tuple(size) == self.input_size:
            return self
        if self.fixed_size:
            raise LitedetError(f"{self.model} works at {self.input_size[0]},{self.input_size[1]} only")
        check_size(size, self.side_multiple)
        return self.replace(input_size=tuple(size))

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @staticmethod
    def from_json(text: str, source: Path | str) -> "Manifest":
        if len(text) > MAX_MANIFEST_CHARACTERS:
            raise LitedetError(f"{source}: its manifest is longer than {MAX_MANIFEST_CHARACTERS:,} characters")
        try:
            with blame(source, "its manifest is broken", msgspec.DecodeError, RecursionError, UnicodeError):
                version = msgspec.json.decode(text, type=_Versioned).version
                if version == FORMAT_VERSION:
                    return msgspec.json.decode(text, type=Manifest)
        except LitedetError as error:
            raise error if error.__cause__ else LitedetError(f"{source}: {error}") from error.__cause__
        raise LitedetError(
            f"{source}: has manifest version {version}, but this litedet reads {FORMAT_VERSION}; upgrade litedet"
        )


class _Versioned(msgspec.Struct):
    version: int


def check_size(size: Size, multiple: int = SIDE_MULTIPLE) -> None:
    for side in size:
        if not multiple <= side <= MAX_SIDE:
            raise LitedetError(f"input size {side} is outside {multiple} to {MAX_SIDE}")
        if side % multiple:
            below = side - side % multiple
            raise LitedetError(f"input size {side} is no multiple of {multiple}; use {below + multiple} or {below}")


def parse_size(text: str) -> Size:
    """`H,W`, `HxW` or one number for a square."""
    parts = text.lower().strip("()[] ").replace("x", ",").split(",")
    if len(parts) > 2 or not all(part.strip().isdecimal() and len(part) < 10 for part in parts):
        raise LitedetError(f"input size {text!r} is not HEIGHT,WIDTH, such as 416,416")
    return int(parts[0]), int(parts[-1])


def anchor_free_heads(strides: tuple[int, ...] = (8, 16, 32)) -> tuple[Head, ...]:
    """YOLOX's heads: one anchor each, as large as the stride."""
    return tuple(Head(stride, ((float(stride), float(stride)),)) for stride in strides)
