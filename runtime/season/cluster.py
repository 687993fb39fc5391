"""Workers on a Ray cluster that is already running."""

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
from typing import Any, TypeVar

from pstn.runtime.errors import PstnError
from pstn.runtime.season.seats import Seat, seats_of
from pstn.runtime.season.workers import ATTEMPTS, LOST, Workers

logger = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE_SECONDS = 10
_POLL_SECONDS, _CENSUS_SECONDS = 0.05, 1.0


class _Worker:
    """A Ray actor. Unlike a task's reused process, it has one GPU for life, and keeps its engine there."""

    def begin(self, has_gpu: bool) -> None:
        if not has_gpu:  # It would see every GPU, and crowd the first.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        return function(*arguments)


@dataclass
class _Task:
    function: Callable[..., Any]
    arguments: tuple[object, ...]
    future: Future[Any] = field(default_factory=Future)
    attempts: int = 0


class RayWorkers:
    """Keeps an actor in every seat as nodes come and go, and hands each task to one that is free.

    One thread does both. Ray's ActorPool would neither wait for an actor to start nor replace one that died.
    """

    def __init__(self, ray: Any, backend: str) -> None:
        self._ray, self._backend, self._actor_class = ray, backend, ray.remote(_Worker)
        self._actors: dict[Seat, Any] = {}
        # By the reference of the call. An actor that is starting has no task.
        self._busy: dict[Any, tuple[Seat, _Task | None]] = {}
        self._waiting: deque[_Task] = deque()
        self._failed_starts: Counter[Seat] = Counter()
        self._seats: list[Seat] = []
        self._census_due = 0.0
        self._is_closed = False
        self._demand: object = None
        self._take_census()
        self._thread = threading.Thread(target=self._dispatch, name="pstn-ray", daemon=True)
        self._thread.start()

    @property
    def count(self) -> int:
        return max(1, len(self._seats))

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
                if time.monotonic() >= self._census_due:
                    self._take_census()
                self._hand_out()
                self._collect()
        except Exception as error:
            self._fail_every_task(error)

    def _take_census(self) -> None:
        """Start an actor in each empty seat, and end the idle actors whose seats are gone."""
        self._census_due = time.monotonic() + _CENSUS_SECONDS
        offered = seats_of(self._ray.nodes(), self._backend)
        if offered:
            self._demand = None
        elif self._demand is None:
            logger.warning("The cluster has no node for the backend %s. Waiting for one to join.", self._backend)
            self._demand = self._ray.remote(num_cpus=1)(_nothing).remote()  # An autoscaler adds a node for it.
        self._seats = [seat for seat in offered if self._failed_starts[seat] < ATTEMPTS]
        if offered and not self._seats:
            raise PstnError("no worker starts. Install this pstn on every machine, in the Python that runs Ray")
        for seat in set(self._idle_seats()).difference(self._seats):
            self._ray.kill(self._actors.pop(seat))
        for seat in self._seats:
            if seat not in self._actors:
                self._start_actor(seat)

    def _start_actor(self, seat: Seat) -> None:
        place = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(seat.node, soft=False)
        actor = self._actor_class.options(num_cpus=1, num_gpus=seat.gpu_share, scheduling_strategy=place).remote()
        self._actors[seat] = actor
        self._busy[actor.begin.remote(bool(seat.gpu_share))] = (seat, None)

    def _idle_seats(self) -> list[Seat]:
        busy = {seat for seat, _ in self._busy.values()}
        return [seat for seat in self._actors if seat not in busy]

    def _hand_out(self) -> None:
        for seat in set(self._idle_seats()).intersection(self._seats):
            if not self._waiting:
                return
            task = self._waiting[0]
            task.attempts += 1
            self._busy[self._actors[seat].call.remote(task.function, *task.arguments)] = (seat, task)
            self._waiting.popleft()

    def _collect(self) -> None:
        if not self._busy:
            time.sleep(_POLL_SECONDS)
            return
        done, _ = self._ray.wait(list(self._busy), num_returns=len(self._busy), timeout=_POLL_SECONDS)
        for call in done:
            self._finish(call, *self._busy[call])
            del self._busy[call]

    def _finish(self, call: object, seat: Seat, task: _Task | None) -> None:
        errors = self._ray.exceptions
        try:
            result = self._ray.get(call)
        except errors.RayError as error:
            if task and isinstance(error, errors.RayTaskError):
                self._retry(task, error.cause)
                return
            self._ray.kill(self._actors.pop(seat))
            self._census_due = 0.0  # Its whole node may be gone.
            if task:
                self._retry(task, PstnError(f"{LOST} (Ray: {type(error).__name__})"))
            else:
                self._count_failed_start(seat, error)
            return
        if task:
            task.future.set_result(result)

    def _retry(self, task: _Task, error: BaseException) -> None:
        if task.attempts < ATTEMPTS:
            self._waiting.appendleft(task)  # The writer is waiting for it.
        else:
            task.future.set_exception(error)

    def _count_failed_start(self, seat: Seat, error: Exception) -> None:
        self._failed_starts[seat] += 1
        if self._failed_starts[seat] == ATTEMPTS and seat.number == 0:
            logger.warning("Workers do not start on the Ray node %s. Check that it has pstn. %s", seat.node, error)

    def _fail_every_task(self, error: Exception) -> None:
        """Fail the tasks that are under way and all that follow, since nothing else would end the wait for them."""
        failure = error if isinstance(error, PstnError) else PstnError(f"Ray failed: {error}. Check `ray status`")
        self._waiting.extend(task for _, task in self._busy.values() if task)
        while not self._is_closed:
            if not self._waiting:
                time.sleep(_POLL_SECONDS)
            elif not (future := self._waiting.popleft().future).done():
                future.set_exception(failure)


def _nothing() -> None:
    pass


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
        with closing(RayWorkers(ray, backend)) as workers:
            yield workers
    finally:
        ray.shutdown()
