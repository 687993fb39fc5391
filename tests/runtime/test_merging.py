"""Nodes' databases are merged into a season's any number of times, with what people decided on either side."""

import random
import sqlite3
import uuid
from contextlib import closing
from dataclasses import asdict

import pytest

from pstn.runtime import Pipeline, read_visits
from pstn.runtime.store.actions import Joining, Name, Naming, RefusedError, Splitting, Undoing
from pstn.runtime.store.desk import open_desk
from pstn.runtime.store.exchanging import write_copy
from tests.helpers import ROOT, call, finish, start
from tests.runtime.cards import OTHERS, THREE, ZONE, at, query, save_resting
from tests.runtime.scenes import scene
from tests.runtime.seasons import table

TABLES = ("trap_frames", "trap_detections", "trap_visits", "crops", "identifications", "decisions")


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
    def merged(*databases, status=0):
        flags = [word for database in databases for word in ("--merge", database)]
        merged.log = call("pstn-season", "--db", tmp_path / "season.sqlite", *flags, status=status).stderr
        return tmp_path / "season.sqlite"

    return merged


def decide(db, action, person="Anna"):
    with open_desk(db) as desk:
        desk.decide(uid := uuid.uuid4().hex, person, lambda: action)
    return uid


def name(db, visit, taxon, person="Anna"):
    return decide(db, Naming([(Name(None, taxon, "species"), [visit.uid])]), person)


def split(db, visit, frame=1):
    sightings = "SELECT time, source, position FROM frames JOIN detections ON frame = id WHERE visit = {} ORDER BY time"
    return decide(db, Splitting(visit.uid, query(db, sightings.format(visit.visit))[frame]))


def by_uid(db):
    return {visit.uid: asdict(visit) | {"visit": None} for visit in read_visits(db)}


def contents(db):
    return [query(db, f"SELECT * FROM {name}") for name in TABLES]


def test_a_growing_database_is_merged_again_and_again(record, merge, tmp_path):
    write_copy(record([0, 10]), tmp_path / "early.sqlite")
    merge(tmp_path / "early.sqlite")
    node = record([20, 30], moths=THREE + OTHERS)
    name(node, read_visits(node)[0], "Aglia tau")
    season = merge(node)
    assert by_uid(season) == by_uid(node)
    before = contents(season)
    assert contents(merge(node, tmp_path / "early.sqlite", node)) == before
    assert [visit.frames for visit in read_visits(season)] == [4, 4, 4, 2, 2]


def test_names_given_on_both_sides_are_kept_and_an_undoing_follows(record, merge):
    first, second, _ = read_visits(node := record([0, 10]))
    name(season := merge(node), first, "Aglia tau", "Bo")
    mistake = name(node, second, "Sphinx ligustri")
    merge(record([20]))
    assert [(visit.taxon, visit.model) for visit in read_visits(season)[:2]] == [
        ("Aglia tau", "Bo"),
        ("Sphinx ligustri", "Anna"),
    ]
    decide(node, Undoing(mistake))
    assert read_visits(merge(node))[1].taxon == second.taxon


def test_what_the_season_joined_and_split_stays_so_while_the_node_goes_on(record, merge):
    first, second, third = read_visits(season := merge(record([0, 10])))
    decide(season, Joining([first.uid, second.uid]))
    split(season, third)
    assert [visit.frames for visit in read_visits(merge(record([20, 30])))] in ([4, 1, 3], [4, 3, 1])


def test_a_visit_that_was_split_and_joined_again_goes_on_whole(record):
    split(node := record([0, 10, 20]), first := read_visits(node)[0], 2)
    decide(node, Joining([first.uid, read_visits(node)[-1].uid]))
    assert [visit.frames for visit in read_visits(record([30]))] == [4, 4, 4]


def test_what_the_node_joined_and_split_can_be_undone_in_the_season(record, merge):
    merge(record([0], "other", OTHERS, "wood"))
    first, second, third = read_visits(node := record([0, 10, 20]))
    whole = by_uid(season := merge(node))
    decisions = [decide(node, Joining([first.uid, second.uid])), split(node, third)]
    assert by_uid(merge(node)).items() >= by_uid(node).items()
    for uid in decisions:
        decide(season, Undoing(uid))
    assert by_uid(merge(node)) == whole


