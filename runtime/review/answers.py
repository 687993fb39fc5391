"""What the pages show, as JSON."""

from __future__ import annotations

import math
from datetime import datetime, timezone
from itertools import pairwise
from pathlib import PurePath
from typing import Any

from pstn.runtime.doctor.recording import why_not_recording
from pstn.runtime.review.catalogue import Catalogue, View
from pstn.runtime.review.deciding import describe
from pstn.runtime.review.vocabulary import Vocabulary
from pstn.runtime.store.desk import Card, Desk, Sighting

_EXAMPLES, _MOST_SIGHTINGS, _HISTORY = 4, 12, 100

Json = dict[str, Any]


def overview(desk: Desk, catalogue: Catalogue) -> Json:
    places = +catalogue.places
    return {
        "database": desk.path.name,
        "names": [
            {
                "name": heading,
                "rank": catalogue.names[heading].rank,
                "todo": len(catalogue.todo[heading]),
                "done": len(catalogue.done[heading]),
            }
            for heading in catalogue.headings()
        ],
        "traps": sorted({trap for trap, _ in places}),
        "nights": sorted({night for _, night in places if night}),
    }


def page(catalogue: Catalogue, view: View) -> Json:
    groups, total, has_next = catalogue.page(view)
    return {"groups": [list(map(_card, group)) for group in groups], "total": total, "has_next": has_next}


def vocabulary(desk: Desk, catalogue: Catalogue) -> list[Json]:
    names = Vocabulary(desk.models(), catalogue.names.values()).names
    return [{"name": heading, "rank": name.rank} for heading, name in sorted(names.items())]


def close_look(desk: Desk, catalogue: Catalogue, card: Card) -> Json:
    of_class, sightings = Vocabulary(desk.models(), ()).of_class, desk.sightings(card.id)
    chances = {
        of_class[c["label"]].heading: c["probability"] for c in desk.candidates(card.id) if c["label"] in of_class
    }
    headings = dict.fromkeys([*chances, *([card.name.heading] if card.name.taxon else [])])
    return _card(card) | {
        "crops": [f"/crops/{card.id}/{place}?of={crop.frame}" for place, crop in enumerate(desk.crops(card.id))],
        "first": sightings[0].where[0] if sightings else None,
        "last": sightings[-1].where[0] if sightings else None,
        "frames": len({one.frame for one in sightings}),
        "length_mm": desk.length_mm(card.id),
        "best_frame": card.frame,
        "sightings": list(map(_sighting, _telling(sightings, card.frame))),
        "candidates": [
            {
                "name": heading,
                "probability": chances.get(heading),
                "examples": list(map(_card, catalogue.examples(heading, card.id, _EXAMPLES))),
            }
            for heading in headings
        ],
        "names_given": desk.names_given(card.id),
    }


def history(desk: Desk) -> list[Json]:
    return [
        {"uid": one.uid, "person": one.person, "time": one.time, "what": describe(one.action)}
        for one in desk.decisions(_HISTORY)
    ]


def audit(desk: Desk) -> list[Json]:
    return [
        {"trap": trap, "name": species, **vars(found), "precision": found.share, "interval": found.interval}
        for (trap, species), found in desk.precision().items()
    ]


def live(desk: Desk) -> Json:
    """The age is the node's own reckoning, since a phone's clock may differ from it."""
    frame, beat = desk.live()
    age = (datetime.now(timezone.utc) - frame.time).total_seconds() if frame and frame.time else None
    fault = why_not_recording(beat, desk.path) if beat else "No run has opened this database."
    return {"frame": frame, "age_seconds": age, "heartbeat": beat, "fault": fault}


def _card(card: Card) -> Json:
    return {
        "id": card.id,
        "identification": card.identification,
        "name": card.name.heading,
        "rank": card.name.rank,
        "person": card.person,
        "confidence": card.confidence if card.name.rank == "species" and card.person is None else None,
        "trap": card.trap,
        "time": card.time,
        "picture": f"/crops/{card.id}/0?of={card.frame}&angle={card.angle or 0:.0f}",
    }


def _sighting(one: Sighting) -> Json:
    time, source, _ = one.where
    return {"frame": one.frame, "box": one.box, "time": time, "file": PurePath(source).name, "size": one.size}


def _telling(sightings: list[Sighting], best: int | None) -> list[Sighting]:
    """Choose the first, the last, the best, and those just after the largest jumps, where another may have landed."""
    jumps = [math.dist(before.box, after.box) for before, after in pairwise(sightings)]
    fixed = {0, len(sightings) - 1, *(place for place, one in enumerate(sightings) if one.frame == best)}
    largest = sorted(range(1, len(sightings)), key=lambda place: -jumps[place - 1])[: _MOST_SIGHTINGS - len(fixed)]
    return [one for place, one in enumerate(sightings) if place in fixed or place in largest]
