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
from tests.runtime.stored import DERIVED, FACTS, by_uid, contents, delete_derived, split, undo

COLOURS = np.array(list(product((20, 140), (20, 85, 150), (20, 140))))
RESTING = [(colour, 40 + 80 * colour, 40) for colour in range(8)]
PLACES = [(x, y) for y in (200, 420) for x in (60, 320, 580)]
"""Further apart than the tracker follows a walk."""
A, B, C = 8, 9, 10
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
            [embedding] = packed_embeddings((points[colour] + noise)[None], "by colour")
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


def test_a_joined_visit_is_named_from_all_its_tracks(equivariant_bundle, tmp_path):
    def top_of_last(timeline, db):
        return next(one.top for one in record(equivariant_bundle, timeline, db)[-1].detections if one.box.y > 0.2)

    joined = top_of_last([{0: A}, {1: A}], db := tmp_path / "joined.sqlite")
    [first] = [one.top for one in record(equivariant_bundle, [{0: A}])[0].detections if one.box.y > 0.2]
    second = top_of_last([{}, {1: A}], None)
    lower, higher = sorted((first[0].probability, second[0].probability))
    assert len(read_visits(db)) == len(RESTING) + 1
    assert lower < joined[0].probability < higher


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

    def read(name, *instalments):
        with Pipeline(equivariant_bundle, db=tmp_path / name, timezone=ZONE, trap="heath") as pipeline:
            for instalment in instalments:
                list(pipeline.run(*instalment))
        return tmp_path / name

    late, early, other = read("late", paths[1:], paths[:1]), read("early", paths[:1]), read("other", paths[1:])
    for target, source in ((early, other), (other, early), (early, other)):
        call("pstn-season", "--db", target, "--merge", source)
    assert by_uid(early) == by_uid(other)
    for db in (late, early):
        first, second, stranger, last = stored_movers(db)
        assert first == second == last != stranger
