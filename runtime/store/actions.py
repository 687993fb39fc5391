"""What a person can decide. Visits are named by uid, so that a decision can be made again in a copy of the database."""

from __future__ import annotations

from typing import TypeAlias

import msgspec

from pstn.runtime.bundle.taxonomy import Rank
from pstn.runtime.errors import PstnError


class RefusedError(PstnError):
    """A decision does not fit the database as it now is. Nothing was changed."""


class Name(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a visit is. Without any field it is unknown."""

    label: str | None = None
    taxon: str | None = None
    rank: Rank | None = None
    is_moth: bool | None = None
    is_insect: bool = True

    @property
    def heading(self) -> str:
        if self.taxon:
            return self.taxon + " sp." * (self.rank == "genus")
        if not self.is_insect:
            return "Not an insect"
        return {True: "Unknown moth", False: "Not a moth", None: "Unknown"}[self.is_moth]


class Naming(msgspec.Struct, frozen=True, tag="name"):
    names: list[tuple[Name, list[str]]]
    """Each with its visits."""


class Joining(msgspec.Struct, frozen=True, tag="join"):
    visits: list[str]


class Splitting(msgspec.Struct, frozen=True, tag="split"):
    visit: str
    frame: tuple[str | None, str, int]
    """The time, source and position of the first frame that shows the second insect."""


class Auditing(msgspec.Struct, frozen=True, tag="audit"):
    sample: list[tuple[str, str, str]]
    """For each visit its uid, its trap, and the species that the model had given it."""
    models: list[str] = []
    """The digests of the models that had given the species that it was drawn from."""


class Undoing(msgspec.Struct, frozen=True, tag="undo"):
    decision: str


Action: TypeAlias = Naming | Joining | Splitting | Auditing | Undoing


class Decision(msgspec.Struct, frozen=True):
    uid: str
    person: str
    time: str
    action: Action


STANDS = "NOT EXISTS (SELECT 1 FROM decisions AS undoing WHERE undoing.undoes = decisions.id)"
"""The condition on `decisions` that one has not been undone."""
