"""The flags of upstream's ONNXRuntime demo. It uses argparse, which starts sooner than the full command line."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from litedet.cli.guard import run_guarded
from litedet.core.errors import LitedetError
from litedet.core.manifest import parse_size
from litedet.runtime.detector import Detector
from litedet.runtime.predict import as_source, predict


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Draw an ONNX detector's boxes on an image, a folder or a video.")
    add = parser.add_argument
    add("-m", "--model", type=Path, default="yolox.onnx", help="the ONNX file")
    add(
        "-i",
        "--image_path",
        type=Path,
        default="test_image.png",
        help="an image, a folder, a video or a camera's number",
    )
    add("-o", "--output_dir", type=Path, default="demo_output", help="where results go")
    add("-s", "--score_thr", type=float, default=0.3, help="the score threshold (default: 0.3)")
    add("--input_shape", help="HEIGHT,WIDTH; read from the file, and must agree with it")
    add("--with_p6", action="store_true", help="the model has a stride-64 level; read from the file")
    add("--export-det", action="store_true", help="the model has NMS inside; read from the file")
    add("--save-txt", action="store_true", help="write STEM.txt: score, class index, x1, y1, x2, y2")
    add("--classes", type=Path, help="a text file of class names, one a line")
    add("--provider", default="cpu", help="ONNXRuntime's execution provider")
    add("--threads", type=int, help="threads for inference")
    given = parser.parse_args(arguments)
    return run_guarded(lambda: _run(given))


def _run(given: argparse.Namespace) -> None:
    size = parse_size(given.input_shape) if given.input_shape else None
    detector = Detector(
        given.model, given.threads, given.score_thr, classes=given.classes, provider=given.provider, input_size=size
    )
    if given.with_p6 and detector.manifest.heads and all(head.stride != 64 for head in detector.manifest.heads):
        raise LitedetError(f"{given.model}: has no stride-64 level, so --with_p6 does not fit it")
    predict(detector, as_source(given.image_path), given.output_dir, save_txt=given.save_txt)
