"""Decides when one server may be asked for its next photo."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime

MAX_WAIT_SECONDS = 600
"""A server that asks for more is left alone for the rest of the run."""
MAX_FAILURES_IN_A_ROW = 20
_DEFAULT_WAIT_SECONDS = 30


@dataclass
class RateLimiter:
    """Spaces the requests to one server, and gives up on one that keeps failing. Times are in seconds."""

    pause: float
    next_start: float = 0
    failures: int = 0
    given_up: str | None = None
    """Why the server is asked no more."""

    def take_turn(self, now: float) -> float:
        """Return 0 and count a request as begun, or else return the seconds to wait before asking again."""
        if now < self.next_start:
            return self.next_start - now
        self.next_start = now + self.pause
        return 0

    def hold(self, now: float, seconds: float) -> None:
        """Keep all requests back, as the server asked."""
        if seconds > MAX_WAIT_SECONDS:
            self.given_up = f"asks for a wait of over {MAX_WAIT_SECONDS // 60} minutes"
        else:
            self.next_start = max(self.next_start, now + seconds)

    def note_answer(self) -> None:
        self.failures = 0

    def note_failure(self) -> None:
        self.failures += 1
        if self.failures >= MAX_FAILURES_IN_A_ROW and not self.given_up:
            self.given_up = f"failed {MAX_FAILURES_IN_A_ROW} times in a row"


def retry_after_seconds(header: str, now: datetime) -> float:
    """Read a Retry-After header, which is seconds or a date. A server that gives neither gets half a minute."""
    if header.isascii() and header.isdigit():
        return float(header)
    try:
        until = parsedate_to_datetime(header)
    except (ValueError, OverflowError):
        return _DEFAULT_WAIT_SECONDS
    if until.tzinfo is None:
        until = until.replace(tzinfo=timezone.utc)
    return max(0, (until - now).total_seconds())
