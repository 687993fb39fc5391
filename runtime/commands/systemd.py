"""Tells systemd that a run is ready, and that it is still alive."""

from __future__ import annotations

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pstn.runtime.store.heartbeat import HeartbeatTracker

_LONGEST_PAUSE_SECONDS = 1.0
_MESSAGES_PER_TIMEOUT = 4


@contextmanager
def notifying_systemd(pulse: HeartbeatTracker) -> Iterator[None]:
    """Feed systemd's watchdog while the run waits for its camera or gets frames done. A hung engine starves it.

    Outside a unit of Type=notify, this does nothing.
    """
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        yield
        return
    stop = threading.Event()
    thread = threading.Thread(target=_keep_notifying, args=(address, pulse, stop), name="pstn-watchdog", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        _send(address, "STOPPING=1")


def _keep_notifying(address: str, pulse: HeartbeatTracker, stop: threading.Event) -> None:
    watchdog_seconds = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6
    pause = _LONGEST_PAUSE_SECONDS
    if watchdog_seconds:
        pause = min(pause, watchdog_seconds / _MESSAGES_PER_TIMEOUT)
    has_sent_ready = False
    while not stop.wait(pause):
        if pulse.is_ready and not has_sent_ready:
            _send(address, f"READY=1\nSTATUS=Recording with {pulse.beat.backend} in {pulse.beat.precision}")
            has_sent_ready = True
        if has_sent_ready and watchdog_seconds and pulse.busy_seconds() < watchdog_seconds / 2:
            _send(address, "WATCHDOG=1")


def _send(address: str, message: str) -> None:
    if address.startswith("@"):  # This is how systemd writes an abstract socket.
        address = "\0" + address[1:]
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
        connection.sendto(message.encode(), socket.MSG_DONTWAIT, address)
