"""`litedet data`."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, Parameter

from litedet.cli import flags

if TYPE_CHECKING:
    from litedet.data.dataset import Dataset

app = App(name="data", help="Check, convert, split and preview datasets.")

Source = Annotated[Path, Parameter(help="A dataset's folder or annotation file, in any format.")]
Output = Annotated[Path, Parameter(name=["--output-dir", "--output", "-o"], help="The folder to write.")]
Split = Annotated[str | None, Parameter(name="--split", help="Use this split only.")]
Seed = Annotated[int, Parameter(name="--seed", help="The random seed.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Hints:
    """What a dataset's files may not say."""

    images: flags.Images = None
    classes: flags.Classes = None

    def load(self, path: Path) -> "Dataset":
        from litedet.data.load import load_dataset

        return load_dataset(path, images=self.images, classes=self.classes)


_NONE = Hints()


@app.command
def check(dataset: Source, /, *, json: Path | None = None, hints: Hints = _NONE) -> None:
    """Count images and boxes by split and class, and list every problem with its file.

    Parameters
    ----------
    json
        Write the counts and the problems to this file.
    """
    from litedet.core.files import refuse_overwrite, write_json
    from litedet.data.check import check_dataset, require_boxes
    from litedet.data.problems import log_problems
    from litedet.data.summary import summarise

    loaded = hints.load(dataset)
    refuse_overwrite(filter(None, [json]), chain(filter(None, [hints.classes]), loaded.files))
    checked = check_dataset(loaded)
    summary = summarise(checked)
    _print_summary(summary)
    log_problems(checked.problems, examples=None)
    if json:
        write_json(json, summary)
    require_boxes(checked)


def _print_summary(summary: dict[str, Any]) -> None:
    splits, kind = summary["splits"], summary["format"] + ", model-labelled" * summary["model_labelled"]
    counts = f"{summary['images']:,} images, {summary['boxes']:,} boxes, {len(summary['classes']):,} classes"
    print(f"{summary['source']} ({kind}): {counts}\n")
    totals = ("images", "background", "boxes", "crowd", "difficult")
    rows = [(key, [split[key] for split in splits.values()]) for key in totals]
    rows = [(key, values) for key, values in rows if any(values) or key in ("images", "boxes")]
    rows += [(f"  {name}", [split["by_class"][name] for split in splits.values()]) for name in summary["classes"]]
    width = max(len(title) for title, _ in rows)
    print(" " * width + "".join(f"{name:>10}" for name in splits))
    for title, values in rows:
        print(f"{title:{width}}" + "".join(f"{value:>10,}" for value in values))
    print()
    for title, key in (("Box sizes", "box_sizes"), ("Widths", "box_widths"), ("Heights", "box_heights")):
        print(f"{title}: " + ", ".join(f"{name} {value:,}" for name, value in summary[key].items()))
    effects = f"{summary['boxes_dropped']:,} boxes dropped, {summary['boxes_changed']:,} clipped"
    print(f"Problems: {len(summary['problems']):,} ({effects})", flush=True)


@app.command
def convert(dataset: Source, /, *, to: str, output_dir: Output, hints: Hints = _NONE) -> None:
    """Write the dataset in another format, with copies of its images.

    Parameters
    ----------
    to
        coco, voc or yolo.
    """
    from litedet.data.convert import convert_dataset

    _print_written(convert_dataset(hints.load(dataset), to, output_dir), output_dir)


@app.command
def split(
    dataset: Source,
    /,
    *,
    output_dir: Output,
    val_share: float = 0.2,
    seed: Seed = 0,
    to: str | None = None,
    hints: Hints = _NONE,
) -> None:
    """Write a shuffled training and validation split, with every class in both where it can be.

    Parameters
    ----------
    val_share
        The share of the images that goes to validation.
    to
        coco, voc or yolo. Default: the dataset's own format where it is one of these, else coco.
    """
    from litedet.data.convert import split_dataset

    _print_written(split_dataset(hints.load(dataset), output_dir, val_share, seed, to), output_dir)


def _print_written(dataset: "Dataset", folder: Path) -> None:
    sizes = ", ".join(f"{name} {len(samples):,}" for name, samples in dataset.splits.items())
    print(f"Wrote {folder}: {sizes} images, {len(dataset.classes):,} classes")


@app.command
def preview(
    dataset: Source,
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"])] = Path("preview.jpg"),
    count: int = 16,
    split: Split = None,
    seed: Seed = 0,
    hints: Hints = _NONE,
) -> None:
    """Draw a contact sheet of some images with their boxes.

    Parameters
    ----------
    output
        The picture to write, or a folder for preview.jpg.
    count
        How many images to draw.
    """
    from litedet.core.files import refuse_overwrite
    from litedet.data.preview import preview_dataset

    loaded, path = hints.load(dataset), output if output.suffix and not output.is_dir() else output / "preview.jpg"
    refuse_overwrite([path], loaded.files)
    drawn = preview_dataset(loaded.only(split) if split else loaded, path, count, seed)
    print(f"Wrote {path}: {drawn} images")


@app.command
def anchors(
    dataset: Source,
    /,
    *,
    count: Annotated[int, Parameter(name=["--count", "-k"])] = 9,
    input_size: str = "416,416",
    stretch: bool = False,
    split: Split = None,
    seed: Seed = 0,
    hints: Hints = _NONE,
) -> None:
    """Fit anchor sizes to the training boxes by IoU k-means, and give their recall.

    Parameters
    ----------
    count
        How many anchors.
    input_size
        The network's input, as HEIGHT,WIDTH.
    stretch
        Photos are stretched to the input, as Darknet does, not scaled evenly and padded.
    """
    from litedet.core.manifest import Preprocess, check_size, parse_size
    from litedet.data.anchors import RECALL_IOU, fit_anchors
    from litedet.data.problems import log_problems

    size = parse_size(input_size)
    check_size(size)
    loaded = hints.load(dataset)
    log_problems(loaded.problems)
    samples = loaded.split(split or ("train" if "train" in loaded.splits else None))
    fitted = fit_anchors(samples, count, size, Preprocess(resize="stretch" if stretch else "letterbox"), seed)
    print("anchors = " + ",  ".join(f"{max(width, 1):.0f},{max(height, 1):.0f}" for width, height in fitted.sizes))
    print(f"mean IoU {fitted.mean_iou:.3f}; recall {fitted.recall:.1%} at IoU {RECALL_IOU}")


@app.command
def darknet(
    dataset: Source,
    /,
    *,
    output_dir: Output,
    cfg: Path | None = None,
    zip: bool = False,
    seed: Seed = 0,
    hints: Hints = _NONE,
) -> None:
    """Write a folder that Darknet trains from as it is.

    Parameters
    ----------
    cfg
        A network definition, to be copied there and rewritten for the dataset's classes.
    zip
        Also pack the folder into darknet.zip, inside it.
    """
    from litedet.data.check import require_usable
    from litedet.data.darknet import write_darknet
    from litedet.models.darknet.retarget import retarget_cfg

    loaded = hints.load(dataset)
    cfgs = {f"{cfg.stem}.cfg": retarget_cfg(cfg, len(loaded.classes))} if cfg else {}
    write_darknet(require_usable(loaded), output_dir, cfgs, zip, seed)
    print(f"Wrote {output_dir}; from there, run: darknet detector train obj.data {next(iter(cfgs), 'YOUR.cfg')}")
