"""The whole job in one call, as `make export` and `make demo` run it: get weights, export everything, check it."""

import logging
import shlex
from dataclasses import dataclass
from pathlib import Path

from litedet.core.errors import LitedetError
from litedet.core.targets import find_target
from litedet.data.load import calibration_images
from litedet.export.pipeline import ExportOptions, export_model
from litedet.export.report import Report
from litedet.models.table import find_model
from litedet.models.weights import DownloadError, load_weights, published_weights
from litedet.runtime.detector import Detector
from litedet.runtime.predict import predict
from litedet.train.run import train
from litedet.train.sample_run import train_on_sample

log = logging.getLogger(__name__)

RUNS = Path("runs")
DEMO_MODEL = "yolox-nano-ti-lite"


@dataclass(frozen=True)
class Delivery:
    report: Report
    image: Path | None  # one that the model should find objects in

    @property
    def quickest(self) -> Path:
        files = self.report.files
        return self.report.path(min(files, key=lambda kind: files[kind]["milliseconds"]))

    def demo_command(self, python: str) -> str:
        image = self.image or "YOUR_IMAGE.jpg"
        return shlex.join(
            map(str, [python, "runtime_demo/onnx_inference.py", "-m", self.quickest, "-i", image, "--export-det"])
        )


def deliver(
    name: str | None,
    ckpt: str | None = None,
    data: Path | None = None,
    calib: Path | None = None,
    target: str = "cpu",
    folder: Path | None = None,
) -> Delivery:
    """Weights come from `ckpt`; else from training on `data`; else they are the published ones.

    Only when those cannot be downloaded is the model trained on the sample set, in a folder that ends in `-sample`.
    """
    find_target(target)
    expected = find_model(name).manifest if name else None
    image = calibration_images(source)[0] if (source := calib or data) else None
    if ckpt is None:
        if expected is None:
            raise LitedetError("name a model, or give a checkpoint")
        folder = folder or RUNS / expected.model
        try:
            published_weights(expected.model)
            ckpt = "coco"
        except DownloadError as error:
            instead = "training from scratch" if data else "training briefly on the generated sample set instead"
            log.warning("the published weights are not available (%s); %s", str(error).partition("; ")[0], instead)
            if data is None:
                marked = (
                    folder
                    if folder.name.endswith("-sample")
                    else Path(f"{folder.resolve() if not folder.name else folder}-sample")
                )
                return deliver_sample(expected.model, marked, target)
        if data is not None:
            ckpt = str(train(expected.model, data, ckpt=ckpt, output_dir=folder / "train", resume=True))
    model = load_weights(str(ckpt), expected)
    output = (folder or RUNS / model.manifest.model) / f"{model.manifest.model}.onnx"
    options = ExportOptions(export_det=True, calib=calib, data=data, fast=True, target=target)
    return Delivery(export_model(model, output, options, (Path(str(ckpt)),)), image)


def deliver_sample(name: str, folder: Path, target: str = "cpu") -> Delivery:
    run = train_on_sample(name, folder)
    return Delivery(deliver(name, str(run.checkpoint), run.data, None, target, folder).report, run.unseen_image)


def demo(folder: Path = RUNS / "demo") -> tuple[Delivery, Path]:
    """The whole pipeline on the sample set. Returns what it made, and the picture of an image it has never seen."""
    delivery = deliver_sample(DEMO_MODEL, folder)
    assert delivery.image is not None
    predict(Detector(delivery.quickest), delivery.image, folder)
    return delivery, folder / delivery.image.name
