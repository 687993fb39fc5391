"""Makes the JSON for the close look at one visit, and for the dialog that splits it."""

from __future__ import annotations

from collections import defaultdict
from pathlib import PurePath

from pstn.runtime.detection.crops import crop_box
from pstn.runtime.review.catalogue import Catalogue
from pstn.runtime.review.pictures import SURROUNDINGS
from pstn.runtime.review.responses import Json, describe_tile, tile_url
from pstn.runtime.store.decisions import Name
from pstn.runtime.store.review_store import ReviewStore, VisitTile
from pstn.runtime.store.sightings import Sighting

_EXAMPLES_PER_CANDIDATE = 4
_MOST_LOOKALIKES = 4
_MOST_TRAIL_BOXES = 40


def describe_visit(store: ReviewStore, catalogue: Catalogue, tile: VisitTile) -> Json:
    """Describe a visit's tile, and add its crops, its trail over the sheet, its candidates and its earlier names."""
    sightings = store.sightings(tile.id)
    crops = []
    for crop in store.crops(tile.id):
        if sighting := store.sighting_at((crop.frame, crop.number)):
            crops.append(_describe_picture(sighting, crop.angle))
    trail_step = 1 + len(sightings) // _MOST_TRAIL_BOXES
    return describe_tile(tile, catalogue) | {
        "months": catalogue.vocabulary.months(tile.name),
        "crops": crops or [_describe_picture(sightings[0], tile.angle)],
        "last": sightings[-1].time,
        "frames": len({sighting.frame for sighting in sightings}),
        "length_mm": store.length_mm(tile.id),
        "trail": [sighting.box for sighting in sightings[::trail_step]],
        "has_candidates": bool(store.candidates(tile.id)),
        "candidates": _describe_candidates(store, catalogue, tile),
        "names_given": store.names_given(tile.id),
    }


def describe_frames(store: ReviewStore, tile: VisitTile) -> list[Json]:
    """List every frame of a visit, with its first box there. A split can begin at any but the first."""
    first_by_frame: dict[int, Sighting] = {}
    for sighting in store.sightings(tile.id):
        first_by_frame.setdefault(sighting.frame, sighting)
    return [_describe_picture(sighting, angle=0.0) for sighting in first_by_frame.values()]


def _describe_candidates(store: ReviewStore, catalogue: Catalogue, tile: VisitTile) -> list[Json]:
    """List the model's candidates. Where it has none, list what people have called the visits most alike."""
    vocabulary = catalogue.vocabulary
    names: dict[str, Name] = {}
    probabilities = defaultdict[str, float](float)  # The checklist may have one name for several classes.
    for candidate in store.candidates(tile.id):
        if name := vocabulary.name_of_class.get(candidate.label):
            names[name.heading] = name
            probabilities[name.heading] += candidate.probability
    if not names:
        names = {name.heading: name for name in catalogue.names_of_lookalikes(tile)[:_MOST_LOOKALIKES]}
    if tile.name.taxon:
        names.setdefault(tile.name.heading, tile.name)
    entries = []
    for heading, name in names.items():
        examples = catalogue.examples(heading, tile, _EXAMPLES_PER_CANDIDATE)
        entry = {
            "name": heading,
            "rank": name.rank,
            "probability": probabilities.get(heading),
            "out_of_season": vocabulary.is_out_of_season(name, tile.night),
            "examples": _describe_examples(store, examples, tile),
        }
        entries.append(entry)
    return entries


def _describe_examples(store: ReviewStore, examples: list[VisitTile], tile: VisitTile) -> list[Json]:
    """Describe confirmed visits to show beside `tile`.

    An example's `scale` is the size of its pixels, in pixels of `tile`'s frame. It is None where nobody knows.
    """
    sighting = store.sighting_at(tile.shown)
    if sighting is None:
        return []
    mm_per_pixel = store.mm_per_pixel(sighting.frame)
    entries = []
    for example in examples:
        example_sighting = store.sighting_at(example.shown)
        if example_sighting is None:
            continue
        example_mm_per_pixel = store.mm_per_pixel(example_sighting.frame)
        scale = None
        if mm_per_pixel and example_mm_per_pixel:
            scale = example_mm_per_pixel / mm_per_pixel
        elif example.trap == tile.trap:  # One camera shows the same sheet at any resolution.
            scale = max(sighting.size) / max(example_sighting.size)
        details = {"scale": scale, "person": example.person, "trap": example.trap, "night": example.night}
        entries.append(_describe_picture(example_sighting, example.angle) | details)
    return entries


def _describe_picture(sighting: Sighting, angle: float) -> Json:
    """Describe a detection's pictures. Sides are in the frame's pixels."""
    width, height = sighting.size
    side = crop_box(sighting.box, height / width).width * width
    detection = (sighting.frame, sighting.number)
    return {
        "crop": detection,
        "angle": angle,
        "side": round(side, 1),
        "original_side": round(SURROUNDINGS * side, 1),
        "picture": tile_url(detection, angle),
        "box": sighting.box,
        "time": sighting.time,
        "file": PurePath(sighting.source).name,
        "frame_size": sighting.size,
    }
