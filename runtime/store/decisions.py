"""What people decide, and how it is stored. A decision points at detections, and never at visits."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import msgspec

from pstn.runtime.classification.naming import Candidate, Prediction
from pstn.runtime.errors import PstnError
from pstn.runtime.names.ranks import Rank
from pstn.runtime.store import rows

Kind = Literal["name", "join", "split", "audit", "undo"]
IS_NOT_UNDONE = "NOT EXISTS (SELECT 1 FROM decisions AS undoing WHERE undoing.undoes = decisions.uid)"
"""An SQL condition on the table `decisions`."""


class RefusedError(PstnError):
    """A decision does not fit the database as it now is. Nothing was changed."""


class Name(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a visit is called. A name without any field means unknown."""

    label: str | None = None
    taxon: str | None = None
    rank: Rank | None = None
    is_moth: bool | None = None
    is_insect: bool = True

    @classmethod
    def of_prediction(cls, prediction: Prediction) -> Name:
        return cls(label=prediction.label, taxon=prediction.taxon, rank=prediction.rank, is_moth=prediction.is_moth)

    @property
    def heading(self) -> str:
        """The name as people see it, under which reports count its visits."""
        if self.taxon:
            return f"{self.taxon} sp." if self.rank == "genus" else self.taxon
        if not self.is_insect:
            return "Not an insect"
        if self.is_moth is None:
            return "Unknown"
        return "Unknown moth" if self.is_moth else "Not a moth"


class Named(msgspec.Struct, frozen=True, tag="name", omit_defaults=True):
    """The claim that the insect in a detection's crop has this name."""

    name: Name
    top: tuple[Candidate, ...] = ()
    """The model's candidates, as the person was shown them."""
    replaces: tuple[str, ...] = ()
    """The decisions that had named its visit before, and that the person so knew of."""
    confidence: float = 1.0


class Paired(msgspec.Struct, frozen=True, tag="pair"):
    """The claim that a detection and the one given here are one insect, or two."""

    frame: bytes
    number: int
    is_same: bool
    is_restated: bool = False
    """True if the two were in one visit already."""


class InAudit(msgspec.Struct, frozen=True, tag="audit"):
    """The claim that a detection's visit is in an audit's sample."""

    species: str
    """As the model had named it."""
    models: tuple[str, ...]
    """The digests of the models whose names the sample was drawn from."""


Claim: TypeAlias = Named | Paired | InAudit
decode_claim = msgspec.json.Decoder(Claim).decode
decode_candidates = msgspec.json.Decoder(tuple[Candidate, ...]).decode
"""Reads the column `top`."""


@dataclass(frozen=True)
class Mark:
    """A claim about one detection, which is given by its frame's key and its number."""

    frame: bytes
    number: int
    claim: Claim


@dataclass(frozen=True)
class Action:
    """What a decision does."""

    kind: Kind
    marks: Sequence[Mark] = ()
    undoes: str | None = None


@dataclass(frozen=True)
class Decision:
    """An action, with who took it and when."""

    uid: str
    sequence: int
    person: str
    time: str | None
    action: Action


def add_decision(db: sqlite3.Connection, decision: Decision) -> None:
    """Store a decision and its marks. `apply_decision` then changes the visits."""
    action = decision.action
    rows.add(
        db,
        "decisions",
        uid=decision.uid,
        sequence=decision.sequence,
        person=decision.person,
        time=decision.time,
        kind=action.kind,
        undoes=action.undoes,
    )
    for index, mark in enumerate(action.marks):
        claim = rows.as_json(mark.claim)
        rows.add(db, "marks", decision=decision.uid, place=index, frame=mark.frame, number=mark.number, claim=claim)


def read_decisions(db: sqlite3.Connection, condition: str, *parameters: object) -> list[Decision]:
    """Read the decisions that meet an SQL condition, with their marks."""
    decisions = []
    for row in rows.select(db, "decisions", condition, *parameters):
        marks = [
            Mark(frame=mark["frame"], number=mark["number"], claim=decode_claim(mark["claim"]))
            for mark in rows.select(db, "marks", "decision = ? ORDER BY place", row["uid"])
        ]
        action = Action(kind=row["kind"], marks=marks, undoes=row["undoes"])
        decisions.append(
            Decision(uid=row["uid"], sequence=row["sequence"], person=row["person"], time=row["time"], action=action)
        )
    return decisions
