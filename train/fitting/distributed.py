"""The processes that train one model together, as torchrun or SLURM started them."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import numpy as np
import torch
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from torch import distributed, nn

from pstn.runtime.arrays import Outputs, Pixels, join_outputs
from pstn.runtime.errors import PstnError
from pstn.train.device import best_device
from pstn.train.evaluation.scoring import Answer

_TIMEOUT = timedelta(hours=24)
"""It is long, since the other processes wait while the main one does the warm-up."""

K = TypeVar("K")
T = TypeVar("T")


@dataclass(frozen=True)
class Processes:
    """This process's device, and its place among those that train together."""

    device: torch.device
    rank: int = 0
    size: int = 1
    nodes: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the process that writes the checkpoint."""
        return self.rank == 0

    def broadcast_weights(self, model: nn.Module) -> None:
        """Wait for the main process, and take its weights and batch statistics."""
        if self.size == 1:
            return
        for tensor in model.state_dict().values():
            distributed.broadcast(tensor, 0)

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """Return this process's part of items that all have in the same order."""
        return items[self.rank :: self.size]

    def add_up(self, sums: nn.Module) -> None:
        """Replace each of a module's tensors by its sum over all processes."""
        if self.size == 1:
            return
        for tensor in sums.state_dict().values():
            total = tensor.to(self.device)
            distributed.all_reduce(total)
            tensor.copy_(total)

    def joined(self, own: dict[K, T]) -> dict[K, T]:
        """Return the entries of all processes."""
        if self.size == 1:
            return own
        parts: list[dict[K, T]] = [{}] * self.size
        distributed.all_gather_object(parts, own)
        entries: dict[K, T] = {}
        for part in parts:
            entries |= part
        return entries

    def from_main(self, value: T) -> T:
        """Wait for the main process, and return its value."""
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values, 0)
        return values[0]

    def sharded(self, answer: Answer) -> Answer:
        """Wrap `answer` so that each process answers a part of the images, and all get all the answers."""

        def shared(images: Pixels) -> Outputs:
            own = np.array_split(images, self.size)[self.rank]
            parts: list[Outputs | None] = [None] * self.size
            distributed.all_gather_object(parts, answer(own) if len(own) else None)
            return join_outputs([part for part in parts if part])

        return shared if self.size > 1 else answer


@contextmanager
def join_processes() -> Iterator[Processes]:
    """Join the launcher's process group, if there is one, and leave it afterwards."""
    device = best_device()
    cluster = _cluster()
    if cluster is None or cluster.world_size() == 1:
        yield Processes(device)
        return
    rank = cluster.global_rank()
    size = cluster.world_size()
    if device.type == "cuda":
        if cluster.local_rank() >= torch.cuda.device_count():
            raise PstnError(
                f"Process {cluster.local_rank()} of this machine sees {torch.cuda.device_count()} GPUs. "
                "Start one process per GPU, and let each see all of them."
            )
        device = torch.device("cuda", cluster.local_rank())
        torch.cuda.set_device(device)
    if rank > 0:
        logging.getLogger("pstn").setLevel(logging.ERROR)
    os.environ.update(MASTER_ADDR=cluster.main_address, MASTER_PORT=str(cluster.main_port))
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, rank=rank, world_size=size, timeout=_TIMEOUT)
    nodes_variable = "GROUP_WORLD_SIZE" if isinstance(cluster, TorchElasticEnvironment) else "SLURM_NNODES"
    try:
        yield Processes(device, rank=rank, size=size, nodes=int(os.environ.get(nodes_variable, 1)))
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()


def _cluster() -> TorchElasticEnvironment | SLURMEnvironment | None:
    """Detect the launcher that started this process, if any. A SLURM job that would hang is refused."""
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    tasks = int(os.environ["SLURM_NTASKS"]) if SLURMEnvironment.detect() else 1
    if tasks == 1:
        return None
    # A batch script has the job's variables too, but only srun sets those of a step.
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) == 1:
        raise PstnError(
            f"This SLURM job has {tasks} tasks, but only one process was started, which would wait for the others. "
            "Write `srun pstn-train ...` in the batch script, or ask for --ntasks 1."
        )
    if "SLURM_NTASKS_PER_NODE" not in os.environ:
        raise PstnError("Training needs to know the tasks on each node. Give SLURM --ntasks-per-node, not --ntasks.")
    return SLURMEnvironment()
