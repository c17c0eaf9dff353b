"""`litedet export`."""

import gc
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from litedet.cli import flags
from litedet.cli.quantize import Calib, MaxDrop, Target, print_report
from litedet.core.manifest import parse_size

if TYPE_CHECKING:
    from litedet.export.report import Report


def export(
    *overrides: flags.Overrides,
    name: flags.Name = None,
    exp_file: flags.ExpFile = None,
    ckpt: flags.Ckpt = None,
    output_name: Annotated[Path, Parameter(help="The FP32 file. The others are written beside it.")] = Path(
        "yolox.onnx"
    ),
    export_det: Annotated[bool, Parameter(help="Put decoding and NMS in the graph, and write TI's prototxt.")] = False,
    input_size: Annotated[str | None, Parameter(help="HEIGHT,WIDTH, both multiples of 32.")] = None,
    conf: Annotated[float | None, Parameter(help="The score threshold; 0.25 if not given.")] = None,
    nms: Annotated[float | None, Parameter(help="The NMS IoU threshold; 0.45 if not given.")] = None,
    keep: Annotated[int | None, Parameter(help="The most boxes an image; 200 if not given.")] = None,
    calib: Annotated[Path | None, Calib] = None,
    data: flags.Data = None,
    max_drop: MaxDrop = 0.5,
    fast: Annotated[bool, Parameter(help="Also write the quickest form for ONNXRuntime on a CPU.")] = False,
    target: Target = "cpu",
    det_layout: Annotated[
        Literal["detections", "dets_labels"] | None, Parameter(help="One output of six columns, or two outputs.")
    ] = None,
    classes: flags.Classes = None,
    experiment_name: flags.ExperimentName = None,
    input_name: Annotated[str, Parameter(name="--input", help="The input tensor's name.")] = "images",
    output: Annotated[str, Parameter(help="The output tensor's name, without --export-det.")] = "output",
    opset: Annotated[int, Parameter(name=["--opset", "-o"], help="The ONNX opset, 11 to 20.")] = 11,
    batch_size: Annotated[int, Parameter(help="A fixed batch size.")] = 1,
    dynamic: Annotated[bool, Parameter(help="Leave the batch size variable.")] = False,
    no_onnxsim: Annotated[bool, Parameter(help="Skip simplification.")] = False,
    decode: Annotated[
        bool,
        Parameter(
            name=["--decode_in_inference", "--decode-in-inference"], help="Decode boxes in the graph, with no NMS."
        ),
    ] = False,
    dataset: flags.DatasetKind = None,
    task: flags.Task = None,
    train_ann: flags.TrainAnn = None,
    val_ann: flags.ValAnn = None,
) -> None:
    """Write verified ONNX files, the prototxt and a report."""
    flags.refuse_other_tasks(dataset, task)
    size = parse_size(input_size) if input_size else None

    from litedet.train.select import load_selected, select

    if "onnxsim" not in sys.modules:  # frozen, it would report leaks at exit
        gc.freeze()  # torch stays to the end, so no collection need walk it
    from litedet.export.pipeline import ExportOptions, export_model

    selection = select(name, exp_file, overrides, experiment_name=experiment_name, classes=classes)
    model = load_selected(selection, ckpt)
    options = ExportOptions(
        export_det=export_det,
        decode=decode,
        det_layout=det_layout,
        input_size=size,
        conf=conf,
        nms=nms,
        keep=keep,
        calib=calib,
        data=data,
        train_ann=train_ann,
        val_ann=val_ann,
        max_drop=max_drop,
        fast=fast,
        target=target,
        opset=opset,
        batch_size=batch_size,
        dynamic=dynamic,
        simplify=not no_onnxsim,
        input_name=input_name,
        output_name=output,
    )
    inputs = tuple(Path(path) for path in (ckpt, exp_file, classes) if path)
    print_export(export_model(model, output_name, options, inputs), ckpt)


def print_export(report: "Report", ckpt: str | None) -> None:
    print_report(report, report.path("fp32"))
    if report.tidl and "prototxt" in report.tidl:
        print(f"Prototxt: {report.folder / report.tidl['prototxt']}")
    if report.int8 is None:
        from litedet.models.table import MODELS

        name, weights = report.manifest.model, f" CKPT={shlex.quote(ckpt)}" if ckpt else ""
        make = f", or run: make export MODEL={name}{weights} CALIB=IMAGES" if name in MODELS else ""
        print(f"For INT8, add --calib IMAGES{make}")
