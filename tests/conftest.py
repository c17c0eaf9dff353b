import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from discs import write_discs
from hypothesis import settings

from litedet.cli import main

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent

# Workers that each spin threads on every core slow one another many times over, so each keeps to one core.
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[int(worker.removeprefix("gw")) % len(cores)]})


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test downloads weights or touches the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LITEDET_OFFLINE", "1")
        patch.setenv("LITEDET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("LITEDET_TEST_DATA", ROOT.parent / "shared")).resolve()
    if not (folder / "weights").is_dir():
        pytest.skip(f"no test data at {folder}; set LITEDET_TEST_DATA")
    return folder


@pytest.fixture
def cli(capsys):
    """Runs a command that must succeed, and returns what it printed."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return printed.out + printed.err

    return run


@pytest.fixture
def refused(capsys):
    """Runs a command that must fail, and returns its one line of error."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        errors = [line for line in capsys.readouterr().err.splitlines() if not line.startswith("warning: ")]
        assert status != 0
        assert len(errors) == 1, errors
        return errors[0]

    return run


@pytest.fixture(scope="session")
def tiny():
    """A checkpoint, ONNX file and photo of format version 1: a very narrow model trained on discs."""
    folder = ROOT / "tests" / "fixtures"
    return SimpleNamespace(checkpoint=folder / "v1.pth", onnx=folder / "v1.onnx", photo=folder / "discs.jpg")


@pytest.fixture(scope="session")
def discs(tmp_path_factory):
    """New images of the kind that the tiny model was trained on."""
    return write_discs(tmp_path_factory.mktemp("discs"), 24, 8, seed=1)
