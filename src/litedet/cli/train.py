"""`litedet train`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from litedet.cli import flags

_EVERY_STAGE = 10_000

Epochs = Annotated[int | None, Parameter(name="--epochs", help="Passes over the training images.")]
OutputDir = Annotated[
    Path | None, Parameter(name="--output-dir", help="The run's folder; YOLOX_outputs/NAME if not given.")
]
Resume = Annotated[bool, Parameter(name="--resume", help="Continue the run in the output folder.")]
Overwrite = Annotated[bool, Parameter(name="--overwrite", help="Discard the run in the output folder.")]
DeviceType = Annotated[
    Literal["cpu", "cuda", "mps"] | None,
    Parameter(name=["--device_type", "--device-type"], help="Where to train; the fastest present if not given."),
]


def train(
    *overrides: flags.Overrides,
    name: flags.Name = None,
    exp_file: flags.ExpFile = None,
    data: flags.Data = None,
    ckpt: flags.Ckpt = None,
    epochs: Epochs = None,
    batch_size: flags.BatchSize = None,
    output_dir: OutputDir = None,
    experiment_name: flags.ExperimentName = None,
    resume: Resume = False,
    start_epoch: Annotated[
        int | None, Parameter(name=["--start_epoch", "--start-epoch", "-e"], help="The epoch to resume at, from 1.")
    ] = None,
    overwrite: Overwrite = False,
    seed: flags.Seed = None,
    classes: flags.Classes = None,
    images: flags.Images = None,
    train_ann: flags.TrainAnn = None,
    val_ann: flags.ValAnn = None,
    features: Annotated[
        str | None, Parameter(help="Start YOLOv1 on these features: a `litedet pretrain` checkpoint or a hub name.")
    ] = None,
    freeze: Annotated[bool, Parameter(help="Leave the whole backbone as it is.")] = False,
    fit_anchors: Annotated[bool, Parameter(help="Fit YOLOv3's anchors to the dataset first.")] = False,
    resize: Annotated[
        Literal["letterbox", "stretch"] | None,
        Parameter(help="How images are fitted to the input, now and once exported."),
    ] = None,
    qat: Annotated[bool, Parameter(help="Fine-tune the -c checkpoint with INT8 rounding in the loop.")] = False,
    target: Annotated[str, Parameter(help="Whose INT8 scheme --qat trains for: cpu or a TI SoC.")] = "cpu",
    device_type: DeviceType = None,
    fp16: flags.Fp16 = False,
    workers: flags.Workers = None,
    cache: Annotated[bool, Parameter(help="Keep decoded images in RAM even if they take over 1 GiB.")] = False,
    logger: Annotated[
        str | None, Parameter(name=["--logger", "-l"], help="`tensorboard` also writes its event files.")
    ] = None,
    devices: flags.Devices = None,
    num_machines: flags.NumMachines = 1,
    machine_rank: flags.MachineRank = 0,
    dist_url: flags.DistUrl = None,
    dist_backend: flags.DistBackend = None,
    dataset: flags.DatasetKind = None,
    task: flags.Task = None,
    visualize: Annotated[bool, Parameter(help="TI's flag; every run draws predictions.jpg.")] = False,
    occupy: Annotated[bool, Parameter(name=["--occupy", "-o"], help="Upstream's flag; does nothing.")] = False,
    od_weights: Annotated[str | None, Parameter(name=["--od-weights", "-odw"], help="TI's flag; refused.")] = None,
) -> None:
    """Train a detector from scratch, or fine-tune the weights that -c gives."""
    flags.refuse_other_tasks(dataset, task)
    flags.refuse_flag("--od-weights", od_weights, "litedet does not train pose models")
    flags.refuse_flag(f"--logger {logger}", logger not in (None, "tensorboard"), "use tensorboard or metrics.csv")
    flags.refuse_flag(f"--target {target}", target != "cpu" and not qat, "only --qat trains for a target")
    if cache and overrides[:1] in (("ram",), ("disk",)):  # Megvii's flag takes a word
        overrides = overrides[1:]
    settings = {
        "max_epoch": epochs,
        "batch_size": batch_size,
        "seed": seed,
        "train_ann": train_ann,
        "val_ann": val_ann,
        "device_type": device_type,
        "data_num_workers": workers,
        "logger": logger,
        "freeze": _EVERY_STAGE if freeze else None,
        "fit_anchors": fit_anchors or None,
        "fp16": fp16 or None,
        "cache": cache or None,
    }
    from litedet.train import run
    from litedet.train.distributed import Cluster

    run.train(
        name,
        data,
        exp_file=exp_file,
        ckpt=ckpt,
        output_dir=output_dir,
        experiment_name=experiment_name,
        settings={key: value for key, value in settings.items() if value is not None},
        overrides=(*overrides, "resize", resize) if resize else overrides,
        classes=classes,
        images=images,
        features=features,
        resume=resume,
        start_epoch=start_epoch,
        overwrite=overwrite,
        qat_target=target if qat else None,
        cluster=Cluster(devices, num_machines, machine_rank, dist_url, dist_backend),
    )