@pytest.mark.parametrize("seed", range(4))
def test_whatever_is_decided_where_each_detection_counts_once(record, merge, tmp_path, seed):
    chance, node, frames = random.Random(seed), record([0, 10, 20]), 3
    season, copies, made = merge(node), [], {node: [], tmp_path / "season.sqlite": []}
    for step in range(12):
        db = chance.choice([node, season])
        one, other = chance.sample(read_visits(db) * 2, 2)
        try:
            match chance.randrange(5):
                case 0:
                    made[db].append(decide(db, Joining([one.uid, other.uid])))
                case 1 if one.frames > 1:
                    made[db].append(split(db, one, -1))
                case 2 if made[db]:
                    decide(db, Undoing(made[db].pop()))
                case 3:
                    record([10 * frames])
                    frames += 1
                case _:
                    made[db].append(name(db, one, f"Aglia {'t' * step}au"))
        except RefusedError:
            continue
        write_copy(node, copy := tmp_path / f"{step}.sqlite")
        copies.append(copy)
        if chance.random() < 0.6:
            merge(chance.choice(copies))
    settled = contents(merge(node))
    assert contents(merge(node)) == settled
    counted = "SELECT count(*), count(DISTINCT visit) FROM detections JOIN visits ON id = visit"
    visits = read_visits(season)
    assert query(season, counted) == [(3 * frames, len(visits))] == [(3 * frames, len({v.uid for v in visits}))]
    names = "SELECT DISTINCT taxon FROM identifications WHERE person NOT NULL"
    assert set(query(node, names)) <= set(query(season, names))


def test_a_night_in_two_databases_is_warned_of_by_a_report_and_linked_by_a_season(record, equivariant_bundle, tmp_path):
    parts = record([0, 10], "before"), record([20, 30], "after")
    assert "counted twice" in call("pstn-report", *parts, "--out", tmp_path / "both.csv").stderr
    flags = ("--model", equivariant_bundle, "--merge", parts[0], "--merge", parts[1])
    for _ in range(2):
        finish(start("pstn-season", "--db", tmp_path / "season.sqlite", *flags))
        assert [visit.frames for visit in read_visits(tmp_path / "season.sqlite")] == [4, 4, 4]


def test_two_cameras_that_nobody_named_stay_two_traps(record, merge):
    nodes = record([0], "north", trap=None), record([600], "south", OTHERS, trap=None)
    for _ in range(2):
        traps = [visit.trap for visit in read_visits(merge(*nodes))]
        assert traps == ["camera"] * 3 + [f"camera ({nodes[1].with_suffix('')})"] * 2
    assert [row["trap"] for row in table(*nodes)] == traps


def test_season_toml_names_a_nodes_trap(record, tmp_path):
    record([0], trap=None)
    (tmp_path / "season.toml").write_text('[[trap]]\nname = "heath"\ndatabase = "node.sqlite"\n')
    call("pstn-season", tmp_path / "season.toml", "--db", tmp_path / "season.sqlite")
    assert {visit.trap for visit in read_visits(tmp_path / "season.sqlite")} == {"heath"}


@pytest.mark.parametrize("stored", ["format_1/night.sqlite", "format_2/season.sqlite", "format_3/night.sqlite"])
def test_each_format_is_merged_whole_and_left_as_it_is(merge, tmp_path, stored):
    (path := tmp_path / "old.sqlite").write_bytes(content := (ROOT / "tests" / stored).read_bytes())
    assert by_uid(merge(path, path)) == by_uid(path)
    assert path.read_bytes() == content


def test_a_damaged_database_is_named_and_the_others_are_merged(record, merge):
    damaged, sound = record([0]), record([0], "other", OTHERS, "wood")
    with closing(sqlite3.connect(damaged, isolation_level=None)) as db:
        db.execute("UPDATE trap_detections SET x = 0.5")
    assert len(read_visits(merge(damaged, damaged.with_name("none"), sound, status=1))) == 2
    assert "node.sqlite is damaged" in merge.log
    assert "There is no database" in merge.log


def test_a_card_that_was_read_twice_with_other_boxes_is_refused(recording, card, merge, tmp_path):
    recording.run(save_resting(card, [0]))
    recording.run(card, "--region", "0,0,1,0.5", "--db", tmp_path / "half.sqlite")
    assert len(read_visits(merge(recording.db, tmp_path / "half.sqlite", status=1))) == 3
    assert "with other boxes" in merge.log


def test_damage_in_the_season_is_not_blamed_on_the_node(record, merge):
    season = merge(record([0, 10]))
    query(season, "UPDATE trap_visits SET checksum = 0")
    merge(record([20]), status=1)
    assert f"Database {season} is damaged" in merge.log


def test_each_incomplete_node_is_named(record, merge, tmp_path):
    nodes = [record([0], f"{trap}/night", trap=trap) for trap in ("north", "south")]
    for node in nodes:
        query(node, "UPDATE heartbeat SET json = json_set(json, '$.ended', NULL)")
    merge(*nodes)
    assert all(f"{node}: night.sqlite may be incomplete" in merge.log for node in nodes)


def test_linking_a_night_from_two_databases_asks_for_its_model(record, merge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    merge(record([0, 10], "early"), record([20, 30], "late"), status=1)
    assert "linking those needs --model" in merge.log
