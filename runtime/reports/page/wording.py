"""Numbers, dates and durations as the page prints them."""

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
"""What is counted, and what it may mean."""
RARE = ("damaged", "late_start", "early_end", "resized", "clock")
"""Their counts are not shown while they are zero."""
TIME_SOURCES = {
    "exif": "EXIF",
    "filename": "file names",
    "video": "video headers",
    "sequence": "the files' order",
    "clock": "the node's clock",
}


def plural(count: int, noun: str) -> str:
    return noun if count == 1 else f"{noun}s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {plural(count, noun)}"


def percent(share: float) -> int:
    """Rounded down, so that 99.6% does not read as certainty, and a card that says 90% passes a filter at 90%."""
    return int(share * 100 + 1e-4)


def interval(ends: tuple[float, float]) -> str:
    """Rounded outward, so that it holds all that the exact one does."""
    low, high = ends
    return f"{percent(low)}–{math.ceil(high * 100 - 1e-4)}%"


def shares(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common())


def duration(seconds: float) -> str:
    if round(seconds) < 60:
        return f"{round(seconds)} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= 48:
        return f"{round(seconds / 3600):,} h"
    if hours and minutes:
        return f"{hours} h {minutes} min"
    return f"{hours} h" if hours else f"{minutes} min"


def day(when: date) -> str:
    return f"{when.day} {when:%b %Y}"


def days(first: date, last: date) -> str:
    if first == last:
        return day(first)
    if first.year != last.year:
        return f"{day(first)} – {day(last)}"
    return f"{first.day}–{day(last)}" if first.month == last.month else f"{first.day} {first:%b} – {day(last)}"
