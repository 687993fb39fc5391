"""What the page asks for, turned into decisions. It says which crops and names it was showing."""

from __future__ import annotations

from collections import Counter
from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta

from pstn.runtime.names.parsing import parse_name
from pstn.runtime.reports.page.wording import counted
from pstn.runtime.review.catalogue import Catalogue
from pstn.runtime.review.confirmations import JoinCheck, refuse_replacing_audit
from pstn.runtime.review.vocabulary import Vocabulary, clean
from pstn.runtime.store.decisions import Action, Name, Named, Paired, RefusedError
from pstn.runtime.store.review_store import ReviewStore

MOST_VISITS = 2000
"""In one decision."""
_LONGEST_SHOWN = 1000
_Id = Annotated[int, Meta(ge=0, le=2**62)]


class Shown(msgspec.Struct, frozen=True):
    """What a tile showed. The page sends it back, since its visit may have changed meanwhile."""

    crop: tuple[_Id, _Id]
    name: Name
    decision: str | None


class _Request(msgspec.Struct, frozen=True, tag_field="do"):
    uid: Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    """Drawn by the page, so that it can safely ask again when an answer is lost."""
    person: str


class _Name(_Request, frozen=True, tag="name"):
    visits: Annotated[list[Shown], Meta(min_length=1, max_length=MOST_VISITS)]
    name: str | None = None
    """None confirms the names that were shown."""
    insist: bool = False
    """The second step that a name needs if it is on no checklist and in no model."""


class _Join(_Request, frozen=True, tag="join"):
    visits: Annotated[list[_Id], Meta(max_length=MOST_VISITS)]
    under: str | None = None
    """The name that the person was told the joined visit would have, if they were asked."""


class _Split(_Request, frozen=True, tag="split"):
    visit: _Id
    frame: _Id


class _Audit(_Request, frozen=True, tag="audit"):
    size: Annotated[int, Meta(ge=1, le=200)] = 10
    trap: str = ""
    replaces: bool = False


class _Undo(_Request, frozen=True, tag="undo"):
    decision: str | None = None
    """None is this person's latest."""


Request: TypeAlias = _Name | _Join | _Split | _Audit | _Undo


class Outcome(msgspec.Struct, frozen=True, omit_defaults=True):
    done: str
    """In words."""
    decision: str
    """The one that was made, or that was undone."""
    visits: list[int]
    """Those that it named, joined or split, by the numbers that they now have."""
    warning: str | None = None
    """What was left out."""


def decide(request: Request, store: ReviewStore, catalogue: Catalogue) -> Outcome:
    person = clean(request.person, "reviewer's name")
    notes: dict[str, str] = {}
    # Near matches take a while to find, and a run should not wait for them.
    given = _given_name(request, catalogue.vocabulary) if isinstance(request, _Name) else None
    join_check = JoinCheck(store, catalogue)

    def plan() -> Action:
        if isinstance(request, _Name):
            return _naming(request, given, store, catalogue.vocabulary, notes)
        if isinstance(request, _Join):
            action = store.joining(request.visits)
            join_check.note_parts(request.visits)
            return action
        if isinstance(request, _Split):
            return store.splitting(request.visit, request.frame)
        if isinstance(request, _Audit):
            action = store.auditing(request.size, request.trap or None)
            if not request.replaces:
                refuse_replacing_audit(store, request.trap)
            return action
        return store.undoing(request.decision or store.latest_decision(person).uid)

    def check() -> None:
        if isinstance(request, _Join):
            join_check.refuse_unless_plain(agreed=request.under)

    action = store.decide(request.uid, person, plan, check)
    subject = store.decision(action.undoes or request.uid)
    assert subject is not None
    words = describe(subject.action)
    return Outcome(
        done=f"Undone: {words}" if action.undoes else words,
        decision=subject.uid,
        visits=[] if subject.action.kind == "audit" else store.decided_visits(subject.uid),
        warning=notes.get("warning"),
    )


def describe(action: Action) -> str:
    if action.kind == "name":
        headings = {mark.claim.name.heading for mark in action.marks if isinstance(mark.claim, Named)}
        name = headings.pop() if len(headings) == 1 else "as they were shown"
        return f"Named {counted(len(action.marks), 'visit')} {name}"
    if action.kind == "join":
        seams = sum(isinstance(mark.claim, Paired) and not mark.claim.is_restated for mark in action.marks)
        return f"Joined {counted(seams + 1, 'visit')}"
    if action.kind == "audit":
        return f"Dealt an audit of {counted(len(action.marks), 'visit')}"
    return "Split a visit in two"


def _given_name(request: _Name, vocabulary: Vocabulary) -> Name | None:
    if request.name is None:
        return None
    name = vocabulary.name(request.name)
    # On a first card there is no list at all that a name could be on, and asking about each would teach nothing.
    has_lists = vocabulary.has_checklist or vocabulary.of_class
    goes_by_form = not has_lists and parse_name(name.taxon or "").looks_scientific
    if not (request.insist or goes_by_form or vocabulary.knows(name)):
        raise vocabulary.question(name, "To store it all the same, ask again with `insist`.")
    return name


def _naming(
    request: _Name, given: Name | None, store: ReviewStore, vocabulary: Vocabulary, notes: dict[str, str]
) -> Action:
    """Nobody overrides a person's name that they have not seen."""
    names = []
    others: Counter[str] = Counter()
    for shown in request.visits:
        tile = store.tile_at(shown.crop)
        if tile is None or not (given or _is_fit(shown.name)):
            raise RefusedError("The page is out of date. Load it again.")
        if tile.person is not None and tile.decision != shown.decision:
            others[tile.person] += 1
        elif given:
            names.append((shown.crop, given))
        elif vocabulary.knows(shown.name) or shown.name == tile.name:
            names.append((shown.crop, vocabulary.accepted(shown.name)))
        else:  # It was someone's new name, which has been undone since.
            raise RefusedError("The page is out of date. Load it again.")
    if others:
        were = "was" if others.total() == 1 else "were"
        notes["warning"] = (
            f"{counted(others.total(), 'visit')} {were} just named by {' and '.join(others)}, and left so."
        )
        if not names:
            raise RefusedError(notes["warning"])
    return store.naming(names)


def _is_fit(name: Name) -> bool:
    return all(len(text or "") <= _LONGEST_SHOWN for text in (name.label, name.taxon))
