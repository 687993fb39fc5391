"""How long a trap was watching in each night."""

import csv

import pytest

from pstn.runtime import Pipeline
from pstn.runtime.reports.measuring_effort import read_efforts
from pstn.runtime.store.report_reader import open_reader
from tests.helpers import ROOT
from tests.runtime.bare_sheets import bare_sheet
from tests.runtime.cards import RED, ZONE, at, name_at, save, save_resting
from tests.runtime.scenes import scene
from tests.runtime.seasons import DRAWN_NAMES

DAY, HOUR = 86400, 3600


def nights(db):
    """By day of the month: the seconds watched, and what interrupted that for how long."""
    with open_reader(db) as reader:
        return {
            effort.night and effort.night.day: (
                round(effort.watched_seconds),
                [(period.state, round(period.seconds)) for period in effort.interruptions()],
            )
            for effort in read_efforts(reader)
        }


@pytest.fixture
def watch(tmp_path):
    def watched(times):
        with Pipeline(None, timezone=ZONE, db=tmp_path / "night.sqlite") as pipeline:
            for seconds in times:
                pipeline.process(bare_sheet(seconds), at(seconds))
        return nights(tmp_path / "night.sqlite")

    return watched


@pytest.mark.parametrize("frames_before", [1, 2, 5, 9])
def test_a_gap_is_not_watched_wherever_it_lies(watch, frames_before):
    times = [10 * step + (HOUR - 10) * (step >= frames_before) for step in range(10)]
    assert watch(times) == {1: (80, [("gap", HOUR)])}


def test_sparse_frames_are_no_gaps(watch):
    assert watch(range(0, 3 * HOUR + 1, 1800)) == {1: (3 * HOUR, [])}


def test_a_night_that_began_late_or_ended_early_lacks_those_hours(watch):
    hours = {1: (0, 6), 2: (0, 1), 3: (0, 6), 4: (4, 6), 5: (0, 6)}
    times = [(day - 1) * DAY + s for day, (a, b) in hours.items() for s in range(a * HOUR, b * HOUR + 1, 1800)]
    whole = (6 * HOUR, [])
    assert watch(times) == {
        **dict.fromkeys(hours, whole),
        2: (HOUR, [("early_end", 5 * HOUR)]),
        4: (2 * HOUR, [("late_start", 4 * HOUR)]),
    }


def test_watching_over_noon_is_shared_between_the_nights(watch):
    found = watch(range(13 * HOUR + 900, 15 * HOUR, 1800))
    assert {day: watched for day, (watched, _) in found.items()} == {1: 2700, 2: 2700}


def test_unreadable_files_belong_to_their_night(recording, card):
    for day in range(2):
        for number in range(3):
            save(card / f"IMG_{day}{number}0.JPG", bare_sheet(3 * day + number), at(day * DAY + 60 * number))
    (card / "IMG_115.JPG").write_bytes(b"garbled")
    (card / name_at(DAY + 30)).write_bytes(b"")
    recording.run(card, status=1)
    assert nights(recording.db) == {1: (120, []), 2: (90, [("unreadable", 0), ("unreadable", 30)])}


def test_hours_of_unreadable_files_are_not_watched(recording, card):
    save_resting(card, [0, 600, 3600], [RED])
    for seconds in (1200, 1800, 2400):
        (card / name_at(seconds)).write_bytes(b"")
    (card / name_at(3000)).symlink_to("nowhere")
    recording.run(card, status=1)
    assert nights(recording.db) == {1: (1200, [("unreadable", 600)] * 4)}


def test_pauses_between_bursts_are_no_gaps(watch):
    assert watch(900 * burst + 2 * step for burst in range(5) for step in range(8)) == {1: (3614, [])}


def test_a_few_scattered_frames_do_not_make_a_watched_night(watch):
    found = watch([*range(0, 601, 10), DAY, DAY + 1800, DAY + 3600])
    assert (found[1][0], found[2][0]) == (600, 0)


def test_a_live_clock_that_steps_back_loses_no_effort(watch):
    assert watch([*range(0, 601, 60), *range(120, 721, 60)])[1][0] == 1200


def test_every_report_gives_the_same_effort(recording, card):
    save_resting(card, [0, *range(HOUR, HOUR + 1801, 300)], [RED])
    save(card / name_at(HOUR + 600), scene(RED) // 10)
    recording.run(card)
    assert nights(recording.db) == {1: (1500, [("gap", HOUR), ("dark", 300)])}
    assert {visit.watched_seconds for visit in recording.visits} == {1500}
    assert '<dd id="watched">25 min<' in recording.report("html").read_text()
    package = recording.report("camtrap-dp", "--deployment", ROOT / "examples" / "deployment.toml", *DRAWN_NAMES)
    [deployment] = csv.DictReader((package / "deployments.csv").read_text().splitlines())
    assert "hoursWatched:0.417" in deployment["deploymentTags"]
