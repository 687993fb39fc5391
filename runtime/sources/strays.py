"""Finds images that are plainly no trap's frames: cut-outs, thumbnails, logos and photos of the site."""

from __future__ import annotations

import logging
import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from pstn.runtime.sources.grouping import group_by
from pstn.runtime.sources.media import MediaFile
from pstn.runtime.sources.scenes import is_cut_from, same_scene

logger = logging.getLogger(__name__)

_SMALLEST_USUAL_FRAME = 600
"""In pixels, on the long side."""
_MAJORITY = 2 / 3
_LONGEST_CUTTING_SECONDS = 5
"""How long after a frame another tool may stamp what it cuts from it."""
_CAMERA_ASPECT_RATIOS = (5 / 4, 4 / 3, 3 / 2, 16 / 10, 16 / 9)
_ASPECT_RATIO_TOLERANCE = 0.02
_CUT_OUT = "cut out of frames"

_StraysByReason = dict[str, list[MediaFile]]


def find_strays(files: Sequence[MediaFile], named: Collection[str]) -> dict[MediaFile, str]:
    """Return each stray image with its reason. A file whose source is in `named` was asked for, and is never one."""
    readable = [file for file in files if file.size]
    photos = [file for file in readable if not file.is_video]
    if not photos:
        return {}
    finder = _StrayFinder(readable)
    photos_per_folder = Counter(file.folder for file in photos)
    by_reason: _StraysByReason = defaultdict(list)
    for group in group_by(photos, lambda file: (file.folder, file.size)).values():
        fills_folder = len(group) >= _MAJORITY * photos_per_folder[group[0].folder]
        for reason, strays in finder.find(group, fills_folder=fills_folder).items():
            by_reason[reason] += [file for file in strays if file.source not in named]
    reasons = {}
    for reason, strays in by_reason.items():
        if strays:
            reasons.update(dict.fromkeys(strays, reason))
            logger.warning(
                "Left out %d images that are %s, such as %s. If they are frames, name them in a run of their own.",
                len(strays),
                reason,
                strays[0].source,
            )
    return reasons


def is_small_for_a_frame(file: MediaFile) -> bool:
    """True if a readable file is smaller than traps' frames usually are."""
    assert file.size is not None
    return max(file.size) < _SMALLEST_USUAL_FRAME


