"""Finds the stored trap that a card's camera continues, or asks for --trap where that is in doubt."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from functools import lru_cache
from itertools import chain
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.sources.folder_names import names_a_trap, plain_name, trap_names_in
from pstn.runtime.sources.history import CACHED_NIGHTS, History, StoredFile
from pstn.runtime.sources.media import MediaFile
from pstn.runtime.sources.overlap import Span
from pstn.runtime.sources.series import Conflict, Series

logger = logging.getLogger(__name__)

Cameras = dict[str, list[Series]]
"""A card's series, by the name of the camera that took them."""

HAS_STORED_FILES = "the database has files of this card under that name"
_SAME_FOLDER = "the database has earlier files of its folder under that name"
_NIGHTS_SEARCHED = 366


@dataclass(frozen=True)
class TrapChoice:
    """The trap that was chosen for some files, and why."""

    trap: str
    reason: str


@dataclass(frozen=True)
class _Candidates:
    """The stored traps that some new files may be of."""

    traps: list[str]
    reason: str | None = None
    """The evidence for those traps. Without any, the user is asked."""


class StoredTrapMatcher:
    """Matches a card's cameras to the traps that a database has."""

    def __init__(self, history: History, cameras: Cameras, conflicts: list[Conflict]) -> None:
        self._history = history
        self._traps = history.traps()
        self._cameras = cameras
        self._conflicts = conflicts
        self._stored_files_of = lru_cache(CACHED_NIGHTS)(history.files_of)
        all_series = list(chain.from_iterable(cameras.values()))
        files = _files_of(all_series)
        self._keys_on_card = {file.key for file in files}
        self._blanks_on_card = {file.content for file in files if file.is_blank}
        self._stored_trap_of = {series: _commonest(file.trap for file in series.files) for series in all_series}

    def choose(self, camera_series: list[Series], new_trap: TrapChoice) -> dict[Series, TrapChoice]:
        """Choose a trap for each of one camera's series that has new files.

        `new_trap` is the choice if the camera continues no stored trap.
        """
        unassigned = [series for series in camera_series if _has_new_files(series)]
        if not unassigned:
            return {}
        self._refuse_conflicts_within_a_trap(unassigned)
        usual_trap = _commonest(self._stored_trap_of[series] for series in camera_series)
        if usual_trap is None:
            new = Series(camera_series[0].path_parts, _files_of(unassigned))
            choice = self._choose_for_new_files(new, new_trap)
            return dict.fromkeys(unassigned, choice)
        choices = {}
        for series in unassigned:
            choices[series] = TrapChoice(trap=self._stored_trap_of[series] or usual_trap, reason=HAS_STORED_FILES)
        return choices

    def _refuse_conflicts_within_a_trap(self, unassigned: list[Series]) -> None:
        for first, second in self._conflicts:
            trap = self._stored_trap_of[first]
            is_one_trap = trap is not None and trap == self._stored_trap_of[second]
            if is_one_trap and (first in unassigned or second in unassigned):
                raise PstnError(
                    f"{first} and {second} are stored as one trap, {trap}, but overlap in time. If they are two, read "
                    f"each by itself with --trap NAME --correct. If they are one, pass --trap {trap}."
                )

    def _choose_for_new_files(self, new: Series, new_trap: TrapChoice) -> TrapChoice:
        """Choose the trap of a camera that has no stored file, or raise with a question."""
        candidates = self._find_candidates(new, new_trap.trap)
        if not candidates.traps:
            return new_trap
        folder = _common_folder(new)
        first = candidates.traps[0]
        if all(self._overlaps_stored_frames(new, trap) for trap in candidates.traps):
            if new_trap.trap in self._traps or candidates.reason == _SAME_FOLDER:
                raise PstnError(
                    f"{folder} overlaps in time with other stored frames of the trap {first}. If they "
                    f"are further frames of that camera, pass --trap {first}, and if of another, another name. "
                    "If they are converted copies of stored frames, leave them out."
                )
            reason = f"{folder} overlaps in time with the stored trap {first}"
            logger.warning("%s, so it is another trap, %s. --trap names a card's trap.", reason, new_trap.trap)
            return TrapChoice(trap=new_trap.trap, reason=reason)
        if len(candidates.traps) > 1:
            traps = ", ".join(self._traps)
            raise PstnError(f"The database has the traps {traps}. Say whose {folder} is with --trap NAME.")
        if candidates.reason is None:
            raise PstnError(
                f"The database has the trap {first}, and nothing shows whether {folder} is that one. "
                f"If it is, pass --trap {first}. If it is another, pass --trap NAME with a new name."
            )
        return TrapChoice(trap=first, reason=candidates.reason)

    def _find_candidates(self, new: Series, name: str) -> _Candidates:
        """Find the stored traps that the files of the camera `name` may be of. The first rule that fits decides."""
        is_only_camera = len(self._cameras) == 1
        has_stored_name = name in self._traps

        traps_of_folders = set()
        for folder in _folders_of(new):
            traps_of_folders.update(self._history.traps_of_folder(folder))
        is_whole_folder = new.path_parts == Path(new.files[0].folder).parts
        if traps_of_folders and (is_only_camera or (is_whole_folder and not has_stored_name)):
            return _Candidates(sorted(traps_of_folders), _SAME_FOLDER)

        if has_stored_name and (not is_only_camera or self._is_name_evidence(name, new)):
            return _Candidates([name], "the database has a trap with its folder's name")

        if not is_only_camera:
            within_name = [trap for trap in self._traps if trap in name.split("/")]
            return _Candidates(within_name or self._traps_of_several_cameras())

        within_path = [trap for trap in self._traps if trap in trap_names_in(str(new))]
        if within_path:
            return _Candidates(within_path, "the database has a trap with the name of a folder that holds it")

        if len(self._traps) == 1 and self._is_filed_like_stored_files(new):
            return _Candidates(self._traps, "it is the database's only trap, and no folder names another")
        return _Candidates(self._traps)

    def _is_name_evidence(self, name: str, new: Series) -> bool:
        """True if having a stored trap's name shows that a camera is that trap.

        A name that the only trap took from a folder such as `card` shows nothing, since any card may be called that.
        """
        if names_a_trap(name) or len(self._traps) > 1:
            return True
        for folder in {stored.folder for stored in self._nearest_stored_night(new)}:
            if any(plain_name(part) == name for part in Path(folder).parts):
                return False
        return True

    def _traps_of_several_cameras(self) -> list[str]:
        """Find the stored traps that hold folders of several names, and so may hold one more."""
        camera_counts: Counter[str | None] = Counter()
        for camera_series in self._cameras.values():
            camera_counts.update({self._stored_trap_of[series] for series in camera_series})
        return [trap for trap, count in camera_counts.items() if trap and count > 1]

    def _is_filed_like_stored_files(self, new: Series) -> bool:
        """True if the last trap name in the files' path is that of the nearest stored night, as with heath/card-2."""
        folder = _common_folder(new)
        # A live frame has no key, and no folder.
        stored_folders = {stored.folder for stored in self._nearest_stored_night(new) if stored.key}
        if not stored_folders:
            return not names_a_trap(Path(folder).name)
        return any(_last_trap_name(folder) == _last_trap_name(other) for other in stored_folders)

    def _nearest_stored_night(self, new: Series) -> list[StoredFile]:
        """Return the stored files of the night that is nearest to the new files' first."""
        if not new.nights:
            return []
        first_night = min(new.nights)
        for days in sorted(range(-_NIGHTS_SEARCHED, _NIGHTS_SEARCHED + 1), key=abs):
            if stored := self._stored_files_of(first_night + timedelta(days=days)):
                return stored
        return []

    def _overlaps_stored_frames(self, new: Series, trap: str) -> bool:
        """True if a trap was taking other pictures at the time of the new files."""
        for night, span in new.spans.items():
            others = self._other_stored_files(trap, night)
            if not others or _is_still_beside(others[0], new):
                continue
            stored_span = Span.of((stored.start or 0, stored.end or 0) for stored in others)
            if stored_span.overlaps(span) and not stored_span.interleaves(span):
                return True
        return False

    def _other_stored_files(self, trap: str, night: date) -> list[StoredFile]:
        """List a trap's readable stored files of a night that are not on this card."""
        others = []
        for stored in self._stored_files_of(night):
            is_on_card = stored.key in self._keys_on_card or stored.content in self._blanks_on_card
            if stored.trap == trap and stored.frames and not is_on_card:
                others.append(stored)
        return others


def _is_still_beside(stored: StoredFile, new: Series) -> bool:
    """True if a stored file still lies in a folder of the new files, which makes them the same card."""
    names_in_its_folder = [file.name for file in new.files if file.folder == stored.folder]
    if not names_in_its_folder:
        return False
    is_replaced = stored.name in names_in_its_folder
    return stored.path.exists() and not is_replaced


def _commonest(traps: Iterable[str | None]) -> str | None:
    """Return the trap that comes most often, or None if there is none."""
    counts = Counter(trap for trap in traps if trap)
    return max(counts, key=lambda trap: counts[trap], default=None)


def _has_new_files(series: Series) -> bool:
    return any(not file.trap for file in series.files)


def _files_of(all_series: Iterable[Series]) -> list[MediaFile]:
    return list(chain.from_iterable(series.files for series in all_series))


def _folders_of(series: Series) -> list[str]:
    return sorted({file.folder for file in series.files})


def _common_folder(series: Series) -> str:
    return os.path.commonpath(_folders_of(series))


def _last_trap_name(folder: str) -> str | None:
    names = trap_names_in(folder)
    return names[-1] if names else None
