"""The command line: parsing and printing only. Each command loads when it is called."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from litedet.cli.guard import run_guarded

if TYPE_CHECKING:
    from cyclopts import App

COMMANDS = {
    "models": ("litedet.cli.models:models", "List the built-in models."),
    "data": ("litedet.cli.data:app", "Check, convert, split and preview datasets."),
    "train": ("litedet.cli.train:train", "Train or fine-tune a detector."),
    "pretrain": ("litedet.cli.pretrain:pretrain", "Train YOLOv1's first layers as a classifier."),
    "to-lite": ("litedet.cli.to_lite:to_lite", "Turn a trained Megvii YOLOX into a ti-lite model."),
    "eval": ("litedet.cli.evaluate:evaluate", "Measure AP of a checkpoint or an ONNX file."),
    "export": ("litedet.cli.export:export", "Write verified ONNX files, the prototxt and a report."),
    "deliver": ("litedet.cli.deliver:deliver", "Train if need be, then export everything; what `make export` runs."),
    "demo": ("litedet.cli.deliver:demo", "Run the whole pipeline on a generated sample set."),
    "quantize": ("litedet.cli.quantize:quantize", "Quantize an ONNX detector to INT8 within an accuracy budget."),
    "check": ("litedet.cli.check:check", "Check a model and its prototxt against TI's documented rules."),
    "prototxt": ("litedet.cli.check:prototxt", "Write TI's prototxt for someone else's YOLOX file."),
    "predict": ("litedet.cli.predict:predict", "Detect objects in images, videos or a camera."),
    "bench": ("litedet.cli.bench:bench", "Time ONNX files, stage by stage."),
}


def _version() -> str:
    from importlib.metadata import version

    return version("litedet")


def build_app() -> "App":
    from cyclopts import App, Parameter

    app = App(
        name="litedet",
        help="From labelled images to a small, fast, verified detector.",
        version=_version,
        default_parameter=Parameter(negative=()),
        help_format="plaintext",
        result_action="return_value",
    )
    for name, (target, summary) in COMMANDS.items():
        app.command(target, name=name, help=summary)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    from cyclopts import CycloptsError

    tokens = list(sys.argv[1:] if arguments is None else arguments)
    return run_guarded(lambda: build_app()(tokens, exit_on_error=False, print_error=False), CycloptsError)
