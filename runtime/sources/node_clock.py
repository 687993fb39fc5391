"""Reads the node's clock, and finds out whether it is known to be set.

A date proves nothing. With a flat clock battery, systemd starts the node at the time of its last shutdown.
"""

from __future__ import annotations

import ctypes
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

Evidence = Literal["time server", "battery clock", "trust"]

REMEDY = (
    "Connect the node to a time server, or give it a battery clock and run `sudo timedatectl set-time`. "
    "If you know that its clock is right, set PSTN_TRUST_CLOCK=1."
)
LEAST_STEP_SECONDS = 2.0
"""A smaller change of the clock against the uptime is no step."""

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_SYNCHRONIZED = Path("/run/systemd/timesync/synchronized")
_BATTERY_CLOCKS = Path("/sys/class/rtc")
_EARLIEST_SECONDS = 1_767_225_600
"""The start of 2026. A battery clock that has lost power starts again at a date from before it was made."""
_UNSYNCHRONIZED_MICROSECONDS = 16_000_000
"""The kernel's bound on the error of a clock that no time server sets."""
_SLACK_SECONDS = 10.0
_DRIFT_PER_SECOND = 2e-4


@dataclass(frozen=True)
class ClockReading:
    """What the node's clock said at one moment, and whether that can be believed."""

    seconds: float
    """Since 1970."""
    uptime: float
    boot: str
    """An identifier that differs at each start of the node."""
    evidence: Evidence | None
    """Why the clock is taken to be set. None if it is not known to be."""

    @property
    def booted(self) -> float:
        """The time at which the node started, by the present clock. Only a step of the clock changes it."""
        return self.seconds - self.uptime

    @property
    def drift(self) -> float:
        """The seconds by which two sound clocks may have parted since the node started."""
        return _SLACK_SECONDS + _DRIFT_PER_SECOND * self.uptime


class NodeClock:
    """Reads the node's clock. A clock that was seen to be set stays so until it is stepped, also without a network."""

    def __init__(self) -> None:
        self._last: ClockReading | None = None

    def read(self) -> ClockReading:
        if sys.platform != "linux":  # A desktop's steps cannot be told from its sleep, so this uptime shows none.
            seconds = time.time()
            return ClockReading(seconds=seconds, uptime=seconds, boot="", evidence="trust")
        # Asked first, so that a time from just before the clock was set is not vouched for.
        is_synchronized = _is_synchronized()
        seconds, uptime = _seconds_and_uptime()
        now = ClockReading(seconds=seconds, uptime=uptime, boot=_BOOT_ID.read_text().strip(), evidence=None)
        if is_synchronized:
            self._last = replace(now, evidence="time server")
        else:
            self._last = replace(now, evidence=self._earlier_evidence(now) or _offline_evidence(now))
        return self._last

    def _earlier_evidence(self, now: ClockReading) -> Evidence | None:
        """Return the last reading's evidence, unless the clock has been stepped since."""
        if self._last and abs(now.booted - self._last.booted) < LEAST_STEP_SECONDS:
            return self._last.evidence
        return None


def _seconds_and_uptime() -> tuple[float, float]:
    """Return the time and the uptime. This uptime counts sleep, which on the monotonic clock would pass for a step."""
    return time.time(), time.clock_gettime(time.CLOCK_BOOTTIME)


def _is_synchronized() -> bool:
    """True if a time server has set the clock. timesyncd leaves a file, and chrony and ntpd tell the kernel."""
    return _SYNCHRONIZED.exists() or _greatest_error() < _UNSYNCHRONIZED_MICROSECONDS


class _Timex(ctypes.Structure):
    """The start of Linux's `struct timex`, and room for the rest."""

    _fields_ = (
        ("modes", ctypes.c_uint),
        ("offset", ctypes.c_long),
        ("freq", ctypes.c_long),
        ("maxerror", ctypes.c_long),
        ("rest", ctypes.c_byte * 256),
    )


def _greatest_error() -> int:
    """Return the kernel's bound on the clock's error, in microseconds. `timedatectl` judges by it too."""
    timex = _Timex()  # With no modes, the call only reads.
    if ctypes.CDLL(None).adjtimex(ctypes.byref(timex)) < 0:
        return _UNSYNCHRONIZED_MICROSECONDS
    return int(timex.maxerror)


def _offline_evidence(now: ClockReading) -> Evidence | None:
    """Return what vouches for the clock without a time server: the user, or a battery clock that agrees."""
    if now.seconds < _EARLIEST_SECONDS:
        return None
    if os.environ.get("PSTN_TRUST_CLOCK") == "1":
        return "trust"
    # systemd does not write the time that it restores to the battery clock, so one that went flat disagrees.
    for path in _BATTERY_CLOCKS.glob("rtc*/since_epoch"):
        with suppress(OSError, ValueError):  # Some refuse to be read once they have lost power.
            battery_seconds = int(path.read_text())
            if abs(battery_seconds - now.seconds) < now.drift:
                return "battery clock"
    return None
