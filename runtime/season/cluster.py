"""Runs a season's tasks on a Ray cluster that is already running."""

from __future__ import annotations

import logging
import os
import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from pstn.runtime.errors import PstnError
from pstn.runtime.season.slots import Slot, slots_of
from pstn.runtime.season.workers import ATTEMPTS, WORKER_DIED, Workers

logger = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE_SECONDS = 10
_POLL_SECONDS = 0.05
_REFRESH_SECONDS = 1.0


class _Worker:
    """A Ray actor. Unlike a task's reused process, it has one GPU for life, and keeps its engine there."""

    def begin(self, has_gpu: bool) -> None:
        if not has_gpu:  # Otherwise it would see every GPU, and crowd the first.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        return function(*arguments)


@dataclass
class _Task:
    function: Callable[..., Any]
    arguments: tuple[object, ...]
    future: Future[Any] = field(default_factory=Future)
    attempts: int = 0


class _Call(NamedTuple):
    """What an actor is busy with. One that is starting has no task."""

    slot: Slot
    task: _Task | None


class RayWorkers:
    """Keeps an actor in every slot as nodes come and go, and hands each task to one that is free.

    One thread does both. Ray's ActorPool would neither wait for an actor to start nor replace one that died.
    """

    def __init__(self, ray: Any, backend: str) -> None:
        self._ray = ray
        self._backend = backend
        self._actor_class = ray.remote(_Worker)
        self._actors: dict[Slot, Any] = {}
        self._busy: dict[Any, _Call] = {}
        """By Ray's reference to the call's result."""
        self._waiting: deque[_Task] = deque()
        self._failed_starts: Counter[Slot] = Counter()
        self._slots: list[Slot] = []
        self._refresh_due = 0.0
        self._is_closed = False
        self._request_for_a_node: object = None
        self._refresh_slots()
        self._thread = threading.Thread(target=self._dispatch, name="pstn-ray", daemon=True)
        self._thread.start()

    @property
    def count(self) -> int:
        return max(1, len(self._slots))

    def submit(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        task = _Task(function, arguments)
        self._waiting.append(task)
        return task.future

    def close(self) -> None:
        self._is_closed = True
        self._thread.join(_PATIENCE_SECONDS)

    def _dispatch(self) -> None:
        try:
            while not self._is_closed:
                if time.monotonic() >= self._refresh_due:
                    self._refresh_slots()
                self._hand_out()
                self._collect()
        except Exception as error:
            self._fail_every_task(error)

    def _refresh_slots(self) -> None:
        """Start an actor in each empty slot, and end the idle actors whose slots are gone."""
        self._refresh_due = time.monotonic() + _REFRESH_SECONDS
        offered = slots_of(self._ray.nodes(), self._backend)
        if offered:
            self._request_for_a_node = None
        elif self._request_for_a_node is None:
            logger.warning("The cluster has no node for the backend %s. Waiting for one to join.", self._backend)
            # An autoscaler adds a node for a task that waits.
            self._request_for_a_node = self._ray.remote(num_cpus=1)(_nothing).remote()
        self._slots = [slot for slot in offered if self._failed_starts[slot] < ATTEMPTS]
        if offered and not self._slots:
            raise PstnError("no worker starts. Install this pstn on every machine, in the Python that runs Ray")
        for slot in set(self._idle_slots()).difference(self._slots):
            self._ray.kill(self._actors.pop(slot))
        for slot in self._slots:
            if slot not in self._actors:
                self._start_actor(slot)

    def _start_actor(self, slot: Slot) -> None:
        on_its_node = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(slot.node, soft=False)
        placed = self._actor_class.options(num_cpus=1, num_gpus=slot.gpu_share, scheduling_strategy=on_its_node)
        actor = placed.remote()
        self._actors[slot] = actor
        reference = actor.begin.remote(bool(slot.gpu_share))
        self._busy[reference] = _Call(slot, task=None)

    def _idle_slots(self) -> list[Slot]:
        busy = {call.slot for call in self._busy.values()}
        return [slot for slot in self._actors if slot not in busy]

    def _hand_out(self) -> None:
        for slot in set(self._idle_slots()).intersection(self._slots):
            if not self._waiting:
                return
            task = self._waiting[0]
            task.attempts += 1
            reference = self._actors[slot].call.remote(task.function, *task.arguments)
            self._busy[reference] = _Call(slot, task)
            self._waiting.popleft()  # Only now, so that an error of Ray's cannot lose the task.

    def _collect(self) -> None:
        if not self._busy:
            time.sleep(_POLL_SECONDS)
            return
        done, _ = self._ray.wait(list(self._busy), num_returns=len(self._busy), timeout=_POLL_SECONDS)
        for reference in done:
            self._finish(reference, self._busy[reference])
            del self._busy[reference]

    def _finish(self, reference: object, call: _Call) -> None:
        errors = self._ray.exceptions
        try:
            result = self._ray.get(reference)
        except errors.RayError as error:
            if call.task and isinstance(error, errors.RayTaskError):
                self._retry(call.task, error.cause)
            else:
                self._drop_dead_actor(call, error)
            return
        if call.task:
            call.task.future.set_result(result)

    def _drop_dead_actor(self, call: _Call, error: Exception) -> None:
        self._ray.kill(self._actors.pop(call.slot))
        self._refresh_due = 0.0  # Its whole node may be gone.
        if call.task:
            self._retry(call.task, PstnError(f"{WORKER_DIED} (Ray: {type(error).__name__})"))
        else:
            self._count_failed_start(call.slot, error)

    def _retry(self, task: _Task, error: BaseException) -> None:
        if task.attempts < ATTEMPTS:
            self._waiting.appendleft(task)  # The writer is waiting for it.
        else:
            task.future.set_exception(error)

    def _count_failed_start(self, slot: Slot, error: Exception) -> None:
        self._failed_starts[slot] += 1
        if self._failed_starts[slot] == ATTEMPTS and slot.number == 0:
            logger.warning("Workers do not start on the Ray node %s. Check that it has pstn. %s", slot.node, error)

    def _fail_every_task(self, error: Exception) -> None:
        """Fail the tasks that are under way and all that follow, since nothing else would end the wait for them."""
        failure = error if isinstance(error, PstnError) else PstnError(f"Ray failed: {error}. Check `ray status`")
        self._waiting.extend(call.task for call in self._busy.values() if call.task)
        while not self._is_closed:
            if not self._waiting:
                time.sleep(_POLL_SECONDS)
                continue
            future = self._waiting.popleft().future
            if not future.done():
                future.set_exception(failure)


def _nothing() -> None:
    pass


@contextmanager
def ray_workers(address: str, backend: str) -> Iterator[Workers]:
    """Join the Ray cluster at HOST:PORT or `auto`, and yield its workers."""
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
        with closing(RayWorkers(ray, backend)) as workers:
            yield workers
    finally:
        ray.shutdown()
