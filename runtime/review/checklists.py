"""Stores a reviewer's checklist in the database, and keeps the vocabulary in step with what the database has."""

from __future__ import annotations

import logging

from pstn.runtime.errors import PstnError
from pstn.runtime.names.checklist import Checklist, SpeciesList
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.matching import match_classes
from pstn.runtime.names.parsing import parse_name
from pstn.runtime.review.vocabulary import Vocabulary
from pstn.runtime.store.connection import explained
from pstn.runtime.store.review_store import ReviewStore

logger = logging.getLogger(__name__)


def store_checklist(store: ReviewStore, species: SpeciesList) -> None:
    """Check a checklist, and store it. A file without names is refused, since a database never forgets one."""
    checklist = Checklist.of(species)
    classes: dict[str, Lineage] = {}
    with explained(store.path):
        for model in store.models():
            classes |= model.lineages
    matches = match_classes(checklist, classes)
    has_names = any(parse_name(entry.name).looks_scientific for entry in checklist.entries)
    if not (has_names or matches.same or matches.overlapping):
        raise PstnError(
            f"{checklist.origin} has no scientific names. {checklist.describe_headings()} "
            "List one per line, or head their column `scientific_name`."
        )
    matches.log_pairs(checklist.origin)
    if matches.doubtful:
        logger.warning("These keep the model's names for now. %s", matches.question(checklist.origin))
    if unread := [entry for entry in checklist.entries if entry.bad_months]:
        first = unread[0]
        logger.warning(
            f"{checklist.origin}: the months of {len(unread)} rows cannot be read, such as {first.bad_months!r} on "
            f"line {first.line}, so those are never flagged as out of season. Write them like 6-10."
        )
    with explained(store.path):
        store.add_checklist(checklist.text)


class CurrentVocabulary:
    """Caches a database's vocabulary until a run or another reviewer has added a model or a checklist."""

    def __init__(self, store: ReviewStore) -> None:
        self._store = store
        self._counts: tuple[int, int] | None = None
        self._vocabulary: Vocabulary | None = None

    def get(self) -> Vocabulary:
        counts = self._store.count_models_and_checklists()
        if self._vocabulary is None or counts != self._counts:
            self._vocabulary = Vocabulary(self._store.models(), self._store.checklists())
            self._counts = counts
        return self._vocabulary
