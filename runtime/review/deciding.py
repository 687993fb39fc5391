"""Turns the review page's requests into decisions. A request says which crops and names the page was showing."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta

from pstn.runtime.reports.wording import counted
from pstn.runtime.review.catalogue import Catalogue
from pstn.runtime.review.confirmations import JoinCheck, refuse_replacing_audit
from pstn.runtime.review.vocabulary import Vocabulary, clean_text, looks_scientific
from pstn.runtime.store.decisions import Action, Name, Named, Paired, RefusedError
from pstn.runtime.store.review_store import ReviewStore, VisitTile

_MOST_VISITS = 2000
"""In one decision."""
_LONGEST_SHOWN_NAME = 1000
_OUT_OF_DATE = "The page is out of date. Load it again."
_Id = Annotated[int, Meta(ge=0, le=2**62)]


class Shown(msgspec.Struct, frozen=True):
    """What a tile showed. The page sends it back, since its visit may have changed meanwhile."""

    crop: tuple[_Id, _Id]
    name: Name
    decision: str | None


class _BaseRequest(msgspec.Struct, frozen=True, tag_field="do"):
    uid: Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    """Drawn by the page, so that it can safely ask again when an answer is lost."""
    person: str


class _NameRequest(_BaseRequest, frozen=True, tag="name"):
    visits: Annotated[list[Shown], Meta(min_length=1, max_length=_MOST_VISITS)]
    name: str | None = None
    """None confirms the names that were shown."""
    insist: bool = False
    """The second step that a name needs if it is on no checklist and in no model."""


class _JoinRequest(_BaseRequest, frozen=True, tag="join"):
    visits: Annotated[list[_Id], Meta(max_length=_MOST_VISITS)]
    under: str | None = None
    """The name that the person was told the joined visit would have, if they were asked."""


class _SplitRequest(_BaseRequest, frozen=True, tag="split"):
    visit: _Id
    frame: _Id


class _AuditRequest(_BaseRequest, frozen=True, tag="audit"):
    size: Annotated[int, Meta(ge=1, le=200)] = 10
    trap: str = ""
    replaces: bool = False


class _UndoRequest(_BaseRequest, frozen=True, tag="undo"):
    decision: str | None = None
    """The uid of the decision to undo. None means this person's latest."""


DecisionRequest: TypeAlias = _NameRequest | _JoinRequest | _SplitRequest | _AuditRequest | _UndoRequest


class Outcome(msgspec.Struct, frozen=True, omit_defaults=True):
    """The response to a request that was stored."""

    done: str
    """What was done, in words."""
    decision: str
    """The uid of the decision that was made, or that was undone."""
    visits: list[int]
    """The visits that it named, joined or split, by the numbers that they now have."""
    warning: str | None = None
    """Says which visits were left out."""


def decide(request: DecisionRequest, store: ReviewStore, catalogue: Catalogue) -> Outcome:
    """Store the decision that a request asks for, or raise a `RefusedError` that says why not."""
    person = clean_text(request.person, "reviewer's name")
    warning = None
    match request:
        case _NameRequest():
            naming = _Naming(request, store, catalogue.vocabulary)
            action = store.decide(request.uid, person, naming.plan)
            warning = naming.warning
        case _JoinRequest():
            action = _join(request, person, store, catalogue)
        case _SplitRequest(visit=visit, frame=frame):
            action = store.decide(request.uid, person, lambda: store.splitting(visit, frame))
        case _AuditRequest():
            action = store.decide(request.uid, person, partial(_plan_audit, request, store))
        case _UndoRequest(decision=uid):
            action = store.decide(request.uid, person, lambda: store.undoing(uid or store.latest_decision(person).uid))

    decision = store.decision(action.undoes or request.uid)
    assert decision is not None
    words = describe_action(decision.action)
    return Outcome(
        done=f"Undone: {words}" if action.undoes else words,
        decision=decision.uid,
        visits=[] if decision.action.kind == "audit" else store.decided_visits(decision.uid),
        warning=warning,
    )


def describe_action(action: Action) -> str:
    """Say what a naming, a join, an audit or a split did, as in "Joined 2 visits"."""
    if action.kind == "name":
        headings = {mark.claim.name.heading for mark in action.marks if isinstance(mark.claim, Named)}
        name = headings.pop() if len(headings) == 1 else "as they were shown"
        return f"Named {counted(len(action.marks), 'visit')} {name}"
    if action.kind == "join":
        new_pairs = sum(isinstance(mark.claim, Paired) and not mark.claim.is_restated for mark in action.marks)
        return f"Joined {counted(new_pairs + 1, 'visit')}"
    if action.kind == "audit":
        return f"Dealt an audit of {counted(len(action.marks), 'visit')}"
    return "Split a visit in two"


class _Naming:
    """Plans one naming. It leaves out the visits that another person has named since the page showed them."""

    def __init__(self, request: _NameRequest, store: ReviewStore, vocabulary: Vocabulary) -> None:
        self._visits = request.visits
        self._store = store
        self._vocabulary = vocabulary
        # Outside the transaction: near matches take a while to find, and a run should not wait for them.
        self._typed_name = _typed_name(request, vocabulary)
        self.warning: str | None = None

    def plan(self) -> Action:
        names = []
        skipped_by_person: Counter[str] = Counter()
        for shown in self._visits:
            tile = self._store.tile_at(shown.crop)
            if tile is None or (self._typed_name is None and _is_too_long(shown.name)):
                raise RefusedError(_OUT_OF_DATE)
            if tile.person is not None and tile.decision != shown.decision:
                skipped_by_person[tile.person] += 1
            else:
                names.append((shown.crop, self._typed_name or self._confirmed_name(shown.name, tile)))
        if skipped_by_person:
            count = skipped_by_person.total()
            were = "was" if count == 1 else "were"
            people = " and ".join(skipped_by_person)
            self.warning = f"{counted(count, 'visit')} {were} just named by {people}, and left so."
            if not names:
                raise RefusedError(self.warning)
        return self._store.naming(names)

    def _confirmed_name(self, shown_name: Name, tile: VisitTile) -> Name:
        if not self._vocabulary.knows(shown_name) and shown_name != tile.name:
            raise RefusedError(_OUT_OF_DATE)  # It was someone's new name, which has been undone since.
        return self._vocabulary.accepted(shown_name)


def _typed_name(request: _NameRequest, vocabulary: Vocabulary) -> Name | None:
    """Return the name to store, or None for a confirmation. One that is on no list needs `insist`."""
    if request.name is None:
        return None
    name = vocabulary.name(request.name)
    if request.insist or vocabulary.knows(name):
        return name
    # With neither a checklist nor a model there is no list that a name could be on, so its form has to do.
    has_lists = vocabulary.has_checklist or bool(vocabulary.name_of_class)
    if not has_lists and looks_scientific(name):
        return name
    raise vocabulary.unknown_name_error(name, "To store it all the same, ask again with `insist`.")


def _is_too_long(name: Name) -> bool:
    return any(len(text or "") > _LONGEST_SHOWN_NAME for text in (name.label, name.taxon))


def _join(request: _JoinRequest, person: str, store: ReviewStore, catalogue: Catalogue) -> Action:
    check = JoinCheck(store, catalogue)

    def plan() -> Action:
        action = store.joining(request.visits)
        check.note_parts(request.visits)
        return action

    return store.decide(request.uid, person, plan, lambda: check.refuse_unless_confirmed(request.under))


def _plan_audit(request: _AuditRequest, store: ReviewStore) -> Action:
    action = store.auditing(request.size, request.trap or None)
    if not request.replaces:
        refuse_replacing_audit(store, request.trap)
    return action
