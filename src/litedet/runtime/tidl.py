"""Finding what to run in a folder that `export --target` wrote and TI's compiler filled."""

import hashlib
from pathlib import Path

import msgspec

from litedet.core.errors import LitedetError, blame
from litedet.core.files import read_text, require_file

JOB_FILE = "compile_options.json"
MODEL_FOLDER = "model"
ARTIFACTS_FOLDER = "artifacts"
_STAMP_FILE = "model.sha256"  # deploy/tidl_compile.py leaves it among the artifacts
_MAX_JOB_BYTES = 2**20


class _Job(msgspec.Struct):
    model: str


def compiled_model(folder: Path) -> tuple[Path, dict[str, object]]:
    """The folder's ONNX file, and the options with which TIDLExecutionProvider runs it."""
    job, artifacts = folder / JOB_FILE, folder / ARTIFACTS_FOLDER
    if not job.exists():
        raise LitedetError(f"{folder}: has no {JOB_FILE}; give an ONNX file, or a folder from `export --target`")
    with blame(job, "is broken", msgspec.DecodeError, RecursionError):
        name = msgspec.json.decode(read_text(job, _MAX_JOB_BYTES), type=_Job).model
    model = folder / MODEL_FOLDER / Path(name).name
    with blame(job, "names no usable model", OSError):
        require_file(model)
    if not any(file.stat().st_size for file in artifacts.glob("*.bin")):
        raise LitedetError(f"{folder}: is not compiled yet; run deploy/tidl_compile.py on it on TI's host")
    stamp = artifacts / _STAMP_FILE
    # The device runs the artifacts' weights, so after a new export it would answer with the old model.
    if stamp.exists() and read_text(stamp, _MAX_JOB_BYTES).strip() != hashlib.sha256(model.read_bytes()).hexdigest():
        raise LitedetError(f"{artifacts}: was compiled from another {model.name}; run deploy/tidl_compile.py again")
    # The board has no tools; TI's own apps pass this word in their place.
    return model, {"tidl_tools_path": "null", "artifacts_folder": str(artifacts.resolve())}
