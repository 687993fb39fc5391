"""Recognizes a file that has been moved, renamed, copied or has grown, so that it counts once."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from datetime import date
from functools import lru_cache, partial
from itertools import chain

from pstn.runtime.sources.frame import FileKey
from pstn.runtime.sources.grouping import group_by
from pstn.runtime.sources.health import fingerprint
from pstn.runtime.sources.history import CACHED_NIGHTS, History, StoredFile
from pstn.runtime.sources.media import MediaFile

logger = logging.getLogger(__name__)

_MatchKey = Callable[[str, float | None], Hashable]
"""A function from a file's name and start to what the file must share with a stored one. None matches nothing."""
_REDUCTIONS = (4, 1, 2, 8)
"""The factors by which a stored frame may have been reduced for its detector, with the likeliest first."""


def drop_copies(files: Sequence[MediaFile]) -> list[MediaFile]:
    """Return the files without those that are copies of another among them.

    Equal bytes at different times are not copies: a frozen camera writes them.
    """
    copies: set[MediaFile] = set()
    for same_content in _by_content(files).values():
        if len(same_content) > 1:
            copies.update(set(same_content) - _choose_originals(same_content))
    if copies:
        example = min(file.source for file in copies)
        logger.info("Left out %d files that are copies of others, such as %s.", len(copies), example)
    return [file for file in files if file not in copies]


def match_stored_files(files: Sequence[MediaFile], history: History) -> None:
    """Give each file that is stored its trap and its stored frames, and each new file a key of its own.

    Blank files are only marked as such, and wait for `match_blank_files`.
    """
    retagged_photos = _RetaggedPhotoFinder(history)
    for content, same_content in _by_content(files).items():
        stored = history.files_with_content(content)
        unmatched = _match_each(same_content, partial(_find_under_other_key, history))
        is_unreadable = same_content[0].size is None
        showed_nothing = bool(stored) and all(stored_file.is_blank for stored_file in stored)
        if is_unreadable or showed_nothing:
            for file in unmatched:
                file.is_blank = True
            continue
        unmatched, unclaimed = _match_by_keys(unmatched, stored, [_name_and_time, _time_alone, _name_alone])
        unmatched = _match_renamed(unmatched, unclaimed)
        unmatched = _match_each(unmatched, retagged_photos.find)
        _give_new_keys(unmatched, content, stored)


def match_blank_files(files: Sequence[MediaFile], history: History) -> None:
    """Match the blank files, now that they have traps. One trap's empty file says nothing about another's."""
    stored_traps_by_folder = defaultdict(set)
    for file in files:
        if file.stored_frames:
            stored_traps_by_folder[file.folder].add(file.trap)

    def possible_traps(file: MediaFile) -> frozenset[str | None]:
        return frozenset(stored_traps_by_folder[file.folder] | {file.trap})

    blanks = [file for file in files if file.is_blank]
    for content, same_content in _by_content(blanks).items():
        stored = history.files_with_content(content)
        new = []
        for traps, of_these_traps in group_by(same_content, possible_traps).items():
            candidates = [stored_file for stored_file in stored if stored_file.trap in traps]
            unmatched, _ = _match_by_keys(of_these_traps, candidates, [_name_and_time, _time_alone])
            new += unmatched
        _give_new_keys(new, content, stored)


def is_retimed(file: MediaFile) -> bool:
    """True if a file is stored under another time than it has now."""
    if not (file.stored and file.stored.frames and file.time):
        return False
    return _milliseconds(file.seconds) != _milliseconds(file.stored.start)


def warn_of_other_times(files: Iterable[MediaFile]) -> None:
    """Warn if any of the files is stored under another time than it has now."""
    retimed = [file for file in files if is_retimed(file)]
    if retimed:
        logger.warning(
            "%d files are stored under another time than they have now, such as %s. They count once, at the stored "
            "time. pstn-infer --correct gives them the new times.",
            len(retimed),
            retimed[0].source,
        )


def _by_content(files: Iterable[MediaFile]) -> dict[str, list[MediaFile]]:
    existing = [file for file in files if file.key]
    return group_by(existing, lambda file: file.content)


def _choose_originals(same_content: list[MediaFile]) -> set[MediaFile]:
    """Choose one file for each time, of files with one content. Of a video's copies, choose the longest."""
    originals: dict[Hashable, MediaFile] = {}
    is_any_timed = any(file.time for file in same_content)
    for file in sorted(same_content, key=_video_frames, reverse=True):
        if file.size is None:  # Empty files are all alike, and each is a loss.
            originals[file.folder, file.name] = file
        elif file.time:
            longest = originals.setdefault(_milliseconds(file.seconds), file)
            if longest is not file and file.video and longest.video and not file.video.is_part_of(longest.video):
                originals[file] = file  # Two cameras may both begin with a black frame.
        elif not is_any_timed and file.folder == same_content[0].folder:
            originals.setdefault(file.name, file)
    return set(originals.values())


