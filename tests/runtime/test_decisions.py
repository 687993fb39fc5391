"""A person's name stays on the insect that they were shown, whatever happens to its visit afterwards."""

import shutil
import stat
import subprocess
import sys
from datetime import timezone
from pathlib import Path

import cv2
import numpy as np
import pytest

from pstn.runtime import Pipeline, PstnError, Review, read_visits
from tests.helpers import call
from tests.runtime.cards import BROWN, GREEN, RED, THREE, ZONE, Recording, at, name_at, query, save, save_resting
from tests.runtime.reviewers import reviewing, reviewing_by_command
from tests.runtime.scenes import scene
from tests.runtime.seasons import describe, use_inline_workers
from tests.runtime.stored import audit, by_uid, join, name, split, undo

DAY = 86400
BRINGING_IN = [("pstn-review", "{db}", "--import", "{copy}"), ("pstn-season", "--db", "{db}", "--merge", "{copy}")]


def import_copy(command, db, copy):
    return call(*(word.format(db=db, copy=copy) for word in command))


def copy_of(db, *flags):
    call("pstn-review", db, "--copy-to", copy := db.with_name("expert.sqlite"), *flags)
    return copy


def show(recording, card, seconds, species, turn, *, blur=0.0):
    """Run a frame with one of two look-alikes, in one place.

    One class is allowed, so that the best crop is the sharpest, whatever the tiny model would call each.
    """
    if "--species" not in recording.flags:
        recording.allow("banded_brown")
    frame = scene((species, 150, 150, turn), BROWN, seed=seconds)
    if blur:
        frame[70:230, 70:230] = cv2.GaussianBlur(frame[70:230, 70:230], (0, 0), blur)
    save(card / name_at(seconds), frame)
    recording.run(card)


def at_the_place(db):
    """Give the first second, the frames and the verified name of each visit in that place, in the order of time."""
    own = {visit for [visit] in query(db, "SELECT visit FROM detections WHERE x < 0.3")}
    found = [visit for visit in read_visits(db) if visit.visit in own]
    return sorted((visit.first_seen.second, visit.frames, visit.taxon if visit.verified else None) for visit in found)


def best_frame(db, visit=1):
    return query(db, f"SELECT crop_frame FROM visits WHERE id = {visit}")[0][0]


@pytest.mark.parametrize("command", BRINGING_IN)
def test_an_experts_names_for_both_parts_stay_on_their_insects_when_the_second_gets_the_best_crop(
    recording, card, command
):
    for seconds, species in ((0, "banded_brown"), (10, "banded_brown"), (20, "spotted_brown")):
        show(recording, card, seconds, species, 30, blur=1.6)
    copy = copy_of(recording.db)
    split(copy, 1, at(20), "Eva")
    name(copy, 1, "Aglia tau", "Eva")
    name(copy, 3, "Noctua comes", "Eva")
    assert best_frame(recording.db) < 3
    show(recording, card, 30, "spotted_brown", 90)
    assert best_frame(recording.db) == 4
    import_copy(command, recording.db, copy)
    assert at_the_place(recording.db) == [(0, 2, "Aglia tau"), (20, 2, "Noctua comes")]


def test_a_confirmed_visit_that_late_frames_show_to_be_two_keeps_its_name_on_the_part_that_was_seen(recording, card):
    recording.run(save_resting(card / "a", [0, 901, 961, 1021], [RED]), "--trap", "heath")
    assert (len(recording.visits), best_frame(recording.db)) == (1, 1)
    name(recording.db, 1, "Aglia tau")
    recording.run(save_resting(card / "b", range(60, 900, 60), []), "--trap", "heath")
    assert at_the_place(recording.db) == [(0, 1, "Aglia tau"), (1, 3, None)]


def test_a_name_does_not_pass_to_a_look_alike_that_continued_the_visit(recording, card):
    show(recording, card, 0, "banded_brown", 30, blur=1.6)
    name(recording.db, 1, "Aglia tau")
    for seconds in (10, 20):
        show(recording, card, seconds, "spotted_brown", 9 * seconds)
    assert (at_the_place(recording.db), best_frame(recording.db)) == ([(0, 3, "Aglia tau")], 1)
    split(recording.db, 1, at(10))
    assert at_the_place(recording.db) == [(0, 1, "Aglia tau"), (10, 2, None)]


def test_a_name_goes_to_the_crop_that_the_page_showed_though_a_better_one_has_come(recording, card):
    show(recording, card, 0, "banded_brown", 30, blur=1.6)
    with reviewing(recording.db) as server:
        shown = server.tiles()[1]["shown"]
        show(recording, card, 10, "spotted_brown", 90)
        assert best_frame(recording.db) == 2
        server.decide("name", name="Aglia tau", insist=True, visits=[shown])
    split(recording.db, 1, at(10))
    assert at_the_place(recording.db) == [(0, 1, "Aglia tau"), (10, 1, None)]


