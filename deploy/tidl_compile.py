#!/usr/bin/env python3
"""Compile a folder from `litedet export --target` with TI's tools.

Runs on TI's x86 host, in the Python 3.10 environment of edgeai-tidl-tools. It needs TI's onnxruntime, NumPy and
OpenCV, and no litedet. Earlier artifacts are replaced only when the new ones are there.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import onnxruntime as ort

PROVIDER = "TIDLCompilationProvider"
SOCS = ("am62a", "am67a", "am68a", "am68pa", "am69a")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
PROTOTXT = "object_detection:meta_layers_names_list"
FRAMES = "advanced_options:calibration_frames"
ADVISED_FRAMES = 10


class CompileError(Exception):
    """One line for the user."""


class Job:
    """A folder's compile_options.json."""

    def __init__(self, folder: Path) -> None:
        path = folder / "compile_options.json"
        try:
            job = json.loads(path.read_text(encoding="utf-8-sig"))
            self.soc, self.options, self.input = job["soc"], dict(job["options"]), dict(job["input"])
            self.model, self.prototxt = folder / job["model"], folder / self.options[PROTOTXT]
            self.frames = [folder / name for name in job["calibration"]]
            self.tensor(np.zeros((1, 1, 3), np.uint8))  # a broken `input` should fail now, not an hour in
        except (OSError, ValueError, LookupError, TypeError, RecursionError, cv2.error) as error:
            cause = f"{type(error).__name__}: {error}"
            raise CompileError(f"{path}: not as `litedet export --target` writes it ({cause})") from error
        for file in (self.model, self.prototxt):
            if not file.is_file():
                raise CompileError(f"{file}: no such file")

    def tensor(self, image: np.ndarray) -> np.ndarray:
        """A BGR photo as the model's input."""
        height, width = self.input["size"]
        ratio = min(height / image.shape[0], width / image.shape[1])
        rows, columns = (max(int(side * ratio), 1) for side in image.shape[:2])
        if self.input["resize"] == "stretch":
            rows, columns = height, width
        frame = np.full((height, width, 3), self.input["pad"], np.float32)
        frame[:rows, :columns] = cv2.resize(image, (columns, rows), interpolation=cv2.INTER_LINEAR)
        frame = frame[..., ::-1] if self.input["color"] == "rgb" else frame
        frame = (frame - np.float32(self.input["mean"])) * np.float32(self.input["scale"])
        return np.ascontiguousarray(frame.transpose(2, 0, 1)[None])


def find_tools(job: Job) -> Path:
    if PROVIDER not in ort.get_available_providers():
        raise CompileError(f"this onnxruntime has no {PROVIDER}; use the environment that edgeai-tidl-tools sets up")
    tools = os.environ.get("TIDL_TOOLS_PATH", "")
    if not tools or not Path(tools).is_dir():
        raise CompileError(f"TIDL_TOOLS_PATH={tools!r} is no folder; point it at TI's tools for {job.soc}")
    soc = os.environ.get("SOC", "").lower()
    if soc in SOCS and soc != job.soc:
        raise CompileError(f"TI's tools are set up for {soc}, and this folder was exported for {job.soc}")
    return Path(tools).resolve()


def choose_frames(job: Job, images: Path | None, count: int) -> list[Path]:
    found = job.frames
    if images:
        files = sorted(images.rglob("*")) if images.is_dir() else [images]
        found = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES and not file.name.startswith(".")]
    if not found:
        where = f"{images}: holds no images" if images else "the folder has no calibration frames"
        raise CompileError(f"{where}; pass --calib with a folder of 20 or so pictures from your camera")
    if count < 1:
        raise CompileError(f"--frames must be at least 1, not {count}")
    count = min(len(found), count)
    if count < ADVISED_FRAMES:
        print(f"warning: {count} calibration frame(s); TI advises {ADVISED_FRAMES} or more", file=sys.stderr)
    return [found[index * len(found) // count] for index in range(count)]


def read_image(path: Path) -> np.ndarray:
    content = np.fromfile(path, np.uint8)
    image = cv2.imdecode(content, cv2.IMREAD_COLOR) if content.size else None
    if image is None:
        raise CompileError(f"{path}: not a readable image")
    return image


def calibrate(model: Path, options: dict, tensors: list[np.ndarray]) -> None:
    """TI's protocol: one run for each calibration frame, and the last one writes the artifacts."""
    providers = [PROVIDER, "CPUExecutionProvider"]
    session = ort.InferenceSession(str(model), providers=providers, provider_options=[options, {}])
    if session.get_providers()[0] != PROVIDER:
        sys.exit(f"{PROVIDER} did not start")
    for number, tensor in enumerate(tensors, 1):
        print(f"calibration frame {number} of {len(tensors)}", flush=True)
        session.run(None, {session.get_inputs()[0].name: tensor})


def compile_folder(folder: Path, images: Path | None, count: int) -> Path:
    job = Job(folder)
    tools = find_tools(job)
    tensors = [job.tensor(read_image(frame)) for frame in choose_frames(job, images, count)]
    artifacts, scratch = folder / "artifacts", folder / "artifacts.partial"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    paths = {"tidl_tools_path": tools, "artifacts_folder": scratch, PROTOTXT: job.prototxt}
    options = job.options | {key: str(path.resolve()) for key, path in paths.items()} | {FRAMES: len(tensors)}
    digest = hashlib.sha256(job.model.read_bytes()).hexdigest()
    # The compiler is native code that can crash or end its process, which must not pass for success.
    worker = multiprocessing.get_context("fork").Process(target=calibrate, args=(job.model, options, tensors))
    worker.start()
    worker.join()
    if worker.exitcode or not any(file.stat().st_size for file in scratch.glob("*.bin")):
        cause = f"ended with status {worker.exitcode}" if worker.exitcode else "wrote no artifacts"
        raise CompileError(f"{job.model}: TI's compiler {cause}; see its output above, and {scratch}")
    (scratch / "model.sha256").write_text(digest + "\n")
    if artifacts.exists():
        shutil.rmtree(artifacts)
    return scratch.rename(artifacts)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="what `litedet export --target` wrote")
    parser.add_argument("--calib", type=Path, help="a folder of images to use in place of the bundled frames")
    parser.add_argument("--frames", type=int, default=20, help="calibrate on at most this many (default: 20)")
    given = parser.parse_args(arguments)
    try:
        print(f"wrote {compile_folder(given.folder, given.calib, given.frames)}")
    except (CompileError, OSError) as error:
        print(f"error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
