"""What lets training grow: a budget of views, and features that are kept."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch

from examples.drawn_moths import draw_folder
from pstn.train.checkpoint import Checkpoint
from pstn.train.data import split
from pstn.train.data.layouts import Photo
from pstn.train.data.photos import load_photos
from pstn.train.data.split import Collection, make_split, photo_digest
from pstn.train.fitting import features, probe, starting
from pstn.train.fitting.precision import mixed_precision
from pstn.train.fitting.view_plan import plan_views
from tests.helpers import SMALL_CONVNET, be_terminated, train_uncalibrated, write_recipe

SETTINGS = SMALL_CONVNET | {"localizer_steps": 2, "probe_views": 2, "refit": True, "pose_jitter": 4}


def some_photos(label, count, group=""):
    return [Photo(Path(), label, digest=photo_digest(f"{label}{group}{n}".encode()), group=group) for n in range(count)]


def assert_same_sums(first, second):
    """In bf16, a view's features depend a little on the size of its batch."""
    first, second = (Checkpoint.load(path).stored_features for path in (first, second))
    torch.testing.assert_close(first.counts, second.counts)
    assert ((first.means - second.means).abs() <= 0.02 * first.spread).all()
    torch.testing.assert_close(first.spread, second.spread, rtol=0.02, atol=1e-6)
    torch.testing.assert_close(first.validation_labels, second.validation_labels)


@pytest.fixture
def computed(monkeypatch):
    """Counts the views that the head's training passes through the backbone, by digest."""
    counts, traces = Counter(), features.traces

    def counted(model, photos, views):
        counts.update(photos.digests[index] for index, _ in views)
        return traces(model, photos, views)

    monkeypatch.setattr(features, "traces", counted)
    return counts


def train(data, out, *flags, status=0, **settings):
    recipe = write_recipe(out.with_suffix(".toml"), SETTINGS | settings)
    return train_uncalibrated("--data", data, "--out", out, "--recipe", recipe, *flags, status=status).stderr


def test_rare_classes_get_many_views_of_each_photo_and_common_ones_few():
    rare, usual, common = some_photos("rare", 2), some_photos("usual", 30), some_photos("common", 500)
    plan = plan_views(rare + usual + common, photo_views=10, class_views=100)
    assert [Counter(plan.get(photo.digest, 0) for photo in own) for own in (rare, usual, common)] == [
        {10: 2},
        {3: 20, 4: 10},
        {0: 400, 1: 100},
    ]
    assert set(plan_views(common, photo_views=10, class_views=None).values()) == {10}


def test_a_full_class_takes_a_photo_of_every_observers_day_before_a_second():
    others = [photo for day in "abcd" for photo in some_photos("moth", 1, day)]
    plan = plan_views(some_photos("moth", 200, "keen") + others, photo_views=10, class_views=5)
    assert len(plan) == 5
    assert {photo.digest for photo in others} < plan.keys()


def test_a_large_collection_holds_out_no_more_photos_than_a_score_needs(monkeypatch):
    monkeypatch.setattr(split, "MOST_TESTED", 100)
    monkeypatch.setattr(split, "MOST_VALIDATED", 50)
    photos = some_photos("a", 2000) + some_photos("b", 2000)
    made = make_split(Collection(Path(), {photo.digest: photo for photo in photos}), None, 0.1, 0)
    assert (len(made.test), len(made.validation)) == (pytest.approx(100, abs=40), pytest.approx(50, abs=30))


def test_every_photo_weighs_the_same_however_many_views_it_has(photos, tmp_path, monkeypatch, computed):
    monkeypatch.setattr(probe, "MOST_VALIDATION_VIEWS", 30)
    train(photos, tmp_path / "ours.pt", probe_views=4, class_views=35, plain_share=0.5)
    trained = Checkpoint.load(tmp_path / "ours.pt")
    by_class = Counter(trained.split.labels[digest] for digest in trained.split.train)
    assert trained.stored_features.counts.tolist() == pytest.approx([4 * by_class[name] for name in trained.classes])
    assert sum(computed[digest] for digest in trained.split.train) == 35 * len(trained.classes)
    _, _, weights = trained.stored_features.validation_rows()
    assert len(weights) <= 30
    assert float(weights.sum()) == pytest.approx(4 * len(trained.split.validation))


