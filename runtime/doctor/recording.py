"""Checks whether a node is recording, by the heartbeat in its database."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone, tzinfo
from pathlib import Path

from pstn.runtime.doctor.finding import Finding
from pstn.runtime.errors import PstnError
from pstn.runtime.reports.fleet import LEAST_FREE_GB
from pstn.runtime.sources import health, node_clock
from pstn.runtime.store.database import has_writer
from pstn.runtime.store.heartbeat import Heartbeat, read_heartbeat

_STALE_SECONDS = 60
_HUNG_SECONDS = 120
_STARTING_SECONDS = 1800
"""The longest that a run may take to store its first frame, since it may have to build an engine."""
_RESTART = "Start it again, and read its log: `journalctl -u pstn` under systemd."


@dataclass(frozen=True)
class RecordingStatus:
    """What `pstn-doctor --db` says of one node."""

    findings: list[Finding]
    cause: str | None
    """Why it is not recording. None if it is."""
    heartbeat: Heartbeat | None


def examine_recording(path: Path) -> RecordingStatus:
    beat = None
    try:
        beat = read_heartbeat(path)
        cause = why_not_recording(beat, path) if beat else f"{path} has no heartbeat. Start pstn-infer --db with it."
    except PstnError as error:
        cause = str(error)
    findings = []
    if cause:
        findings.append(Finding("Recording", "fault", f"Not recording. {cause}"))
    else:
        findings.append(Finding("Recording", "ok", "yes"))
    if beat:
        findings += _heartbeat_details(beat, path)
    return RecordingStatus(findings=findings, cause=cause, heartbeat=beat)


def why_not_recording(beat: Heartbeat, path: Path, zone: tzinfo | None = None) -> str | None:
    """Return the cause and remedy, or None if the run is recording. Times are in `zone`, or else in this machine's."""
    age = (datetime.now(timezone.utc) - beat.time).total_seconds()
    if beat.ended:
        how = "failed" if beat.failure else "stopped"
        return f"The run {how} at {_format_time(beat.ended, zone)}. {beat.failure or _RESTART}"
    if has_writer(path) is False:
        return f"The run was killed, or lost power, after {_format_time(beat.time, zone)}. {_RESTART}"
    if abs(age) > _STALE_SECONDS:
        last = _format_time(beat.time, zone)
        return f"The last heartbeat was at {last}. The run hangs, or cannot write to its disk. {_RESTART}"
    if beat.camera and beat.error:
        return beat.error
    if not beat.frames:
        is_stuck = beat.seconds_without_frame > _STARTING_SECONDS
        remedy = _RESTART if is_stuck else "A first engine takes minutes to build; ask again later."
        return f"The run began at {_format_time(beat.started, zone)}, and has stored no frame yet. {remedy}"
    if beat.busy_seconds > _HUNG_SECONDS:
        return f"One frame has taken {beat.busy_seconds:.0f} s, so the engine hangs. {_RESTART}"
    if beat.seconds_without_frame > 2 * beat.interval + _HUNG_SECONDS:
        return f"No frame has come for {beat.seconds_without_frame:.0f} s. Check the camera."
    return None


def _heartbeat_details(beat: Heartbeat, path: Path) -> Iterator[Finding]:
    if beat.last_frame:
        rate = f", {beat.frames_per_minute:g} a minute" if beat.frames_per_minute else ""
        taken = _format_time(beat.last_frame)
        yield Finding("Frames", "ok", f"{beat.frames} in this run{rate}, the last taken at {taken}")
    if beat.backend:
        yield Finding("Model", "ok", f"{beat.model} on {beat.backend} in {beat.precision}")
    if health.CLOCK in beat.health:
        yield Finding("Clock", "fault", f"The last frame's time is in doubt. {node_clock.REMEDY}")
    # Daylight and a lamp on a timer give these too, so they are no fault.
    if flags := [flag for flag in beat.health if flag != health.CLOCK]:
        yield Finding("Health", "note", f"The last frame is {', '.join(flags)}. Check the lamp and the camera.")
    free_gb = shutil.disk_usage(path).free / 1e9
    if free_gb < LEAST_FREE_GB:
        yield Finding("Disk", "fault", f"Only {free_gb:.2f} GB are free, and recording ends at none. Free some space.")
    else:
        yield Finding("Disk", "ok", f"{free_gb:.1f} GB free")
    if beat.lost_lines:
        yield Finding("Output", "note", f"{beat.lost_lines} records were stored but not printed. Check their reader.")
    if beat.frames_not_kept:
        yield Finding("Kept frames", "note", f"{beat.frames_not_kept} were not kept. The run's log says why.")


def _format_time(time: datetime, zone: tzinfo | None = None) -> str:
    return f"{time.astimezone(zone):%F %T %Z}"