def test_the_same_split_on_both_sides_holds_up_none_of_49_names(recording, card):
    recording.run(save_resting(card, [10, *range(0, 16 * DAY, DAY)]))
    copy = copy_of(recording.db)
    split(recording.db, 1, at(10))
    split(copy, 1, at(10), "Eva")
    name(copy, range(1, 50), "Aglia tau", "Eva")
    assert "Brought in 2 decisions" in call("pstn-review", recording.db, "--import", copy).stdout
    assert [visit.taxon for visit in recording.visits] == ["Aglia tau"] * 49


@pytest.mark.parametrize("command", BRINGING_IN)
def test_people_who_disagree_are_listed_until_someone_who_knows_of_it_decides(recording, card, command):
    recording.run(save_resting(card, [0]))
    copy = copy_of(recording.db)
    name(recording.db, [1, 2], "Aglia tau")
    name(copy, 2, "Aglia tau", "Eva")
    name(copy, [1, 3], "Noctua comes", "Eva")
    lines = [line for line in import_copy(command, recording.db, copy).stdout.splitlines() if line.startswith("Visit")]
    assert [line.partition(" The later")[0] for line in lines] == [
        "Visit 1: Anna says Aglia tau, and Eva says Noctua comes."
    ]
    if command != BRINGING_IN[0]:  # Both commands have stored the same, so the page need not show it twice.
        return
    with reviewing(recording.db) as server:
        assert list(server.tiles(show="disputed")) == [1]
        assert [one["by"] for one in server.get("visits/1")["names_given"] if one["by_person"]] == ["Eva", "Anna"]
        server.name("Aglia tau", 1)
        assert server.tiles(show="disputed") == {}
        server.decide("undo")
        assert list(server.tiles(show="disputed")) == [1]


def test_the_later_of_a_join_and_a_split_holds(recording, card):
    recording.run(save_resting(card, [0, 10, 20, 30], [RED, GREEN]))
    join(recording.db, 1, 2)
    split(recording.db, 1, at(20))
    assert [(visit.first_seen.second, visit.frames) for visit in recording.visits] == [(0, 2), (20, 2)]
    join(recording.db, 1, 3)
    assert [visit.frames for visit in recording.visits] == [4]
    for _ in range(3):
        undo(recording.db)
    assert [(visit.visit, visit.frames) for visit in recording.visits] == [(1, 4), (2, 4)]


def test_a_split_between_two_whole_tracks_holds_against_their_earlier_join(recording, card):
    save_resting(card, [0, 10], [RED])
    recording.run(save_resting(card, [20, 30], [GREEN]))
    join(recording.db, 1, 2)
    assert [visit.frames for visit in recording.visits] == [4]
    split(recording.db, 1, at(20))
    assert [(visit.first_seen.second, visit.frames) for visit in recording.visits] == [(0, 2), (20, 2)]


def test_the_file_alone_holds_every_saved_decision(recording, card, tmp_path):
    recording.run(save_resting(card, [0]))
    copy = copy_of(recording.db)
    with reviewing_by_command(copy) as server:
        server.name("Aglia tau", 1, person="Eva")
        sent = shutil.copy(copy, tmp_path / "sent.sqlite")
        server.name("Aglia tau", 2, person="Eva")
        server.process.kill()
        server.process.wait()
    assert "Brought in 1 decisions" in call("pstn-review", recording.db, "--import", sent).stdout
    sent = shutil.copy(copy, tmp_path / "after.sqlite")
    assert "Brought in 1 decisions. 1 were" in call("pstn-review", recording.db, "--import", sent).stdout


def test_reidentifying_keeps_each_traps_species_list_unless_another_is_given(equivariant_bundle, bundle, tmp_path):
    db = tmp_path / "night.sqlite"
    for trap, species in {"heath": "narrow_red", "wood": "spotted_green"}.items():
        with Pipeline(bundle, db=db, timezone=ZONE, trap=trap, species=[species]) as pipeline:
            pipeline.process(scene(*THREE), at(0))
    again = ("pstn-infer", "--db", db, "--reidentify", "--model", equivariant_bundle)
    assert "Named 6 visits again" in call(*again).stdout
    named = {(visit.trap, visit.candidate_1, "equivariant" in visit.model) for visit in read_visits(db)}
    assert named == {("heath", "narrow_red", True), ("wood", "spotted_green", True)}
    (tmp_path / "list.txt").write_text("banded_brown")
    call(*again, "--species", tmp_path / "list.txt")
    assert {visit.candidate_1 for visit in read_visits(db)} == {"banded_brown"}


