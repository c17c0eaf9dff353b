"""Devices, and training on several at once through DistributedDataParallel."""

import logging
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from multiprocessing.queues import SimpleQueue
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn

from litedet.core.errors import LitedetError, blame, first_line

MAX_PROCESSES = 64  # on one machine
_PATIENCE = timedelta(hours=2)  # the others wait while the first process validates


@dataclass(frozen=True)
class Team:
    """This process's place among those that train together."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def wrap(self, network: nn.Module, device: torch.device) -> nn.Module:
        if self.size == 1:
            return network
        return nn.parallel.DistributedDataParallel(network, [device] if device.type == "cuda" else None)


ALONE = Team()


@dataclass(frozen=True)
class Cluster:
    """Upstream's flags for several devices and machines."""

    devices: int | None = None
    machines: int = 1
    machine_rank: int = 0
    url: str | None = None
    backend: str | None = None

    def __post_init__(self) -> None:
        if self.devices is not None and not 0 <= self.devices <= MAX_PROCESSES:
            raise LitedetError(f"--devices must lie between 0 and {MAX_PROCESSES}, not {self.devices}")
        if not 0 <= self.machine_rank < self.machines:
            raise LitedetError(f"--machine_rank {self.machine_rank} does not fit --num_machines {self.machines}")
        if self.machines > 1 and self.url in (None, "auto"):
            raise LitedetError("several machines need --dist-url tcp://HOST:PORT, the address of the first")


ONE_MACHINE = Cluster()


def pick_device(kind: str, team: Team = ALONE) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    kind = next(name for name in present if present[name]) if kind == "auto" else kind
    if not present[kind]:
        raise LitedetError(f"no {kind.upper()} device is available; train with --device_type cpu")
    if kind == "cuda" and team.local_rank >= torch.cuda.device_count():
        raise LitedetError(f"more processes than the {torch.cuda.device_count()} GPUs here; lower --devices")
    return torch.device(kind, team.local_rank) if kind == "cuda" else torch.device(kind)


def launch(work: Callable[..., object], cluster: Cluster, device_type: str) -> None:
    """Runs `work(team=...)` in this process, as one of torchrun's, or in a new one for each device."""
    if "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        team = Team(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")))
        with _joined(team, "env://", cluster.backend, device_type):
            work(team=team)
    elif (cluster.devices or 1) * cluster.machines == 1:
        work(team=ALONE)
    else:
        _spawn(work, cluster, device_type)


def _spawn(work: Callable[..., object], cluster: Cluster, device_type: str) -> None:
    errors = mp.get_context("spawn").SimpleQueue()
    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)  # it would announce each one that it ends
    with tempfile.TemporaryDirectory() as folder:
        url = cluster.url if cluster.url not in (None, "auto") else Path(folder, "meeting").as_uri()
        try:
            # As bytes, or the tensors would travel through shared memory, of which a container has little.
            mp.spawn(_member, (pickle.dumps(work), cluster, url, device_type, errors), cluster.devices or 1)
        except (mp.ProcessExitedException, mp.ProcessRaisedException) as error:
            cause = str(error).strip().splitlines()[-1]
            raise LitedetError(f"a training process failed: {cause}" if errors.empty() else errors.get()) from error


def _member(place: int, work: bytes, cluster: Cluster, url: str, device_type: str, errors: SimpleQueue) -> None:
    devices = cluster.devices or 1
    team = Team(cluster.machine_rank * devices + place, cluster.machines * devices, place)
    torch.set_num_threads(max(torch.get_num_threads() // devices, 1))
    if team.leads:
        logging.basicConfig(format="%(message)s", stream=sys.stdout)
        logging.getLogger("litedet").setLevel(logging.INFO)
    try:
        with _joined(team, url, cluster.backend, device_type):
            pickle.loads(work)(team=team)
    except LitedetError as error:
        errors.put(first_line(error, 2000))
        sys.exit(1)


@contextmanager
def _joined(team: Team, url: str, backend: str | None, device_type: str) -> Iterator[None]:
    device = pick_device(device_type, team)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = backend or ("nccl" if device.type == "cuda" else "gloo")
    with blame(url, f"cannot start the {backend} backend", RuntimeError, ValueError, AssertionError):
        dist.init_process_group(backend, url, _PATIENCE, team.size, team.rank)
    yield
    # Not on an error: the others would report the lost connection before this process had named its cause.
    dist.barrier()
    dist.destroy_process_group()
