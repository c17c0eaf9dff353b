"""`litedet quantize`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from litedet.cli import flags

if TYPE_CHECKING:
    from litedet.export.report import Report

log = logging.getLogger(__name__)

Calib = Parameter(help="Typical images for INT8: a folder or a dataset. They need no labels.")
MaxDrop = Annotated[
    float, Parameter(help="The INT8 budget in AP points. Without --data it bounds the disagreement with FP32 instead.")
]
Target = Annotated[str, Parameter(help="cpu, or a TI SoC: am62a, am67a, am68a, am68pa (tda4vm) or am69a.")]


def quantize(
    model: Annotated[Path, Parameter(help="A float ONNX detector: ours, or anyone's YOLOX.")],
    /,
    *,
    calib: Annotated[Path, Calib],
    output: Annotated[Path, Parameter(name=["--output", "-o"], help="The INT8 file to write.")],
    data: flags.Data = None,
    max_drop: MaxDrop = 0.5,
    target: Target = "cpu",
    classes: flags.Classes = None,
) -> None:
    """Quantize an ONNX detector to INT8 within an accuracy budget."""
    from litedet.export import int8

    print_report(
        int8.quantize(model, calib, output, data=data, max_drop=max_drop, target=target, classes=classes), output
    )


def print_report(report: "Report", model: Path) -> None:
    from litedet.export.report import report_paths

    print("\n".join(report.lines()))
    for warning in report.warnings:
        log.warning(warning)
    print(f"Report: {report_paths(model)[1]}")
