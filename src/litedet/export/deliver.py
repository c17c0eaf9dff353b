"""The whole job in one call, as `make export` and `make demo` run it: get weights, export everything, check it."""

import logging
import shlex
from dataclasses import dataclass
from pathlib import Path

from litedet.core.targets import find_target
from litedet.data.load import calibration_images, load_dataset
from litedet.export.pipeline import ExportOptions, export_model
from litedet.export.report import Report
from litedet.models.table import find_model
from litedet.models.weights import DownloadError, load_weights, published_weights
from litedet.quant.budget import measure_ap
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
        """The fast file, unless it was measured to be slower, as a SiLU model's can be."""
        return self.report.path("fast" if self.report.files["fast"]["speedup"] >= 1 else "fp32")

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
    if ckpt is None and expected:
        folder = folder or RUNS / expected.model
        ckpt = _published(expected.model, "from scratch" if data else "briefly on the generated sample set")
        if data:
            ckpt = str(train(expected.model, data, ckpt=ckpt, output_dir=folder / "train", resume=True))
        elif ckpt is None:
            return _deliver_sample(expected.model, _marked(folder), target)
    model = load_weights(ckpt or "coco", expected)
    output = (folder or RUNS / model.manifest.model) / f"{model.manifest.model}.onnx"
    options = ExportOptions(export_det=True, calib=calib, data=data, fast=True, target=target)
    return Delivery(export_model(model, output, options, (Path(ckpt or "coco"),)), image)


def _published(name: str, otherwise: str) -> str | None:
    try:
        published_weights(name)
    except DownloadError as error:
        log.warning("no published weights (%s); training %s instead", str(error).partition("; ")[0], otherwise)
        return None
    return "coco"


def _marked(folder: Path) -> Path:
    folder = folder.resolve() if folder.name in ("", "..") else folder
    return folder.with_name(f"{folder.name.removesuffix('-sample')}-sample")


def _deliver_sample(name: str, folder: Path, target: str = "cpu") -> Delivery:
    """The sample set also calibrates, as its model would find nothing in any other images."""
    run = train_on_sample(name, folder)
    delivery = Delivery(deliver(name, str(run.checkpoint), run.data, None, target, folder).report, run.unseen_image)
    unseen = measure_ap(delivery.quickest, load_dataset(run.data).only("test"))
    log.info(
        "On sample images that nothing was fitted to, %s: AP50 %.1f, AP %.1f",
        delivery.quickest.name,
        unseen.ap50,
        unseen.ap,
    )
    return delivery


def demo(folder: Path = RUNS / "demo") -> tuple[Delivery, Path]:
    """The whole pipeline on the sample set. Returns what it made, and the picture of an image it has never seen."""
    delivery = _deliver_sample(DEMO_MODEL, folder)
    assert delivery.image is not None
    predict(Detector(delivery.quickest), delivery.image, folder)
    return delivery, folder / delivery.image.name
