"""An observer's day on one side of a split, and several --data folders as one."""

import json
import shutil
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from examples.drawn_moths import draw_folder
from pstn.calibration import cross_validation
from pstn.calibration.photographers import share_by_strangers
from pstn.runtime import PstnError
from pstn.runtime.names.checklist import Checklist
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.layouts import Photo
from pstn.train.data.split import Collection, Split, held_out_photos, make_split, not_for_testing
from pstn.train.fitting import view_plan
from tests.helpers import SMALL_CONVNET, call, write_recipe
from tests.train.gbif_downloads import PhotoServer, drawn_records, write_download
from tests.train.test_data import named_photos, parts_of


def grouped_photos(days):
    """Three classes, of each of which every day has two photos."""
    photos = {
        f"{label}-{day}-{n}": Photo(Path(), label, group=f"day {day}")
        for label in "abc"
        for day in range(days)
        for n in range(2)
    }
    return Collection(Path("photos"), photos)


def write_files(root, *files):
    """Files that differ in content, which is all that a split reads."""
    for file in files:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).write_text(f"{root.name}/{file}")
    return root


def labels_of(collection):
    return Counter(photo.label for photo in collection.photos.values())


def sides_by_group(collection, parts):
    sides = defaultdict(set)
    for digest, group in collection.groups().items():
        sides[group].add(parts[digest])
    return list(sides.values())


@pytest.mark.parametrize("days", [2, 3, 5, 60])
def test_an_observers_day_is_on_one_side_even_where_few_days_force_exceptions(days):
    collection = grouped_photos(days)
    for seed in range(20):
        parts = parts_of(collection, seed)
        assert {len(sides) for sides in sides_by_group(collection, parts)} == {1}
        assert {"train", "validation"} <= set(parts.values())


def test_days_have_the_stated_shares_and_the_detector_avoids_the_same_test_days():
    collection = grouped_photos(1000)
    parts = parts_of(collection)
    assert Counter(parts.values()) == pytest.approx({"train": 4200, "validation": 600, "test": 1200}, abs=250)
    tested = {collection.photos[digest].group for digest, part in parts.items() if part == "test"}
    assert {photo.group for photo in not_for_testing(collection, None, 0)} == {*collection.groups().values()} - tested


def test_one_day_cannot_be_split():
    with pytest.raises(PstnError, match="give photos of more days"):
        parts_of(grouped_photos(1))


def test_photos_without_a_table_keep_the_split_that_earlier_releases_drew():
    split = make_split(named_photos({"a": 12, "b": 12}), None, 0.1, 0)
    assert (split.validation, split.test) == (("a-3", "a-7", "a-8", "b-0"), ("b-6",))


def test_other_data_is_not_scored_on_a_day_that_the_model_trained_on():
    split = Split(train=("a-0-0", "gone", "gone too"), validation=(), test=())
    assert {photo.group for photo in held_out_photos(grouped_photos(2), split, "test")} == {"day 1"}


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_groups_come_from_the_folders_table(tmp_path, caplog, delimiter):
    write_files(tmp_path, *(f"a/{n}.jpg" for n in range(8)), "b/moved.jpg")
    table = """File,Observer,Date,occurrence
        a/0.jpg,Ada L.,2024-07-01,1
        a\\1.jpg,ada l,2024-07-01 23:10,2
        a/moved.jpg,Ada L.,2024-07-01,3
        a/2.jpg,Ada L.,2024-07-02,4
        a/3.jpg,Bo,2024-07-01,5
        a/4.jpg,,2024-07-01,6
        a/5.jpg,,2024-07-01,6
        a/6.jpg,,2024-07-01,7"""
    (tmp_path / "photos.csv").write_text(table.replace(",", delimiter), encoding="utf-8-sig", newline="\r\n")
    members = defaultdict(list)
    for photo in Collection.read(tmp_path).photos.values():
        members[photo.group].append(photo.path.stem)
    assert members.pop("") == ["7"]
    assert list(members.values()) == [["0", "1", "moved"], ["2"], ["3"], ["4", "5"], ["6"]]
    assert "7.jpg, are not in" in caplog.text


