"""The processes that train one model together, as torchrun or SLURM started them."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import torch
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from torch import distributed, nn

from pstn.runtime.arrays import Outputs, Pixels, join_outputs
from pstn.runtime.errors import PstnError
from pstn.train.device import best_device
from pstn.train.evaluation.scoring import Answer

_PATIENCE = timedelta(hours=24)
"""The others wait while the first does the warm-up and the probe."""


@dataclass(frozen=True)
class Processes:
    """This process's device, and its place among those that train together."""

    device: torch.device
    rank: int = 0
    size: int = 1
    nodes: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the process that writes the files."""
        return self.rank == 0

    def broadcast_weights(self, model: nn.Module) -> None:
        """Wait for the main process, and take its weights and batch statistics."""
        for tensor in model.state_dict().values() if self.size > 1 else ():
            distributed.broadcast(tensor, 0)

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
    device, cluster = best_device(), _cluster()
    if cluster is None or cluster.world_size() == 1:
        yield Processes(device)
        return
    rank, size = cluster.global_rank(), cluster.world_size()
    if device.type == "cuda":
        if cluster.local_rank() >= torch.cuda.device_count():
            raise PstnError(
                f"Process {cluster.local_rank()} of this machine sees {torch.cuda.device_count()} GPUs. "
                "Start one process per GPU, and let each see all of them."
            )
        device = torch.device("cuda", cluster.local_rank())
        torch.cuda.set_device(device)
    if rank:
        logging.getLogger("pstn").setLevel(logging.ERROR)
    os.environ.update(MASTER_ADDR=cluster.main_address, MASTER_PORT=str(cluster.main_port))
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, rank=rank, world_size=size, timeout=_PATIENCE)
    nodes = "GROUP_WORLD_SIZE" if isinstance(cluster, TorchElasticEnvironment) else "SLURM_NNODES"
    try:
        yield Processes(device, rank, size, int(os.environ.get(nodes, 1)))
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()


def _cluster() -> TorchElasticEnvironment | SLURMEnvironment | None:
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
