"""How many workers each node of a Ray cluster gets, and what share of a GPU each holds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pstn.runtime.season.workers import GPU_BACKENDS, WORKERS_PER_GPU


@dataclass(frozen=True)
class Seat:
    """The place of one worker."""

    node: str
    number: int
    gpu_share: float


def seats_of(nodes: Iterable[Mapping[str, Any]], backend: str) -> list[Seat]:
    """List the seats on the nodes that `ray.nodes()` gives.

    With `auto`, nodes without a GPU work only while no node has one: their slow nights would hold up the writer.
    """
    seats = [seat for node in nodes if node["Alive"] for seat in _seats_of_node(node, backend)]
    on_gpus = [seat for seat in seats if seat.gpu_share]
    if backend == "auto":
        return on_gpus or seats
    return on_gpus if backend in GPU_BACKENDS else seats


def _seats_of_node(node: Mapping[str, Any], backend: str) -> list[Seat]:
    cores = int(node["Resources"].get("CPU", 0))
    gpus = int(node["Resources"].get("GPU", 0)) if backend in GPU_BACKENDS else 0
    if not gpus:
        return [Seat(node["NodeID"], number, 0.0) for number in range(cores)]
    # Ray fills one GPU before it begins the next, so the shares must add up to all of them.
    per_gpu = min(WORKERS_PER_GPU, max(1, cores // gpus))
    return [Seat(node["NodeID"], number, 1 / per_gpu) for number in range(min(cores, per_gpu * gpus))]
