"""What the close look at one visit shows, as JSON."""

from __future__ import annotations

from pathlib import PurePath

from pstn.runtime.detection.crops import crop_box
from pstn.runtime.review.answers import Json, card, tile_url
from pstn.runtime.review.catalogue import Catalogue
from pstn.runtime.review.pictures import SURROUNDINGS
from pstn.runtime.store.decisions import Name
from pstn.runtime.store.review_store import ReviewStore, VisitTile
from pstn.runtime.store.sightings import Sighting

_EXAMPLES, _MOST_LOOKALIKES, _MOST_BOXES = 4, 4, 40


def close_look(store: ReviewStore, catalogue: Catalogue, tile: VisitTile) -> Json:
    sightings = store.sightings(tile.id)
    angles = {(crop.frame, crop.number): crop.angle for crop in store.crops(tile.id)}
    crops = [_picture(one, angle) for place, angle in angles.items() if (one := store.sighting_at(place))]
    return card(tile, catalogue) | {
        "months": catalogue.vocabulary.months(tile.name),
        "crops": crops or [_picture(sightings[0], tile.angle)],
        "last": sightings[-1].time,
        "frames": len({one.frame for one in sightings}),
        "length_mm": store.length_mm(tile.id),
        "trail": [one.box for one in sightings[:: 1 + len(sightings) // _MOST_BOXES]],
        "has_candidates": bool(store.candidates(tile.id)),
        "candidates": _candidates(store, catalogue, tile),
        "names_given": store.names_given(tile.id),
    }


def frames(store: ReviewStore, tile: VisitTile) -> list[Json]:
    """List every frame of a visit, with its first box there. A split can begin at any but the first."""
    firsts: dict[int, Sighting] = {}
    for sighting in store.sightings(tile.id):
        firsts.setdefault(sighting.frame, sighting)
    return [_picture(one, angle=0.0) for one in firsts.values()]


def _candidates(store: ReviewStore, catalogue: Catalogue, tile: VisitTile) -> list[Json]:
    """List the model's. Where it has none, as on a first card, list what people have called the visits most alike."""
    vocabulary = catalogue.vocabulary
    names: dict[str, Name] = {}
    chances: dict[str, float] = {}
    for one in store.candidates(tile.id):
        if name := vocabulary.of_class.get(one.label):
            names[name.heading] = name
            chances[name.heading] = chances.get(name.heading, 0) + one.probability
    if not names:
        names = {name.heading: name for name in catalogue.names_of_lookalikes(tile)[:_MOST_LOOKALIKES]}
    if tile.name.taxon:
        names.setdefault(tile.name.heading, tile.name)
    return [
        {
            "name": heading,
            "rank": name.rank,
            "probability": chances.get(heading),
            "out_of_season": vocabulary.is_out_of_season(name, tile.night),
            "examples": _examples(store, catalogue.examples(heading, tile, _EXAMPLES), tile),
        }
        for heading, name in names.items()
    ]


def _examples(store: ReviewStore, examples: list[VisitTile], beside: VisitTile) -> list[Json]:
    """Give each a `scale`: how many of this visit's pixels one of its own is. It is None where nobody knows."""
    own = store.sighting_at(beside.shown)
    own_mm = store.mm_per_pixel(beside.shown[0])
    described = []
    for example in examples:
        other = store.sighting_at(example.shown)
        if not (own and other):
            continue
        scale = None
        if own_mm and (other_mm := store.mm_per_pixel(other.frame)):
            scale = other_mm / own_mm
        elif example.trap == beside.trap:
            scale = max(own.size) / max(other.size)
        facts = {"scale": scale, "person": example.person, "trap": example.trap, "night": example.night}
        described.append(_picture(other, example.angle) | facts)
    return described


def _picture(sighting: Sighting, angle: float) -> Json:
    """Describe a detection's pictures. Sides are in the frame's pixels."""
    width, height = sighting.size
    side = crop_box(sighting.box, height / width).width * width
    return {
        "crop": (sighting.frame, sighting.number),
        "angle": angle,
        "side": round(side, 1),
        "original_side": round(SURROUNDINGS * side, 1),
        "picture": tile_url((sighting.frame, sighting.number), angle),
        "box": sighting.box,
        "time": sighting.time,
        "file": PurePath(sighting.source).name,
        "frame_size": sighting.size,
    }
