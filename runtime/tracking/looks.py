"""Decides which insects the model is to look at in a frame.

A look costs more than all else that is done for a frame. An insect gets one when it arrives, and again when it has
moved, until its name is settled or it has had `MOST_VIEWS`. A better view, or a change of looks, starts that afresh.
A picture that no turn explains is seen anyway, and so is every tenth move. That way a look-alike that has taken
over the track leaves a crop for review.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pstn.runtime.detection.base import Box
from pstn.runtime.sources import health
from pstn.runtime.tracking.appearance import Appearance, has_changed, unlikeness
from pstn.runtime.tracking.boxes import is_cut, overlaps
from pstn.runtime.tracking.turning import turn_between

MOST_VIEWS = 3
"""Views of one insect err together, so more of the same quality seldom change its name."""
_MOST_UNSEEN_MOVES = 9
_ANOTHER_INSECT = 0.5
"""The unlikeness from which a view may show another insect. Nineteen in twenty views of one stay below it."""

# What a view is worth, beside a whole one of the insect alone in a sound frame.
_WORTH_WHEN_CUT = 0.2
_WORTH_WHEN_SHARED = 0.2
_WORTH_WHEN_CROWDED = 0.5
_WORTH_WHEN_FAULTY = 0.01
_CROWDED_SHARE = 0.15
"""A box is crowded if others cover more of it than this."""

# The ratios from which a view counts as better, as sharper, or as grown.
_BETTER_WORTH = 1.5
_SHARPER = 1.25
_GROWN = 1.15


@dataclass(frozen=True)
class Viewing:
    """How often the model has seen an insect since its best view, and what that view was like."""

    worth: float
    first: Appearance
    picture: bytes
    """The tracker's small picture at the model's last view."""
    views_left: int
    """How many more the insect gets while its name is in doubt."""
    views: int = 1
    unseen_moves: int = 0
    turn: float = 0.0
    """Its moves since the model's last view, and the degrees counter-clockwise by which they have turned it."""

    def starts_afresh(self, seen: Appearance, worth: float) -> bool:
        """Say whether a view is clearly better, or may show another insect that has taken over the track."""
        if worth > _BETTER_WORTH * self.worth:
            return True
        if worth < self.worth:
            return False
        is_sharper = seen.sharpness > _SHARPER * self.first.sharpness
        return is_sharper or unlikeness(self.first.size, self.first.colour, seen) >= _ANOTHER_INSECT

    def after_move(self, seen: Appearance, worth: float, is_settled: Callable[[], bool]) -> Viewing:
        """Count a move as a view, unless none is wanted and the insect has only turned, or is poorly seen."""
        if not self._wants_a_view(is_settled):
            turn = turn_between(self.picture, seen.picture)
            if turn.fits or worth < 1:
                return replace(self, unseen_moves=self.unseen_moves + 1, turn=turn.degrees)
        return replace(
            self, picture=seen.picture, views_left=self.views_left - 1, views=self.views + 1, unseen_moves=0, turn=0.0
        )

    def _wants_a_view(self, is_settled: Callable[[], bool]) -> bool:
        """Say whether the model is to see the insect's next move. Only a whole view can have settled its name."""
        if self.unseen_moves >= _MOST_UNSEEN_MOVES:
            return True
        if self.views_left <= 0:
            return False
        return self.worth < 1 or not is_settled()


@dataclass(frozen=True)
class Look:
    """The tracker's latest picture of an insect. A new one is taken whenever it has moved, or is better seen."""

    box: Box
    picture: bytes
    size: float
    worth: float
    """1 for a whole insect, alone, in a sound frame."""
    sharpness: float
    is_joined: bool = False
    """True if a neighbour has come into its box, and may be told apart later."""
    viewing: Viewing | None = None
    """None if the next view starts afresh."""

    @property
    def is_faulty(self) -> bool:
        """True if it is from a frame that was dark, blurred, blown out or damaged."""
        return self.worth <= _WORTH_WHEN_FAULTY

    @property
    def is_for_the_model(self) -> bool:
        return self.viewing is None or self.viewing.unseen_moves == 0

    @property
    def turn(self) -> float:
        """The degrees counter-clockwise by which the insect has turned since the model saw it."""
        return self.viewing.turn if self.viewing else 0.0

    def is_outdated_by(self, seen: Appearance, worth: float, *, is_unchanged: bool) -> bool:
        """Say whether the insect is now better seen, or has moved. `is_unchanged` rules out the second."""
        is_better = worth > _BETTER_WORTH * self.worth or seen.sharpness > _SHARPER * self.sharpness
        return is_better or (not is_unchanged and has_changed(self.picture, seen.picture))

    def discounted(self) -> Look:
        """Return this look as one of no worth, which the next view outdates."""
        return replace(self, worth=0.0, viewing=None)


def next_look(last: Look | None, box: Box, seen: Appearance, worth: float, is_settled: Callable[[], bool]) -> Look:
    """Take a new look at an insect. `is_settled` says whether its visit's name is beyond doubt."""
    viewing = last.viewing if last else None
    if viewing is None or viewing.starts_afresh(seen, worth):
        # Poorer views stay in the visit's mean, so it takes more good ones to outweigh them.
        poorer_views = min(viewing.views, MOST_VIEWS) if viewing else 0
        viewing = Viewing(
            worth=worth,
            first=replace(seen, picture=b""),
            picture=seen.picture,
            views_left=MOST_VIEWS - 1 + poorer_views,
        )
    else:
        viewing = viewing.after_move(seen, worth, is_settled)
    return Look(
        box=box,
        picture=seen.picture,
        size=seen.size,
        worth=worth,
        sharpness=seen.sharpness,
        is_joined=last is not None and _holds_a_neighbour(last, seen),
        viewing=viewing,
    )


def _holds_a_neighbour(last: Look, seen: Appearance) -> bool:
    """Say whether a box has grown, and not by blur, or had grown before and has not shrunk again."""
    has_grown = seen.size > _GROWN * last.size and seen.sharpness >= last.sharpness / _SHARPER
    return has_grown or (last.is_joined and seen.size * _GROWN > last.size)


def view_worths(boxes: Sequence[Box], faults: Iterable[str], shared: Container[int] = ()) -> list[float]:
    """Say what the view in each of a frame's boxes is worth. `shared` has the places of those with two insects."""
    is_faulty = not health.BLINDING.isdisjoint(faults)
    _, covered = overlaps(boxes, boxes)
    np.fill_diagonal(covered, 0)
    worths = []
    for place, covered_share in enumerate(covered.sum(1).tolist()):
        worth = 1.0
        if is_cut(boxes[place]):
            worth *= _WORTH_WHEN_CUT
        if place in shared:
            worth *= _WORTH_WHEN_SHARED
        if covered_share > _CROWDED_SHARE:
            worth *= _WORTH_WHEN_CROWDED
        if is_faulty:
            worth *= _WORTH_WHEN_FAULTY
        worths.append(worth)
    return worths
