"""Where engines are kept between runs."""

from __future__ import annotations

import hashlib
import logging
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from pstn.runtime.bundle.graph import Graph
from pstn.runtime.errors import PstnError
from pstn.runtime.io.replacing import replacing_file
from pstn.runtime.io.text import read_text

logger = logging.getLogger(__name__)


class EngineCacheEntry:
    """The cache's entry for one graph, precision and batch profile, on one GPU and TensorRT version.

    An engine's name ends in its own hash, so that a single rename publishes both.
    """

    def __init__(self, graph: Graph, max_batch: int, node: str) -> None:
        node = re.sub(r"[^\w.]+", "_", f"{node} {platform.machine()}")
        self._stem = f"{graph.precision}-{graph.sha256[:16]}-batch{max_batch}-{node}"
        self._folders = [graph.engines, platformdirs.user_cache_path("pstn") / "engines"]
        self._timings = f"{node}.timings"

    def read(self) -> bytes | None:
        """Return the cached engine, if there is an undamaged one."""
        for path in self.files():
            engine = path.read_bytes()
            if path.name == self._name(engine):
                return engine
            logger.warning("%s is damaged, and is not used.", path)
        return None

    def write(self, engine: bytes, timings: bytes) -> Path:
        """Replace the cached engine and the GPU's timing cache, and return the engine's path."""
        folder = self._writable()
        path = folder / self._name(engine)
        self.discard()
        with replacing_file(path) as draft:
            draft.write_bytes(engine)
        with replacing_file(folder / self._timings) as draft:
            draft.write_bytes(timings)
        return path

    def discard(self) -> None:
        """Remove this entry's engines, and the drafts that a kill left of them."""
        folder = self._writable()
        for path in [*self._engines(folder), *folder.glob(f".{self._stem}-*.draft")]:
            path.unlink()

    def files(self) -> list[Path]:
        return [path for folder in self._folders for path in self._engines(folder)]

    def timings(self) -> bytes:
        path = self._writable() / self._timings
        return path.read_bytes() if path.exists() else b""

    def note_failure(self, suffix: str, reason: str) -> None:
        """Record why there is no engine, so that an unattended node does not spend minutes on it at each start."""
        self.discard()
        with replacing_file(self._writable() / f"{self._stem}.{suffix}") as draft:
            draft.write_text(reason, encoding="utf-8")

    def earlier_failure(self, suffix: str) -> str | None:
        """Return the reason that `note_failure` recorded, with how to try again."""
        path = self._writable() / f"{self._stem}.{suffix}"
        if not path.exists():
            return None
        return f"{read_text(path)} (found before; delete {path} to build it again)"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Let one process build at a time. The system drops the lock of a process that is killed."""
        lock = FileLock(self._writable() / f"{self._stem}.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            logger.info("Another process is building this engine. Waiting for it.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def _engines(self, folder: Path) -> list[Path]:
        return sorted(folder.glob(f"{self._stem}-*.engine"))

    def _name(self, engine: bytes) -> str:
        return f"{self._stem}-{hashlib.sha256(engine).hexdigest()[:16]}.engine"

    def _writable(self) -> Path:
        """Return the bundle's folder for engines, or the user's cache if that cannot be written."""
        for folder in self._folders:
            try:
                folder.mkdir(parents=True, exist_ok=True)
            except OSError:
                continue
            if os.access(folder, os.W_OK):
                return folder
        places = " nor ".join(map(str, self._folders))
        raise PstnError(f"Neither {places} can hold an engine. Set XDG_CACHE_HOME to a writable folder.")
