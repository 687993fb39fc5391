"""Makes the JSON that the review app's pages show. That of the close look is in close_look.py."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from pstn.runtime.doctor.recording import why_not_recording
from pstn.runtime.review.catalogue import Catalogue
from pstn.runtime.review.deciding import Shown, describe_action
from pstn.runtime.review.views import View, page_of, visits_by_heading, visits_of_trap_and_night
from pstn.runtime.review.vocabulary import NameSuggestion, UnknownNameError, Vocabulary, is_spelt_as
from pstn.runtime.store.decisions import Name
from pstn.runtime.store.deriving.facts import DetectionId
from pstn.runtime.store.review_store import ReviewStore, VisitTile

_DECISIONS_IN_HISTORY = 100
_PICTURES_PER_DECISION = 6

Json = dict[str, Any]


def overview(store: ReviewStore, catalogue: Catalogue, view: View) -> Json:
    """Count what the sidebar and the header show, within the view's trap and night."""
    in_filters = visits_of_trap_and_night(catalogue, view)

    def count(visits: set[int]) -> int:
        return len(visits if in_filters is None else visits & in_filters)

    names = []
    for heading, shown in visits_by_heading(store, catalogue, view).items():
        todo = count(catalogue.todo[heading])
        done = count(catalogue.done[heading])
        if todo or done:
            rank = catalogue.names[heading].rank
            names.append({"name": heading, "rank": rank, "todo": todo, "done": done, "shown": len(shown)})
    trap_nights = [trap_night for trap_night, visits in catalogue.by_trap_and_night.items() if visits]
    return {
        "database": store.path.name,
        "has_model": bool(catalogue.vocabulary.name_of_class),
        "names": names,
        "unverified_species": catalogue.species_queue.count_unverified(view.trap, view.night),
        "out_of_season": count(catalogue.out_of_season),
        "traps": sorted({trap for trap, _ in trap_nights}),
        "nights": sorted({night for trap, night in trap_nights if night and view.trap in ("", trap)}),
    }


def page(store: ReviewStore, catalogue: Catalogue, view: View) -> Json:
    """Describe one page of the grid: its groups of tiles."""

    def describe(tile: VisitTile) -> Json:
        described = describe_tile(tile, catalogue)
        if view.show == "species":  # There a tile stands for all of its species' visits.
            described["visits"] = catalogue.species_queue.count_visits(tile)
        return described

    chosen = page_of(store, catalogue, view)
    groups = [[describe(tile) for tile in group] for group in chosen.groups]
    return {"groups": groups, "total": chosen.total, "has_next": chosen.has_next}


def describe_tile(tile: VisitTile, catalogue: Catalogue) -> Json:
    is_models_species = tile.name.rank == "species" and tile.person is None
    return {
        "id": tile.id,
        "shown": Shown(crop=tile.shown, name=tile.name, decision=tile.decision),
        "disputed": tile.is_disputed,
        "out_of_season": catalogue.vocabulary.is_out_of_season(tile.name, tile.night),
        "name": tile.name.heading,
        "rank": tile.name.rank,
        "person": tile.person,
        "confidence": tile.confidence if is_models_species else None,
        "trap": tile.trap,
        "night": tile.night,
        "arrival": catalogue.arrival(tile.id).time,
        "picture": tile_url(tile.shown, tile.angle),
    }


def tile_url(detection: DetectionId, angle: float) -> str:
    """Return the relative URL of a detection's crop, turned upright."""
    frame, number = detection
    return f"tiles/{frame}/{number}?angle={angle:.0f}"


def completions(catalogue: Catalogue, typed: str) -> list[Json]:
    """List the names to choose from. What was typed comes last, as a new name, unless it is one of them."""
    vocabulary = catalogue.vocabulary
    names_in_use = [catalogue.names[heading] for heading in catalogue.headings()]
    typed_name = vocabulary.find(typed)
    entries = []
    for suggestion in vocabulary.complete(typed, names_in_use):
        entry = _describe_suggestion(suggestion)
        entry["is_known"] = vocabulary.knows(suggestion.name)
        entry["is_exact"] = suggestion.name == typed_name or is_spelt_as(suggestion.name, typed)
        entries.append(entry)
    if typed.strip() and not any(entry["is_exact"] for entry in entries):
        entries.append({"name": typed.strip(), "rank": None, "matched": None, "is_known": False, "is_exact": False})
    return entries


def unknown_name_question(error: UnknownNameError) -> Json:
    """Describe a name that is on no list, for the dialog that asks whether to store it."""
    return {
        "name": error.name.heading,
        "rank": error.name.rank,
        "looks_scientific": error.looks_scientific,
        "near_matches": [_describe_suggestion(match) for match in error.near_matches],
    }


def history(store: ReviewStore, catalogue: Catalogue) -> list[Json]:
    """List the latest decisions that still stand."""
    entries = []
    for decision in store.decisions(_DECISIONS_IN_HISTORY):
        tiles = [catalogue.tiles[visit] for visit in store.decided_visits(decision.uid) if visit in catalogue.tiles]
        entry = {
            "uid": decision.uid,
            "person": decision.person,
            "time": decision.time,
            "what": describe_action(decision.action),
            "visits": len(tiles),
            "pictures": [tile_url(tile.shown, tile.angle) for tile in tiles[:_PICTURES_PER_DECISION]],
        }
        entries.append(entry)
    return entries


def audit(store: ReviewStore, vocabulary: Vocabulary) -> list[Json]:
    """List the audit's figures for each trap and species."""
    entries = []
    for (trap, species), precision in store.precision().items():
        entry = {
            "trap": trap,
            "name": vocabulary.accepted(Name(taxon=species, rank="species")).heading,
            "dealt": precision.dealt,
            "checked": precision.checked,
            "right": precision.right,
            "precision": precision.share,
            "interval": precision.interval,
        }
        entries.append(entry)
    return entries


def live(store: ReviewStore, catalogue: Catalogue) -> Json:
    """Describe the newest frame and the run, with every time in the trap's zone.

    The frame's age is by the node's own clock, since a phone's may differ from it.
    """
    frame, beat = store.live()
    zone = ZoneInfo(store.timezone(beat.trap if beat else None))
    insects = []
    if frame:
        for box, visit in frame.insects:
            tile = catalogue.tiles.get(visit) if visit else None
            name = tile.name.heading if tile else None
            rank = tile.name.rank if tile else None
            insects.append({"box": box, "name": name, "rank": rank})
    age_seconds = None
    if frame and frame.time:
        age_seconds = (datetime.now(timezone.utc) - frame.time).total_seconds()
        frame = msgspec.structs.replace(frame, time=frame.time.astimezone(zone))
    fault: str | None = "No run has opened this database."
    if beat:
        fault = why_not_recording(beat, store.path, zone)
        beat = msgspec.structs.replace(beat, time=beat.time.astimezone(zone))
    return {
        "frame": frame,
        "insects": insects,
        "age_seconds": age_seconds,
        "heartbeat": beat,
        "timezone": zone.key,
        "fault": fault,
    }


def _describe_suggestion(suggestion: NameSuggestion) -> Json:
    return {"name": suggestion.name.heading, "rank": suggestion.name.rank, "matched": suggestion.matched}
