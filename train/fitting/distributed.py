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
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1
    nodes: int = 1

    @property
    def leads(self) -> bool:
        """The leader alone writes files."""
        return self.rank == 0

    def follow_leader(self, model: nn.Module) -> None:
        """Wait for the leader, and take its weights and batch statistics."""
        for tensor in model.state_dict().values() if self.size > 1 else ():
            distributed.broadcast(tensor, 0)

    def sharing(self, answer: Answer) -> Answer:
        """Called by all with the same images, it has each image answered by one, and gives all the answers."""

        def shared(images: Pixels) -> Outputs:
            own = np.array_split(images, self.size)[self.rank]
            parts: list[Outputs | None] = [None] * self.size
            distributed.all_gather_object(parts, answer(own) if len(own) else None)
            return join_outputs([part for part in parts if part])

        return shared if self.size > 1 else answer


@contextmanager
def joined_team() -> Iterator[Team]:
    device = best_device()
    launchers = (TorchElasticEnvironment, SLURMEnvironment)
    cluster = next((launcher() for launcher in launchers if launcher.detect()), None)
    if cluster is None or cluster.world_size() == 1:
        yield Team(device)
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
        yield Team(device, rank, size, int(os.environ.get(nodes, 1)))
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()
