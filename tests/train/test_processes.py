"""Training in processes of its own: killed, and two at a time."""

import os
import random
import subprocess
import sys
import time

import pytest
import torch

from litedet.models.checkpoint import load_checkpoint
from litedet.train.run import train

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")


def latest(folder):
    return load_checkpoint(folder / "latest_ckpt.pth").network.state_dict()


def command(tiny, blocks, folder, *more):
    return list(map(str, ["-m", "litedet", "train", "-f", tiny, "--data", blocks, "--output-dir", folder, *more]))


def test_a_run_killed_at_random_moments_ends_as_an_unbroken_one(tmp_path, tiny, blocks):
    settings = {"max_epoch": 8, "eval_interval": 1}
    train(None, blocks, exp_file=tiny, output_dir=tmp_path / "whole", settings=settings)
    folder, moments = tmp_path / "killed", random.Random(0)
    arguments = [sys.executable, *command(tiny, blocks, folder, "--resume", "--epochs", 8, "eval_interval", 1)]
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    for _ in range(2):
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, env=environment) as process:
            assert any(line.startswith("epoch") for line in process.stdout)
            time.sleep(moments.uniform(0, 0.5))
            process.kill()
        assert all(load_checkpoint(path).manifest.classes for path in folder.glob("*_ckpt.pth"))
    train(output_dir=folder, resume=True)
    torch.testing.assert_close(latest(folder), latest(tmp_path / "whole"), atol=0, rtol=0)
    assert not list(folder.glob(".*"))


def test_two_processes_train_alike_whether_we_or_torchrun_start_them(tmp_path, tiny, blocks, cli, monkeypatch):
    cli(*command(tiny, blocks, tmp_path / "ours", "-d", 2, "--device_type", "cpu")[2:])
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"]
    launcher += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    subprocess.run([*launcher, *command(tiny, blocks, tmp_path / "torchrun", "--device_type", "cpu")], check=True)
    torch.testing.assert_close(latest(tmp_path / "ours"), latest(tmp_path / "torchrun"), atol=2e-2, rtol=2e-2)


def test_an_error_in_one_process_comes_back_as_one_line(tmp_path, tiny, blocks, refused):
    (tmp_path / "file").touch()  # only the first process makes the folder
    flags = command(tiny, blocks, tmp_path / "file" / "run", "-d", 2, "--device_type", "cpu")[2:]
    assert refused(*flags).endswith("run: cannot be written (Not a directory)")
