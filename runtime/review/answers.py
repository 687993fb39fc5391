"""What the pages show, as JSON."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from pstn.runtime.doctor.recording import why_not_recording
from pstn.runtime.review.catalogue import Catalogue
from pstn.runtime.review.deciding import Shown, describe
from pstn.runtime.review.views import View, page_of, visits_by_heading, visits_in_place
from pstn.runtime.review.vocabulary import Offer, UnknownNameError, Vocabulary, is_spelt_as
from pstn.runtime.store.decisions import Name
from pstn.runtime.store.deriving.facts import Place
from pstn.runtime.store.review_store import ReviewStore, VisitTile

_HISTORY, _PICTURES_IN_HISTORY = 100, 6

Json = dict[str, Any]


def overview(store: ReviewStore, catalogue: Catalogue, view: View) -> Json:
    """Count what the sidebar and the header show, within the view's trap and night."""
    in_place = visits_in_place(catalogue, view)
    places = [place for place, visits in catalogue.places.items() if visits]

    def count(visits: set[int]) -> int:
        return len(visits if in_place is None else visits & in_place)

    names = [
        {
            "name": heading,
            "rank": catalogue.names[heading].rank,
            "todo": count(catalogue.todo[heading]),
            "done": count(catalogue.done[heading]),
            "shown": len(visits),
        }
        for heading, visits in visits_by_heading(store, catalogue, view).items()
    ]
    return {
        "database": store.path.name,
        "has_model": bool(catalogue.vocabulary.of_class),
        "names": [one for one in names if one["todo"] or one["done"]],
        "unverified_species": catalogue.species_queue.count_unverified(view.trap, view.night),
        "out_of_season": count(catalogue.out_of_season),
        "traps": sorted({trap for trap, _ in places}),
        "nights": sorted({night for trap, night in places if night and view.trap in ("", trap)}),
    }


def page(store: ReviewStore, catalogue: Catalogue, view: View) -> Json:
    found = page_of(store, catalogue, view)

    def described(tile: VisitTile) -> Json:
        more = {"visits": catalogue.species_queue.count_visits(tile)} if view.show == "species" else {}
        return card(tile, catalogue) | more

    groups = [list(map(described, group)) for group in found.groups]
    return {"groups": groups, "total": found.total, "has_next": found.has_next}


def card(tile: VisitTile, catalogue: Catalogue) -> Json:
    return {
        "id": tile.id,
        "shown": Shown(tile.shown, tile.name, tile.decision),
        "disputed": tile.is_disputed,
        "out_of_season": catalogue.vocabulary.is_out_of_season(tile.name, tile.night),
        "name": tile.name.heading,
        "rank": tile.name.rank,
        "person": tile.person,
        "confidence": tile.confidence if tile.name.rank == "species" and tile.person is None else None,
        "trap": tile.trap,
        "night": tile.night,
        "arrival": catalogue.arrival(tile.id).time,
        "picture": tile_url(tile.shown, tile.angle),
    }


def tile_url(place: Place, angle: float) -> str:
    frame, number = place
    return f"tiles/{frame}/{number}?angle={angle:.0f}"


def completions(catalogue: Catalogue, typed: str) -> list[Json]:
    """List the names to choose from. What was typed comes last, as a new name, unless it is one of them."""
    vocabulary = catalogue.vocabulary
    offers = vocabulary.complete(typed, [catalogue.names[heading] for heading in catalogue.headings()])
    known = vocabulary.find(typed)
    listed = [
        _offer(offer)
        | {"is_known": vocabulary.knows(offer.name), "is_exact": offer.name == known or is_spelt_as(offer.name, typed)}
        for offer in offers
    ]
    if typed.strip() and not any(one["is_exact"] for one in listed):
        listed.append({"name": typed.strip(), "rank": None, "matched": None, "is_known": False, "is_exact": False})
    return listed


def question(error: UnknownNameError) -> Json:
    return {
        "name": error.name.heading,
        "rank": error.name.rank,
        "looks_scientific": error.looks_scientific,
        "near_matches": list(map(_offer, error.near_matches)),
    }


def history(store: ReviewStore, catalogue: Catalogue) -> list[Json]:
    listed = []
    for decision in store.decisions(_HISTORY):
        tiles = [tile for visit in store.decided_visits(decision.uid) if (tile := catalogue.tiles.get(visit))]
        listed.append(
            {
                "uid": decision.uid,
                "person": decision.person,
                "time": decision.time,
                "what": describe(decision.action),
                "visits": len(tiles),
                "pictures": [tile_url(tile.shown, tile.angle) for tile in tiles[:_PICTURES_IN_HISTORY]],
            }
        )
    return listed


def audit(store: ReviewStore, vocabulary: Vocabulary) -> list[Json]:
    return [
        {
            "trap": trap,
            "name": vocabulary.accepted(Name(None, species, "species")).heading,
            **vars(found),
            "precision": found.share,
            "interval": found.interval,
        }
        for (trap, species), found in store.precision().items()
    ]


def live(store: ReviewStore, catalogue: Catalogue) -> Json:
    """Describe the newest frame and the run, with every time in the trap's zone.

    The age is the node's own reckoning, since a phone's clock may differ from it.
    """
    frame, beat = store.live()
    zone = ZoneInfo(store.timezone(beat.trap if beat else None))
    age = None
    insects = []
    if frame:
        for box, visit in frame.insects:
            tile = catalogue.tiles.get(visit or 0)
            insects.append({"box": box, "name": tile and tile.name.heading, "rank": tile and tile.name.rank})
    if frame and frame.time:
        age = (datetime.now(timezone.utc) - frame.time).total_seconds()
        frame = msgspec.structs.replace(frame, time=frame.time.astimezone(zone))
    return {
        "frame": frame,
        "insects": insects,
        "age_seconds": age,
        "heartbeat": beat and msgspec.structs.replace(beat, time=beat.time.astimezone(zone)),
        "timezone": zone.key,
        "fault": why_not_recording(beat, store.path, zone) if beat else "No run has opened this database.",
    }


def _offer(offer: Offer) -> Json:
    return {"name": offer.name.heading, "rank": offer.name.rank, "matched": offer.matched}
