"""Nodes' databases and parcels are merged into a season's any number of times, with what people decided anywhere."""

import lzma
import sqlite3
from contextlib import closing

import pytest

from pstn.runtime import Pipeline, Review, read_visits
from pstn.runtime.store import merging, parcels
from pstn.runtime.store.copies import write_copy
from tests.helpers import ROOT, call
from tests.runtime.cards import OTHERS, RED, THREE, ZONE, at, name_at, query, save, save_resting
from tests.runtime.scenes import scene, write_video
from tests.runtime.seasons import table
from tests.runtime.stored import by_uid, contents, delete_derived, join, name, split, undo

DAY = 86400
TIMES = "SELECT time FROM frames ORDER BY seconds"


@pytest.fixture
def record(equivariant_bundle, tmp_path):
    def recorded(times, db="node", moths=THREE, trap="heath"):
        with Pipeline(equivariant_bundle, db=(path := tmp_path / f"{db}.sqlite"), timezone=ZONE, trap=trap) as pipeline:
            for seconds in times:
                pipeline.process(scene(*moths, seed=seconds), at(seconds))
        return path

    return recorded


@pytest.fixture
def merge(tmp_path):
    def merged(*databases, status=0, into="season"):
        flags = [word for database in databases for word in ("--merge", database)]
        result = call("pstn-season", "--db", tmp_path / f"{into}.sqlite", *flags, status=status)
        merged.log, merged.out = result.stderr, result.stdout
        return tmp_path / f"{into}.sqlite"

    return merged


def frames_of_visits(db):
    return [visit.frames for visit in read_visits(db)]


def test_a_growing_database_is_merged_again_and_again(record, merge, tmp_path):
    write_copy(record([0, 10]), tmp_path / "early.sqlite")
    merge(tmp_path / "early.sqlite")
    node = record([20, 30], moths=THREE + OTHERS)
    name(node, 1, "Aglia tau")
    season = merge(node)
    assert by_uid(season) == by_uid(node)
    before = contents(season)
    assert contents(merge(node, tmp_path / "early.sqlite", node)) == before
    assert frames_of_visits(season) == [4, 4, 4, 2, 2]


def test_a_merge_that_adds_nothing_derives_and_checks_nothing(record, merge, monkeypatch):
    node = record([0, 10, DAY, DAY + 10])
    join(node, 1, 2)
    join(node, 4, 5)
    merge(node)
    for costly in ("derive", "check_structure", "apply_decision"):
        monkeypatch.setattr(merging, costly, None)
    merge(node)
    assert "added 0 frames and 0 visits" in merge.out


def test_names_given_on_both_sides_are_kept_and_an_undoing_follows(record, merge):
    _, second, _ = read_visits(node := record([0, 10]))
    name(season := merge(node), 1, "Aglia tau", "Bo")
    name(node, 2, "Sphinx ligustri")
    merge(record([20]))
    assert [(visit.taxon, visit.model) for visit in read_visits(season)[:2]] == [
        ("Aglia tau", "Bo"),
        ("Sphinx ligustri", "Anna"),
    ]
    undo(node)
    assert read_visits(merge(node))[1].taxon == second.taxon


def test_what_the_season_joined_and_split_stays_so_while_the_node_goes_on(record, merge):
    season = merge(record([0, 10]))
    join(season, 1, 2)
    split(season, 3, at(10))
    assert frames_of_visits(merge(record([20, 30]))) == [4, 1, 3]


def test_a_visit_that_was_split_and_joined_again_goes_on_whole(record):
    split(node := record([0, 10, 20]), 1, at(20))
    join(node, 1, 4)
    assert frames_of_visits(record([30])) == [4, 4, 4]


def test_what_the_node_joined_and_split_can_be_undone_in_the_season(record, merge):
    merge(record([0], "other", OTHERS, "wood"))
    whole = by_uid(season := merge(node := record([0, 10, 20])))
    join(node, 1, 2)
    split(node, 3, at(10))
    assert by_uid(merge(node)).items() >= by_uid(node).items()
    undo(season)
    undo(season)
    assert by_uid(merge(node)) == whole


def test_two_databases_that_split_one_visit_differently_agree_once_merged_both_ways(record, merge):
    season = merge(node := record([0, 10, 20, 30], moths=THREE[:1]))
    split(node, 1, at(10))
    split(season, 1, at(30), "Eva")
    merge(node)
    merge(season, into="node")
    assert by_uid(season) == by_uid(node)
    assert sorted(frames_of_visits(node)) == [1, 1, 2]


