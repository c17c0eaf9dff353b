"""What an export checked and measured: as JSON, as one self-contained page and as lines to print."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import jinja2
import msgspec
import numpy as np

from litedet.core.detections import Detections
from litedet.core.files import write_json, write_text
from litedet.core.manifest import Manifest
from litedet.evaluate.evaluation import Evaluation
from litedet.runtime.bench import time_models
from litedet.runtime.draw import draw_detections
from litedet.runtime.images import read_image

_TIMED_FRAMES = 15
_PICTURE_SIDE = 640


@dataclass(frozen=True)
class Pair:
    """One image's detections from the FP32 and the INT8 file."""

    image: Path
    fp32: Detections
    int8: Detections
    change: float


@dataclass
class Report:
    manifest: Manifest
    folder: Path  # where the files end up
    files: dict[str, dict[str, Any]] = field(default_factory=dict)  # by kind: fp32, int8, fast
    parity: dict[str, Any] | None = None
    trial: dict[str, Any] | None = None
    int8: dict[str, Any] | None = None
    fast: dict[str, Any] | None = None
    tidl: dict[str, Any] | None = None
    simulations: list[dict[str, Any]] = field(default_factory=list)
    timing: dict[str, Any] | None = None
    pairs: list[Pair] = field(default_factory=list)
    _staged: dict[str, Path] = field(default_factory=dict)

    def add_file(self, kind: str, path: Path, evaluation: Evaluation | None = None) -> None:
        self._staged[kind] = path
        self.files[kind] = {"name": path.name, "bytes": path.stat().st_size}
        if evaluation:
            self.files[kind] |= {key: getattr(evaluation, key) for key in ("ap", "ap50", "by_class", "by_size")}

    def path(self, kind: str) -> Path:
        return self.folder / self.files[kind]["name"]

    def time_files(self, photos: Sequence[np.ndarray]) -> None:
        timed = time_models(list(self._staged.values()), photos, None, _TIMED_FRAMES)
        self.timing = {"provider": timed[0].provider, "threads": timed[0].threads, "frames": _TIMED_FRAMES}
        for file, benchmark in zip(self.files.values(), timed, strict=True):
            file["milliseconds"] = benchmark.stages["total"].median
            file["speedup"] = self.files["fp32"]["milliseconds"] / file["milliseconds"]

    @property
    def verdict(self) -> str:
        if self.manifest.weights == "random":
            return "Not deployable: the weights are random, so the accuracy budget is not measurable"
        if self.int8:
            return f"Passed: INT8 is within its budget ({self.int8['budget']})"
        return "Passed: the FP32 file matches the PyTorch model. INT8 was not calibrated"

    @property
    def warnings(self) -> list[str]:
        slower = [file for file in self.files.values() if file.get("speedup", 1) < 1]
        notes = [f"{file['name']} is slower than FP32 on this CPU ({file['speedup']:.2f}x)" for file in slower]
        if self.tidl and (blocking := [finding for finding in self.tidl["findings"] if finding["blocking"]]):
            notes.append(f"{len(blocking)} finding(s) would keep this model off TI's accelerators; see the report")
        return notes

    def lines(self) -> Iterator[str]:
        if self.parity:
            yield f"Parity with PyTorch: within {self.parity['max_difference']:.1e}, on {self.parity['image']}"
        if self.trial:
            yield f"Trial quantization on a generated frame: {_kernels(self.trial)}; no INT8 file is written"
        if int8 := self.int8:
            agreement = "n/a" if int8["detection_agreement"] is None else f"{int8['detection_agreement']:.1%}"
            yield f"INT8: {_kernels(int8)}; {_loss(int8)}; detections agree {agreement}"
        if fast := self.fast:
            why = (
                fast.get("reason")
                or f"it kept {fast['gate_recall']:.1%} of {fast['detections_checked']} held-out detections"
            )
            yield f"Fast file: {fast['precision'].upper()}, {fast['head']} head ({why})"
        for run in self.simulations:
            yield f"Simulation of {run['target']} ({run['scheme']}), all at 8 bits: {_loss(run['eight_bit'])}"
            if run["sixteen_bit_layers"]:
                yield f"  with {len(run['sixteen_bit_layers'])} layers at 16 bits: {_loss(run['mixed'])}"
        if self.tidl and self.tidl.get("no_prototxt"):
            yield f"No prototxt: {self.tidl['no_prototxt']}"
        for file in self.files.values():
            ap = f"  AP {file['ap']:.2f}" if "ap" in file else ""
            speed = f"  {file['milliseconds']:.1f} ms  {file['speedup']:.2f}x" if "speedup" in file else ""
            yield f"  {file['name']}  {file['bytes'] / 1e6:.1f} MB{speed}{ap}"
        yield self.verdict

    def to_dict(self) -> dict[str, Any]:
        sections = ("files", "timing", "parity", "trial", "int8", "fast", "simulations", "tidl")
        head = {"verdict": self.verdict, "warnings": self.warnings, "manifest": msgspec.to_builtins(self.manifest)}
        return head | {name: getattr(self, name) for name in sections if getattr(self, name)}


def _kernels(section: dict[str, Any]) -> str:
    integer = section["integer_convolutions"]
    return f"{integer} of {integer + section['float_convolutions']} convolutions on integer kernels"


def _loss(figures: dict[str, Any]) -> str:
    drop = "" if figures["ap_drop"] is None else f", {figures['ap_drop']:.2f} AP lost"
    return f"score error {figures['score_error']:.3f}, box error {figures['box_error']:.3f}{drop}"


def report_paths(model: Path) -> tuple[Path, Path]:
    return model.with_suffix(".report.json"), model.with_suffix(".report.html")


def write_report(report: Report, model: Path) -> None:
    """Beside `model`, and named after it."""
    as_json, as_page = report_paths(model)
    write_json(as_json, report.to_dict())
    pages = jinja2.Environment(loader=jinja2.PackageLoader("litedet.export", ""), autoescape=True, trim_blocks=True)
    pictures = [(pair.image.name, *_pictures(pair, report.manifest.classes)) for pair in report.pairs]
    write_text(as_page, pages.get_template("report.html").render(report.to_dict(), pictures=pictures))


def _pictures(pair: Pair, classes: Sequence[str]) -> Iterator[str]:
    image = read_image(pair.image)
    zoom = _PICTURE_SIDE / max(image.shape)
    image = cv2.resize(image, [max(round(side * zoom), 1) for side in image.shape[1::-1]], interpolation=cv2.INTER_AREA)
    for found in (pair.fp32, pair.int8):
        drawn = draw_detections(image, Detections(found.boxes * zoom, found.scores, found.labels), classes)
        yield base64.b64encode(cv2.imencode(".jpg", drawn, [cv2.IMWRITE_JPEG_QUALITY, 82])[1].tobytes()).decode()
