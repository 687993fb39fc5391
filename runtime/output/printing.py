"""Prints a run's lines: at once, or on a thread that a stalled reader cannot hold up."""

from __future__ import annotations

import logging
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TextIO

logger = logging.getLogger(__name__)

_QUEUE_LENGTH = 256
_CLOSING_SECONDS = 2.0


def print_and_flush(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()


@contextmanager
def nonblocking_output(on_loss: Callable[[int], None]) -> Iterator[Callable[[str], None]]:
    """Yield a function that prints without waiting for stdout's reader. Text that nobody reads in time is lost.

    The log does not wait either, since it may share the reader. `on_loss` gets the number of records lost so far.
    """
    lost = 0

    def note_loss(lost_so_far: int) -> None:
        nonlocal lost
        if lost_so_far and not lost:
            logger.warning("Nothing reads the output. Recording goes on, and the lost lines are counted.")
        lost = lost_so_far
        on_loss(lost)

    with ExitStack() as resources:
        for handler in logging.getLogger("pstn").handlers:
            if isinstance(handler, logging.StreamHandler):
                log_printer = resources.enter_context(closing(_LossyPrinter(handler.stream, on_loss=lambda _: None)))
                original_stream = handler.setStream(log_printer)
                resources.callback(handler.setStream, original_stream)
        try:
            with closing(_LossyPrinter(sys.stdout, note_loss)) as printer:
                yield printer.write
        finally:
            if lost:
                logger.warning("%d records were not printed. The database has them all.", lost)


class _LossyPrinter:
    """Prints on a thread of its own, so that a reader that stalls or leaves cannot stop a recording."""

    def __init__(self, stream: TextIO, on_loss: Callable[[int], None]) -> None:
        """Start the thread. `on_loss` is called with the number of texts that have been lost so far."""
        self._stream = stream
        self._on_loss = on_loss
        self._lost = 0
        self._count_lock = threading.Lock()
        self._queue: queue.Queue[str | None] = queue.Queue(_QUEUE_LENGTH)
        self._is_writing = False
        self._thread = threading.Thread(target=self._print_queue, name="pstn-print", daemon=True)
        self._thread.start()

    def write(self, text: str) -> None:
        try:
            self._queue.put_nowait(text)
        except queue.Full:
            self._count_lost(1)

    def close(self) -> None:
        try:
            self._queue.put(None, timeout=_CLOSING_SECONDS)
            self._thread.join(_CLOSING_SECONDS)
            unprinted = self._queue.qsize() - 1  # The last entry is the None that ends the thread.
        except queue.Full:
            unprinted = self._queue.qsize()
        if self._thread.is_alive():
            if self._is_writing:
                unprinted += 1
            self._count_lost(unprinted)

    def _print_queue(self) -> None:
        for text in iter(self._queue.get, None):
            self._is_writing = True
            try:
                _write_unbuffered(self._stream, text)
            except OSError:
                self._count_lost(1)
            self._is_writing = False

    def _count_lost(self, count: int) -> None:
        with self._count_lock:
            self._lost += count
            self._on_loss(self._lost)


def _write_unbuffered(stream: TextIO, text: str) -> None:
    """Write past the stream's buffer. A thread that blocks while it holds the buffer's lock aborts Python at exit."""
    try:
        descriptor = stream.fileno()
    except ValueError:  # It has been replaced by something that is no file, and so cannot block.
        stream.write(text)
        stream.flush()
        return
    rest = text.encode(errors="backslashreplace")
    while rest:
        written = os.write(descriptor, rest)
        rest = rest[written:]