def test_a_night_in_two_databases_is_one_night_without_a_model(record, merge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parts = record([0, 10], "before"), record([20, 30], "after")
    assert [row["frames"] for row in table(*parts)] == ["4"] * 3
    assert by_uid(merge(*parts)) == by_uid(merge(*parts[::-1], into="other"))
    assert frames_of_visits(tmp_path / "season.sqlite") == [4, 4, 4]


def test_two_cameras_that_nobody_named_stay_two_traps(record, merge):
    nodes = record([0], "north", trap=None), record([600], "south", OTHERS, trap=None)
    for _ in range(2):
        traps = [visit.trap for visit in read_visits(merge(*nodes))]
        assert traps == ["camera"] * 3 + [f"camera ({nodes[1].with_suffix('')})"] * 2
    assert [row["trap"] for row in table(*nodes)] == traps


def test_season_toml_names_a_nodes_trap_also_after_it_was_merged_without(record, merge, tmp_path):
    merge(record([0], trap=None))
    (tmp_path / "season.toml").write_text('[[trap]]\nname = "heath"\ndatabase = "node.sqlite"\n')
    call("pstn-season", tmp_path / "season.toml", "--db", tmp_path / "season.sqlite")
    assert [visit.trap for visit in read_visits(tmp_path / "season.sqlite")] == ["heath"] * 3


@pytest.mark.parametrize(
    "stored", ["format_1/night.sqlite", "format_2/season.sqlite", "format_3/night.sqlite", "format_3/reviewed.sqlite"]
)
def test_each_format_is_merged_whole_and_left_as_it_is(merge, tmp_path, stored):
    (path := tmp_path / "old.sqlite").write_bytes(content := (ROOT / "tests" / stored).read_bytes())
    assert by_uid(merge(path, path)) == by_uid(path)
    assert path.read_bytes() == content


def test_a_damaged_database_is_named_and_the_others_are_merged(record, merge):
    damaged, sound = record([0]), record([0], "other", OTHERS, "wood")
    with closing(sqlite3.connect(damaged, isolation_level=None)) as db:
        db.execute("UPDATE detection_facts SET x = 0.5")
    assert len(read_visits(merge(damaged, damaged.with_name("none"), sound, status=1))) == 2
    assert "node.sqlite is damaged" in merge.log
    assert "There is no database" in merge.log


def test_a_card_that_was_read_twice_with_other_boxes_counts_once_with_its_names(recording, card, merge, tmp_path):
    recording.run(save_resting(card, [0, 10]))
    recording.run(card, "--region", "0,0,1,0.5", "--db", half := tmp_path / "half.sqlite")
    name(half, 1, "Aglia tau")
    season = merge(recording.db, half)
    assert "read twice" in merge.log
    assert by_uid(season) == by_uid(merge(half, recording.db, into="other"))
    assert frames_of_visits(season) == [2, 2, 2]
    assert [visit.taxon for visit in read_visits(season) if visit.verified] == ["Aglia tau"]
    assert query(season, "SELECT count() FROM frames UNION ALL SELECT count() FROM detections") == [(2,), (6,)]


@pytest.mark.parametrize(("zone", "flags"), [("UTC", ("--trap", "heath")), ("Pacific/Auckland", ())])
def test_a_card_that_was_read_in_two_zones_counts_once_and_can_be_corrected(
    recording, card, merge, tmp_path, zone, flags
):
    recording.run(save_resting(card, [0, 3600, 7200, 7210]), *flags)
    recording.run(card, *flags, "--timezone", zone, "--db", wrong := tmp_path / "wrong.sqlite")
    name(wrong, 1, "Aglia tau")
    season = merge(recording.db, wrong)
    assert "two different times" in merge.log
    assert frames_of_visits(season) == frames_of_visits(recording.db)
    assert [visit.taxon for visit in read_visits(season) if visit.verified] == ["Aglia tau"]
    merged = by_uid(season)
    assert by_uid(merge(wrong, recording.db, into="other")) == merged
    delete_derived(season)
    assert by_uid(season) == merged
    for right in (wrong, recording.db):
        [(right_zone,)] = query(right, "SELECT DISTINCT timezone FROM night_frames")
        recording.run(card, *flags, "--timezone", right_zone, "--correct", "--db", season)
        assert query(season, TIMES) == query(right, TIMES)


@pytest.mark.parametrize("is_corrected_first", [False, True])
def test_a_correction_decides_between_two_readings_of_a_card(recording, card, merge, tmp_path, is_corrected_first):
    for seconds in (0, 10):
        save(card / name_at(DAY + seconds), scene(RED, seed=seconds), at(seconds))
    recording.run(card)
    recording.run(card, "--timezone", "UTC", "--correct")
    recording.run(card, "--time-from", "filename", "--db", other := tmp_path / "other.sqlite")
    first, second = (recording.db, other) if is_corrected_first else (other, recording.db)
    merge(first)
    season = merge(second)
    assert "added 0 frames and 0 visits" in merge.out
    assert (query(season, TIMES), frames_of_visits(season)) == (query(recording.db, TIMES), [2])


def test_a_frozen_cameras_equal_files_in_two_databases_keep_their_own_times(recording, card, merge, tmp_path):
    for number in range(2):
        save(card / str(number) / name_at(number * DAY), scene(RED, seed=0))
        recording.run(card / str(number), "--trap", "heath", "--db", tmp_path / f"{number}.sqlite")
    season = merge(tmp_path / "0.sqlite", tmp_path / "1.sqlite")
    assert query(season, "SELECT night FROM frames ORDER BY 1") == [("2025-07-01",), ("2025-07-02",)]


@pytest.mark.parametrize(("is_black_at_first", "frames"), [(False, 3), (True, 6)])
def test_a_video_with_two_times_is_one_unless_its_first_frame_says_nothing(
    recording, card, merge, tmp_path, is_black_at_first, frames
):
    pictures = [scene(RED, seed=seed) for seed in range(3)]
    if is_black_at_first:
        pictures[0] = 0 * pictures[0]
    write_video(card / name_at(0, ".avi"), pictures, fps=2)
    recording.run(card, "--trap", "heath")
    recording.run(card, "--trap", "heath", "--timezone", "UTC", "--db", other := tmp_path / "other.sqlite")
    assert query(merge(recording.db, other), "SELECT count() FROM frames") == [(frames,)]


def test_damage_in_the_season_is_not_blamed_on_the_node(record, merge):
    season = merge(record([0, 10]))
    query(season, "UPDATE origins SET checksum = 0")
    merge(record([20]), status=1)
    assert f"Database {season} is damaged" in merge.log


def test_each_incomplete_node_is_named(record, merge, tmp_path):
    nodes = [record([0], f"{trap}/night", trap=trap) for trap in ("north", "south")]
    for node in nodes:
        query(node, "UPDATE heartbeat SET json = json_set(json, '$.ended', NULL)")
    merge(*nodes)
    assert all(f"{node}: night.sqlite may be incomplete" in merge.log for node in nodes)


def send(node, parcel, since):
    call("pstn-review", node, "--copy-to", parcel, "--since", since)
    return parcel


def test_a_folder_of_nightly_parcels_gives_the_nodes_reports(record, merge, tmp_path):
    send(node := record([0, 10]), tmp_path / "inbox" / "z.parcel", "2025-07-01")
    record([DAY, DAY + 10], moths=OTHERS)
    name(node, 1, "Aglia tau")  # Of the night that has been sent already.
    second = send(node, tmp_path / "inbox" / "a.parcel", "2025-07-02")
    assert {(visit.night.day, visit.verified) for visit in read_visits(second)} == {(2, False)}
    assert by_uid(merge(tmp_path / "inbox")) == by_uid(node)
    merge(tmp_path / "inbox")
    assert "added 0 frames" in merge.out
    call("pstn-season", "--db", tmp_path / "globbed.sqlite", "--merge", *sorted(second.parent.iterdir()))
    assert by_uid(tmp_path / "globbed.sqlite") == by_uid(node)


@pytest.mark.parametrize("late_night", [0, 1])
@pytest.mark.parametrize("comes_before_the_new_night", [False, True])
def test_a_parcel_has_an_older_nights_late_frames(
    recording, card, merge, tmp_path, late_night, comes_before_the_new_night
):
    recording.run(save_resting(card, [0, 20, DAY, DAY + 20], [RED]))
    merge(send(recording.db, tmp_path / "first.parcel", "2025-07-01"))
    late, new = late_night * DAY + 10, 2 * DAY
    for seconds in (late, new) if comes_before_the_new_night else (new, late):
        recording.run(save_resting(card, [seconds], [RED]))
    second = send(recording.db, tmp_path / "second.parcel", "2025-07-03")
    assert by_uid(merge(second)) == by_uid(recording.db)
    assert [visit.night.day for visit in read_visits(second)] == [1 + late_night, 3]
    recording.run(save_resting(card, [3 * DAY, 4 * DAY], [RED]))
    assert [visit.night.day for visit in read_visits(send(recording.db, tmp_path / "third", "2025-07-05"))] == [5]


@pytest.mark.parametrize("order", [1, -1])
def test_a_parcel_has_older_nights_new_names_and_only_those_crops_that_are_new(recording, card, merge, tmp_path, order):
    recording.allow("narrow_red")
    recording.run(save_resting(card, [0, 10], [RED]))
    first = send(recording.db, tmp_path / "first.parcel", "2025-07-01")
    with Review(recording.db, person="Anna") as review:
        card.rename(away := tmp_path / "away")  # So the second part gets its crop only when it is named again.
        review.split(1, at=at(10))
        away.rename(card)
    (tmp_path / "list.txt").write_text("spotted_green")
    call("pstn-infer", *recording.flags, "--reidentify", "--species", tmp_path / "list.txt")
    second = send(recording.db, tmp_path / "second.parcel", "2025-07-02")
    season = merge(*[first, second][::order])
    assert [visit.label for visit in read_visits(season)] == ["spotted_green"] * 2
    assert by_uid(season) == by_uid(recording.db)
    assert query(season, "SELECT count(crop) FROM visits") == [(2,)]
    assert query(merge(second, into="alone"), "SELECT count() FROM crops") == [(1,)]


def test_a_parcel_that_broke_off_or_swells_is_named_and_the_rest_are_merged(record, merge, tmp_path, monkeypatch):
    whole = send(record([0, 10]), tmp_path / "inbox" / "whole.parcel", "2025-07-01")
    whole.with_name("cut.parcel").write_bytes(whole.read_bytes()[:-200])
    whole.with_name("huge.parcel").write_bytes(lzma.compress(bytes(3 << 20)))
    monkeypatch.setattr(parcels, "MAX_PARCEL_BYTES", 2 << 20)
    assert frames_of_visits(merge(whole.parent, status=1)) == [2, 2, 2]
    assert "cut.parcel is cut short" in merge.log
    assert "huge.parcel is over the limit" in merge.log
    assert "is a parcel" in call("pstn-review", whole, "--import", whole, status=1).stderr


def test_a_renamed_trap_is_known_again(record, merge, tmp_path):
    season = merge(node := record([0]))
    query(season, "UPDATE traps SET name = 'north heath'")
    record([10])
    assert {visit.trap for visit in read_visits(merge(node))} == {"north heath"}


@pytest.mark.parametrize("tables", [["heath", "wood"], ["wood", "heath", "moor"], ["heath"]])
def test_traps_whose_parcels_share_a_folder_keep_their_names(record, tmp_path, tables):
    for trap, moths in {"heath": THREE, "wood": OTHERS}.items():
        send(record([0], trap, moths, trap), tmp_path / "inbox" / f"{trap}.parcel", "2025-07-01")
    (toml := tmp_path / "season.toml").write_text("".join(f'[[trap]]\nname="{n}"\ndatabase="inbox"\n' for n in tables))
    log = call("pstn-season", toml, "--db", season := tmp_path / "season.sqlite").stderr
    assert [visit.trap for visit in read_visits(season)] == ["heath"] * 3 + ["wood"] * 2
    assert ("nothing there is of the trap moor" in log) == ("moor" in tables)


def test_a_table_names_the_unnamed_trap_of_its_own_folder(record, tmp_path):
    send(record([0], trap=None), tmp_path / "inbox" / "a.parcel", "2025-07-01")
    (tmp_path / "season.toml").write_text('[[trap]]\nname = "heath"\ndatabase = "inbox"\n')
    call("pstn-season", tmp_path / "season.toml", "--db", tmp_path / "season.sqlite")
    assert [visit.trap for visit in read_visits(tmp_path / "season.sqlite")] == ["heath"] * 3


def test_an_empty_parcel_that_comes_first_does_not_mix_two_unnamed_cameras(record, merge, tmp_path):
    north, south = record([0], "north", trap=None), record([1], "south", OTHERS, trap=None)
    empty = send(north, tmp_path / "empty.parcel", "2025-07-02")
    traps = [visit.trap for visit in read_visits(merge(empty, south, north))]
    assert sorted(map(traps.count, set(traps))) == [2, 3]


@pytest.mark.parametrize("stored", ["format_1/corrected.sqlite", "format_1/begun.sqlite", "format_3/reviewed.sqlite"])
def test_a_parcel_of_a_migrated_database_has_its_nights_decisions(merge, tmp_path, stored):
    (path := tmp_path / "old.sqlite").write_bytes((ROOT / "tests" / stored).read_bytes())
    assert by_uid(merge(send(path, tmp_path / "old.parcel", "2001-01-01"))) == by_uid(path)


def test_a_visit_that_a_merge_leaves_without_a_name_is_told_and_can_be_named(recording, card, merge, tmp_path):
    recording.allow("narrow_red", "streaked_green")
    recording.run(save_resting(card / "a", [0, 10, 200, 210], [RED]), "--trap", "heath")
    recording.run(save_resting(card / "b", [40, 80, 120, 160], []), "--trap", "heath", "--db", tmp_path / "b.sqlite")
    season = merge(recording.db, tmp_path / "b.sqlite")
    assert "--reidentify names them" in merge.log
    call("pstn-infer", *recording.flags, "--reidentify", "--db", season)
    assert [(visit.frames, visit.label) for visit in read_visits(season)] == [(2, "narrow_red")] * 2
