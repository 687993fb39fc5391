"""Describes an import plan in text, for `pstn-infer --dry-run`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date

from pstn.runtime.io.files import printable
from pstn.runtime.sources.duplicates import is_retimed
from pstn.runtime.sources.media import MediaFile
from pstn.runtime.sources.plan import ImportPlan
from pstn.runtime.sources.timestamps import later, night_of


def describe_plan(plan: ImportPlan) -> str:
    """List each trap with its nights, then what cannot be read and what is left out, all with their reasons."""
    by_trap = defaultdict(list)
    for file in plan.files:
        if file.trap:
            by_trap[file.trap].append(file)
    lines = []
    for trap, files in sorted(by_trap.items()):
        lines.append(f"Trap {trap}: {plan.trap_reasons[trap]}")
        lines += _night_lines(files)
    lines += _section("Unreadable", unreadable_inputs(plan))
    lines += _section("Left out", plan.left_out)
    return printable("".join(f"{line}\n" for line in lines))


def unreadable_inputs(plan: ImportPlan) -> list[tuple[str, str]]:
    """List the folders and files that the headers already show to be unreadable, each with its error."""
    folders = [(failure.source, failure.error or "") for failure in plan.failures]
    files = [(file.source, file.header.error) for file in plan.files if file.header.error]
    return folders + files


def _night_lines(files: Sequence[MediaFile]) -> Iterator[str]:
    by_night = defaultdict(list)
    for file in sorted(files, key=lambda file: file.seconds or 0):
        time = file.time or file.near
        by_night[night_of(time) if time else None].append(file)
    for night in sorted(by_night, key=lambda night: night or date.max):
        night_files = by_night[night]
        heading = f"Night of {night}" if night else "No night"
        yield f"  {heading}: {_count_files(night_files)}{_time_range(night_files)}{_already_stored(night_files)}"
        by_folder_and_reason = defaultdict(list)
        for file in night_files:
            by_folder_and_reason[file.path.parent, file.time_reason].append(file)
        for group in by_folder_and_reason.values():
            yield f"    {_count_files(group)} from {group[0].source}: {group[0].time_reason}"


def _count_files(files: Sequence[MediaFile]) -> str:
    return "1 file" if len(files) == 1 else f"{len(files)} files"


def _time_range(files: Sequence[MediaFile]) -> str:
    starts = []
    ends = []
    for file in files:
        if file.time:
            duration = file.video.seconds if file.video else 0
            starts.append(file.time)
            ends.append(later(file.time, duration))
    if not starts:
        return ""
    end = max(ends, key=lambda time: time.timestamp())
    return f", {starts[0]:%T} to {end:%T}"


def _already_stored(files: Sequence[MediaFile]) -> str:
    stored = [file for file in files if file.stored and file.stored_frames]
    if not stored:
        return ""
    text = f", {len(stored)} already stored"
    if retimed := sum(map(is_retimed, stored)):
        text += f", {retimed} of them at another time, which --correct would replace"
    return text


def _section(heading: str, entries: Sequence[tuple[str, str]]) -> list[str]:
    if not entries:
        return []
    return [f"{heading}: {len(entries)}"] + [f"  {source}: {reason}" for source, reason in entries]
