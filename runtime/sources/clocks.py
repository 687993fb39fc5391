"""Chooses among the times that a file states, and puts the chosen one into the trap's zone."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from pstn.runtime.sources import health
from pstn.runtime.sources.media import MediaFile

logger = logging.getLogger(__name__)

_AGREEMENT_SECONDS = 60
"""Two times that are no further apart than this agree."""
_HALF_HOUR_SECONDS = 1800
_MOST_HALF_HOURS = 50
"""No two time zones are further apart. All larger disagreements share one warning."""


@dataclass(frozen=True)
class Stamp:
    """A time as the camera wrote it, and where in the file or its name it was found."""

    time: datetime
    source: str
    """The record's `time_source`."""
    reason: str
    """The same in words, for --dry-run."""


class TimeResolver:
    """Gives each file the best of the times that it states, in the trap's zone.

    Pass a folder's files in the order of their names, which tells apart the two passes of the hour that autumn repeats.
    """

    def __init__(self, zone: ZoneInfo, time_from: str = "exif", video_clock: str = "auto") -> None:
        self.zone = zone
        self.video_clock = video_clock
        self._time_from = time_from
        self._previous_seconds: float | None = None
        self._warned_of: set[str] = set()

    def stamps(self, file: MediaFile) -> list[Stamp]:
        """List the times that a file states, with the preferred one first."""
        header = file.header
        stamps = []
        if header.name_time:
            stamps.append(Stamp(header.name_time, source="filename", reason="the time in the name"))
        if header.fallback_time:
            stamps.append(Stamp(header.fallback_time, source="exif", reason=f"EXIF's {header.fallback_tag}"))
        if header.inner_time is None:
            return stamps
        if file.is_video:
            # A video's name comes first, since converting a video resets the time inside it.
            stamps.append(self._video_stamp(header.inner_time))
            return stamps
        exif = Stamp(header.inner_time, source="exif", reason="EXIF's DateTimeOriginal")
        if self._time_from == "filename" or health.is_unset_clock(exif.time):
            stamps.append(exif)
        else:
            stamps.insert(0, exif)
        return stamps

    def set_stated_time(self, file: MediaFile) -> None:
        """Give a file the time that it states itself, and warn if it also states another."""
        stamps = self.stamps(file)
        if not stamps:
            return
        chosen = stamps[0]
        other = stamps[-1]
        time = self._in_zone(chosen.time, file)
        other_time = self._in_zone(other.time, file)
        seconds_apart = abs(time.timestamp() - other_time.timestamp())
        reason = chosen.reason
        if seconds_apart > _AGREEMENT_SECONDS:
            reason = f"{chosen.reason}, though {other.reason} disagrees"
            half_hours = min(round(seconds_apart / _HALF_HOUR_SECONDS), _MOST_HALF_HOURS)
            self.warn_once(
                f"{half_hours} half hours apart",
                f"{file.source}: its {chosen.source} says {time:%F %T} and its {other.source} {other_time:%F %T}. "
                f"Using the {chosen.source}, here and for files like it. Check the camera's clock and --timezone, or "
                "see --time-from (time_from in season.toml). Add --correct for files that are stored.",
            )
        file.set_time(time, chosen.source, reason)
        self._previous_seconds = time.timestamp()

    def warn_once(self, topic: str, message: str) -> None:
        """Log a warning, unless there has been one on that topic."""
        if topic not in self._warned_of:
            self._warned_of.add(topic)
            logger.warning("%s", message)

    def _video_stamp(self, created: datetime) -> Stamp:
        if self.video_clock == "local":
            local = created.replace(tzinfo=None)
            return Stamp(local, source="video", reason="the video's creation time, as local time")
        return Stamp(created, source="video", reason="the video's creation time, as UTC")

    def _in_zone(self, written: datetime, file: MediaFile) -> datetime:
        """Put a written time into the trap's zone. In the hour that autumn repeats, the previous file decides."""
        if written.tzinfo:
            return written.astimezone(self.zone)
        first_pass = written.replace(tzinfo=self.zone, fold=0).timestamp()
        second_pass = written.replace(tzinfo=self.zone, fold=1).timestamp()
        seconds = first_pass
        if first_pass < second_pass:
            self.warn_once(
                f"repeated hour of {written:%F}",
                f"{file.source}: clocks went back, so {written:%F %H:%M} came twice. "
                "The names' order says which it is.",
            )
            if self._previous_seconds is not None:
                earliest = self._previous_seconds - _AGREEMENT_SECONDS
                if first_pass < earliest <= second_pass:
                    seconds = second_pass
        return datetime.fromtimestamp(seconds, self.zone)
