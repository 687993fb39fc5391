"""Frames, decisions, kills, copies and merges, in any order on three databases."""

import random
import sqlite3
from collections import defaultdict
from contextlib import suppress
from itertools import count

import cv2
import pytest

from examples.crowded_night import CrowdedNight
from pstn.runtime import Pipeline, PstnError, Review, read_visits
from pstn.runtime.store.copies import write_copy
from pstn.runtime.store.exchanging import import_copy
from tests.helpers import call
from tests.runtime.cards import ZONE, at, name_at, query, save
from tests.runtime.scenes import scene
from tests.runtime.seasons import PROJECT, every_report
from tests.runtime.stored import DERIVED, FACTS, contents, delete_derived, unordered_reports

TIMES = range(0, 120, 10)
SECOND_COMES = {150: 40, 470: 80}
"""By the x of a place: when a look-alike takes it over, and so continues the first one's track."""
SIGHTINGS = """SELECT visit, x + detections.width / 2, seconds, frame = crop_frame FROM detections
JOIN frames ON frames.id = frame JOIN visits ON visits.id = visit ORDER BY seconds"""


def insect_at(x, seconds):
    """Name the drawn insect, with a name that a person might give it."""
    place = min(SECOND_COMES, key=lambda place: abs(place - x))
    return f"{'Aglia' if place == 150 else 'Noctua'} {'secunda' if seconds >= SECOND_COMES[place] else 'prima'}"


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    """Each frame is sharper than the last, so that the best crop of a track keeps changing."""
    folder = tmp_path_factory.mktemp("card")
    for seconds in TIMES:
        moths = [
            ("spotted_brown" if seconds >= change else "banded_brown", x, 200, 4 * seconds)
            for x, change in SECOND_COMES.items()
        ]
        frame = scene(*moths, ("narrow_red", 320, 400, 0), seed=seconds)
        frame[120:280] = cv2.GaussianBlur(frame[120:280], (0, 0), 2.0 - seconds / 60)
        save(folder / name_at(seconds), frame)
    return sorted(folder.iterdir())


def insects_in(db):
    """Return for each visit of the two places its insects by second, and the one in its best crop."""
    start = query(db, "SELECT min(seconds - strftime('%s', substr(time, 1, 19))) FROM frames")[0][0]
    seen, shown = defaultdict(dict), {}
    for visit, x, seconds, is_best in query(db, SIGHTINGS):
        if abs(x - 0.5) > 0.1:
            since = round(seconds - start) % 3600
            seen[visit][since] = insect_at(640 * x, since)
            if is_best:
                shown[visit] = seen[visit][since]
    return seen, shown


class Play:
    def __init__(self, bundle, frames, folder, seed, monkeypatch):
        self.bundle, self.frames, self.folder, self.monkeypatch = bundle, frames, folder, monkeypatch
        self.chance = random.Random(seed)
        self.databases = [folder / f"{name}.sqlite" for name in "abc"]
        self.copies = []
        self.named = defaultdict(list)
        self.read_frames(self.databases[0], frames[:3])
        for other in self.databases[1:]:
            write_copy(self.databases[0], other)

    def read_frames(self, db, paths=None):
        start = self.chance.randrange(len(self.frames))
        paths = paths or self.chance.choice([self.frames[start : start + 4], self.chance.sample(self.frames, 3)])
        with Pipeline(self.bundle, db=db, timezone=ZONE, trap="heath") as pipeline:
            list(pipeline.run(*paths))

    def name(self, db):
        _, shown = insects_in(db)
        visit = self.chance.choice(sorted(shown))
        with Review(db, person=db.stem) as review:
            review.name([visit], shown[visit])
        self.named[db].append(shown[visit])

    def split(self, db):
        """Split one visit where its second insect comes. Return whether any had two."""
        seen, _ = insects_in(db)
        for visit, own in seen.items():
            first = next(iter(own.values()))
            if later := [seconds for seconds, insect in own.items() if insect != first]:
                with Review(db, person=db.stem) as review:
                    review.split(visit, at=at(later[0]))
                self.named[db].append(None)
                return True
        return False

    def split_wrongly_and_join(self, db):
        seen, _ = insects_in(db)
        if alone := [visit for visit, own in seen.items() if len(own) > 1 and len(set(own.values())) == 1]:
            visit = self.chance.choice(alone)
            with Review(db, person=db.stem) as review:
                review.split(visit, at=at(self.chance.choice(list(seen[visit])[1:])))
                self.named[db].append(None)
                parts = [one for one, own in insects_in(db)[0].items() if own.items() <= seen[visit].items()]
                review.join(parts)
                self.named[db].append(None)

    def undo(self, db):
        with suppress(PstnError), Review(db, person=db.stem) as review:
            review.undo()
            self.named[db].pop()

    def copy(self, db):
        self.copies.append(self.folder / f"copy-{len(self.copies)}")
        write_copy(db, self.copies[-1], *self.chance.choice([(), (at(0).date(),)]))

    def merge(self, db):
        source = self.chance.choice([other for other in (*self.databases, *self.copies) if other != db])
        if self.chance.random() < 0.5:
            import_copy(db, source)
        else:
            call("pstn-season", "--db", db, "--merge", source)

    def kill(self, db):
        """From some step of SQLite's on, no statement runs, as if the process were gone."""
        steps, last = count(), self.chance.randrange(20, 1500)

        def connect(*arguments, real=sqlite3.connect, **options):
            connection = real(*arguments, **options)
            if str(db) in str(arguments[0]):
                connection.set_progress_handler(lambda: next(steps) > last, 10)
            return connection

        source = self.chance.choice([other for other in self.databases if other != db])
        with self.monkeypatch.context() as patched, suppress(PstnError):
            patched.setattr(sqlite3, "connect", connect)
            self.chance.choice([lambda: self.read_frames(db), lambda: import_copy(db, source)])()
        with Review(db, person="nobody"):
            pass

    def exchange(self):
        for target in self.databases:
            call("pstn-season", "--db", target, "--merge", *(source for source in self.databases if source != target))


