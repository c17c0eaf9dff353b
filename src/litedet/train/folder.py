"""A run's folder and the progress that its latest checkpoint records."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import msgspec

from litedet.core.errors import LitedetError, blame
from litedet.core.files import refuse_overwrite
from litedet.core.manifest import Record
from litedet.models.checkpoint import Model, read_pickle

BEST, LATEST = "best_ckpt.pth", "latest_ckpt.pth"
PROGRESS, METRICS = "progress", "metrics"  # keys in the latest and the best checkpoint


class Progress(Record, frozen=True):
    recipe: dict[str, Any]
    data: str  # a fingerprint of the training labels
    history: list[dict[str, float]]
    epoch: Annotated[int, msgspec.Meta(ge=0)] = 0  # how many are done


def read_progress(model: Model, path: Path) -> Progress:
    if PROGRESS not in model.extras:
        raise LitedetError(f"{path}: holds no training state to resume; fine-tune from it with -c, without --resume")
    with blame(path, "its training state is broken", msgspec.DecodeError, TypeError, RecursionError):
        return msgspec.json.decode(model.extras[PROGRESS], type=Progress)


def read_best(folder: Path) -> dict[str, float] | None:
    """The metrics of the folder's best checkpoint."""
    if not (folder / BEST).exists():
        return None
    with blame(folder / BEST, "does not belong to this run", KeyError, TypeError, ValueError):
        metrics = read_pickle(folder / BEST)[METRICS]
        return {key: float(metrics[key]) for key in ("epoch", "ap", "ap50")}


def checkpoints(folder: Path) -> list[Path]:
    """What a run has saved, with the files that other formats add beside the best one."""
    return sorted(path for pattern in ("best_ckpt.*", LATEST, "epoch_*_ckpt.pth") for path in folder.glob(pattern))


def require_free(folder: Path, overwrite: bool, inputs: Iterable[Path | str | None] = ()) -> None:
    """Refuses a folder that holds a run, unless asked to overwrite it, and always if the new run starts from it."""
    refuse_overwrite(checkpoints(folder), [Path(path) for path in inputs if path])
    if checkpoints(folder) and not overwrite:
        resume = "--resume, " * (folder / LATEST).exists()
        raise LitedetError(f"{folder}: holds a run already; use {resume}--overwrite or another --output-dir")


def claim_folder(folder: Path, *, resume: bool, overwrite: bool) -> None:
    """Makes the folder ready. An earlier run's checkpoints go only when asked."""
    require_free(folder, resume or overwrite)
    with blame(folder, "cannot be written", OSError):
        folder.mkdir(parents=True, exist_ok=True)
        # A killed run leaves the file that it was writing.
        for path in [*folder.glob(".partial-*.*"), *(() if resume else checkpoints(folder))]:
            path.unlink()