def _video_frames(file: MediaFile) -> int:
    return file.video.declared_frames if file.video else 0


def _find_under_other_key(history: History, file: MediaFile) -> StoredFile | None:
    return history.find_under_other_key(file.path, file.time, is_video=file.is_video)


def _match_each(files: list[MediaFile], find: Callable[[MediaFile], StoredFile | None]) -> list[MediaFile]:
    """Link each file to the stored one that `find` gives for it. Return the files for which there is none."""
    unmatched = []
    for file in files:
        stored_file = find(file)
        if stored_file:
            _link(file, stored_file)
        else:
            unmatched.append(file)
    return unmatched


def _name_and_time(name: str, start: float | None) -> Hashable:
    return name, _milliseconds(start)


def _time_alone(_name: str, start: float | None) -> Hashable:
    return _milliseconds(start)


def _name_alone(name: str, _start: float | None) -> Hashable:
    return name


def _match_by_keys(
    files: list[MediaFile], stored: list[StoredFile], match_keys: list[_MatchKey]
) -> tuple[list[MediaFile], list[StoredFile]]:
    """Link files to stored ones of the same content, by each key in turn. Return what is left of both."""
    for match_key in match_keys:
        if not stored:
            break
        # Reversed, so that `pop` gives the earliest.
        unclaimed = defaultdict(list)
        for stored_file in reversed(stored):
            unclaimed[match_key(stored_file.name, stored_file.start)].append(stored_file)
        unmatched = []
        for file in files:
            key = match_key(file.name, file.seconds)
            if key is not None and unclaimed[key]:
                _link(file, unclaimed[key].pop())
            else:
                unmatched.append(file)
        files = unmatched
        stored = list(chain.from_iterable(unclaimed.values()))
    return files, stored


def _match_renamed(files: list[MediaFile], stored: list[StoredFile]) -> list[MediaFile]:
    """Link files to stored ones that share only their content, and return the files that are new.

    Such a file was renamed, unless each of the two has a time of its own and the stored one is still there.
    """
    readable = [stored_file for stored_file in stored if stored_file.frames]
    gone_or_untimed = [
        stored_file for stored_file in readable if stored_file.start is None or not stored_file.path.exists()
    ]
    new = []
    for file in files:
        if not file.time and readable:
            _link(file, readable.pop())
        elif gone_or_untimed and (not file.is_video or gone_or_untimed[-1].start is None):
            # A video's content is only its first frame, which two recordings at different times may share.
            _link(file, gone_or_untimed.pop())
        else:
            new.append(file)
    return new


def _link(file: MediaFile, stored_file: StoredFile) -> None:
    """Record that a file on the card is this stored one."""
    file.stored = stored_file
    file.key = stored_file.key
    file.trap = stored_file.trap
    file.stored_frames = stored_file.frames


def _give_new_keys(files: list[MediaFile], content: str, stored: list[StoredFile]) -> None:
    """Number new files of one content, with numbers that no stored file of that content has."""
    taken = {stored_file.key for stored_file in stored}
    copy = 0
    for file in files:
        while FileKey(content, copy) in taken:
            copy += 1
        file.key = FileKey(content, copy)
        copy += 1


def _milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(1000 * seconds)


class _RetaggedPhotoFinder:
    """Finds the stored form of a photo whose EXIF was edited, which has other bytes but the same time and pixels."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._stored_by_start = lru_cache(CACHED_NIGHTS)(self._read_night)
        self._folders_of_other_cameras: set[str] = set()

    def find(self, file: MediaFile) -> StoredFile | None:
        if file.is_video or file.night is None or file.folder in self._folders_of_other_cameras:
            return None
        at_same_time = self._stored_by_start(file.night).get(_milliseconds(file.seconds))
        if not at_same_time:
            return None
        by_fingerprint = {stored_file.fingerprint: stored_file for stored_file in at_same_time}
        for factor in _REDUCTIONS:
            frame = next(file.frames(least_side=partial(_reduced_side, factor)))
            if frame.pixels is None:
                continue
            stored_file = by_fingerprint.get(fingerprint(frame.pixels))
            if stored_file:
                return stored_file
        self._folders_of_other_cameras.add(file.folder)  # So that their photos are not all decoded twice.
        return None

    def _read_night(self, night: date) -> dict[int | None, list[StoredFile]]:
        with_pictures = [stored_file for stored_file in self._history.files_of(night) if not stored_file.is_blank]
        return group_by(with_pictures, lambda stored_file: _milliseconds(stored_file.start))


def _reduced_side(factor: int, width: int, height: int) -> int:
    return max(1, max(width, height) // factor)
