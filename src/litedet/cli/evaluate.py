"""`litedet eval`."""

from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from litedet.cli import flags
from litedet.core.errors import LitedetError

if TYPE_CHECKING:
    from litedet.evaluate.evaluation import Evaluation

_DEFAULT_DATA = Path("datasets/COCO")  # upstream's
_DEFAULT_PICTURES = Path("eval_outputs")


def evaluate(
    *overrides: flags.Overrides,
    model: Annotated[Path | None, Parameter(name=["--model", "-m"])] = None,
    ckpt: flags.Ckpt = None,
    name: flags.Name = None,
    exp_file: flags.ExpFile = None,
    experiment_name: flags.ExperimentName = None,
    data: flags.Data = None,
    split: str | None = None,
    images: flags.Images = None,
    classes: flags.Classes = None,
    conf: float | None = None,
    nms: float | None = None,
    json: Path | None = None,
    output_dir: Annotated[Path | None, Parameter(name=["--output-dir", "-o"])] = None,
    visualize: flags.Visualize = False,
    threads: int | None = None,
    provider: str = "cpu",
    tsize: int | None = None,
    resize: Literal["letterbox", "stretch"] | None = None,
    batch_size: flags.BatchSize = None,
    workers: flags.Workers = None,
    val_ann: flags.ValAnn = None,
    test: bool = False,
    speed: bool = False,
    fuse: bool = False,
    fp16: flags.Fp16 = False,
    legacy: bool = False,
    not_strict: bool = False,
    seed: flags.Seed = None,
    trt: bool = False,
    dataset: flags.DatasetKind = None,
    task: flags.Task = None,
    devices: flags.Devices = None,
    dist_backend: flags.DistBackend = None,
    dist_url: flags.DistUrl = None,
    num_machines: flags.NumMachines = 1,
    machine_rank: flags.MachineRank = 0,
) -> None:
    """Measure AP of a checkpoint or an ONNX file.

    Parameters
    ----------
    model
        An ONNX file, in place of -c, -n and -f.
    split
        The split to use. Default: validation, else test, else the only one.
    conf
        The lowest score that counts. Default: 0.001, whatever the file holds.
    nms
        The IoU of NMS. Default: 0.65, whatever the file holds.
    json
        Write every figure, the PR curves and the confusion matrix to this file.
    output_dir
        Draw the PR curves and the confusion matrix in this folder.
    threads
        CPU threads for the model.
    provider
        ONNXRuntime's execution provider, for -m.
    tsize
        A square input size, in place of the model's own.
    resize
        How photos are fitted to the input, in place of the model's own way. TI's camera apps stretch.
    test
        The same as --split test.
    speed
        Only time the model over the images; a checkpoint's weights are not loaded.
    fuse
        Fold batch norm into the convolutions of a checkpoint.
    legacy
        Preprocess as YOLOX did before August 2021: RGB, normalised with ImageNet's mean and deviation.
    not_strict
        Tolerate missing or unknown weights in the checkpoint.
    trt
        Upstream's TensorRT switch; refused.
    """
    from litedet.core.files import refuse_overwrite
    from litedet.core.manifest import EVAL_THRESHOLDS
    from litedet.evaluate import job
    from litedet.evaluate.run import BatchDetector

    flags.refuse_other_tasks(dataset, task)
    flags.refuse_flag("--trt", trt, "export the model, and evaluate the ONNX file with -m and --provider")
    if test and split not in (None, "test"):
        raise LitedetError(f"--test contradicts --split {split}")
    if threads is not None and threads < 1:
        raise LitedetError(f"--threads must be 1 or more, not {threads}")
    settings = {}
    if model:
        given = {"-c": ckpt, "-n": name, "-f": exp_file, "--legacy": legacy, "KEY VALUE": overrides}
        if clash := next((flag for flag, value in given.items() if value), None):
            raise LitedetError(f"{clash} is for checkpoints, and -m names an ONNX file; give one of them")
    elif not (ckpt or name or exp_file or experiment_name):
        raise LitedetError("name what to evaluate: an ONNX file with -m, a checkpoint with -c, or a model with -n")
    else:
        from litedet.train.select import select

        overrides = (*overrides, *(("test_size", f"{tsize},{tsize}") if tsize is not None else ()))
        settings = dict(select(name, exp_file, overrides, experiment_name=experiment_name).settings)
    data = data or Path(settings.get("data_dir") or _DEFAULT_DATA)
    if data == _DEFAULT_DATA and not data.exists():
        raise LitedetError("name the labelled images to evaluate on with --data")
    split = "test" if test else split
    annotations = val_ann or settings.get({None: "val_ann", "val": "val_ann", "test": "test_ann"}.get(split, ""))
    thresholds = EVAL_THRESHOLDS.updated(settings.get("test_conf"), settings.get("nmsthre")).updated(conf, nms)
    subject = job.load_subject(data, split, images=images, classes=classes, annotations=annotations)
    inputs = (model, exp_file, classes, Path(ckpt) if ckpt else None)
    refuse_overwrite(filter(None, [json]), chain(filter(None, inputs), subject.dataset.files))

    detector: BatchDetector
    if model:
        size = None if tsize is None else (tsize, tsize)
        detector = job.onnx_detector(
            model, thresholds, classes=subject.model_classes, threads=threads, provider=provider, size=size
        )
    else:
        from litedet.train.measure import checkpoint_detector

        chosen = select(name, exp_file, overrides, experiment_name=experiment_name, classes=subject.model_classes)
        weights = "random" if speed and chosen.manifest else ckpt
        detector = checkpoint_detector(
            chosen,
            weights,
            thresholds,
            strict=not not_strict,
            seed=seed,
            fuse=fuse,
            fp16=fp16,
            legacy=legacy,
            threads=threads,
        )
    if resize:
        detector.manifest = detector.manifest.replace(preprocess=detector.manifest.preprocess.replace(resize=resize))
    if (devices or 1) * num_machines > 1:
        print("Evaluation runs on one device of this machine, over all the images; AP is the same as on several.")
    batch_size, workers = 1 if batch_size is None else batch_size, 1 if workers is None else workers
    if speed:
        seconds = job.time_dataset(detector, subject.dataset, batch_size, workers)
        print(f"{1000 * seconds:.1f} ms an image, from the decoded photo to its boxes, in batches of {batch_size}")
        return
    result = job.evaluate_dataset(detector, subject.dataset, batch_size, workers)
    print(f"{data} ({subject.dataset.split_name()}): {len(result.samples):,} images", end="")
    print(f", at score {thresholds.conf:g} and NMS IoU {thresholds.iou:g}")
    _print_figures(result)
    for path in job.save_results(result, json, output_dir or (_DEFAULT_PICTURES if visualize else None), visualize):
        print(f"Wrote {path}")


def _print_figures(result: "Evaluation") -> None:
    width, curves = max(len(name) for name in ("class", *result.by_class)), result.curves
    print(f"\n{'class':{width}}     AP  VOC AP")
    for name, ap in result.by_class.items():
        print(f"{name:{width}}  {ap:5.1f}  {format(curves[name].ap_all_point, '.1f') if name in curves else '-':>6}")
    print(f"\nAP {result.ap:.2f}   AP50 {result.ap50:.2f}   AP75 {result.ap75:.2f}")
    print("AP by size: " + "   ".join(f"{size} {ap:.2f}" for size, ap in result.by_size.items()))
    if curves:
        print(f"VOC AP at IoU 0.5: all-point {result.voc_ap_all_point:.2f}   11-point {result.voc_ap_11_point:.2f}")
    if best := result.best_f1:
        print(
            f"Best F1 {best.f1:.3f} at score {best.threshold:.3f} "
            f"(precision {best.precision:.3f}, recall {best.recall:.3f})"
        )
