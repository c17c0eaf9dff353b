"""`litedet check` and `litedet prototxt`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from litedet.core.errors import LitedetError
from litedet.core.targets import find_target


def check(model: Path, /, *, target: str, prototxt: Path | None = None, tidl: str | None = None) -> None:
    """Check a model and its prototxt against TI's documented rules.

    Parameters
    ----------
    model
        Any ONNX file.
    target
        The SoC: am62a, am67a, am68a, am68pa (or tda4vm) or am69a.
    prototxt
        Its meta-architecture file. Default: MODEL.prototxt, if that exists.
    tidl
        The release of TI's tools, which limits the opset and IR version. Default: 11.0.
    """
    from litedet.tidl.check import check_model
    from litedet.tidl.structure import DEFAULT_RELEASE

    soc, release = find_target(target), tidl or DEFAULT_RELEASE
    if prototxt is None and model.is_file() and model.with_suffix(".prototxt").is_file():
        prototxt = model.with_suffix(".prototxt")
    findings = check_model(model, prototxt, soc, release)
    for finding in findings:
        print(finding, flush=True)
    subject = f"{model} with {prototxt or 'no prototxt'}"
    if blocking := [finding for finding in findings if finding.blocking]:
        rules = ", ".join(dict.fromkeys(finding.rule for finding in blocking))
        first = f"first {blocking[0].node}: {blocking[0].message}"
        raise LitedetError(f"{subject}: {len(blocking)} error(s) for {soc.name} ({rules}); {first}")
    print(f"{subject}: conforms to TI's documented rules for {soc.name} and TIDL {release}")


def prototxt(
    model: Path,
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"])],
    conf: float | None = None,
    nms: float | None = None,
    det_layout: Literal["detections", "dets_labels"] | None = None,
    classes: Path | None = None,
    target: str | None = None,
    calib: Path | None = None,
) -> None:
    """Write TI's prototxt for someone else's YOLOX file.

    Parameters
    ----------
    model
        A YOLOX export: undecoded, decoded or with NMS inside. It is never changed.
    output
        NAME.prototxt describes the model as it is, where its graph allows. Otherwise, and with NAME.onnx or a
        folder, a copy with raw heads and a new tail is written beside the prototxt.
    conf
        Score threshold. Default: 0.25.
    nms
        IoU threshold of NMS. Default: 0.45.
    det_layout
        One output of six columns, or dets and labels. Default: what the file has, else detections.
    classes
        A text file with one class name a line.
    target
        Check the result for this SoC, and write the whole folder for TI's tools.
    calib
        With --target: a folder of images to calibrate on.
    """
    from litedet.runtime.images import find_images
    from litedet.tidl.adopt import adopt_model

    if calib and not target:
        raise LitedetError("--calib fills the folder for TI's tools, so it needs --target")
    soc, images = find_target(target) if target else None, find_images(calib) if calib else []
    graph, text = adopt_model(
        model, output, conf=conf, iou=nms, layout=det_layout, classes=classes, target=soc, calibration=images
    )
    print(f"wrote {text}" if graph == model else f"wrote {text}\nwrote {graph}, with a new tail; compile this copy")
    if not target:
        print("`litedet check` tells whether its operators run on your SoC")
