"""One line of the doctor's report."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    subject: str
    status: Literal["ok", "note", "fault"]
    """A note is worth knowing but stops nothing, such as an absent library that this node may not need."""
    text: str
    """For a fault, its cause and then its remedy."""