@pytest.mark.parametrize("seed", range(4))
def test_databases_agree_once_they_have_exchanged_and_names_are_on_their_insects(
    equivariant_bundle, frames, tmp_path, seed, monkeypatch
):
    play = Play(equivariant_bundle, frames, tmp_path, seed, monkeypatch)
    moves = [play.read_frames, play.name, play.merge] * 2
    moves += [play.split, play.split_wrongly_and_join, play.undo, play.copy, play.kill]
    for _ in range(35):
        play.chance.choice(moves)(play.chance.choice(play.databases))
    named = {insect for own in play.named.values() for insect in own if insect}
    play.exchange()
    while play.split(play.databases[0]):
        pass
    play.exchange()
    first, *others = map(unordered_reports, play.databases)
    assert others == [first, first]
    settled = list(map(contents, play.databases))
    play.exchange()
    for copy in play.copies:
        import_copy(play.databases[0], copy)
    assert list(map(contents, play.databases)) == settled
    for db in play.databases:
        seen, _ = insects_in(db)
        verified = [visit for visit in read_visits(db) if visit.verified]
        assert [set(seen[visit.visit].values()) for visit in verified] == [{visit.taxon} for visit in verified]
        assert {visit.taxon for visit in verified} == named
        delete_derived(db)
        assert unordered_reports(db) == first


@pytest.mark.parametrize("seed", range(3))
def test_deriving_a_live_run_again_changes_no_report_and_no_row(equivariant_bundle, tmp_path, seed):
    chance, night, db = random.Random(seed), CrowdedNight(seed, 900, stay=240), tmp_path / "night.sqlite"
    with Pipeline(equivariant_bundle, db=db, timezone=ZONE) as pipeline, Review(db, person="Anna") as review:
        for seconds in range(0, 900, 30):
            clock = seconds - 200 if seconds > 600 else seconds  # It is set back.
            visits = [found.visit for found in pipeline.process(night.frame(seconds)[0], at(clock)).detections]
            with suppress(PstnError):
                chance.choice(
                    [
                        lambda visits=visits: review.name(visits[:1], "Aglia tau"),
                        lambda visits=visits: review.join(visits[-2:]),
                        lambda visits=visits, clock=clock: review.split(chance.choice([0, *visits]), at=at(clock)),
                        review.undo,
                    ]
                )()
    assert {kind for [kind] in query(db, "SELECT kind FROM decisions")} >= {"name", "join"}
    (season := tmp_path / "season.toml").write_text(f"{PROJECT}latitude = 56\nlongitude = 10\n")
    tables = [table for table in (*FACTS, *DERIVED) if table not in ("progress", "visit_changes")]
    before = contents(db, tables)
    # Equal rows give equal reports. That a report derives the same in its temporary copy needs showing only once.
    reports = every_report(season, db) if seed == 0 else None
    delete_derived(db)
    if reports:
        assert every_report(season, db) == reports
    with Review(db, person="Anna"):
        assert contents(db, tables) == before
