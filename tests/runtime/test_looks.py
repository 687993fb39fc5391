"""The model sees an insect until its name is settled or it has had enough views, however a run is cut up."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from pstn.runtime import Pipeline
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.detection.base import Box
from pstn.runtime.detection.sheet.detector import SheetDetector
from pstn.runtime.tracking.appearance import Appearance, picture_of
from pstn.runtime.tracking.looks import next_look
from tests.runtime.cards import GREEN, ZONE, name_at, query, save
from tests.runtime.scenes import scene

BOX = Box(0.4, 0.4, 0.1, 0.1)
BROWN = Appearance(size=0.07, colour=(0.6, 0.4, 0.25), sharpness=0.3)
PICTURE = picture_of(scene(("streaked_green", 288, 216, 0)), BOX)
FRAMES = 8


def wanted(*views, is_settled=False):
    look, answers = None, []
    for seen, worth in views:
        look = next_look(look, BOX, replace(seen, picture=PICTURE), worth, lambda: is_settled)
        answers.append(look.is_for_the_model)
    return answers


@pytest.mark.parametrize(
    ("seen", "worth", "is_wanted"),
    [
        (BROWN, 0.5, False),
        (BROWN, 1.0, True),
        (Appearance(0.07, BROWN.colour, sharpness=0.4), 0.5, True),
        (Appearance(0.07, (0.25, 0.7, 0.5), sharpness=0.3), 0.5, True),
        (Appearance(0.11, BROWN.colour, sharpness=0.3), 0.5, True),
        (Appearance(0.03, BROWN.colour, sharpness=0.4), 0.2, False),
    ],
    ids=["alike", "whole", "sharper", "another colour", "another size", "cut by the edge"],
)
def test_a_fourth_view_must_be_better_or_of_what_may_be_another_insect(seen, worth, is_wanted):
    assert wanted(*[(BROWN, 0.5)] * 3, (seen, worth)) == [True, True, True, is_wanted]


def test_poor_views_settle_nothing_and_good_ones_get_the_number_to_outweigh_them():
    assert wanted(*[(BROWN, 0.5)] * 4, (BROWN, 1.0), (BROWN, 1.0), is_settled=True) == [True] * 3 + [False, True, False]
    assert wanted(*[(BROWN, 0.5)] * 3, *[(BROWN, 1.0)] * 7) == [True] * 9 + [False]


@pytest.mark.parametrize(("species", "is_wanted"), [("streaked_green", False), ("narrow_red", True)])
def test_a_picture_that_no_turn_explains_is_seen_though_the_name_is_settled(species, is_wanted):
    look = None
    for name, degrees in (("streaked_green", 0), (species, 100)):
        frame = scene((name, 320, 240, degrees))
        [found] = SheetDetector().detect(frame)
        look = next_look(look, found.box, replace(BROWN, picture=picture_of(frame, found.box)), 1.0, lambda: True)
    assert look.is_for_the_model == is_wanted


def test_every_tenth_move_is_seen_anyway():
    answers = wanted(*[(BROWN, 1.0)] * 24)
    assert [move for move, is_wanted in enumerate(answers) if is_wanted] == [0, 1, 2, 12, 22]


@pytest.fixture
def turning(card):
    """A moth that turns from frame to frame, beside one that rests."""
    for step in range(FRAMES):
        save(card / name_at(step), scene(("narrow_red", 150, 150, 90 * step), GREEN, seed=step))
    return card


def say_with_confidence(monkeypatch, confidence):
    read = Classifier.read

    def read_with_confidence(self, *given):
        for reading in read(self, *given):
            probabilities = np.full_like(reading.probabilities, (1 - confidence) / (len(reading.probabilities) - 1))
            probabilities[0] = confidence
            yield reading._replace(probabilities=probabilities)

    monkeypatch.setattr(Classifier, "read", read_with_confidence)


def frames_of_readings(bundle, card, db, frames_a_run=FRAMES, backend="cpu"):
    for _ in range(0, FRAMES, frames_a_run):
        with Pipeline(bundle, timezone=ZONE, db=db, backend=backend) as pipeline:
            list(pipeline.run(card, max_frames=frames_a_run))
    assert query(db, "SELECT count(*), count(DISTINCT visit) FROM links") == [(2 * FRAMES, 2)]
    return [frame for [frame] in query(db, "SELECT id FROM readings JOIN frame_facts ON key = frame ORDER BY id")]


@pytest.mark.parametrize(("confidence", "frames"), [(0.999, [1, 1]), (0.9, [1, 1, 2, 3])])
def test_a_sure_view_is_the_last_and_doubt_gets_three(
    equivariant_bundle, turning, tmp_path, monkeypatch, confidence, frames
):
    say_with_confidence(monkeypatch, confidence)
    assert frames_of_readings(equivariant_bundle, turning, tmp_path / "whole.sqlite") == frames
    assert frames_of_readings(equivariant_bundle, turning, tmp_path / "stopped.sqlite", frames_a_run=1) == frames


def test_a_name_that_one_model_settled_is_looked_at_again_by_a_model_in_doubt(
    equivariant_bundle, bundle, turning, tmp_path, monkeypatch
):
    db = tmp_path / "night.sqlite"
    for model, confidence in ((equivariant_bundle, 0.999), (bundle, 0.5)):
        with monkeypatch.context() as patch, Pipeline(model, timezone=ZONE, db=db) as pipeline:
            say_with_confidence(patch, confidence)
            list(pipeline.run(turning, max_frames=4))
    assert query(db, "SELECT DISTINCT id FROM readings JOIN frame_facts ON key = frame ORDER BY id") == [
        (1,),
        (5,),
        (6,),
    ]


@pytest.mark.parametrize("frames_a_run", [FRAMES, 1, None], ids=["stored", "stopped", "unstored"])
def test_the_angle_follows_turns_that_the_model_does_not_see(
    equivariant_bundle, card, tmp_path, monkeypatch, frames_a_run
):
    say_with_confidence(monkeypatch, 0.999)
    turns = [10, 60, 135, 200, 170, 290, 350, 30]
    for step, degrees in enumerate(turns):
        save(card / name_at(step), scene(("narrow_red", 150 + 5 * step, 150, degrees), seed=step))
    db = tmp_path / "night.sqlite" if frames_a_run else None
    angles = []
    while len(angles) < FRAMES:
        with Pipeline(equivariant_bundle, timezone=ZONE, db=db) as pipeline:
            angles += [record.detections[0].angle for record in pipeline.run(card, max_frames=frames_a_run)]
    errors = (np.subtract(angles, turns) - (angles[0] - turns[0]) + 180) % 360 - 180
    assert np.abs(errors).max() < 10
    if db:
        assert query(db, "SELECT count(*) FROM readings") == [(1,)]
        assert [
            angle
            for [angle] in query(db, "SELECT angle FROM detection_facts JOIN frame_facts ON key = frame ORDER BY id")
        ] == pytest.approx(angles, abs=0.06)


@pytest.mark.usefixtures("stand_in_gpu")
def test_a_gpu_that_gathers_frames_takes_the_same_views(equivariant_bundle, turning, tmp_path, monkeypatch):
    say_with_confidence(monkeypatch, 0.999)
    own = shutil.copytree(equivariant_bundle, tmp_path / "own.pstn")
    assert frames_of_readings(own, turning, tmp_path / "night.sqlite", backend="tensorrt") == [1, 1]


def test_a_stopped_run_remembers_the_pose_that_the_model_did_not_see(equivariant_bundle, turning, tmp_path):
    stored = []
    for frames_a_run in (FRAMES, 1):
        frames_of_readings(equivariant_bundle, turning, db := tmp_path / f"{frames_a_run}.sqlite", frames_a_run)
        stored.append(query(db, "SELECT state FROM progress WHERE part = 'looks' AND night = '2025-07-01'"))
    assert stored[0] == stored[1] != []
