"""The Python API for review: the decisions of pstn-review, without its pages."""

from __future__ import annotations

import operator
import os
import uuid
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.names.checklist import SpeciesList
from pstn.runtime.review.checklists import CurrentVocabulary, store_checklist
from pstn.runtime.review.vocabulary import clean_text, looks_scientific
from pstn.runtime.store.connection import explained
from pstn.runtime.store.decisions import Action, Name, RefusedError
from pstn.runtime.store.review_store import open_review

_NO_FRAME = 0
"""The store refuses a split at this frame, and says where one can begin."""


class Review:
    """Makes a person's decisions in a database, also while a run writes it. Each is saved at once.

        with Review("night.sqlite", person="A. Recorder") as review:
            review.name([3, 7], "Noctua pronuba")

    Visits are given by their numbers. `species` is a checklist, as a path or as names, which the database keeps.
    Use it from one thread.
    """

    def __init__(self, database: str | os.PathLike[str], *, person: str, species: SpeciesList | None = None) -> None:
        self._person = clean_text(person, "reviewer's name")
        self._is_closed = False
        with ExitStack() as resources:
            self._store = resources.enter_context(open_review(Path(database)))
            if species is not None:
                store_checklist(self._store, species)
            self._resources = resources.pop_all()
        self._vocabulary = CurrentVocabulary(self._store)

    def name(self, visits: Iterable[int] | int, name: str, *, insist: bool = False) -> None:
        """Name the insect in each visit's best crop, with anything that pstn-review's Rename takes.

        A name that is on no checklist and in no model needs `insist`. Where the database has no checklist at all,
        only one that does not look like a scientific name does.
        """
        stored_name = self._name_to_store(name, insist=insist)

        def plan() -> Action:
            tiles = [self._store.tile(visit) for visit in _visit_numbers(visits)]
            if not tiles:
                raise RefusedError("Give at least one visit to name.")
            return self._store.naming((tile.shown, stored_name) for tile in tiles)

        self._decide(plan)

    def join(self, visits: Iterable[int]) -> None:
        """Say that visits of one trap and night are one insect."""
        self._decide(lambda: self._store.joining(_visit_numbers(visits)))

    def split(self, visit: int, *, at: datetime) -> None:
        """Say that a second insect is in a visit's frames from `at` on. A time without a zone is the trap's."""

        def plan() -> Action:
            number = _visit_number(visit)
            later_frames = (seen.frame for seen in self._store.sightings(number) if _is_at_or_after(seen.time, at))
            return self._store.splitting(number, next(later_frames, _NO_FRAME))

        self._decide(plan)

    def undo(self) -> None:
        """Undo this person's latest decision that still stands."""
        self._decide(lambda: self._store.undoing(self._store.latest_decision(self._person).uid))

    def close(self) -> None:
        self._is_closed = True
        self._resources.close()

    def __enter__(self) -> Review:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _name_to_store(self, text: str, *, insist: bool) -> Name:
        self._refuse_if_closed()
        with explained(self._store.path):
            vocabulary = self._vocabulary.get()
        name = vocabulary.name(text)
        is_accepted_by_form = not vocabulary.has_checklist and looks_scientific(name)
        if not (insist or is_accepted_by_form or vocabulary.knows(name)):
            raise vocabulary.unknown_name_error(name, "To store it all the same, pass insist=True.")
        return name

    def _refuse_if_closed(self) -> None:
        if self._is_closed:
            raise PstnError("This Review is closed. Decide within the `with` block.")

    def _decide(self, plan: Callable[[], Action]) -> None:
        self._refuse_if_closed()
        with explained(self._store.path):
            self._store.decide(uuid.uuid4().hex, self._person, plan)


def _visit_numbers(visits: Iterable[int] | int) -> list[int]:
    """Return the distinct numbers of one visit or of several."""
    if not isinstance(visits, Iterable):
        return [_visit_number(visits)]
    return list(dict.fromkeys(_visit_number(visit) for visit in visits))


def _visit_number(visit: int) -> int:
    """Return a plain int, also for one of numpy or pandas."""
    try:
        return operator.index(visit)
    except TypeError:
        raise RefusedError("Give visits by their numbers, which read_visits has as `visit`.") from None


def _is_at_or_after(iso_time: str | None, start: datetime) -> bool:
    """Compare a stored time with `start`, which without a zone is on the trap's wall clock."""
    if iso_time is None:
        return False
    time = datetime.fromisoformat(iso_time)
    if start.tzinfo is None:
        time = time.replace(tzinfo=None)
    return time >= start
