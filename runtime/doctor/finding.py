"""One line of the doctor's report."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """The result of one check. Its fields are the keys of pstn-doctor's JSON."""

    subject: str
    status: Literal["ok", "note", "fault"]
    """A note is worth knowing but stops nothing, such as an absent library that this node may not need."""
    text: str
    """For a fault, its cause and then its remedy."""

    def as_line(self) -> str:
        return f"{self.status:<6}{self.subject:<19}{self.text}"


def faults_among(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.status == "fault"]
