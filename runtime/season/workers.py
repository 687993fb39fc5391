"""Runs a season's tasks in local processes. `cluster.py` has the same interface for a Ray cluster."""

from __future__ import annotations

import multiprocessing
import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager
from queue import LifoQueue
from typing import Protocol, TypeVar

from pstn.runtime.errors import PstnError
from pstn.runtime.io.threads import allowed_cores

T = TypeVar("T")

ATTEMPTS = 3
"""How often a task is tried before its failure is reported."""
WORKERS_PER_GPU = 4
"""Decoding and detection are on the CPU, so one worker would leave a GPU idle."""
GPU_BACKENDS = ("auto", "tensorrt", "cuda")
WORKER_DIED = "its worker died each time, as when memory runs out. Try fewer --workers, or pstn-infer on that night"


class Workers(Protocol):
    """A pool that runs tasks in other processes."""

    @property
    def count(self) -> int:
        """The number of workers now, which changes on a cluster."""

    def submit(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        """Start a task. One that fails, or whose worker dies, is tried `ATTEMPTS` times in all."""


class _WorkerProcess:
    """One process on one GPU or none, which is started again after it has died."""

    def __init__(self, gpu: str | None) -> None:
        self._gpu = gpu
        self._executor: ProcessPoolExecutor | None = None

    def call(self, function: Callable[..., T], arguments: tuple[object, ...]) -> T:
        if self._executor is None:
            self._executor = ProcessPoolExecutor(
                max_workers=1,
                mp_context=multiprocessing.get_context("spawn"),
                initializer=_start_worker,
                initargs=(self._gpu,),
            )
        try:
            return self._executor.submit(function, *arguments).result()
        except BrokenProcessPool:
            self.shutdown()
            raise PstnError(WORKER_DIED) from None

    def shutdown(self) -> None:
        if self._executor is not None:
            self._executor.shutdown()
            self._executor = None


class LocalWorkers:
    """Runs tasks in processes of this machine, each of which a thread waits on.

    Each process is a pool of its own, since a process that dies breaks its pool and fails all tasks in that.
    """

    def __init__(self, count: int, gpus: Sequence[str]) -> None:
        self.count = count
        self._processes = [_WorkerProcess(gpus[index % len(gpus)] if gpus else None) for index in range(count)]
        # Last in, first out, so that a process is started only when all that run are busy.
        self._idle: LifoQueue[_WorkerProcess] = LifoQueue()
        for process in reversed(self._processes):
            self._idle.put(process)
        self._threads = ThreadPoolExecutor(count, thread_name_prefix="pstn-worker")
        self._is_closed = False

    def submit(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        return self._threads.submit(self._run, function, arguments)

    def close(self) -> None:
        """Cancel the tasks that wait, and kill the processes, without waiting for a night to end."""
        self._is_closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in multiprocessing.active_children():
            child.kill()
        self._threads.shutdown()
        for process in self._processes:
            process.shutdown()

    def _run(self, function: Callable[..., T], arguments: tuple[object, ...]) -> T:
        process = self._idle.get()
        try:
            for _ in range(ATTEMPTS - 1):
                try:
                    return process.call(function, arguments)
                except Exception:
                    if self._is_closed:
                        raise
            return process.call(function, arguments)
        finally:
            self._idle.put(process)


@contextmanager
def local_workers(count: int | None, backend: str) -> Iterator[Workers]:
    """Yield `count` workers. By default there is one for each core, but no more than the GPUs can keep busy."""
    gpus = visible_gpus() if backend in GPU_BACKENDS else []
    if count is None:
        count = allowed_cores()
        if gpus:
            count = min(count, WORKERS_PER_GPU * len(gpus))
    with closing(LocalWorkers(count, gpus)) as workers:
        yield workers


def visible_gpus() -> list[str]:
    """List the GPUs as CUDA_VISIBLE_DEVICES names them, without starting CUDA in this process."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is not None:
        return [gpu for gpu in chosen.split(",") if gpu and gpu != "-1"]
    program = shutil.which("nvidia-smi")
    if program is None:
        return []
    listed = subprocess.run([program, "-L"], capture_output=True, text=True, check=False).stdout
    gpus = [line for line in listed.splitlines() if line.startswith("GPU ")]
    return [str(index) for index in range(len(gpus))]


def _start_worker(gpu: str | None) -> None:
    """Prepare a new process: it leaves Ctrl-C to the writer, sees only its GPU, and ends when the writer does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