def test_the_photo_as_it_is_counts_for_its_share(few_photos, tmp_path):
    train(few_photos, tmp_path / "ours.pt", probe_views=3, plain_share=0.99, far_poses=1.0)
    trained = Checkpoint.load(tmp_path / "ours.pt")
    loaded = load_photos(Collection.read(few_photos).select(tuple(trained.stored_features.photos)), trained.classes, 56)
    with mixed_precision(torch.device("cpu")):
        plain = trained.eager().sample_features(loaded.pixels)[0][:, 0]
    stored = torch.cat([trained.stored_features.photos[digest]["features"] for digest in loaded.digests])
    assert (stored - plain).norm() < 0.05 * (plain - plain.mean(0)).norm()


@pytest.mark.parametrize("name", ["ours.pt", "more.pt"])
def test_adding_photos_and_a_species_costs_only_those(photos, tmp_path, computed, name):
    data, first = shutil.copytree(photos, tmp_path / "photos"), tmp_path / "ours.pt"
    shutil.move(data / "narrow_red", tmp_path)
    train(data, first)
    before, localizer = set(computed), Checkpoint.load(first).model.localizer.state_dict()
    computed.clear()
    shutil.move(tmp_path / "narrow_red", data)
    shutil.move(draw_folder(tmp_path / "new", 3, seed=9) / "banded_brown", data / "banded_brown" / "new")
    assert "Localizer" not in train(data, tmp_path / name, "--start-from", first)
    grown = Checkpoint.load(tmp_path / name)
    assert "narrow_red" in grown.classes
    assert computed == dict.fromkeys({*grown.split.train, *grown.split.validation} - before, 2)
    torch.testing.assert_close(grown.model.localizer.state_dict(), localizer)

    # The kept features give what computing all of them gives.
    train(data, tmp_path / "afresh.pt", "--start-from", shutil.copy(tmp_path / name, tmp_path / "without-run.pt"))
    assert before <= computed.keys()
    assert_same_sums(tmp_path / "afresh.pt", tmp_path / name)


def test_a_start_from_its_own_checkpoint_that_is_cut_short_resumes_with_its_features(
    few_photos, tmp_path, monkeypatch, computed
):
    ours = tmp_path / "ours.pt"
    train(few_photos, ours)
    before = ours.read_bytes()
    computed.clear()
    with monkeypatch.context() as patch:
        patch.setattr(starting, "draw_specimen_sheet", be_terminated)
        train(few_photos, ours, "--start-from", ours, status=143, batch=16)
    train(few_photos, ours, "--start-from", ours, "--resume", batch=16)
    assert (tmp_path / "ours.previous.pt").read_bytes() == before
    train(few_photos, ours, "--start-from", tmp_path / "ours.previous.pt")
    assert not computed


def test_features_of_other_views_or_another_localizer_are_not_used(few_photos, tmp_path, computed):
    ours = tmp_path / "ours.pt"
    train(few_photos, ours)
    train(few_photos, ours, "--start-from", ours, degrade=0.5)
    train(few_photos, ours, degrade=0.5)
    assert set(computed.values()) == {3 * 2}
    assert len(list((tmp_path / "ours.run" / "features").iterdir())) == 1
    told = train(few_photos, tmp_path / "wider.pt", "--start-from", ours, localizer_width=32, status=1)
    assert "has localizer_width = 24" in told


def test_a_damaged_file_of_features_is_named_with_its_remedy(few_photos, tmp_path):
    ours = tmp_path / "ours.pt"
    train(few_photos, ours)
    [kept] = (tmp_path / "ours.run" / "features").glob("*/*")
    kept.write_bytes(kept.read_bytes()[:-10])
    assert f"{kept} is damaged" in train(few_photos, ours, "--resume", status=1)
    kept.unlink()
    train(few_photos, ours, "--resume")
