"""Decides how many workers each node of a Ray cluster gets, and what share of a GPU each holds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pstn.runtime.season.workers import GPU_BACKENDS, WORKERS_PER_GPU


@dataclass(frozen=True)
class Slot:
    """The room for one worker on a node."""

    node: str
    number: int
    gpu_share: float


def slots_of(nodes: Iterable[Mapping[str, Any]], backend: str) -> list[Slot]:
    """List the slots on the nodes that `ray.nodes()` gives.

    With `auto`, nodes without a GPU work only while no node has one: their slow nights would hold up the writer.
    """
    slots = []
    for node in nodes:
        if node["Alive"]:
            slots += _slots_of_node(node, backend)
    on_gpus = [slot for slot in slots if slot.gpu_share]
    if backend == "auto":
        return on_gpus or slots
    return on_gpus if backend in GPU_BACKENDS else slots


def _slots_of_node(node: Mapping[str, Any], backend: str) -> list[Slot]:
    cores = int(node["Resources"].get("CPU", 0))
    gpus = int(node["Resources"].get("GPU", 0)) if backend in GPU_BACKENDS else 0
    count = cores
    gpu_share = 0.0
    if gpus:
        # Ray fills one GPU before it begins the next, so the shares must add up to all of them.
        per_gpu = min(WORKERS_PER_GPU, max(1, cores // gpus))
        count = min(cores, per_gpu * gpus)
        gpu_share = 1 / per_gpu
    return [Slot(node=node["NodeID"], number=number, gpu_share=gpu_share) for number in range(count)]
