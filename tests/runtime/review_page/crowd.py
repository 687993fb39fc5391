"""A season with more visits than a screen holds, whose names owe nothing to a toy model's luck."""

import numpy as np

from pstn.runtime import Candidate, read_visits
from pstn.runtime.classification.embeddings import packed_embeddings
from pstn.runtime.store import rows
from pstn.runtime.store.connection import transaction
from pstn.runtime.store.database import open_for_review
from pstn.runtime.store.models import Model
from tests.runtime.cards import BROWN, GREEN, OTHERS, RED, THREE, Recording, query, save_resting
from tests.runtime.named_season import DAY, MODEL
from tests.runtime.stored import delete_derived, let_model_say

UNDERWING, LESSER = "Noctua pronuba", "Noctua comes"
LONG, EARLY, LATE, AT_WOOD = 1, 2, 3, 34
LONG_FRAMES = 16


def record_crowd(bundle, folder):
    """Record 3 visits at the heath on 1 July, 5 in each of its next six nights, and 3 at the wood on 1 July.

    In the first night, LONG stays all the while, and EARLY has left when LATE comes. The model calls the wood's three
    and LATE Noctua comes, and all others Noctua pronuba.
    """
    heath = folder / "heath"
    times = range(0, 600 * LONG_FRAMES, 600)
    save_resting(heath, times[:2], (RED, GREEN))
    save_resting(heath, times[2:-2], (RED,))
    save_resting(heath, times[-2:], (RED, BROWN))
    save_resting(heath, range(DAY, 7 * DAY, DAY), (*THREE, *OTHERS))
    recording = Recording(bundle, folder / "crowd.sqlite")
    recording.run("--trap", "heath", heath)
    recording.run("--trap", "wood", save_resting(folder / "wood", [300, 360], THREE))
    assert [visit.frames for visit in recording.visits if visit.visit <= LATE] == [LONG_FRAMES, 2, 2]
    assert len(recording.visits) == 36
    for visit in range(1, 37):
        is_lesser = visit == LATE or visit >= AT_WOOD
        first, second = ("noctua_comes", "noctua_pronuba") if is_lesser else ("noctua_pronuba", "noctua_comes")
        name = {"label": first, "taxon": LESSER if is_lesser else UNDERWING, "rank": "species", "is_moth": None}
        top = (Candidate(first, 0.8), Candidate(second, 0.1))
        let_model_say(recording.db, visit, MODEL, confidence=0.8, top=top, **name)
    return recording.db


def take_model_away(db):
    """Leave a database whose model has no classes, and whose readings hold only an embedding: here, of the box's place.

    Each species rests in a place of its own, so the embeddings part them.
    """
    nothing = rows.as_json(Model(digest="none", name="no model", classes=(), species=None))
    with open_for_review(db) as connection, transaction(connection):
        connection.execute("DELETE FROM readings WHERE name NOT NULL")
        for model in list(rows.select(connection, "models")):
            rows.put(connection, "models", **dict(model, json=nothing))
        for reading in list(rows.select(connection, "readings")):
            box = rows.first(
                connection, "detection_facts", "frame = ? AND number = ?", reading["frame"], reading["number"]
            )
            [embedding] = packed_embeddings(np.array([[box["x"], box["y"]]]).round(1), "looks")
            rows.put(connection, "readings", **dict(reading, evidence=None, label=None, embedding=embedding))
    delete_derived(db)


def decided(db):
    """Give the name of each visit that a person has named."""
    found = query(db, "SELECT visit, coalesce(taxon, 'no taxon') FROM night_visits WHERE person NOT NULL")
    return dict(found)


def kinds_decided(db):
    return [kind for [kind] in query(db, "SELECT kind FROM decisions ORDER BY sequence")]


def frames_by_visit(db):
    return {visit.visit: visit.frames for visit in read_visits(db)}


def put_last_crop_everywhere(db):
    with open_for_review(db) as connection, transaction(connection):
        crops = list(rows.select(connection, "crops"))
        for crop in crops:
            rows.put(connection, "crops", **dict(crop, jpeg=crops[-1]["jpeg"]))
