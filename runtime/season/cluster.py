"""Workers on a Ray cluster that is already running."""

from __future__ import annotations

import logging
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from pstn.runtime.errors import PstnError
from pstn.runtime.season.workers import ATTEMPTS, GPU_BACKENDS, LOST, WORKERS_PER_GPU, Workers

logger = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE_SECONDS = 10


class RayWorkers:
    def __init__(self, ray: Any, backend: str) -> None:
        resources = ray.cluster_resources()
        gpus = resources.get("GPU", 0) * (backend in GPU_BACKENDS)
        self.count = max(1, int(min(resources.get("CPU", 0), WORKERS_PER_GPU * gpus or resources.get("CPU", 0))))
        if not resources.get("CPU"):
            logger.warning("The cluster has no worker yet. Waiting for one to join.")
        options = {"num_cpus": 1, "num_gpus": 1 / WORKERS_PER_GPU if gpus else 0}
        # Without max_calls, Ray ends a GPU's worker after each task, and its engine with it.
        options |= {"max_calls": 0, "max_retries": ATTEMPTS - 1, "retry_exceptions": True}
        self._ray, self._call = ray, ray.remote(**options)(_call)

    def submit(self, function: Callable[..., T], *arguments: object) -> Callable[[], T]:
        return partial(self._result, self._call.remote(function, *arguments))

    def _result(self, task: object) -> Any:
        errors = self._ray.exceptions
        try:
            return self._ray.get(task)
        except errors.RayTaskError as error:
            raise error.cause from None
        except errors.RayError as error:
            raise PstnError(f"{LOST} (Ray: {type(error).__name__})") from None


def _call(function: Callable[..., T], *arguments: object) -> T:
    return function(*arguments)


@contextmanager
def ray_workers(address: str, backend: str) -> Iterator[Workers]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    remedy = "Start it with `ray start --head`, and run this on one of its machines, with its address or `auto`."
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if address != "auto" and not (host and port.isdigit()):  # Ray would start a cluster of its own for `local`.
        raise PstnError(f"--ray takes HOST:PORT or auto, and got {address!r}. {remedy}")
    try:
        if host:  # Ray itself keeps trying for minutes.
            socket.create_connection((host.strip("[]"), int(port)), _PATIENCE_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, OverflowError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise PstnError(f"Cannot join a Ray cluster at {address}: {error}. {remedy}") from None
    try:
        yield RayWorkers(ray, backend)
    finally:
        ray.shutdown()
