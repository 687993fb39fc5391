"""Where tasks run: in local processes, or on a Ray cluster."""

from __future__ import annotations

import multiprocessing
import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from itertools import cycle
from typing import Any, Protocol, TypeVar

from pstn.runtime.errors import PstnError
from pstn.runtime.io.threads import allowed_cores

T = TypeVar("T")

ATTEMPTS = 3
WORKERS_PER_GPU = 4
"""Decoding and detection are on the CPU, so one worker would leave a GPU idle."""
GPU_BACKENDS = ("auto", "tensorrt", "cuda")
LOST = "its worker died each time, as when memory runs out. Try fewer --workers, or pstn-infer on that night"


class Workers(Protocol):
    @property
    def count(self) -> int:
        """How many there are now. A cluster's number changes."""

    def submit(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        """Start a task. One that fails or is lost has `ATTEMPTS` in all."""


class LocalWorkers:
    """Each thread of a pool has a process of its own, so that a task that kills one takes no other task with it."""

    def __init__(self, count: int, gpus: list[str]) -> None:
        self.count, self._gpus = count, cycle(gpus or [""])
        self._threads, self._own = ThreadPoolExecutor(count, "pstn-worker"), threading.local()
        self._processes: list[ProcessPoolExecutor] = []
        self._is_closed = False

    def submit(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        return self._threads.submit(self._run, function, arguments)

    def close(self) -> None:
        self._is_closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in multiprocessing.active_children():
            child.kill()
        self._threads.shutdown()
        for process in self._processes:
            process.shutdown()

    def _run(self, function: Callable[..., T], arguments: tuple[object, ...], attempts: int = ATTEMPTS) -> T:
        own = vars(self._own)
        if "process" not in own:
            own["gpu"] = own.get("gpu") or next(self._gpus)
            own["process"] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _begin, (own["gpu"],))
            self._processes.append(own["process"])
        try:
            result: T = own["process"].submit(function, *arguments).result()
        except Exception as error:
            if is_lost := isinstance(error, BrokenProcessPool):
                del own["process"]
            if attempts > 1 and not self._is_closed:
                return self._run(function, arguments, attempts - 1)
            raise PstnError(LOST) if is_lost else error from None
        return result


@contextmanager
def local_workers(count: int | None, backend: str) -> Iterator[Workers]:
    gpus = visible_gpus() if backend in GPU_BACKENDS else []
    workers = LocalWorkers(count or min(allowed_cores(), WORKERS_PER_GPU * len(gpus) or allowed_cores()), gpus)
    try:
        yield workers
    finally:
        workers.close()


def visible_gpus() -> list[str]:
    """List them as CUDA_VISIBLE_DEVICES names them, without starting CUDA in this process."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in chosen.split(",") if gpu and gpu != "-1"]
    if not (program := shutil.which("nvidia-smi")):
        return []
    listed = subprocess.run([program, "-L"], capture_output=True, text=True, check=False).stdout
    return [str(place) for place in range(sum(line.startswith("GPU ") for line in listed.splitlines()))]


def _begin(gpu: str) -> None:
    """Leave Ctrl-C to the writer, and end with it however it ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    parent: Any = multiprocessing.parent_process()
    threading.Thread(target=lambda: (parent.join(), os._exit(1)), daemon=True).start()
