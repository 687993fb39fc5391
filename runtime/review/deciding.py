"""What the page asks for, turned into decisions. It names visits by id, and says which names it was showing."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta

from pstn.runtime.reports.page.wording import counted
from pstn.runtime.review.catalogue import Catalogue
from pstn.runtime.review.vocabulary import Vocabulary, clean
from pstn.runtime.store.actions import Action, Auditing, Joining, Naming, RefusedError, Splitting, Undoing
from pstn.runtime.store.desk import Card, Desk

MOST_VISITS = 2000
"""In one decision."""
_Id = Annotated[int, Meta(ge=0, le=2**62)]


class _Request(msgspec.Struct, frozen=True, tag_field="do"):
    uid: Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    """Drawn by the page, so that it can safely ask again when an answer is lost."""
    person: str


class _Name(_Request, frozen=True, tag="name"):
    visits: Annotated[list[tuple[_Id, _Id]], Meta(min_length=1, max_length=MOST_VISITS)]
    """Each with the identification that the page showed."""
    name: str | None = None
    """None confirms those."""


class _Join(_Request, frozen=True, tag="join"):
    visits: Annotated[list[_Id], Meta(max_length=MOST_VISITS)]


class _Split(_Request, frozen=True, tag="split"):
    visit: _Id
    frame: _Id


class _Audit(_Request, frozen=True, tag="audit"):
    size: Annotated[int, Meta(ge=1, le=200)] = 10
    trap: str = ""


class _Undo(_Request, frozen=True, tag="undo"):
    decision: str | None = None
    """None is this person's latest."""


Request: TypeAlias = _Name | _Join | _Split | _Audit | _Undo


def decide(request: Request, desk: Desk, catalogue: Catalogue) -> dict[str, str]:
    """Return `done` in words, and as `warning` what was left out."""
    person, notes = clean(request.person, "reviewer's name"), dict[str, str]()

    def card(visit: int) -> Card:
        if visit not in catalogue.cards:
            raise RefusedError(f"Visit {visit} has just become a part of another. Look again.")
        return catalogue.cards[visit]

    def plan() -> Action:
        if isinstance(request, _Name):
            return _naming(request, [card(visit) for visit, _ in request.visits], desk, catalogue, notes)
        if isinstance(request, _Join):
            if len(names := desk.peoples_names(request.visits)) > 1:
                raise RefusedError(f"People have called these {' and '.join(names)}. Give them one name, then join.")
            return Joining([card(visit).uid for visit in request.visits])
        if isinstance(request, _Split):
            where = next((one.where for one in desk.sightings(request.visit) if one.frame == request.frame), None)
            return Splitting(card(request.visit).uid, where or (None, "", -1))
        if isinstance(request, _Audit):
            return desk.deal_audit(request.size, request.trap or None)
        if request.decision:
            return Undoing(request.decision)
        if not (latest := desk.decisions(1, person)):
            raise RefusedError(f"{person} has made no decision that is left to undo.")
        notes["done"] = f"Undone: {describe(latest[0].action)}"
        return Undoing(latest[0].uid)

    return {"done": describe(desk.decide(request.uid, person, plan))} | notes


def describe(action: Action) -> str:
    if isinstance(action, Naming):
        visits = counted(sum(len(own) for _, own in action.names), "visit")
        return f"Named {visits} " + (action.names[0][0].heading if len(action.names) == 1 else "as they were shown")
    if isinstance(action, Joining):
        return f"Joined {counted(len(action.visits), 'visit')}"
    if isinstance(action, Auditing):
        return f"Dealt an audit of {counted(len(action.sample), 'visit')}"
    return "Split a visit in two" if isinstance(action, Splitting) else "Undone"


def _naming(request: _Name, cards: list[Card], desk: Desk, catalogue: Catalogue, notes: dict[str, str]) -> Naming:
    """Nobody overrides a person's name that they have not seen."""
    given = None if request.name is None else Vocabulary(desk.models(), catalogue.names.values()).name(request.name)
    names, others = defaultdict(list), Counter[str]()
    for card, (_, seen) in zip(cards, request.visits, strict=True):
        if other := desk.named_since(card.id, seen):
            others[other] += 1
        elif name := given or desk.name_seen(card.id, seen):
            names[name].append(card.uid)
        else:
            raise RefusedError(f"The page is out of date for visit {card.id}. Load it again.")
    if others:
        were = "was" if others.total() == 1 else "were"
        notes["warning"] = (
            f"{counted(others.total(), 'visit')} {were} just named by {' and '.join(others)}, and left so."
        )
        if not names:
            raise RefusedError(notes["warning"])
    return Naming(list(names.items()))
