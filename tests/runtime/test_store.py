"""night.sqlite: what it keeps of a visit, and how it meets readers, copies and damage."""

import io
import random
import re
import shutil
import sqlite3
import subprocess
from collections import Counter

import cv2
import pytest
from PIL import Image

from pstn.runtime import Pipeline, PstnError, read_visits
from pstn.runtime.reports.writing import write_report
from pstn.runtime.store.report_reader import open_reader
from pstn.runtime.store.review_store import open_review
from pstn.runtime.store.selection import Selection
from tests.helpers import call
from tests.runtime.cards import BROWN, GREEN, RED, THREE, ZONE, at, name_at, query, save, save_resting
from tests.runtime.scenes import scene
from tests.runtime.stored import name

FORMS = ("csv", "html", "megadetector")


def kept_frames(db):
    """For each visit, the frames that its crops were cut from, the best first."""
    with open_reader(db) as reader:
        return {visit.id: [crop.frame for crop in reader.crops(visit)] for visit in reader.visits()}


def run_frames(recording, card, frames):
    for number, frame in enumerate(frames):
        save(card / name_at(10 * number), frame)
    return recording.run(card)


@pytest.fixture
def _no_name_is_settled(monkeypatch):
    monkeypatch.setattr("pstn.runtime.stages.is_beyond_doubt", lambda *_: False)


@pytest.mark.usefixtures("_no_name_is_settled")
def test_a_few_different_crops_are_kept_at_no_less_than_the_input_size(recording, card):
    turns = [0, 0, 50, 100, 150, 200]
    small = [
        cv2.resize(scene((*RED[:3], turn), BROWN, seed=seed), None, fx=0.4, fy=0.4) for seed, turn in enumerate(turns)
    ]
    recording.allow("narrow_red")
    run_frames(recording, card, small)
    assert sorted(map(len, kept_frames(recording.db).values())) == [1, 3]
    assert {Image.open(io.BytesIO(jpeg)).size for [jpeg] in query(recording.db, "SELECT jpeg FROM crops")} == {(56, 56)}


@pytest.mark.usefixtures("_no_name_is_settled")
@pytest.mark.parametrize("blurred", [0, 1, 2])
def test_a_blurred_view_is_not_kept_and_does_not_sway_the_name(recording, card, blurred):
    recording.allow("narrow_red", "streaked_green")
    frames = [scene((*RED[:3], 60 * step), GREEN, seed=step) for step in range(3)]
    frames[blurred][70:230, 70:230] = cv2.GaussianBlur(frames[blurred][70:230, 70:230], (0, 0), 5)
    run_frames(recording, card, frames)
    [red] = [visit for visit in recording.visits if visit.label == "narrow_red"]
    assert sorted(kept_frames(recording.db)[red.visit]) == [frame for frame in (1, 2, 3) if frame != blurred + 1]


def test_a_whole_view_replaces_one_cut_by_the_edge(recording, card):
    run_frames(recording, card, [scene(("narrow_red", x, 200, 90), seed=x) for x in (15, 70, 20)])
    assert kept_frames(recording.db) == {1: [2]}


def test_the_best_crop_does_not_show_a_neighbour(recording, card):
    recording.allow("narrow_red", "streaked_green")
    walk = (290, 240, 190, 160)
    run_frames(recording, card, [scene(RED, ("streaked_green", x, 150, 90), seed=x) for x in walk])
    assert len(recording.visits) == 2
    kept = kept_frames(recording.db)
    assert (kept[1], 4 in kept[2]) == ([1], False)
    with open_reader(recording.db) as reader:
        assert all(reader.crops(visit)[0].label == visit.label for visit in reader.visits())


def test_reidentifying_keeps_earlier_names_and_a_persons_name_counts(recording, card, tmp_path):
    recording.run(save_resting(card, [0, 60]))
    before = recording.visits
    name(recording.db, 1, "Aglia tau")
    (tmp_path / "list.txt").write_text("Spotted green")
    again = ("pstn-infer", *recording.flags, "--reidentify", "--species", tmp_path / "list.txt")
    assert "Named 3 visits again" in call(*again).stdout
    assert "already" in call(*again).stdout
    assert [visit.label for visit in recording.visits] == ["Aglia tau", "spotted_green", "spotted_green"]
    assert [visit.uid for visit in recording.visits] == [visit.uid for visit in before]
    with open_review(recording.db) as store:
        assert [one.name for one in store.names_given(1)] == ["Aglia tau", "Spotted green", before[0].taxon]


