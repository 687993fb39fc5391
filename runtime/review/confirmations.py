"""Stops the decisions that may do more than the person expects, until they have agreed_name to what will follow."""

from __future__ import annotations

from collections.abc import Collection

from pstn.runtime.reports.wording import counted
from pstn.runtime.review.catalogue import Catalogue
from pstn.runtime.store.decisions import RefusedError
from pstn.runtime.store.review_store import ReviewStore, VisitTile


class UnconfirmedError(RefusedError):
    """A decision needs the person's agreement, and nothing was stored.

    The page asks `title`, with a button that says `yes`. That sends its request again, with `changes`.
    """

    def __init__(self, sentences: list[str], *, title: str, yes: str, changes: dict[str, object]) -> None:
        super().__init__(" ".join(sentences))
        self.confirmation = {"title": title, "text": str(self), "yes": yes, "changes": changes}


class JoinCheck:
    """Compares a joined visit with its parts. Only the join itself shows which name the pooled readings give."""

    def __init__(self, store: ReviewStore, catalogue: Catalogue) -> None:
        self._store = store
        self._catalogue = catalogue
        self._parts: list[VisitTile] = []
        self._shared_frames = 0

    def note_parts(self, visits: Collection[int]) -> None:
        """Remember the visits as they are before the join."""
        self._parts = [self._store.tile(visit) for visit in sorted(set(visits))]
        self._shared_frames = self._store.count_shared_frames(visits)

    def refuse_unless_confirmed(self, agreed_name: str | None) -> None:
        """Ask first if the join changes a name, or unites visits that were on the sheet together.

        Call this after the join, within its transaction. `agreed_name` is one that the person has already accepted.
        """
        joined = self._store.tile_at(self._parts[0].shown)
        assert joined is not None
        name = self._catalogue.shown_name(joined).heading
        names_before = list(dict.fromkeys(self._catalogue.shown_name(part).heading for part in self._parts))
        changes_a_name = names_before != [name]
        if agreed_name == name or not (changes_a_name or self._shared_frames):
            return
        sentences = []
        if self._shared_frames:
            sentences.append(
                f"They are on the sheet together in {counted(self._shared_frames, 'frame')}, "
                "so they are one insect only if it got more than one box."
            )
        if changes_a_name:
            sentences.append(f"They are now called {' and '.join(names_before)}.")
        sentences.append(f"The name that will stand is {name}, from {joined.person or 'the model'}.")
        if changes_a_name and not joined.person:
            sentences.append("To keep another, give it to one of them first.")
        title = f"Join {counted(len(self._parts), 'visit')}?"
        raise UnconfirmedError(sentences, title=title, yes="Join them", changes={"under": name})


def refuse_replacing_audit(store: ReviewStore, trap: str) -> None:
    """Refuse a new sample for a trap that has one. An empty `trap` means all."""
    if sample := [visit for visit in store.audited_visits() if trap in ("", visit.trap)]:
        checked = sum(visit.is_right is not None for visit in sample)
        sentences = [
            f"The present sample has {counted(len(sample), 'visit')}, and people have checked {checked:,}.",
            "Their names stay, but reports will give the new sample's figures in place of this one's.",
        ]
        raise UnconfirmedError(sentences, title="Replace the audit?", yes="Replace it", changes={"replaces": True})
