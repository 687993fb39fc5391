import shutil
from collections import Counter

import numpy as np
import pytest
import torch

from examples.drawn_moths import SPECIES, draw_folder
from pstn.runtime import PstnError
from pstn.train.data.augmentation import TrainingViews
from pstn.train.data.photos import Photos, load_photos
from pstn.train.data.posing import show_in_pose
from pstn.train.data.split import Collection, held_out_photos, make_split
from pstn.train.data.test_views import trials
from pstn.train.recipe import Recipe


def split_of(root, fold=None, seed=0):
    collection = Collection.read(root)
    return collection, make_split(collection, fold, 0.1, seed)


@pytest.fixture
def eu_moths(tmp_path):
    draw_folder(tmp_path / "images", 8, seed=1)
    rows = [(label, f"{name}/{n}.png", n % 4) for label, name in enumerate(SPECIES) for n in range(8)]
    (tmp_path / "class_names.txt").write_text("\n".join(SPECIES))
    (tmp_path / "images.txt").write_text("".join(f"{i} {row[1]}\n" for i, row in enumerate(rows)))
    (tmp_path / "labels.txt").write_text("".join(f"{row[0]}\n" for row in rows))
    (tmp_path / "tr_ID.txt").write_text("".join(f"{row[2]}\n" for row in rows))
    return tmp_path


def test_a_drawn_split_is_seeded_disjoint_and_by_class(photos):
    collection, split = split_of(photos)
    assert split == split_of(photos)[1] != split_of(photos, seed=1)[1]
    assert len({*split.train, *split.validation, *split.test}) == 100
    for part, each in ((split.train, 14), (split.validation, 2), (split.test, 4)):
        assert Counter(photo.label for photo in collection.select(part)) == dict.fromkeys(SPECIES, each)


def test_given_parts_are_kept_and_validation_comes_out_of_training(tmp_path):
    draw_folder(tmp_path / "Train", 5, seed=1)
    draw_folder(tmp_path / "test", 2, seed=2)
    collection, split = split_of(tmp_path)
    assert Counter(photo.path.parts[-3] for photo in collection.select(split.test)) == {"test": 10}
    assert Counter(photo.path.parts[-3] for photo in collection.select(split.validation)) == {"Train": 5}


def test_the_fold_is_the_test_part_and_cannot_be_contradicted(eu_moths):
    collection, split = split_of(eu_moths, fold=2)
    assert {photo.path.stem for photo in held_out_photos(collection, split, "test")} == {"2", "6"}
    with pytest.raises(PstnError, match="fold 2 held out"):
        held_out_photos(collection, split, "test", fold=0)
    with pytest.raises(PstnError, match="no fold 7"):
        split_of(eu_moths, fold=7)


def test_lists_saved_on_windows_mean_the_same(eu_moths):
    clean = Collection.read(eu_moths)
    for path in eu_moths.glob("*.txt"):
        text = path.read_text().replace("/", "\\").replace("\n", " \r\n")
        path.write_bytes(f"\ufeff{text}\r\n\r\n".encode())
    assert Collection.read(eu_moths) == clean


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("labels.txt", "0\n", "1 lines for the 40"),
        ("labels.txt", "5\n" * 40, "count from 0"),
        ("tr_ID.txt", "fold", "line 1"),
    ],
)
def test_a_faulty_list_is_named(eu_moths, name, text, message):
    (eu_moths / name).write_text(text)
    with pytest.raises(PstnError, match=message):
        Collection.read(eu_moths)


def test_the_stored_split_survives_renaming(photos, tmp_path):
    _, split = split_of(photos)
    moved = shutil.copytree(photos, tmp_path / "moved")
    for path in list(moved.rglob("*.png")):
        path.rename(path.with_name(f"new-{path.name}"))
    assert len(held_out_photos(Collection.read(moved), split, "test")) == len(split.test)


def test_other_data_is_scored_whole_but_for_photos_that_trained_the_model(photos, tmp_path):
    collection, split = split_of(photos)
    other = draw_folder(tmp_path, 3, seed=9)
    shutil.copy(collection.photos[split.train[0]].path, other / "narrow_red" / "seen.png")
    held_out = held_out_photos(Collection.read(other), split, "test")
    assert Counter(photo.path.name for photo in held_out) == {"0.png": 5, "1.png": 5, "2.png": 5}


def test_an_untidy_folder_loses_only_what_is_unusable(tmp_path, caplog):
    draw_folder(tmp_path, 3, seed=1)
    red = tmp_path / "narrow_red"
    (tmp_path / "empty").mkdir()
    (tmp_path / "rare" / "2024").mkdir(parents=True)
    (red / "2.png").rename(tmp_path / "rare" / "2024" / "only.PNG")
    shutil.copy(red / "0.png", red / "copy.png")
    (red / "broken.jpg").write_text("not a photo")
    (red / "._0.png").write_text("a resource fork")
    (red / "zero.jpg").touch()
    (tmp_path / "stray.jpg").touch()
    for name in ("0", "1"):
        (tmp_path / "spotted_green" / name).mkdir()
    for photo in list((tmp_path / "spotted_green").glob("*.png")):
        photo.rename(photo.parent / str(int(photo.stem) % 2) / photo.name)
    (red / "loop").symlink_to(red)
    collection, split = split_of(tmp_path)
    assert "rare" in {photo.label for photo in collection.select(split.train)}
    loaded = load_photos(list(collection.photos.values()), [*SPECIES, "rare"], 32)
    assert (len(loaded), loaded.unreadable) == (15, 1)
    assert all(
        name in caplog.text
        for name in ("empty", "copy.png", "broken.jpg", "zero.jpg", "stray.jpg", "one class spotted_green")
    )


def test_a_training_view_is_mirrored_before_it_is_posed():
    photo = np.random.default_rng(0).integers(0, 256, (1, 32, 32, 3), dtype=np.uint8)
    torch.manual_seed(0)
    view = TrainingViews(Photos(photo, np.array([0])), Recipe(flip=1, blur_or_sharpen=0))[0]
    assert view.mirrored
    assert np.array_equal(view.pixels, show_in_pose(photo[0, :, ::-1].copy(), view.pose.numpy()))


@pytest.mark.parametrize("test_set", ["roto_scaled", "sheared", "degraded", "loose"])
def test_a_turned_set_is_the_whole_orbit_and_fewer_turns_are_a_part_of_it(test_set):
    photos = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), dtype=np.uint8)
    whole = {(trial.photo, trial.step): trial.pixels for trial in trials(photos, test_set)}
    assert sorted(whole) == [(photo, step) for photo in range(2) for step in range(16)]
    assert len({pixels.tobytes() for pixels in whole.values()}) == 32
    assert all(np.array_equal(t.pixels, whole[t.photo, t.step]) for t in trials(photos, test_set, 3))