def test_a_name_by_sql_is_refused_with_the_way_to_give_one(survey, tmp_path):
    with pytest.raises(sqlite3.IntegrityError, match=r"pstn\.runtime\.Review"):
        query(shutil.copy(survey, tmp_path), "UPDATE visits SET label = 'Aglia tau'")


def test_another_model_names_the_visits_and_the_night_goes_on(recording, card, bundle, equivariant_bundle):
    recording.allow("narrow_red", "streaked_green")
    recording.run(save_resting(card, [0], [RED]), "--model", bundle)
    call("pstn-infer", *recording.flags, "--reidentify")
    recording.run(save_resting(card, [60], [RED]))
    [visit] = recording.visits
    assert (visit.label, visit.frames, "equivariant" in visit.model) == ("narrow_red", 2, True)


def test_a_visits_uid_is_its_own_in_any_database(equivariant_bundle, tmp_path):
    for own, (trap, start) in {"a": ("north", 0), "b": ("south", 0), "c": ("north", 60), "d": ("north", 0)}.items():
        with Pipeline(equivariant_bundle, timezone=ZONE, db=tmp_path / own, trap=trap) as pipeline:
            list(pipeline.run(save_resting(tmp_path / f"card {own}", [start])))
    a, b, c, d = ({visit.uid for visit in read_visits(tmp_path / own)} for own in "abcd")
    assert (len(a | b | c), d) == (9, a)


def test_a_running_report_holds_up_no_run(recording, card):
    recording.run(save_resting(card, [0], [RED]))
    with open_reader(recording.db) as survey:
        assert len(recording.run(save_resting(card, [60], [RED, GREEN]))) == 1
        assert len(list(survey.visits())) == 1
    assert len(recording.visits) == 2


def test_a_live_copy_without_its_log_has_the_frames_and_says_that_it_may_lack_some(
    recording, equivariant_bundle, tmp_path
):
    with Pipeline(equivariant_bundle, timezone=ZONE, db=recording.db) as pipeline:
        pipeline.process(scene(*THREE), at(0))
        # Another program copies it: closing the file here would drop this process's locks.
        subprocess.run(["cp", recording.db, tmp_path / "copy.sqlite"], check=True)
        assert "incomplete" not in recording.report("html").read_text().partition("</style>")[2]
    assert "incomplete" not in recording.report("html").read_text().partition("</style>")[2]
    recording.db = tmp_path / "copy.sqlite"
    assert "-wal file is not beside it" in recording.report("html").read_text()
    assert "-wal file is not beside it" in recording.log
    assert len(recording.visits) == 3


def damaged(content, used, chance):
    """Return a file with a few of its `used` bytes changed, a stretch zeroed, or its end cut off."""
    spoilt, start = bytearray(content), chance.randrange(len(content))
    if (kind := chance.randrange(6)) == 0:
        return spoilt[:start]
    if kind == 1:
        spoilt[start : start + 512] = bytes(len(spoilt[start : start + 512]))
    for index in chance.sample(used, chance.choice([1, 1, 3, 10]) * (kind > 1)):
        spoilt[index] ^= 1 << chance.randrange(8)
    return spoilt


@pytest.mark.parametrize("forms", [FORMS, ("matrix", "megadetector")], ids=["with crops", "without"])
def test_damaged_bytes_give_the_right_report_or_name_the_damage(survey, tmp_path, forms):
    def report(db):
        for form in forms:
            write_report([db], form, tmp_path / form, None, Selection(), "visits", skip_damaged=False)
        return [(tmp_path / form).read_bytes() for form in forms]

    right, content, chance, outcomes = report(survey), survey.read_bytes(), random.Random(0), Counter()
    used = [index for index, byte in enumerate(content) if byte]
    for number in range(120):
        (db := tmp_path / f"{number}.sqlite").write_bytes(damaged(content, used, chance))
        try:
            outcomes["right" if report(db) == right else f"wrong report of {number}"] += 1
        except PstnError as error:
            outcomes["named" if re.search("is damaged|is not a|format \\d|is empty", str(error)) else str(error)] += 1
    assert set(outcomes) == {"right", "named"}


