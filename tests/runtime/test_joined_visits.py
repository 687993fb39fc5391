"""Visits of several tracks through the pipeline and the store. Here a moth's embedding follows from its colour."""

import random
import zlib
from contextlib import suppress
from itertools import product

import cv2
import numpy as np
import pytest

from pstn.runtime import Classifier, Pipeline, PstnError, Review, read_visits
from pstn.runtime.classification.embeddings import packed_embeddings
from pstn.runtime.store.copies import write_copy
from pstn.runtime.store.deriving import parting
from tests.helpers import call
from tests.runtime.cards import ZONE, at, name_at, query, save
from tests.runtime.stored import DERIVED, FACTS, by_uid, contents, delete_derived, name, split, undo

COLOURS = np.array(list(product((20, 140), (20, 85, 150), (20, 140))))
RESTING = [(colour, 40 + 80 * colour, 40) for colour in range(8)]
PLACES = [(x, y) for y in (200, 420) for x in (60, 320, 580)]
"""Further apart than the tracker follows a walk."""
A, B, C = 8, 9, 10
TAG = "by colour"
TABLES = [table for table in (*FACTS, *DERIVED) if table not in ("progress", "visit_changes")]


@pytest.fixture(autouse=True)
def _embeddings_by_colour(monkeypatch):
    points = np.random.default_rng(0).normal(size=(len(COLOURS), 64))
    read = Classifier.read

    def by_colour(self, crops, sides=()):
        crops = list(crops)
        for crop, reading in zip(crops, read(self, crops, sides), strict=True):
            colour = np.abs(COLOURS - crop[len(crop) // 2, len(crop) // 2]).sum(1).argmin()
            noise = np.random.default_rng(zlib.crc32(crop.tobytes())).normal(0, 0.3, 64)
            [embedding] = packed_embeddings((points[colour] + noise)[None], TAG)
            yield reading._replace(embedding=embedding)

    monkeypatch.setattr(Classifier, "read", by_colour)


def sheet(step, moths):
    """`moths` gives by place the colour of the moth there."""
    frame = np.full((480, 640, 3), 220, np.uint8) + np.random.default_rng(step).integers(0, 3, (480, 640, 1), np.uint8)
    for colour, x, y in [*RESTING, *((colour, *PLACES[place]) for place, colour in moths.items())]:
        cv2.ellipse(frame, (x, y), (18, 8), 20 + 60 * colour, 0, 360, COLOURS[colour].tolist(), -1)
    return frame


def movers(record):
    return [found.visit for found in record.detections if found.box.y > 0.2]


def record(bundle, timeline, db=None, first=0):
    with Pipeline(bundle, db=db, timezone=ZONE) as pipeline:
        return [pipeline.process(sheet(step, moths), at(2 * step)) for step, moths in enumerate(timeline, first)]


def stored_movers(db):
    found = query(db, "SELECT visit FROM detections JOIN frames ON id = frame WHERE y > 0.2 ORDER BY seconds, x")
    return [visit for [visit] in found]


def assert_derives_the_same(db):
    before = contents(db, TABLES)
    delete_derived(db)
    with Review(db, person="Anna"):
        assert contents(db, TABLES) == before


def restless(seed, frames=24):
    """Moths hop among the places, and two of them cannot be told apart. Any may be missed for a while."""
    chance = random.Random(seed)
    places = dict(enumerate(chance.sample(range(len(PLACES)), 4)))
    for _ in range(frames):
        for moth in places:
            if chance.random() < 0.3:
                places[moth] = chance.choice([place for place in range(len(PLACES)) if place not in places.values()])
        yield {place: (A, A, B, C)[moth] for moth, place in places.items() if chance.random() < 0.6}


HOPS = [{0: A}, {1: A}, {}, {2: B}, {3: A}]


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_hopping_moth_has_one_visit_from_its_first_record_on(equivariant_bundle, tmp_path, is_stored):
    records = record(equivariant_bundle, HOPS, tmp_path / "night.sqlite" if is_stored else None)
    [first], [second], _, [stranger], [last] = map(movers, records)
    assert first == second == last != stranger


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_joined_visit_is_named_from_all_its_tracks(equivariant_bundle, tmp_path, monkeypatch, is_stored):
    """Each view favours another class, and only both together favour the one between."""
    read = Classifier.read

    def scripted(self, crops, sides=()):
        for reading in read(self, crops, sides):
            probabilities = np.zeros_like(reading.probabilities)
            probabilities[:3] = shares
            yield reading._replace(probabilities=probabilities)

    monkeypatch.setattr(Classifier, "read", scripted)
    candidates = []
    with Pipeline(equivariant_bundle, db=tmp_path / "night.sqlite" if is_stored else None, timezone=ZONE) as pipeline:
        for step in range(2):
            shares = [(0.55, 0.45, 0), (0, 0.45, 0.55)][step]
            detections = pipeline.process(sheet(step, {step: A}), at(2 * step)).detections
            candidates += [one.top[0].label for one in detections if one.box.y > 0.2]
    with Classifier(equivariant_bundle) as classifier:
        assert candidates == list(classifier.classes[:2])


def test_a_join_is_withdrawn_in_place_when_both_moths_are_seen(equivariant_bundle, tmp_path, monkeypatch):
    monkeypatch.delattr(parting, "derive")
    record(equivariant_bundle, [{0: A}, {1: A}], db := tmp_path / "night.sqlite")
    first, second = stored_movers(db)
    assert first == second
    with Review(db, person="Anna") as review:
        review.name([first], "Aglia tau")
    [both] = record(equivariant_bundle, [{0: A, 1: A}], db, first=2)
    assert stored_movers(db) == movers(both) * 2 == [first, len(RESTING) + 2] * 2
    assert sum(visit.verified for visit in read_visits(db)) == 1
    assert_derives_the_same(db)


def test_a_split_stands_until_it_is_undone(equivariant_bundle, tmp_path):
    record(equivariant_bundle, [{0: A}, {1: A}, {2: A}], db := tmp_path / "night.sqlite")
    [visit] = set(stored_movers(db))
    split(db, visit, at(2))
    record(equivariant_bundle, [{3: A}], db, first=3)
    assert stored_movers(db) == [visit, *[len(RESTING) + 2] * 3]
    assert_derives_the_same(db)
    undo(db)
    assert stored_movers(db) == [visit] * 4


def test_naming_again_with_another_model_changes_no_visit(equivariant_bundle, calibrated_bundle, tmp_path):
    record(equivariant_bundle, HOPS, db := tmp_path / "night.sqlite")
    before = stored_movers(db)
    with Pipeline(calibrated_bundle, db=db) as pipeline:
        assert pipeline.reidentify().visits == len(RESTING) + 2
    assert_derives_the_same(db)
    assert stored_movers(db) == before
    record(equivariant_bundle, [{4: A}], db, first=len(HOPS))
    assert stored_movers(db) == [*before, before[0]]
    assert_derives_the_same(db)


def test_a_night_from_before_tracks_were_joined_keeps_its_visits(equivariant_bundle, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("pstn.runtime.store.open_night.RUN_SEQUENCE", 0)
        earlier.setattr("pstn.runtime.store.series.Entry.advance", lambda *_: [])
        record(equivariant_bundle, HOPS, db := tmp_path / "night.sqlite")
    assert len(set(stored_movers(db))) == 4
    assert_derives_the_same(db)


def test_restless_nights_are_the_same_unstored_stored_in_instalments_and_derived(equivariant_bundle, tmp_path):
    withdrawn = standing = 0
    for seed in range(4):
        timeline = list(restless(seed))
        whole, parts = tmp_path / f"whole-{seed}.sqlite", tmp_path / f"parts-{seed}.sqlite"
        records = record(equivariant_bundle, timeline, whole)
        assert [one.detections for one in record(equivariant_bundle, timeline)] == [one.detections for one in records]
        for first in range(0, len(timeline), 7):
            record(equivariant_bundle, timeline[first : first + 7], parts, first)
        assert stored_movers(parts) == stored_movers(whole)
        assert not query(whole, "SELECT 1 FROM detections GROUP BY frame, visit HAVING count(*) > 1")
        assert_derives_the_same(whole)
        assert_derives_the_same(parts)
        withdrawn += stored_movers(whole) != [visit for one in records for visit in movers(one)]
        standing += query(whole, "SELECT count(DISTINCT track) - count(DISTINCT visit) FROM links")[0][0]
    assert withdrawn
    assert standing


@pytest.mark.parametrize("seed", range(4))
def test_a_restless_night_that_is_reviewed_as_it_runs_derives_the_same(equivariant_bundle, tmp_path, seed):
    chance, db = random.Random(seed), tmp_path / "night.sqlite"
    with Pipeline(equivariant_bundle, db=db, timezone=ZONE) as pipeline, Review(db, person="Anna") as review:
        for step, moths in enumerate(restless(seed)):
            visits = movers(pipeline.process(sheet(step, moths), at(2 * step)))
            with suppress(PstnError):
                match chance.randrange(7):
                    case 0:
                        review.name(visits[:1], "Aglia tau")
                    case 1:
                        review.split(chance.choice([0, *visits]), at=at(2 * step))
                    case 2:
                        review.join(visits[-2:])
                    case 3:
                        review.undo()
            write_copy(db, copy := tmp_path / f"{step}.sqlite")
            assert_derives_the_same(copy)


def test_cards_that_are_read_apart_give_the_same_visits_in_either_order(equivariant_bundle, tmp_path):
    paths = [save(tmp_path / "card" / name_at(2 * step), sheet(step, moths)) for step, moths in enumerate(HOPS)]

    def read(file, *instalments):
        with Pipeline(equivariant_bundle, db=tmp_path / file, timezone=ZONE, trap="heath") as pipeline:
            for instalment in instalments:
                list(pipeline.run(*instalment))
        return tmp_path / file

    late, early, other = read("late", paths[1:], paths[:1]), read("early", paths[:1]), read("other", paths[1:])
    for target, source in ((early, other), (other, early), (early, other)):
        call("pstn-season", "--db", target, "--merge", source)
    assert by_uid(early) == by_uid(other)
    for db in (late, early):
        first, second, stranger, last = stored_movers(db)
        assert first == second == last != stranger


@pytest.fixture
def _blind_without_a_model(monkeypatch):
    """Without a model all moths look the same, so that none is recognized."""
    [same] = packed_embeddings(np.ones((1, 8)), "blind")
    monkeypatch.setattr("pstn.runtime.classification.no_model.packed_descriptor", lambda *_: same)


def reidentify(bundle, db):
    with Pipeline(bundle, db=db) as pipeline:
        return pipeline.reidentify()


@pytest.mark.usefixtures("_blind_without_a_model")
class TestANightThatWasCountedWithoutAModel:
    def test_the_first_model_counts_it_as_its_own_run_would(self, equivariant_bundle, calibrated_bundle, tmp_path):
        record(None, HOPS, db := tmp_path / "night.sqlite")
        first, _, stranger, _ = before = stored_movers(db)
        assert len(set(before)) == 4
        assert reidentify(equivariant_bundle, db).visits == len(RESTING) + 2
        assert stored_movers(db) == [first, first, stranger, first]
        assert all(visit.candidate_1 and visit.angle for visit in read_visits(db))
        assert_derives_the_same(db)

        facts = contents(db, TABLES)
        assert reidentify(equivariant_bundle, db).visits == 0
        assert contents(db, TABLES) == facts
        assert reidentify(calibrated_bundle, db).visits == len(RESTING) + 2
        assert stored_movers(db) == [first, first, stranger, first]

    def test_a_run_with_that_model_goes_on_from_it(self, equivariant_bundle, tmp_path):
        record(None, HOPS, db := tmp_path / "night.sqlite")
        reidentify(equivariant_bundle, db)
        record(equivariant_bundle, [{4: A}], db, first=len(HOPS))
        assert stored_movers(db)[-1] == stored_movers(db)[0]
        assert_derives_the_same(db)

    @pytest.mark.parametrize(("last_name", "visits"), [("Aglia tau", 1), ("Noctua pronuba", 2)])
    def test_moths_that_people_have_told_apart_stay_two(self, equivariant_bundle, tmp_path, last_name, visits):
        record(None, [{0: A}, {1: A}, {2: A}], db := tmp_path / "night.sqlite")
        first, _, last = stored_movers(db)
        name(db, [first], "Aglia tau")
        name(db, [last], last_name)
        reidentify(equivariant_bundle, db)
        assert len(set(stored_movers(db))) == visits
        assert {visit.taxon for visit in read_visits(db) if visit.verified} == {"Aglia tau", last_name}
        assert_derives_the_same(db)

    def test_a_damaged_crop_costs_only_its_own_join(self, equivariant_bundle, tmp_path):
        record(None, [{0: A}, {1: A}, {2: A}], db := tmp_path / "night.sqlite")
        first, _, last = stored_movers(db)
        query(db, "UPDATE crops SET jpeg = x'00' WHERE rowid = (SELECT max(rowid) FROM crops)")
        assert reidentify(equivariant_bundle, db).unreadable == 1
        assert stored_movers(db) == [first, first, last]


@pytest.mark.usefixtures("_blind_without_a_model")
@pytest.mark.parametrize("has_second_model", [False, True])
def test_a_card_that_was_read_twice_is_joined_by_one_model(
    equivariant_bundle, calibrated_bundle, tmp_path, monkeypatch, has_second_model
):
    paths = [save(tmp_path / "card" / name_at(2 * step), sheet(step, {step % 6: A})) for step in range(12)]

    def read(bundle, db):
        with Pipeline(bundle, db=db, timezone=ZONE, trap="heath") as pipeline:
            list(pipeline.run(*paths))
        return db

    first = read(equivariant_bundle, tmp_path / "first.sqlite")
    monkeypatch.setattr(f"{__name__}.TAG", "another model's")
    second = read(calibrated_bundle if has_second_model else None, tmp_path / "second.sqlite")
    call("pstn-season", "--db", both := tmp_path / "both.sqlite", "--merge", first, second)
    assert len(read_visits(both)) == len(read_visits(first)) == len(RESTING) + 1
