"""Times as reports write them."""

from __future__ import annotations

from datetime import datetime


def timestamp(time: datetime | None) -> str | None:
    return time.isoformat(timespec="seconds") if time else None
