"""`litedet check` and `litedet prototxt`."""

from pathlib import Path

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