@pytest.mark.parametrize(
    ("sound", "flipped", "named"),
    [
        (b"traps (\n    id INTEGER PRIMARY KEY", b"traps (\n    id INTEGER PRIMIRY KEY", "traps"),
        (b"traps (\n    id INTEGER", b"traps (\n    id INTEGEP", "traps"),
        (b"JOIN frame_facts ON id = frame", b"JOIN frame_facts ON id < frame", "placed_frames"),
    ],
)
def test_one_flipped_bit_in_a_key_or_a_view_is_named(recording, card, sound, flipped, named):
    recording.run(save_resting(card, [0, 60]))
    content = recording.db.read_bytes()
    assert sound in content
    recording.db.write_bytes(content.replace(sound, flipped))
    recording.report("matrix", status=1)
    assert re.search(f"is damaged: .*{named}", recording.log)


def test_a_report_without_pictures_does_not_read_them(recording, card):
    recording.run(save_resting(card, [0, 60]))
    right = recording.report("matrix").read_bytes()
    query(recording.db, "UPDATE crops SET jpeg = x'00'")
    assert recording.report("matrix").read_bytes() == right
    recording.report("html", status=1)
    assert "the row of crops" in recording.log


def test_the_sound_part_of_a_damaged_database_can_be_reported(recording, card):
    recording.run(save_resting(card, [0, 60]))
    content = recording.db.read_bytes()
    recording.db.write_bytes(content.replace(b"2025-07-01T22:01:00", b"2025-07-01T23:01:00"))
    recording.report("csv", status=1)
    assert re.search("the row of frame_facts with key .* is not as it was written", recording.log)
    assert len(recording.report("csv", "--skip-damaged").read_text().splitlines()) == 4
    assert "Damaged rows are left out (1 of frame_facts)" in recording.log


def test_text_that_is_no_longer_utf8_is_named_by_its_row(recording, card):
    recording.run(save_resting(card, [0, 60]))
    query(recording.db, "UPDATE frame_facts SET source = CAST(x'ff' AS TEXT) WHERE id = 2")
    recording.report("csv", status=1)
    assert re.search("the row of frame_facts with key .* is not as it was written.*--skip-damaged", recording.log)


@pytest.mark.parametrize(("table", "column"), [("readings", "checksum"), ("detection_facts", "size")])
def test_a_lost_column_is_named_by_a_run_and_by_a_report(recording, card, table, column):
    recording.run(save_resting(card, [0]))
    query(recording.db, f"ALTER TABLE {table} RENAME COLUMN {column} TO garbled")
    for attempt in (lambda: recording.run(card, status=1), lambda: recording.report("csv", status=1)):
        attempt()
        assert f"is damaged: its table {table} lacks the column {column}" in recording.log


def test_a_trap_may_be_renamed_by_sql(recording, card):
    recording.run(save_resting(card, [0]))
    query(recording.db, "UPDATE traps SET name = 'heath'")
    recording.run(save_resting(card, [60]))
    assert recording.visits_by_trap == {"heath": 3}


def test_damaged_progress_is_made_again(recording, card):
    recording.run(save_resting(card, [0, 60]))
    query(recording.db, "UPDATE progress SET checksum = checksum + 1")
    recording.run(save_resting(card, [120]))
    assert "Check the disk" in recording.log
    assert [visit.frames for visit in recording.visits] == [3, 3, 3]


def test_skipping_is_not_advised_for_damage_that_it_cannot_skip(recording, card):
    recording.run(save_resting(card, [0]))
    query(recording.db, "UPDATE models SET json = replace(json, 'red', 'rad')")
    recording.report("csv", "--skip-damaged", status=1)
    assert "is damaged" in recording.log
    assert "--skip-damaged" not in recording.log
