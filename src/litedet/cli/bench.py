"""`litedet bench`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from litedet.cli.predict import Provider, Threads
from litedet.core.files import refuse_overwrite, write_json
from litedet.runtime import bench as runtime


def bench(
    *models: Annotated[Path, Parameter(help="ONNX files, timed in turns.")],
    images: Annotated[
        Path | None, Parameter(name=["--images", "-i"], help="Typical photos; noise if not given.")
    ] = None,
    threads: Threads = None,
    frames: Annotated[int, Parameter(help="Frames to time for each file.")] = 100,
    provider: Provider = "cpu",
    json: Annotated[Path | None, Parameter(help="Also write the figures to this file.")] = None,
) -> None:
    """Time ONNX files from a decoded photo to final boxes, stage by stage."""
    refuse_overwrite(filter(None, [json]), [*models, *filter(None, [images])])
    results = runtime.bench(models, images, threads, frames, provider)
    for result in results:
        print(f"{result.model}: {result.provider}, {result.threads} threads, {result.frames} frames")
        print(f"  {'ms':<12}{'median':>9}{'p90':>9}{'p99':>9}{'FPS':>10}")
        for stage, timing in result.stages.items():
            print(f"  {stage:<12}{timing.median:9.2f}{timing.p90:9.2f}{timing.p99:9.2f}{timing.fps:10.1f}")
    if json:
        write_json(json, {"models": [asdict(result) for result in results]})
