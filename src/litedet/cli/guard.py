"""Turns what goes wrong in a command into one line and an exit status."""

import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable

import cv2

from litedet.core.errors import LitedetError

_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # Python's default collects again and again while torch is imported
_FULL_EXTRA = {
    "defusedxml", "google", "hotcoco", "jinja2", "matplotlib", "onnx", "onnx_ir", "onnxsim",
    "platformdirs", "torch", "yaml",
}  # fmt: skip


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            print(record.getMessage(), flush=True)
        else:
            print(f"warning: {record.getMessage()}", file=sys.stderr, flush=True)


def run_guarded(command: Callable[[], object], *expected: type[Exception]) -> int:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    logger = logging.getLogger("litedet")
    logger.handlers, logger.propagate = [_Printer()], False
    logger.setLevel(logging.INFO)
    # Pillow, OpenCV and FFmpeg would add their own lines to ours about a broken file.
    warnings.filterwarnings("ignore", module="PIL")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name need not fit the terminal's encoding
    faults: tuple[type[Exception], ...] = (LitedetError, OSError, *expected)
    try:
        command()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except faults as error:
        return _fail(str(error))
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _FULL_EXTRA:
            raise
        return _fail(f"this command needs {error.name}: install litedet's `full` extra, as in pip install '.[full]'")
    except MemoryError:
        return _fail("out of memory; try a smaller input size or batch")
    except KeyboardInterrupt:
        _fail("interrupted")
        return 130
    return 0


def _fail(message: str) -> int:
    print(f"error: {' '.join(message.splitlines())}", file=sys.stderr)
    return 1
