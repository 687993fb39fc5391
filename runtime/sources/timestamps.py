"""Reads the time in a file's name or its EXIF, and finds the zones and nights that times lie in."""

from __future__ import annotations

import re
import string
from contextlib import suppress
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import tzlocal
from PIL import ExifTags, Image

from pstn.runtime.errors import PstnError

UNTIMED_INTERVAL = 10.0
"""The seconds taken to lie between photos that have no time."""
LONGEST_GUESS_SECONDS = 2 * 3600
"""The longest pause across which a frame's time is guessed from its neighbours'."""
_TIME_IN_NAME = re.compile(
    r"""
    (?<!\d)
    # The year comes first, which is the only order that cannot be misread.
    (?P<year>(?:19|20)\d\d) (?P<separator>[-_.]?) (?P<month>\d\d) (?P=separator) (?P<day>\d\d)
    (?P<between>[-_ T]{0,2}|[ ]at[ ])
    (?P<hour>\d\d) [-_.:h]? (?P<minute>\d\d) [-_.:m]? (?P<second>\d\d)
    (?: \.? (?P<fraction>\d{3}|\d{6}) )?
    (?!\d)
    (?:
        (?P<utc>Z|_?UTC(?![-+]\d)) (?![a-z])
        | (?:_?UTC)? (?P<sign>[-+]) (?P<offset_hours>0\d|1[0-4]) [-_:]? (?P<offset_minutes>00|30|45) (?!\d)
    )?
    """,
    re.VERBOSE,
)
EXIF_TIME_TAGS = {
    "DateTimeOriginal": ("SubsecTimeOriginal", "OffsetTimeOriginal"),
    "DateTimeDigitized": ("SubsecTimeDigitized", "OffsetTimeDigitized"),
    "DateTime": ("SubsecTime", "OffsetTime"),
}
"""The tags that hold a time, the most reliable first, each with those of its fraction and its offset."""
_TWELVE_HOUR_TIME = re.compile(
    r"(?<= )(?P<hour>0?\d|1[0-2])(?P<rest>[-.:]\d\d[-.:]\d\d)\s(?P<half>[AP]M)(?![a-z])", re.IGNORECASE
)
_SEPARATORS = "-_ ."
_NOON = 12
_PLAUSIBLE_YEARS = range(1970, 2200)
_MICROSECOND_DIGITS = 6


def named_zone(name: str | None) -> ZoneInfo:
    """Return the time zone of that name. Without a name, return this machine's."""
    try:
        return ZoneInfo(name or tzlocal.get_localzone_name() or "UTC")
    except (ZoneInfoNotFoundError, ValueError, OSError):
        cause = f"{name!r} is not a time zone" if name else "This machine's time zone has no name"
        raise PstnError(f"{cause}. Pass --timezone a name such as Europe/Copenhagen.") from None


def night_of(time: datetime) -> date:
    """Return the date of the evening that a time belongs to. Nights run from noon to noon on the trap's wall clock."""
    if time.hour < _NOON:
        return time.date() - timedelta(days=1)
    return time.date()


def later(time: datetime, seconds: float) -> datetime:
    """Add elapsed time. Adding to a zoned datetime moves the wall clock, which is wrong across daylight saving."""
    return datetime.fromtimestamp(time.timestamp() + seconds, time.tzinfo)


def time_in_name(stem: str) -> datetime | None:
    """Read the time in a file's name. It has a zone only if the name gives an offset."""
    for match in _TIME_IN_NAME.finditer(_with_24_hours(stem)):
        day = f"{match['year']}-{match['month']}-{match['day']}"
        clock = f"{match['hour']}:{match['minute']}:{match['second']}"
        fraction = match["fraction"] or "000"
        with suppress(ValueError):
            return datetime.fromisoformat(f"{day}T{clock}.{fraction}{_offset_in_name(match)}")
    return None


def around_time(stem: str) -> tuple[str, str]:
    """Return the text before the time in a name, and that after it. Without a time, a final number takes its place."""
    stem = _with_24_hours(stem)
    match = _TIME_IN_NAME.search(stem)
    if match:
        prefix = stem[: match.start()]
        suffix = stem[match.end() :]
    else:
        prefix = stem.rstrip(string.digits)
        suffix = ""
    return prefix.strip(_SEPARATORS), suffix.strip(_SEPARATORS)


def without_digits(name: str) -> str:
    """Remove a name's digits, which leaves what the names of one numbered series have in common."""
    return re.sub(r"\d", "", name)


def time_in_exif(exif: Image.Exif, tag: str = "DateTimeOriginal") -> datetime | None:
    """Read one of `EXIF_TIME_TAGS`. Return None if it is missing, or holds the zeros or blanks of an unset clock."""
    fraction_tag, offset_tag = EXIF_TIME_TAGS[tag]
    with suppress(ValueError):
        taken = _exif_text(exif, tag)
        fraction = _exif_text(exif, fraction_tag)[:_MICROSECOND_DIGITS] or "0"
        offset = _exif_text(exif, offset_tag)
        form = "%Y:%m:%d %H:%M:%S.%f"
        if offset:
            form += "%z"
        time = datetime.strptime(f"{taken}.{fraction}{offset}", form)
        if time.year in _PLAUSIBLE_YEARS:
            return time
    return None


def _exif_text(exif: Image.Exif, tag: str) -> str:
    number = ExifTags.Base[tag]
    # Cameras put any of these tags into either of the two directories.
    value = exif.get_ifd(ExifTags.IFD.Exif).get(number) or exif.get(number, "")
    return str(value).strip("\0 :")


def _offset_in_name(match: re.Match[str]) -> str:
    """Return the offset from UTC that follows a name's time, in ISO 8601. Return an empty string if none does."""
    if match["utc"]:
        return "+00:00"
    # Trap software puts counters such as -01-00 after the time, so a minus needs ISO 8601's T or "UTC".
    is_iso_or_utc = match["between"] == "T" or "UTC" in match.group()
    if match["sign"] == "+" or (match["sign"] == "-" and is_iso_or_utc):
        return f"{match['sign']}{match['offset_hours']}:{match['offset_minutes']}"
    return ""


def _with_24_hours(stem: str) -> str:
    """Rewrite the `9.30.15 PM` of WhatsApp and macOS as `21.30.15`."""

    def convert(time: re.Match[str]) -> str:
        hour = int(time["hour"]) % 12
        if time["half"].upper() == "PM":
            hour += 12
        return f"{hour:02}{time['rest']}"

    return _TWELVE_HOUR_TIME.sub(convert, stem)