def test_a_table_that_cannot_be_used_is_named(tmp_path, caplog):
    write_files(tmp_path, "a/0.jpg", "photos.csv", "taxonomy.csv")
    assert Collection.read(tmp_path).taxonomies == ()
    assert "photos.csv is not used" in caplog.text
    (tmp_path / "photos.csv").write_text('file,observer,date\na/0.jpg,"Ada,2024\na/1.jpg,Bo,2024\n')
    with pytest.raises(PstnError, match=r"line 2.*Close its quote"):
        Collection.read(tmp_path)
    (tmp_path / "photos.csv").write_text("file,observer,date\na/0.jpg,Bo,2024\na/1.jpg,Example, Ada,2024\n")
    with pytest.raises(PstnError, match="line 3 has more cells than headings"):
        Collection.read(tmp_path)


def test_part_folders_that_divide_a_day_are_obeyed_with_a_warning(caplog):
    collection = grouped_photos(9)
    photos = {key: replace(photo, part="train") for key, photo in collection.photos.items()}
    photos["a-0-0"] = replace(photos["a-0-0"], part="test")
    assert make_split(replace(collection, photos=photos), None, 0.1, 0).test == ("a-0-0",)
    assert "on two sides of the split, for 6 photos" in caplog.text


def test_cross_validation_remembers_whole_groups(monkeypatch):
    monkeypatch.setattr(view_plan, "MOST_CROSS_VALIDATED", 4)
    photos = [Photo(Path(), "", digest=digest, group=group) for digest, group in zip("abcdef", "121213", strict=True)]
    assert view_plan.cross_validated(photos) == ["a", "c", "e", "f"]


def test_a_photographers_photos_are_held_out_together_unless_they_are_most_of_a_class():
    taken = dict(zip("abcd", [("x", "Ann"), ("x", "Ann"), ("x", "Bo"), ("x", "Cy")], strict=True))
    taken |= dict(zip("efg", [("y", "Di"), ("y", "Di"), ("y", "Bo")], strict=True))
    photos = [Photo(Path(), label, digest=key, observer=observer) for key, (label, observer) in taken.items()]
    units = view_plan.held_out_units(photos)
    assert units["a"] == units["b"] != units["c"] == units["g"]
    assert len(set(units.values())) == 5
    assert not any("Ann" in unit for unit in units.values())

    remembered = SimpleNamespace(photos={key: {"unit": unit} for key, unit in units.items()})
    checkpoint = SimpleNamespace(stored_features=remembered, split=SimpleNamespace(train=tuple(taken)))
    collection = Collection(Path(), {photo.digest: photo for photo in photos})
    assert share_by_strangers(checkpoint, collection, photos) == 5 / 7


def test_an_aggregate_that_reads_as_a_subspecies_is_not_joined_with_its_first_species(tmp_path):
    first = write_files(tmp_path / "1", "acronicta_psi_tridens/a.jpg")
    second = write_files(tmp_path / "2", "Acronicta psi/a.jpg")
    joined = Collection.read(first, second, table=Checklist.of(["Acronicta psi", "Acronicta tridens"]))
    assert {photo.label for photo in joined.photos.values()} == {"acronicta_psi_tridens", "Acronicta psi"}


def test_one_species_in_two_folders_is_one_class(tmp_path):
    first = write_files(tmp_path / "1", "noctua_pronuba/a.jpg", "xanthia_icteritia/a.jpg", "Noctua cf. comes/a.jpg")
    second = write_files(
        tmp_path / "2", "Noctua pronuba (Linnaeus, 1758)/a.jpg", "Cirrhia icteritia/a.jpg", "Noctua comes/a.jpg"
    )
    shutil.copy(first / "noctua_pronuba" / "a.jpg", second / "Noctua pronuba (Linnaeus, 1758)" / "copy.jpg")
    table = Checklist.of(["Xanthia icteritia = Cirrhia icteritia"])
    joined = Collection.read(first, second, table=table)
    classes = {"Noctua pronuba (Linnaeus, 1758)": 2, "Cirrhia icteritia": 2, "Noctua comes": 1, "Noctua cf. comes": 1}
    assert labels_of(joined) == labels_of(Collection.read(second, first, first, table=table)) == classes

    model = {"classes": tuple(classes), "split": make_split(joined, None, 0.1, 0)}
    assert labels_of(Collection.read(first, second, **model)) == classes
    alone = {"Noctua pronuba (Linnaeus, 1758)", "xanthia_icteritia", "Noctua cf. comes"}
    assert labels_of(Collection.read(first, **model)).keys() == alone


