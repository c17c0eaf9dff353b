"""A run's folder and the progress that its latest checkpoint records."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from litedet.core.errors import LitedetError, blame
from litedet.core.manifest import Record
from litedet.models.checkpoint import Model

BEST, LATEST = "best_ckpt.pth", "latest_ckpt.pth"
PROGRESS = "progress"  # its key in a checkpoint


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


def checkpoints(folder: Path) -> list[Path]:
    """What a run has saved, with the files that other formats add beside the best one."""
    return sorted(path for pattern in ("best_ckpt.*", LATEST, "epoch_*_ckpt.pth") for path in folder.glob(pattern))


def refuse_used(folder: Path) -> None:
    if checkpoints(folder):
        raise LitedetError(f"{folder}: holds a run already; use --resume, --overwrite or another --output-dir")


def claim_folder(folder: Path, *, resume: bool, overwrite: bool) -> None:
    """Makes the folder ready. An earlier run's checkpoints go only when asked."""
    if not resume and not overwrite:
        refuse_used(folder)
    with blame(folder, "cannot be written", OSError):
        folder.mkdir(parents=True, exist_ok=True)
        # A killed run leaves the file that it was writing.
        for path in [*folder.glob(".partial-*.*"), *(() if resume else checkpoints(folder))]:
            path.unlink()
