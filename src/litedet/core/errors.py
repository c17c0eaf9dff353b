"""The one exception that reaches users."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class LitedetError(Exception):
    """A fault that the user can fix. Its message is one line that names the file and the cause."""


def first_line(error: BaseException, limit: int = 300) -> str:
    """The part of a library's message that fits in one of ours."""
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return (text.strip().splitlines() or [type(error).__name__])[0][:limit]


@contextmanager
def blame(path: Path | str, cause: str, *errors: type[BaseException]) -> Iterator[None]:
    """Turn the given library errors into a `LitedetError` that names `path`."""
    try:
        yield
    except LitedetError:
        raise
    except errors as error:
        raise LitedetError(f"{path}: {cause} ({first_line(error)})") from error