def test_classes_that_one_folder_keeps_apart_stay_apart(tmp_path, caplog):
    sexes = write_files(tmp_path / "1", "Agrotis puta male/a.jpg", "Agrotis puta female/a.jpg")
    assert len(labels_of(Collection.read(sexes))) == 2
    assert not caplog.text
    assert len(labels_of(Collection.read(sexes, write_files(tmp_path / "2", "Agrotis puta/a.jpg")))) == 3
    assert "stay apart" in caplog.text


def test_each_folder_keeps_the_split_that_it_has_alone(tmp_path):
    files = [f"{label}/{n}.jpg" for label in "ab" for n in range(40)]
    plain = write_files(tmp_path / "plain", *files)
    parted = write_files(tmp_path / "parted", *(f"{part}/{file}" for part in ("train", "val") for file in files))
    folded = write_files(tmp_path / "folded", *(f"images/{file}" for file in files))
    (folded / "class_names.txt").write_text("a\nb\n")
    (folded / "images.txt").write_text("\n".join(files))
    (folded / "labels.txt").write_text("0\n" * 40 + "1\n" * 40)
    (folded / "tr_ID.txt").write_text("0\n1\n2\n3\n" * 20)
    alone = {}
    for root in (plain, parted, folded):
        alone |= parts_of(Collection.read(root))
    assert parts_of(Collection.read(plain, parted, folded)) == alone


def test_a_download_and_a_folder_train_calibrate_export_and_score_as_one(tmp_path, monkeypatch):
    own, moths, ours = draw_folder(tmp_path / "own", 6, seed=5), tmp_path / "moths", tmp_path / "ours.pt"
    with PhotoServer() as server:
        download = write_download(tmp_path / "d.zip", drawn_records(server, 14))
        call("pstn-photos", download, "--out", moths, *server.flags)
    folds, all_folds = [], cross_validation._folds

    def watched_folds(*arguments):
        for fold in all_folds(*arguments):
            folds.append(fold[0])
            yield fold

    monkeypatch.setattr(cross_validation, "_folds", watched_folds)
    recipe = write_recipe(tmp_path / "r.toml", SMALL_CONVNET | {"localizer_steps": 5, "probe_views": 2})
    log = call("pstn-train", "--data", own, "--data", moths, "--out", ours, "--recipe", recipe).stderr
    assert f"--data {own} --data {moths}" in log
    trained = Checkpoint.load(ours)
    assert trained.classes == ("Banded brown", "Narrow red", "Spotted brown", "Spotted green", "Streaked green")
    assert {lineage.family for lineage in trained.taxonomy} == {"Fictidae"}
    sides = dict.fromkeys(trained.split.test, "test") | {key: n for n, fold in enumerate(folds) for key in fold}
    assert [len(one) for one in sides_by_group(Collection.read(moths), sides)] == [1] * 7
    assert len(folds) > 2

    both = ("--data", moths, "--data", own)
    logs = call("pstn-calibrate", "--checkpoint", ours, *both).stderr
    logs += call("pstn-export", "--checkpoint", ours, "--precision", "fp32", *both).stderr
    scored = call("pstn-eval", ours.with_suffix(".pstn"), *both, "--set", "plain", "--json")
    assert json.loads(scored.stdout)["photos"] == len(trained.split.test)
    for trouble in ("not the data", "changed class", "model lacks", "are gone"):
        assert trouble not in logs + scored.stderr
    own_test = Collection.read(own).select(trained.split.test)
    assert json.loads(call("pstn-eval", ours, "--data", own, "--set", "plain", "--json").stdout)["photos"] == len(
        own_test
    )
