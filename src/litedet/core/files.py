"""Reading with limits, and writing so that a crash leaves earlier files whole."""

import json
import os
import shutil
import stat
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from litedet.core.errors import LitedetError, blame, first_line

MAX_TEXT_BYTES = 256 * 2**20


def require_file(path: Path, limit: int | None = None) -> None:
    """Refuse a path that is no regular file, or one larger than `limit` bytes."""
    try:
        status = path.stat()
    except (OSError, ValueError) as error:
        raise LitedetError(
            f"{path}: {first_line(error) if isinstance(error, PermissionError) else 'no such file'}"
        ) from error
    if not stat.S_ISREG(status.st_mode):
        raise LitedetError(f"{path}: not a file")
    if limit is not None and status.st_size > limit:
        raise LitedetError(f"{path}: larger than the limit of {limit / 2**20:,.0f} MiB")


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    require_file(path, limit)
    with blame(path, "cannot be read as UTF-8 text", OSError, UnicodeError):
        return path.read_text(encoding="utf-8-sig")


def refuse_overwrite(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse when an output is one of the inputs, by any link or spelling."""
    existing = {_identity(path): path for path in outputs if path.exists()}
    for source in inputs if existing else ():
        if source.exists() and _identity(source) in existing:
            raise LitedetError(f"{existing[_identity(source)]}: is an input and would be overwritten; write elsewhere")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


@contextmanager
def staged(folder: Path, job: str) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` only if the block succeeds.

    What a killed run of the same `job` left there is removed.
    """
    prefix = f".partial-{zlib.crc32(os.fsencode(job)):08x}-"
    with blame(folder, "cannot be written", OSError):
        folder.mkdir(parents=True, exist_ok=True)
        for abandoned in folder.glob(f"{prefix}*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        stage = Path(tempfile.mkdtemp(prefix=prefix, dir=folder))
        try:
            yield stage
            _move_into(stage, folder)
        except LitedetError as error:  # the user knows the files by their final names
            error.args = (str(error).replace(f"{stage.name}{os.sep}", ""),)
            raise
        finally:
            shutil.rmtree(stage, ignore_errors=True)


def _move_into(source: Path, folder: Path) -> None:
    """A new subfolder moves as a whole, so that a kill cannot leave half of it."""
    for path in sorted(source.iterdir()):
        if path.is_dir() and (folder / path.name).is_dir():
            _move_into(path, folder / path.name)
        else:
            path.replace(folder / path.name)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that becomes `path` only if the block succeeds."""
    scratch = path.with_name(f".partial-{os.urandom(6).hex()}{path.suffix}")
    with blame(path, "cannot be written", OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")
