"""Telling systemd that a run is ready, and that it is still alive."""

from __future__ import annotations

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pstn.runtime.store.heartbeat import Pulse

_LONGEST_PAUSE = 1.0


@contextmanager
def notifying(pulse: Pulse) -> Iterator[None]:
    """Feed the watchdog while the run waits for its camera or gets frames done. A hung engine starves it.

    Outside a unit of Type=notify, it does nothing.
    """
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        yield
        return
    patience = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6
    pause, stop = min(_LONGEST_PAUSE, patience / 4 or _LONGEST_PAUSE), threading.Event()

    def send(message: str) -> None:
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
            link.sendto(message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)

    def keep_telling() -> None:
        told_ready = False
        while not stop.wait(pause):
            if pulse.is_ready and not told_ready:
                told_ready = True
                send(f"READY=1\nSTATUS=Recording with {pulse.beat.backend} in {pulse.beat.precision}")
            if told_ready and patience and pulse.busy_seconds() < patience / 2:
                send("WATCHDOG=1")

    thread = threading.Thread(target=keep_telling, name="pstn-watchdog", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        send("STOPPING=1")