def test_two_visits_of_an_audit_that_are_joined_count_once(recording, card):
    recording.allow("narrow_red")
    recording.run(save_resting(card, [0]))
    audit(recording.db)
    name(recording.db, [1, 2, 3], "narrow_red")
    join(recording.db, 1, 2)
    assert [visit.audit_checked for visit in recording.visits] == [2, 2]


def test_a_closed_database_on_a_full_disk_is_reported_and_copied(recording, card, tmp_path):
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*own_mounts, "true"], capture_output=True).returncode:
        pytest.skip("this user may not mount a small disk")
    recording.run(save_resting(card, [0]))
    (tmp_path / "disk").mkdir()
    script = """set -e; mount -t tmpfs -o size=1m none disk; cp night.sqlite disk
        if cat /dev/zero > disk/filler; then exit 9; fi
        "$0/pstn-report" disk/night.sqlite --out visits.csv; "$0/pstn-review" disk/night.sqlite --copy-to copy.sqlite"""
    subprocess.run([*own_mounts, "sh", "-c", script, Path(sys.executable).parent], cwd=tmp_path, check=True)
    assert (tmp_path / "visits.csv").read_bytes() == recording.report("csv").read_bytes()
    assert by_uid(tmp_path / "copy.sqlite") == by_uid(recording.db)


@pytest.mark.parametrize("mode", [0o600, 0o640])
def test_a_copy_has_no_positions_unless_asked_and_its_sources_permissions(
    equivariant_bundle, tmp_path, monkeypatch, mode
):
    use_inline_workers(monkeypatch)
    save_resting(tmp_path / "cards" / "heath", [0])
    call("pstn-season", describe(tmp_path, "heath"), "--db", db := tmp_path / "s.sqlite", "--model", equivariant_bundle)
    db.chmod(mode)
    latitude = np.array(56.123, ">f8").tobytes()
    copy = copy_of(db)
    assert (latitude in db.read_bytes(), latitude in copy.read_bytes()) == (True, False)
    assert stat.S_IMODE(copy.stat().st_mode) == mode
    copy.unlink()
    assert latitude in copy_of(db, "--with-positions").read_bytes()
    call("pstn-review", db, "--copy-to", parcel := tmp_path / "parcel", "--since", "2025-07-01")
    call("pstn-season", "--db", tmp_path / "other.sqlite", "--merge", parcel)
    assert query(tmp_path / "other.sqlite", "SELECT count() FROM positions") == [(0,)]
    assert stat.S_IMODE(parcel.stat().st_mode) == mode


def test_review_from_python(recording, card):
    recording.run(save_resting(card, [0, 10, 20]))
    with Review(recording.db, person="A. Recorder") as review:
        review.name(np.array([1, 2]), "noctua PRONUBA")
        review.join([1, 2])
        review.split(3, at=recording.visits[1].last_seen.astimezone(timezone.utc))
        assert [(visit.visit, visit.frames) for visit in recording.visits] == [(1, 3), (3, 2), (4, 1)]
        review.undo()
        for wrong, remedy in (
            (lambda: review.name([2], "Aglia tau"), "no visit 2"),
            (lambda: review.join("13"), "numbers"),
        ):
            with pytest.raises(PstnError, match=remedy):
                wrong()
        with pytest.raises(PstnError, match="after its first"):
            review.split(3, at=at(0))
    assert [(visit.frames, visit.model) for visit in recording.visits if visit.verified] == [(3, "A. Recorder")]
    with pytest.raises(PstnError, match="closed"):
        review.undo()


def test_an_import_of_late_frames_beside_a_camera_gives_the_visits_of_one_run(equivariant_bundle, tmp_path):
    node = tmp_path / "node.sqlite"
    with Pipeline(equivariant_bundle, db=node, timezone=ZONE, trap="heath") as pipeline:
        pipeline.process(scene(RED, seed=0), at(0))
        other = Recording(equivariant_bundle, copy_of(node))
        pipeline.process(scene(RED, seed=900), at(900))
        other.run(save_resting(tmp_path / "card", range(60, 900, 120), []), "--trap", "heath")
        call("pstn-review", node, "--import", other.db)
        assert [found.visit for found in pipeline.process(scene(RED, seed=910), at(910)).detections] == [2]
        assert [found.visit for found in pipeline.process(scene(RED, seed=920), at(920)).detections] == [2]
    assert [visit.frames for visit in read_visits(node)] == [1, 3]
