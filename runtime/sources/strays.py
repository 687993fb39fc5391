"""Leaving out images that are plainly no trap's frames: cut-outs, thumbnails, logos, photos of the site."""

from __future__ import annotations

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from pstn.runtime.sources.media import MediaFile
from pstn.runtime.sources.scenes import same_scene

logger = logging.getLogger(__name__)

SMALLEST_USUAL_FRAME = 600
"""On its long side."""
_MAJORITY = 2 / 3


def without_strays(files: Sequence[MediaFile], named: Collection[str]) -> list[MediaFile]:
    """Files whose sources are in `named` were asked for one by one, and always stay."""
    stills = [file for file in files if file.size and not file.is_video]
    if not stills:
        return list(files)
    card = _Card([file for file in files if file.size])
    groups = defaultdict(list)
    for file in stills:
        groups[file.folder, file.size].append(file)
    in_folder = Counter(file.folder for file in stills)
    reasons: dict[str, list[MediaFile]] = defaultdict(list)
    for (folder, _), group in groups.items():
        for reason, strays in card.strays(group, fills_folder=len(group) >= _MAJORITY * in_folder[folder]):
            reasons[reason] += [file for file in strays if file.source not in named]
    for reason, strays in reasons.items():
        if strays:
            logger.warning(
                "Left out %d images that are %s, such as %s. If they are frames, name them in a run of their own.",
                *(len(strays), reason, strays[0].source),
            )
    left_out = {file for strays in reasons.values() for file in strays}
    return [file for file in files if file not in left_out]


def _area(file: MediaFile) -> int:
    return math.prod(file.size or (0,))


def _is_small(file: MediaFile) -> bool:
    return max(file.size or (0,)) < SMALLEST_USUAL_FRAME


class _Card:
    """What most of a card's frames are like."""

    def __init__(self, files: Sequence[MediaFile]) -> None:
        # What is made from a frame shares its time, and is no larger. Its name is no shorter.
        self._originals: dict[float | None, MediaFile] = {}
        for file in sorted(files, key=lambda file: (-_area(file), len(file.stem))):
            self._originals.setdefault(file.seconds, file)
        timed = [file for seconds, file in self._originals.items() if seconds is not None]
        frames = timed if len(timed) > 1 else files
        frames = [file for file in frames if not _is_small(file)] or frames
        counts = Counter(file.size for file in frames)
        self._usual = max(
            frames, key=lambda file: (counts[file.size] * (_area(file) if _is_small(file) else 1), _area(file))
        )
        self._is_uniform = counts[self._usual.size] >= max(2, _MAJORITY * len(frames))

    def strays(self, group: list[MediaFile], *, fills_folder: bool) -> list[tuple[str, list[MediaFile]]]:
        """Judge the images of one size in one folder. Return those that are no frames, with the reason."""
        first, usual = group[0], self._usual
        is_series = fills_folder and len({file.seconds for file in group}) > max(1, _MAJORITY * len(group))
        derived = [file for file in group if self._original(file)]
        if derived and (original := self._original(derived[0])):
            is_smaller, is_named_after = _area(first) < _area(original), derived[0].stem != original.stem
            is_beside = first.folder == original.folder
            if (is_smaller or (is_named_after and not is_beside)) and same_scene(derived[0], original):
                return [("copies of frames", derived)]
            if is_smaller and (not is_series or (is_named_after and _is_small(first))):
                return [("cut out of frames", derived)]
        if first.size == usual.size or is_series:
            return []
        if _is_small(first) and 2 * _area(first) <= _area(usual):
            return [("far smaller than the frames", group)]
        if not self._is_uniform:
            return []
        untimed = [file for file in group if usual.time and not file.time]
        foreign = [file for file in group if file.time and file.camera and file.camera != usual.camera]
        return [("of another size than the frames, and without a time", untimed), ("from another camera", foreign)]

    def _original(self, file: MediaFile) -> MediaFile | None:
        """The frame that it may have been made from."""
        original = self._originals.get(file.seconds) if file.time else None
        is_derived = original and original is not file and (original.stem in file.stem or _area(file) < _area(original))
        return original if is_derived else None
