"""However a night's frames are named, filed and handed in, its visits are the same."""

import random
import shutil
from datetime import timedelta

import pytest

from examples.crowded_night import CrowdedNight
from pstn.runtime import Pipeline, read_visits
from tests.runtime.cards import EVENING, ZONE, query, save

FRAMES, INTERVAL = 12, 30


def visits(db):
    """Each visit as the set of its detections."""
    found = {}
    for visit, *detection in query(db, "SELECT visit, time, x, y FROM detections JOIN frames ON id = frame"):
        found.setdefault(visit, set()).add(tuple(detection))
    assert sorted(found) == [visit.visit for visit in read_visits(db)]
    return set(map(frozenset, found.values()))


def run(bundle, db, *paths, **options):
    with Pipeline(bundle, timezone=ZONE, db=db) as pipeline:
        return list(pipeline.run(*paths, **options))


@pytest.fixture(scope="module", params=range(2))
def night(request, equivariant_bundle, tmp_path_factory):
    """Frames with their times in EXIF, the visits of one plain run, and the night's seed."""
    folder = tmp_path_factory.mktemp("plain")
    drawn = CrowdedNight(request.param, FRAMES * INTERVAL, stay=8 * INTERVAL)
    frames = [
        save(folder / "card" / f"IMG_{step:04}.JPG", drawn.frame(seconds)[0], EVENING + timedelta(seconds=seconds))
        for step, seconds in enumerate(range(0, FRAMES * INTERVAL, INTERVAL))
    ]
    run(equivariant_bundle, folder / "night.sqlite", folder / "card")
    expected = visits(folder / "night.sqlite")
    assert len(expected) > 10
    return frames, expected, request.param


def split(frames, chance):
    cuts = sorted(chance.sample(range(1, len(frames)), chance.randint(1, 4)))
    return [frames[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def copy_under_new_names(frames, folder, chance):
    folder.mkdir(parents=True, exist_ok=True)
    return [shutil.copy(frame, folder / f"{chance.getrandbits(40):x}.jpg") for frame in frames]


def test_shuffling_renaming_and_splitting_into_folders(night, equivariant_bundle, card):
    frames, expected, seed = night
    chance, db = random.Random(seed), card.with_suffix(".sqlite")
    folders = [card / f"card-{number}" for number in chance.sample(range(100), 5)]
    parts = zip(split(frames, chance), folders, strict=False)
    copies = [copy for part, folder in parts for copy in copy_under_new_names(part, folder, chance)]
    run(equivariant_bundle, db, *chance.sample(copies, len(copies)))
    assert visits(db) == expected
    assert run(equivariant_bundle, db, card) == []


def test_stopping_and_going_on(night, equivariant_bundle, tmp_path):
    frames, expected, seed = night
    for part in split(frames, random.Random(seed)):
        run(equivariant_bundle, tmp_path / "night.sqlite", frames[0].parent, max_frames=len(part))
    assert visits(tmp_path / "night.sqlite") == expected


@pytest.mark.parametrize("is_scattered", [False, True], ids=["whole hours", "scattered frames"])
def test_instalments_in_any_order(night, equivariant_bundle, card, is_scattered):
    frames, expected, seed = night
    chance, db = random.Random(seed), card.with_suffix(".sqlite")
    parts = split(chance.sample(frames, FRAMES) if is_scattered else frames, chance)
    for part in chance.sample(parts, len(parts)):
        copy_under_new_names(part, card, chance)
        run(equivariant_bundle, db, card)
    assert visits(db) == expected
