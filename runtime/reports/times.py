"""Formats times for reports."""

from __future__ import annotations

from datetime import datetime


def timestamp(time: datetime | None) -> str | None:
    """Format a time in ISO 8601, to the second."""
    return time.isoformat(timespec="seconds") if time else None
