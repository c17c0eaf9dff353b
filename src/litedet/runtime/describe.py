"""What an ONNX file takes and returns: from its manifest, or, for other people's YOLOX files, from its shapes."""

from pathlib import Path

import numpy as np
import onnxruntime as ort

from litedet.core.classes import COCO_CLASSES, default_classes, read_classes
from litedet.core.errors import LitedetError, blame
from litedet.core.manifest import (
    MAX_CLASSES,
    MAX_SIDE,
    METADATA_KEY,
    PAD_VALUE,
    Manifest,
    OutputKind,
    Size,
    anchor_free_heads,
    check_size,
)
from litedet.runtime.decode import cell_priors

_STRIDE_SETS = ((8, 16, 32), (8, 16, 32, 64))
_UPSTREAM_SIZE = (640, 640)
_MAX_BATCH_PIXELS = 2**28
INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}


def takes_frames(session: ort.InferenceSession) -> bool:
    """Whether the input is uint8 [B, H, W, 3], as in `m.fast.onnx`."""
    source = session.get_inputs()[0]
    return bool(source.type == "tensor(uint8)" and source.shape[3] == 3)


def describe(
    session: ort.InferenceSession, path: Path, classes: Path | None = None, size: Size | None = None
) -> Manifest:
    """The file's manifest. `size` must agree with a file that fixes its own."""
    fixed = _fixed_size(session, path)
    if size and fixed and size != fixed:
        raise LitedetError(f"{path}: takes {fixed[0]},{fixed[1]} images, not {size[0]},{size[1]}")
    text = session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
    if text is None:
        check_size(fixed or size or _UPSTREAM_SIZE, 1)
        manifest = _guess_manifest(session, path, fixed or size or _UPSTREAM_SIZE)
    else:
        manifest = Manifest.from_json(text, path).resized(size)
    if fixed and fixed != manifest.input_size:
        raise LitedetError(f"{path}: its manifest says {manifest.input_size}, but its input is {fixed}")
    if manifest.output in ("raw", "decoded"):
        _check_rows(session.get_outputs()[0].shape, manifest, path)
    if classes is None:
        return manifest
    return manifest.replace(classes=read_classes(classes, len(manifest.classes) if manifest.heads else None))


def _check_rows(shape: list[int | str | None], manifest: Manifest, path: Path) -> None:
    height, width = manifest.input_size
    cells = sum((height // head.stride) * (width // head.stride) * len(head.anchors) for head in manifest.heads)
    wanted = [cells, manifest.row_width]
    if len(shape) != 3 or any(isinstance(got, int) and got != own for got, own in zip(shape[1:], wanted, strict=True)):
        raise LitedetError(f"{path}: its manifest describes rows of {wanted}, but its output is {shape}")


def _fixed_size(session: ort.InferenceSession, path: Path) -> Size | None:
    inputs = session.get_inputs()
    shape = inputs[0].shape if len(inputs) == 1 else []
    if len(shape) != 4 or inputs[0].type not in INPUT_TYPES or not (takes_frames(session) or shape[1] == 3):
        raise LitedetError(f"{path}: not a detector that takes one [batch, 3, height, width] image tensor")
    sides = shape[1:3] if takes_frames(session) else shape[2:]
    if not all(isinstance(side, int) for side in sides):
        return None
    batch = shape[0] if isinstance(shape[0], int) else 1
    if max(sides) > MAX_SIDE or not 0 < batch * sides[0] * sides[1] <= _MAX_BATCH_PIXELS:
        raise LitedetError(
            f"{path}: its input {shape} is over the limit of {MAX_SIDE} a side, {_MAX_BATCH_PIXELS:,} pixels"
        )
    return sides[0], sides[1]


def _guess_manifest(session: ort.InferenceSession, path: Path, size: Size) -> Manifest:
    source = session.get_inputs()[0]
    batch = source.shape[0] if isinstance(source.shape[0], int) else 1
    with blame(path, "ONNXRuntime cannot run it", Exception):
        outputs = session.run(None, {source.name: np.full((batch, 3, *size), PAD_VALUE, INPUT_TYPES[source.type])})
    shapes = [output.shape for output in outputs]
    # A graph with NMS inside does not show its class count; COCO's names are what such files nearly always have.
    base = Manifest(model=path.stem, family="yolox", classes=COCO_CLASSES, input_size=size, heads=())
    if len(shapes) == 1 and len(shapes[0]) == 3 and 5 < shapes[0][2] <= 5 + MAX_CLASSES:
        for heads in map(anchor_free_heads, _STRIDE_SETS):
            if len(cell_priors(heads, size)) == shapes[0][1]:
                # Encoded centres are offsets of about one cell; decoded ones spread over the whole frame.
                kind: OutputKind = "decoded" if np.median(outputs[0][0, :, 0]) > size[1] / 4 else "raw"
                return base.replace(classes=default_classes(shapes[0][2] - 5), heads=heads, output=kind)
    if len(shapes) == 1 and shapes[0][-1:] == (6,):
        return base.replace(output="detections")
    if len(shapes) == 2 and shapes[0][-1:] == (5,):
        return base.replace(output="dets_labels")
    raise LitedetError(f"{path}: has no litedet manifest, and its outputs {shapes} are not those of a YOLOX export")
