"""Shares out the threads that a run may use."""

from __future__ import annotations

import os
from typing import NamedTuple

import cv2
import threadpoolctl

from pstn.runtime.errors import PstnError
from pstn.runtime.settings import MAX_THREADS


class Threads(NamedTuple):
    helpers: int
    """Beside the caller's thread: one decodes and detects, or two do one each."""
    engine: int | None
    """Of an engine on a CPU, with the caller's own. None leaves it all cores."""

    @classmethod
    def within(cls, limit: int | None, *, has_learned_detector: bool = False) -> Threads:
        """Share out `--threads`. A limit also holds OpenCV and numpy to their caller's thread, for the process."""
        if limit is None:
            return cls(min(2, allowed_cores() - 1), None)
        check_threads(limit)
        single_threaded_libraries()
        helpers = min(2, limit // 2)
        # A learned detector has an engine of its own, which runs on a helper's thread beside the classifier's.
        return cls(helpers, (limit - helpers + 1) // 2 if has_learned_detector else limit - helpers)


def check_threads(limit: int | None) -> None:
    if limit is not None and not 1 <= limit <= MAX_THREADS:
        raise PstnError(f"threads is {limit}. Choose from 1 to {MAX_THREADS}.")


def allowed_cores() -> int:
    """Count those that taskset, SLURM or a container's set of CPUs leaves to this process."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def single_threaded_libraries() -> None:
    """Keep OpenCV, its video decoders and numpy on their caller's thread, in this whole process."""
    cv2.setNumThreads(1)
    os.environ["OPENCV_FFMPEG_THREADS"] = "1"
    threadpoolctl.threadpool_limits(1, "blas")
