"""`litedet to-lite`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from litedet.cli import flags
from litedet.cli.train import DeviceType, Epochs, OutputDir, Overwrite, Resume


def to_lite(
    *overrides: flags.Overrides,
    ckpt: Annotated[Path, Parameter(name=["--ckpt", "-c"], help="The trained Megvii YOLOX, ours or upstream's.")],
    data: Annotated[Path, Parameter(help="A dataset with the model's classes, in any format.")],
    output_dir: OutputDir = None,
    epochs: Epochs = None,
    batch_size: flags.BatchSize = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    seed: flags.Seed = None,
    classes: flags.Classes = None,
    images: flags.Images = None,
    device_type: DeviceType = None,
    fp16: flags.Fp16 = False,
) -> None:
    """Turn a trained Megvii YOLOX into a ti-lite model, and report its AP before and after."""
    from litedet.train import to_lite as conversion
    from litedet.train.settings import parse_overrides

    flagged = {"max_epoch": epochs, "batch_size": batch_size, "seed": seed, "device_type": device_type}
    given = {key: value for key, value in (flagged | {"fp16": fp16 or None}).items() if value is not None}
    settings = parse_overrides(overrides) | given
    conversion.to_lite(
        ckpt, data, output_dir, settings=settings, images=images, classes=classes, resume=resume, overwrite=overwrite
    )
