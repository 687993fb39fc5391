"""What a checklist says of a species besides its name: how long it is, and when it flies."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

import msgspec

from pstn.runtime.names.spelling import DASHES

_NUMBER = r"\d{1,3}(?:[.,]\d{1,2})?"
_TO = rf"(?:[{DASHES}-]|to|\.\.)"
_RANGE = re.compile(rf"(?<![\d.])(?P<least>{_NUMBER}) ?(?:[mc]m ?)?{_TO} ?(?P<most>{_NUMBER}) ?(?P<unit>[mc]m)\b")
_UNCLEAR_COMMA = re.compile(r"\d+,\d\d")
"""In `3,24-32 mm` the comma may end a cell, or be a decimal point."""
_UNIT = re.compile(r"(?<![^\W\d_])[mc]m(?![^\W\d_])", re.I)
_MILLIMETRES_PER_UNIT = {"mm": 1, "cm": 10}
_WING_SIZE = re.compile(r"wing[ _-]?span|fore[ _-]?wing", re.I)


class Lengths(NamedTuple):
    """The range of a species' length from head to tail, in millimetres."""

    least: float
    most: float


class Traits(msgspec.Struct, frozen=True, omit_defaults=True):
    """The lengths and the months in which a species is to be expected."""

    lengths: Lengths | None = None
    """None allows any length."""
    months: tuple[int, ...] = ()
    """The flight months, from 1 to 12. Empty allows any month."""

    def flies_in(self, month: int) -> bool:
        return not self.months or month in self.months

    def joined(self, other: Traits) -> Traits:
        """Return the traits that allow whatever either allows."""
        lengths = None
        if self.lengths and other.lengths:
            lengths = Lengths(
                least=min(self.lengths.least, other.lengths.least), most=max(self.lengths.most, other.lengths.most)
            )
        months = set()
        if self.months and other.months:
            months = set(self.months) | set(other.months)
        return Traits(lengths=lengths, months=tuple(sorted(months)))


def parse_lengths(text: str) -> Lengths | None:
    """Read the one range, such as `24-32 mm`, in some text. A wing's size or an unclear range gives None."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    ranges = list(_RANGE.finditer(text))
    if is_wing_size(text) or len(ranges) != 1:
        return None
    found = ranges[0]
    least = _in_millimetres(found["least"], found["unit"])
    most = _in_millimetres(found["most"], found["unit"])
    if least > most or _UNCLEAR_COMMA.fullmatch(found["least"]):
        return None
    return Lengths(least=least, most=most)


def length_unit(text: str) -> str | None:
    """Return the first `mm` or `cm` in a text."""
    match = _UNIT.search(text)
    return match[0] if match else None


def is_wing_size(text: str) -> bool:
    """Say whether a text speaks of a wingspan or a forewing, which is no length from head to tail."""
    return _WING_SIZE.search(text) is not None


def _in_millimetres(number: str, unit: str) -> float:
    return float(number.replace(",", ".")) * _MILLIMETRES_PER_UNIT[unit]
