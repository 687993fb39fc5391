"""Printing a run's lines."""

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

_WAITING_LINES = 256
_CLOSING_SECONDS = 2.0


def print_at_once(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()


@contextmanager
def never_blocking(on_loss: Callable[[int], None]) -> Iterator[Callable[[str], None]]:
    """Give a function that prints a record. Neither it nor the log waits for its reader, which may be the same one."""
    lost = 0

    def count(so_far: int) -> None:
        nonlocal lost
        if so_far and not lost:
            logger.warning("Nothing reads the output. Recording goes on, and the lost lines are counted.")
        on_loss(lost := so_far)

    with ExitStack() as resources:
        for handler in logging.getLogger("pstn").handlers:
            if isinstance(handler, logging.StreamHandler):
                log = resources.enter_context(closing(_LossyPrinter(handler.stream, lambda _: None)))
                resources.callback(handler.setStream, handler.setStream(log))
        try:
            with closing(_LossyPrinter(sys.stdout, count)) as printer:
                yield printer.write
        finally:
            if lost:
                logger.warning("%d records were not printed. The database has them all.", lost)


class _LossyPrinter:
    """Prints on a thread of its own, so that a reader that stalls or leaves cannot stop a recording."""

    def __init__(self, stream: TextIO, on_loss: Callable[[int], None]) -> None:
        """`on_loss` is told how many texts have been lost so far."""
        self._stream = stream
        self._on_loss, self._lost, self._counting = on_loss, 0, threading.Lock()
        self._waiting: queue.Queue[str | None] = queue.Queue(_WAITING_LINES)
        self._is_writing = False
        self._thread = threading.Thread(target=self._run, name="pstn-print", daemon=True)
        self._thread.start()

    def write(self, text: str) -> None:
        try:
            self._waiting.put_nowait(text)
        except queue.Full:
            self._lose(1)

    def close(self) -> None:
        try:
            self._waiting.put(None, timeout=_CLOSING_SECONDS)
            self._thread.join(_CLOSING_SECONDS)
            unprinted = self._waiting.qsize() - 1
        except queue.Full:
            unprinted = self._waiting.qsize()
        if self._thread.is_alive():
            self._lose(unprinted + self._is_writing)

    def _run(self) -> None:
        while (text := self._waiting.get()) is not None:
            self._is_writing = True
            try:
                _write(self._stream, text)
            except OSError:
                self._lose(1)
            self._is_writing = False

    def _lose(self, count: int) -> None:
        with self._counting:
            self._lost += count
            self._on_loss(self._lost)


def _write(stream: TextIO, text: str) -> None:
    """Bypass the stream's buffer: a thread that blocks holding its lock would abort Python at exit."""
    try:
        descriptor = stream.fileno()
    except ValueError:  # It has been replaced by something that is no file, and so cannot block.
        stream.write(text)
        stream.flush()
        return
    rest = text.encode(errors="backslashreplace")
    while rest:
        rest = rest[os.write(descriptor, rest) :]
