"""`litedet predict`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from litedet.cli import flags
from litedet.core.manifest import parse_size
from litedet.runtime import predict as runtime
from litedet.runtime.detector import Detector

Threads = Annotated[int | None, Parameter(help="Threads for inference; one a core if not given.")]
Provider = Annotated[str, Parameter(help="ONNXRuntime's execution provider, such as cpu or cuda.")]


def predict(
    *,
    model: Annotated[Path, Parameter(name=["--model", "-m"], help="An ONNX file, or a folder compiled for a TI SoC.")],
    source: Annotated[
        Path, Parameter(name=["--input", "-i"], help="An image, a folder, a video or a camera's number.")
    ],
    output_dir: Annotated[Path, Parameter(name=["--output-dir", "-o"], help="Where results go.")] = Path("demo_output"),
    conf: Annotated[
        float | None, Parameter(name=["--conf", "-s"], help="The score threshold; the file's own if not given.")
    ] = None,
    nms: Annotated[float | None, Parameter(help="The NMS IoU threshold; the file's own if not given.")] = None,
    save_txt: Annotated[bool, Parameter(help="Write STEM.txt: score, class index, x1, y1, x2, y2.")] = False,
    save_json: Annotated[bool, Parameter(help="Write detections.jsonl, a line an image.")] = False,
    save_labels: Annotated[
        Literal["coco", "voc", "yolo"] | None, Parameter(help="Write a model-labelled dataset into DIR/dataset.")
    ] = None,
    no_draw: Annotated[bool, Parameter(help="Write no pictures; large JPEGs then decode at a reduced size.")] = False,
    classes: flags.Classes = None,
    input_size: Annotated[str | None, Parameter(help="HEIGHT,WIDTH, for a file that does not fix its size.")] = None,
    batch_size: Annotated[int, Parameter(name=["--batch-size", "-b"], help="Images a run, where the file allows.")] = 1,
    frames: Annotated[int | None, Parameter(help="Stop a video or a camera after this many frames.")] = None,
    threads: Threads = None,
    provider: Provider = "cpu",
) -> None:
    """Detect objects in images, videos or a camera."""
    size = parse_size(input_size) if input_size else None
    detector = Detector(model, threads, conf, iou=nms, classes=classes, provider=provider, input_size=size)
    run = partial(
        runtime.predict,
        detector,
        runtime.as_source(source),
        output_dir,
        draw=not no_draw,
        save_txt=save_txt,
        save_json=save_json,
        batch_size=batch_size,
        most_frames=frames,
    )
    if not save_labels:
        return run()
    from litedet.data.labelled import model_labels

    with model_labels(detector.classes, save_labels, output_dir / "dataset") as keep:
        run(on_image=keep)