class _StrayFinder:
    """Compares images with what most of a card's frames are like. All its files are readable."""

    def __init__(self, files: Sequence[MediaFile]) -> None:
        # What is made from a frame shares its time, is no larger, and has no shorter name.
        self._original_at: dict[float, MediaFile] = {}
        for file in sorted(files, key=lambda file: (-_area(file), len(file.stem))):
            if file.seconds is not None:
                self._original_at.setdefault(file.seconds, file)
        self._times = sorted(self._original_at)
        self._largest_area = max(_area(file) for file in files)

        frames = list(self._original_at.values()) if len(self._original_at) > 1 else files
        large_frames = [file for file in frames if not is_small_for_a_frame(file)]
        frames = large_frames or frames
        self._usual = _usual_frame(frames)
        of_usual_size = [file for file in frames if file.size == self._usual.size]
        self._is_one_size_usual = len(of_usual_size) >= max(2, _MAJORITY * len(frames))

    def find(self, group: list[MediaFile], *, fills_folder: bool) -> _StraysByReason:
        """Judge the images of one size in one folder, and return those that are no frames."""
        distinct_times = {file.seconds for file in group}
        is_series = fills_folder and len(distinct_times) > max(1, _MAJORITY * len(group))
        derived = self._find_derived(group, is_series=is_series)
        if derived:
            return derived
        if self._are_later_cut_outs(group, is_series=is_series):
            return {_CUT_OUT: group}
        example = group[0]
        if example.size == self._usual.size or is_series:
            return {}
        if is_small_for_a_frame(example) and _is_far_smaller(example, _area(self._usual)):
            return {"far smaller than the frames": group}
        if self._is_one_size_usual:
            return self._find_unrelated(group)
        return {}

    def _find_derived(self, group: list[MediaFile], *, is_series: bool) -> _StraysByReason:
        """Find the copies and cut-outs that have the time of the frame from which they were made."""
        derived = [file for file in group if self._original_of(file)]
        if not derived:
            return {}
        example = derived[0]
        original = self._original_of(example)
        assert original is not None
        is_smaller = _area(example) < _area(original)
        has_other_name = example.stem != original.stem
        is_renamed_elsewhere = has_other_name and example.folder != original.folder
        if (is_smaller or is_renamed_elsewhere) and same_scene(example, original):
            return {"copies of frames": derived}
        is_small_and_renamed = has_other_name and is_small_for_a_frame(example)
        if is_smaller and (is_small_and_renamed or not is_series):
            return {_CUT_OUT: derived}
        return {}

    def _original_of(self, file: MediaFile) -> MediaFile | None:
        """Return the frame from which an image may have been made."""
        if file.seconds is None:
            return None
        original = self._original_at[file.seconds]
        if original is not file and (original.stem in file.stem or _area(file) < _area(original)):
            return original
        return None

    def _are_later_cut_outs(self, group: list[MediaFile], *, is_series: bool) -> bool:
        """True if the images follow far larger frames of another folder by moments, and are no second camera's."""
        example = group[0]
        if not _is_far_smaller(example, self._largest_area):
            return False
        pairs = []
        for file in group:
            if frame := self._larger_frame_before(file):
                pairs.append((file, frame))
        if len(pairs) < _MAJORITY * len(group):
            return False
        could_be_frames = _has_camera_shape(example) or (is_series and not is_small_for_a_frame(example))
        if not could_be_frames:
            return True
        image, frame = pairs[0]
        return is_cut_from(image, frame)

    def _larger_frame_before(self, file: MediaFile) -> MediaFile | None:
        if file.seconds is None:
            return None
        start = bisect_left(self._times, file.seconds - _LONGEST_CUTTING_SECONDS)
        end = bisect_right(self._times, file.seconds)
        for seconds in reversed(self._times[start:end]):
            frame = self._original_at[seconds]
            if frame.folder != file.folder and _is_far_smaller(file, _area(frame)):
                return frame
        return None

    def _find_unrelated(self, group: list[MediaFile]) -> _StraysByReason:
        """Find, among images of an unusual size, those that lack the frames' kind of time or their camera."""
        usual = self._usual
        untimed = []
        of_other_camera = []
        for file in group:
            is_timed = _has_camera_time(file) if _has_camera_time(usual) else file.time is not None
            if not is_timed and usual.time:
                untimed.append(file)
            if is_timed and file.header.camera and file.header.camera != usual.header.camera:
                of_other_camera.append(file)
        return {"of another size than the frames, and without a time": untimed, "from another camera": of_other_camera}


def _usual_frame(frames: Sequence[MediaFile]) -> MediaFile:
    """Return a frame of the commonest size. Small images count by their area, since cut-outs outnumber frames."""
    size_counts = Counter(file.size for file in frames)

    def weight(file: MediaFile) -> int:
        count = size_counts[file.size]
        return count * _area(file) if is_small_for_a_frame(file) else count

    return max(frames, key=lambda file: (weight(file), _area(file)))


def _area(file: MediaFile) -> int:
    assert file.size is not None
    return math.prod(file.size)


def _is_far_smaller(file: MediaFile, area: int) -> bool:
    """True if an image has at most half that area."""
    return 2 * _area(file) <= area


def _has_camera_shape(file: MediaFile) -> bool:
    assert file.size is not None
    short, long = sorted(file.size)
    return any(math.isclose(long, ratio * short, rel_tol=_ASPECT_RATIO_TOLERANCE) for ratio in _CAMERA_ASPECT_RATIOS)


def _has_camera_time(file: MediaFile) -> bool:
    """True if a file has a time that no editor gave it."""
    return file.time is not None and file.header.fallback_time is None
