"""`litedet pretrain`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from litedet.cli import flags


def pretrain(
    *,
    data: Annotated[Path, Parameter(help="A folder with train/CLASS/ and val/CLASS/, or with CLASS/ alone.")],
    name: flags.Name = "yolov1",
    exp_file: flags.ExpFile = None,
    batch_norm: Annotated[bool, Parameter(help="Normalise every convolution; it learns much sooner.")] = False,
    epochs: Annotated[int, Parameter(help="Passes over the training images.")] = 90,
    batch_size: Annotated[int, Parameter(name=["--batch-size", "-b"], help="Images a batch.")] = 64,
    lr: Annotated[float, Parameter(help="SGD's first learning rate.")] = 0.01,
    patience: Annotated[int, Parameter(help="Epochs with no better validation loss before lr falls tenfold.")] = 3,
    size: Annotated[int, Parameter(help="The side of the square crops.")] = 224,
    seed: Annotated[int, Parameter(help="The random seed.")] = 0,
    output_dir: Annotated[Path, Parameter(help="Where the checkpoints go.")] = Path("YOLOX_outputs/pretrain"),
    device_type: Annotated[
        Literal["auto", "cpu", "cuda", "mps"],
        Parameter(name=["--device_type", "--device-type"], help="Where to train."),
    ] = "auto",
    resume: Annotated[bool, Parameter(help="Go on from the folder's latest checkpoint.")] = False,
    overwrite: Annotated[bool, Parameter(help="Replace the run that the folder holds.")] = False,
) -> None:
    """Train a YOLOv1 or YOLOv3 backbone as a classifier, for `litedet train --features`."""
    from litedet.core.errors import LitedetError
    from litedet.train.pretrain import PretrainOptions, pretrain_backbone
    from litedet.train.select import select

    manifest = select(name, exp_file, ("batch_norm", "true") if batch_norm else ()).manifest
    if manifest is None:
        raise LitedetError("name a model with -n or -f")
    options = PretrainOptions(epochs, batch_size, lr, patience, size, seed)
    pretrain_backbone(manifest, data, output_dir, options, device=device_type, resume=resume, overwrite=overwrite)
