"""Puts numbers, dates, durations and faults into words, for pages and messages."""

from __future__ import annotations

import math
from collections import Counter
from datetime import date

STATES = {
    "dark": "Dark",
    "blown_out": "Blown out",
    "blurred": "Blurred",
    "damaged": "Damaged",
    "frozen": "Frozen",
    "gap": "Gap",
    "outage": "Camera lost",
    "unreadable": "Unreadable",
    "late_start": "Not yet started",
    "early_end": "Stopped early",
}
TROUBLES = {
    "dark": ("dark frame", "The lamp may have failed."),
    "blown_out": ("blown-out frame", "Daylight, or too long an exposure."),
    "blurred": ("blurred frame", "Dew, haze or lost focus."),
    "frozen": ("frozen frame", "The camera repeated one picture."),
    "gap": ("gap", "Far longer than usual between frames."),
    "outage": ("camera outage", "The camera stopped sending."),
    "unreadable": ("unreadable file", "Damaged, or cut short."),
    "damaged": ("damaged frame", "The cable or the network lost a part."),
    "late_start": ("late start", "The night began far later than those around it."),
    "early_end": ("early end", "The night ended far sooner than those around it."),
    "resized": ("resized frame", "The camera's resolution changed."),
    "clock": ("doubtful time", "The clock was reset, went back, or was not known to be set."),
}
"""For each flag: the noun by which it is counted, and what it may mean."""
RARE = ("damaged", "late_start", "early_end", "resized", "clock")
"""The troubles whose counts are not shown while they are zero."""
TIME_SOURCES = {
    "exif": "EXIF",
    "filename": "file names",
    "video": "video headers",
    "sequence": "the files' order",
    "clock": "the node's clock",
}
_ROUNDING_SLACK = 1e-4
"""In percent. Without it 0.29, which is 28.999…% in floating point, would be rounded down to 28%."""
_MOST_HOURS_WITH_MINUTES = 48


def plural(count: int, noun: str) -> str:
    return noun if count == 1 else f"{noun}s"


def counted(count: int, noun: str) -> str:
    """Format a count with its noun, as in "1 visit" or "1,200 visits"."""
    return f"{count:,} {plural(count, noun)}"


def percent(share: float) -> int:
    """Round a share down to a percentage, so that 99.6% does not read as certainty."""
    return int(share * 100 + _ROUNDING_SLACK)


def interval(ends: tuple[float, float]) -> str:
    """Format an interval of shares as in "40–93%". It is rounded outward, so that it holds the exact one."""
    low, high = ends
    return f"{percent(low)}–{math.ceil(high * 100 - _ROUNDING_SLACK)}%"


def names_with_counts(counts: Counter[str]) -> str:
    """Format counts as in "Anna 12, Bo 3"."""
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common())


def duration(seconds: float) -> str:
    if round(seconds) < 60:
        return f"{round(seconds)} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= _MOST_HOURS_WITH_MINUTES:
        return f"{round(seconds / 3600):,} h"
    if hours and minutes:
        return f"{hours} h {minutes} min"
    return f"{hours} h" if hours else f"{minutes} min"


def day(when: date) -> str:
    return f"{when.day} {when:%b %Y}"


def days(first: date, last: date) -> str:
    """Format a range of dates as briefly as it allows, as in "3–5 Jul 2025"."""
    if first == last:
        return day(first)
    if first.year != last.year:
        return f"{day(first)} – {day(last)}"
    if first.month != last.month:
        return f"{first.day} {first:%b} – {day(last)}"
    return f"{first.day}–{day(last)}"
