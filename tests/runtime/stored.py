"""Deciding in a database, reading its reports, and putting facts into it that no tiny model would give."""

import csv
import json
import uuid
from dataclasses import asdict
from datetime import datetime

from pstn.runtime import Prediction, Review, read_visits
from pstn.runtime.store import rows
from pstn.runtime.store.connection import transaction
from pstn.runtime.store.database import open_for_review
from pstn.runtime.store.deriving.mixtures import NamersByNight
from pstn.runtime.store.deriving.visits import model_name_of, pool_again
from pstn.runtime.store.frames import key_of_frame
from pstn.runtime.store.models import add_model
from pstn.runtime.store.review_store import open_review
from tests.helpers import call
from tests.runtime.cards import query

FACTS = ("frame_facts", "corrections", "detection_facts", "crops", "readings", "decisions", "marks", "positions")
DERIVED = ("night_frames", "links", "visit_marks", "night_visits", "visit_changes", "due_nights", "progress")


def name(db, visits, taxon, person="Anna"):
    with Review(db, person=person) as review:
        review.name(visits, taxon, insist=True)


def join(db, *visits, person="Anna"):
    with Review(db, person=person) as review:
        review.join(visits)


def split(db, visit, at, person="Anna"):
    with Review(db, person=person) as review:
        review.split(visit, at=at)


def undo(db, person="Anna"):
    with Review(db, person=person) as review:
        review.undo()


def audit(db, size=10):
    with open_review(db) as store:
        store.decide(uuid.uuid4().hex, "Anna", lambda: store.auditing(size, None))


def name_unchecked(db, visit, given, person):
    """Give a `Name` that review would not take as typed."""
    with open_review(db) as store:
        store.decide(uuid.uuid4().hex, person, lambda: store.naming([(store.tile(visit).shown, given)]))


def let_model_say(db, visit, model=None, **changes):
    """Add a reading that gives a visit's name outright, with some fields of its prediction changed."""
    with open_review(db) as store:
        shown = store.tile(visit).shown
    with open_for_review(db) as connection, transaction(connection):
        before = model_name_of(connection, visit)
        angle = rows.value_of(connection, "SELECT crop_angle FROM night_visits WHERE visit = ?", visit)
        rows.add(
            connection,
            "readings",
            frame=key_of_frame(connection, shown[0]),
            number=shown[1],
            sequence=rows.next_sequence(before.sequence),
            model=add_model(connection, model) if model else before.model,
            angle=angle,
            name=rows.as_json(
                Prediction(**vars(before.prediction) | {"taxon_probability": None, "grounds": None} | changes)
            ),
        )
        pool_again(connection, visit, NamersByNight(connection))


def by_uid(db):
    """Return its visits without their numbers, which each database gives for itself."""
    return {visit.uid: asdict(visit) | {"visit": None} for visit in read_visits(db)}


def contents(db, tables=(*FACTS, "night_frames", "links", "night_visits")):
    return [query(db, f"SELECT * FROM {table}") for table in tables]


def times_of(db, visit):
    found = query(db, f"SELECT time FROM frames JOIN detections ON frame = id WHERE visit = {visit} ORDER BY seconds")
    return [datetime.fromisoformat(time) for [time] in found]


def unordered_reports(db):
    """Return what the reports say, but for visits' numbers and the order of rows."""
    outs = {form: db.with_suffix(f".{form}") for form in ("csv", "matrix", "megadetector")}
    for form, out in outs.items():
        call("pstn-report", db, "--format", form, "--out", out)
    visits = [row | {"visit": ""} for row in csv.DictReader(outs["csv"].read_text("utf-8-sig").splitlines())]
    boxes = json.loads(outs["megadetector"].read_text())
    for image in boxes["images"]:
        for found in image["detections"] or ():
            named = found.get("classifications", ())
            found["classifications"] = [(boxes["classification_categories"][key], share) for key, share in named]
    files = {image["file"]: sorted(map(json.dumps, image["detections"] or ())) for image in boxes["images"]}
    return sorted(map(json.dumps, visits)), outs["matrix"].read_text(), files


def delete_derived(db):
    for table in DERIVED:
        query(db, f"DELETE FROM {table}")
