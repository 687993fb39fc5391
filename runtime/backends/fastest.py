"""Timing some backends and precisions once, and remembering the fastest that passes its check."""

from __future__ import annotations

import hashlib
import logging
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

import msgspec
import numpy as np
import platformdirs
from filelock import FileLock

from pstn.runtime.arrays import Pixels
from pstn.runtime.backends.base import Backend
from pstn.runtime.backends.candidates import Candidate
from pstn.runtime.backends.trt.building import BuildOutOfMemoryError
from pstn.runtime.bundle.graph import Graph
from pstn.runtime.errors import BackendUnavailableError, NotInstalledError, PstnError, WrongAnswersError
from pstn.runtime.io.replacing import replacing_file
from pstn.runtime.io.threads import allowed_cores
from pstn.runtime.settings import CPU_BACKENDS, Capacity

logger = logging.getLogger(__name__)

_FEWEST_ROUNDS = 2
_MOST_ROUNDS = 20
_ENOUGH_SECONDS = 1.5
_LIBRARIES = ("onnxruntime", "openvino", "tensorrt", "pycuda")
_CPU_FIELDS = ("model name", "flags", "Features", "CPU part")


@dataclass(frozen=True)
class TimingPlan:
    """The candidates for running one model, and two ways to open one of them."""

    graph: Graph
    """The model in any one precision. Its hash names the model, and its reference images are the ones timed."""
    candidates: Sequence[Candidate]
    capacity: Capacity
    open_unchecked: Callable[[Candidate], Backend]
    """Opens one for timing. The check takes many passes of a model, and only the winner needs it."""
    open_checked: Callable[[Candidate], Backend]
    """Raises unless the candidate reproduces the reference answers."""


def open_fastest(plan: TimingPlan) -> Backend:
    """Open the remembered winner. If there is none that still works, time the candidates and remember the new one."""
    path = _winner_path(plan)
    remembered = _read_winner(path, plan)
    if remembered:
        backend = _open_remembered(remembered, path, plan)
        if backend:
            return backend
    with _timing_lock(path.parent):
        latest = _read_winner(path, plan)
        if latest in (None, remembered):
            return _time_and_remember(path, plan)
    # Another process timed them while this one waited.
    return open_fastest(plan)


def _open_remembered(winner: Candidate, path: Path, plan: TimingPlan) -> Backend | None:
    try:
        backend = plan.open_checked(winner)
    except (BackendUnavailableError, WrongAnswersError) as error:
        logger.warning("%s was the fastest here, and no longer works: %s", winner, error)
        return None
    logger.info("The fastest here is %s, as timed before. To time again, delete %s.", winner, path)
    return backend


def _time_and_remember(path: Path, plan: TimingPlan) -> Backend:
    logger.info("Timing this node's backends and precisions. That happens once.")
    seconds, failures = _time_all(plan)
    ranked = sorted(seconds, key=seconds.__getitem__)
    for candidate in ranked:
        try:
            backend = plan.open_checked(candidate)
        except (BackendUnavailableError, WrongAnswersError) as error:
            logger.warning("Not using %s: %s", candidate, error)
            failures.append(error)
            continue
        times = ", ".join(f"{one} {1000 * seconds[one]:.1f}" for one in ranked)
        logger.info("The fastest here is %s. Milliseconds an image: %s.", candidate, times)
        if any(isinstance(error, BuildOutOfMemoryError) for error in failures):
            logger.warning("That is not remembered, since the GPU may have more memory at the next start.")
        else:
            _write_winner(path, candidate)
        return backend
    reasons = dict.fromkeys(f"\n  {error}" for error in failures)
    raise BackendUnavailableError("No backend works on this node." + "".join(reasons))


def _time_all(plan: TimingPlan) -> tuple[dict[Candidate, float], list[PstnError]]:
    """Return the seconds that each candidate takes for an image, and the errors of those that do not run.

    Only one is open at a time, since a node may lack the memory for two.
    """
    images = plan.graph.reference.images
    seconds = {}
    failures: list[PstnError] = []
    for candidate in plan.candidates:
        # A CPU gains little from a batch, and a large model takes seconds for each image.
        count = 1 if candidate.backend in CPU_BACKENDS else plan.capacity.max_batch
        batch = images[np.arange(count) % len(images)]
        try:
            with closing(plan.open_unchecked(candidate)) as backend:
                seconds[candidate] = _best_time(backend, batch) / count
        except (BackendUnavailableError, WrongAnswersError) as error:
            failures.append(error)
            if not isinstance(error, NotInstalledError):
                logger.warning("Not timing %s: %s", candidate, error)
    return seconds, failures


def _best_time(backend: Backend, images: Pixels) -> float:
    """Return the shortest of several runs. The first fills caches, and other programs may slow any of them."""
    times: list[float] = []
    for _ in range(_MOST_ROUNDS):
        if len(times) >= _FEWEST_ROUNDS and sum(times) >= _ENOUGH_SECONDS:
            break
        began = time.perf_counter()
        try:
            backend.run(images)
        except PstnError as error:
            raise BackendUnavailableError(str(error)) from None
        times.append(time.perf_counter() - began)
    return min(times)


@contextmanager
def _timing_lock(folder: Path) -> Iterator[None]:
    """Let one process time at once. Two would spoil each other's figures, and might choose differently."""
    with ExitStack() as held:
        with suppress(OSError):  # A folder that cannot be written is reported when the winner is.
            held.enter_context(FileLock(folder / "lock"))
        yield


def _winner_path(plan: TimingPlan) -> Path:
    """Return the file that remembers the winner. Its name is a hash of all that could change the winner."""
    node = (_processor(), allowed_cores(), _versions())
    described = repr((plan.graph.sha256, plan.candidates, plan.capacity, node))
    name = hashlib.sha256(described.encode()).hexdigest()[:16]
    return platformdirs.user_cache_path("pstn") / "fastest" / f"{name}.json"


def _read_winner(path: Path, plan: TimingPlan) -> Candidate | None:
    try:
        winner = msgspec.json.decode(path.read_bytes(), type=Candidate)
    except (OSError, msgspec.DecodeError):
        return None
    return winner if winner in plan.candidates else None


def _write_winner(path: Path, winner: Candidate) -> None:
    try:
        with replacing_file(path) as draft:
            draft.write_bytes(msgspec.json.encode(winner))
    except OSError as error:
        logger.warning(
            "Cannot remember that in %s (%s), so each start times again, and may choose otherwise. "
            "Set XDG_CACHE_HOME to a folder that can be written, or name --backend and --precision.",
            path.parent,
            error.strerror,
        )


def _processor() -> list[str]:
    """Describe the CPU and any NVIDIA GPU, since machines may share a home folder."""
    gpus = sorted(path.name for path in Path("/proc/driver/nvidia/gpus").glob("*"))
    described = [platform.machine(), *gpus]
    with suppress(OSError):
        first_core = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
        described += [line for line in first_core.splitlines() if line.startswith(_CPU_FIELDS)]
    return described


def _versions() -> list[tuple[str, str]]:
    """List the name and version of each installed inference library."""
    versions = set()
    for package in distributions():
        name = package.name or ""
        if name.lower().startswith(_LIBRARIES):
            versions.add((name, package.version))
    return sorted(versions)
