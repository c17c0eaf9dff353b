"""The flags that train, eval and export share, in upstream's spellings."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from litedet.core.errors import LitedetError

Name = Annotated[str | None, Parameter(name=["--name", "-n"], help="A built-in model; `litedet models` lists them.")]
ExpFile = Annotated[
    Path | None,
    Parameter(
        name=["--exp_file", "--exp-file", "-f"],
        help="A recipe (.toml), an upstream Exp file (.py; read, never run) or a Darknet .cfg. Wins over -n.",
    ),
]
ExperimentName = Annotated[
    str | None, Parameter(name=["--experiment-name", "-expn"], help="The run's folder under output_dir.")
]
Ckpt = Annotated[
    str | None,
    Parameter(name=["--ckpt", "-c"], help="Weights: a .pth or .weights file, `coco` (the published ones) or `random`."),
]
Classes = Annotated[Path | None, Parameter(name="--classes", help="A text file of class names, one a line.")]
Overrides = Annotated[str, Parameter(name="KEY VALUE", help="Recipe settings, as in `test_size 320,416`.")]

Data = Annotated[Path | None, Parameter(name="--data", help="A dataset's folder or annotation file, in any format.")]
Images = Annotated[
    Path | None, Parameter(name="--images", help="The dataset's image folder, if it is not beside the annotations.")
]
TrainAnn = Annotated[str | None, Parameter(name=["--train_ann", "--train-ann"], help="The training annotation file.")]
ValAnn = Annotated[str | None, Parameter(name=["--val_ann", "--val-ann"], help="The validation annotation file.")]
DatasetKind = Annotated[str | None, Parameter(name="--dataset", help="TI's flag; `coco` is accepted and does nothing.")]
Task = Annotated[str | None, Parameter(name="--task", help="TI's flag; `2dod` is accepted and does nothing.")]

BatchSize = Annotated[int | None, Parameter(name=["--batch-size", "-b"], help="Images a batch, over all devices.")]
Devices = Annotated[int | None, Parameter(name=["--devices", "-d"], help="Processes on this machine, one a GPU.")]
DistBackend = Annotated[
    str | None, Parameter(name="--dist-backend", help="nccl on CUDA and gloo elsewhere, if not given.")
]
DistUrl = Annotated[str | None, Parameter(name="--dist-url", help="tcp://HOST:PORT of the first machine.")]
NumMachines = Annotated[int, Parameter(name=["--num_machines", "--num-machines"], help="Machines that take part.")]
MachineRank = Annotated[int, Parameter(name=["--machine_rank", "--machine-rank"], help="This machine's place, from 0.")]
Fp16 = Annotated[bool, Parameter(name="--fp16", help="Use half precision on CUDA.")]
Workers = Annotated[int | None, Parameter(name=["--workers", "-w"], help="Threads that load images.")]
Visualize = Annotated[bool, Parameter(name="--visualize", help="Draw predictions on validation images.")]
Seed = Annotated[int | None, Parameter(name="--seed", help="The random seed.")]


def refuse_other_tasks(dataset: str | None, task: str | None) -> None:
    """TI's pose tasks and their datasets."""
    if task not in (None, "2dod"):
        raise LitedetError(f"--task {task} is not supported; litedet does 2D detection (--task 2dod) only")
    if dataset not in (None, "coco"):
        raise LitedetError(f"--dataset {dataset} is not supported; give any detection dataset with --data PATH")


def refuse_flag(flag: str, given: object, reason: str) -> None:
    """An upstream flag for a feature that litedet lacks."""
    if given:
        raise LitedetError(f"{flag} is not supported: {reason}")
