"""What pstn-train claims, and what a model states at a trap when it can claim nothing."""

import logging
import re
import shlex
import shutil

import msgspec
import numpy as np
import pytest
import torch

from examples.drawn_moths import SPECIES
from pstn.calibration.views import Views
from pstn.runtime import Classifier, read_visits
from pstn.runtime.bundle.calibration import Calibration
from pstn.runtime.bundle.manifest import read_manifest, write_manifest
from pstn.train.checkpoint import Checkpoint
from pstn.train.fitting import duration
from pstn.train.fitting.distributed import Processes
from pstn.train.model.eager import Eager
from pstn.train.recipe import load_recipe
from tests.helpers import SMALL_CONVNET, call, records, write_recipe
from tests.runtime.cards import RED, ZONE, name_at, save
from tests.runtime.scenes import scene


@pytest.fixture(scope="module")
def trained(photos, tmp_path_factory):
    """A closed-form model from too few photos for the default precision, and what its training printed."""
    folder = tmp_path_factory.mktemp("trained")
    recipe = write_recipe(folder / "r.toml", SMALL_CONVNET | {"localizer_steps": 40, "refit": True})
    return folder / "ours.pt", call("pstn-train", "--data", photos, "--out", folder / "ours.pt", "--recipe", recipe)


def test_every_photo_but_the_test_ones_calibrates_a_closed_form_head(trained):
    path, result = trained
    checkpoint = Checkpoint.load(path)
    held_out = {*checkpoint.split.train, *checkpoint.split.validation}
    views = Views(**checkpoint.calibration_views)
    assert set(views.select(~views.is_kind("drawn")).insects) == held_out
    assert f"{6 * len(held_out)} views of {len(held_out)} held-out insects" in result.stdout
    assert checkpoint.split.calibrated == ()


def test_every_figure_that_training_prints_has_its_count(trained):
    _, result = trained
    lines = [line for line in result.output.splitlines() if re.search(r"\d%(?!\|)|loss", line)]
    assert len(lines) >= 4
    assert [line for line in lines if not re.search(r"\d+ (views|turns) of \d+", line)] == []


def test_too_few_photos_state_no_name_and_the_command_for_what_is_within_reach_works(trained, tmp_path, monkeypatch):
    path, result = trained
    assert "states no name" in result.stdout
    assert "Even without a mistake that takes 99" in result.stdout
    assert not Checkpoint.load(path).calibration.states_names

    offer = re.search(r"Within reach is (0\.\d+), at which (\d+) of those views get a name: (.*)", result.stdout)
    words = [shutil.copy(path, tmp_path) if word == str(path) else word for word in shlex.split(offer[3])]
    monkeypatch.delattr(Eager, "sample_features")  # The features were computed once.
    higher = [*words[:-1], float(offer[1]) + 0.01]
    assert "is unchanged" in call(*higher, status=1).stderr
    assert (tmp_path / "ours.pt").read_bytes() == path.read_bytes()
    assert re.search(f"precision of {offer[1]}. .* {offer[2]} get a name", call(*words).stdout)
    assert Checkpoint.load(tmp_path / "ours.pt").calibration.states_names


def test_photos_with_random_names_support_nothing_though_the_head_has_learned_them(photos, tmp_path):
    data, path = tmp_path / "shuffled", tmp_path / "ours.pt"
    for number, photo in enumerate(sorted(photos.glob("*/*.png"))[::4]):
        (data / f"class {number % 5}").mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, data / f"class {number % 5}" / f"{number}.png")
    recipe = write_recipe(tmp_path / "r.toml", SMALL_CONVNET | {"localizer_steps": 1, "probe_views": 2})
    result = call("pstn-train", "--data", data, "--out", path, "--recipe", recipe, "--wanted-precision", 0.6)
    assert "do not support a precision of 0.6" in result.stdout


def test_a_missing_folder_of_other_things_is_found_before_the_training(photos, tmp_path):
    (tmp_path / "flies").mkdir()
    flags = ("--data", photos, "--out", tmp_path / "ours.pt", "--weights", "none", "--not-moths", tmp_path / "flies")
    assert "holds no images" in call("pstn-train", *flags, status=1).stderr
    assert not (tmp_path / "ours.run").exists()


@pytest.fixture(scope="module")
def never_calibrated(equivariant_bundle, tmp_path_factory):
    path = shutil.copytree(equivariant_bundle, tmp_path_factory.mktemp("never") / "ours.pstn")
    manifest = read_manifest(path)
    provenance = manifest.provenance | {"checkpoint_sha256": "0" * 64}  # A database knows a model by this.
    write_manifest(path, msgspec.structs.replace(manifest, calibration=Calibration(), provenance=provenance))
    return path


def test_a_bundle_that_was_never_calibrated_gives_candidates_and_no_name_at_a_trap(never_calibrated, tmp_path):
    save((card := tmp_path / "card") / name_at(0), scene(RED))
    result = call("pstn-infer", card, "--model", never_calibrated, "--timezone", ZONE, "--format", "jsonl")
    [found] = records(result.stdout)[0]["detections"]
    assert (found["label"], found["taxon"], found["rank"]) == (None, None, None)
    assert {candidate["label"] for candidate in found["top"]} == set(SPECIES)
    assert "was never calibrated" in result.stderr


def test_nor_does_it_name_a_visit_in_a_season_or_when_naming_again(never_calibrated, equivariant_bundle, tmp_path):
    save(tmp_path / "card" / name_at(0), scene(RED))
    (plan := tmp_path / "season.toml").write_text(f'[[trap]]\nname = "heath"\nframes = "card"\ntimezone = "{ZONE}"\n')
    db = tmp_path / "season.sqlite"
    assert "was never calibrated" in call("pstn-season", plan, "--db", db, "--model", never_calibrated).stderr
    names = [visit.taxon for visit in read_visits(db)]
    for bundle in (equivariant_bundle, never_calibrated):
        call("pstn-infer", "--db", db, "--reidentify", "--model", bundle)
        names += [visit.taxon for visit in read_visits(db)]
    assert [name is not None for name in names] == [False, True, False]


def test_it_still_gives_a_known_specimen_its_likeliest_class(never_calibrated):
    with Classifier(never_calibrated) as classifier:
        [prediction] = classifier.classify([np.full((56, 56, 3), 128, np.uint8)])
    assert prediction.label == prediction.top[0].label


@pytest.mark.parametrize(
    ("seconds_a_pass", "processes", "days"), [(1.0, 1, "13.9 days"), (0.1, 1, "1.4 days"), (0.1, 4, None)]
)
def test_a_run_of_days_says_so_and_names_the_fast_recipe(monkeypatch, caplog, seconds_a_pass, processes, days):
    monkeypatch.setattr(duration, "_seconds_a_pass", lambda *_: seconds_a_pass)
    with caplog.at_level(logging.WARNING):
        duration.warn_if_it_takes_days(load_recipe("paper"), 1500, Processes(torch.device("cpu"), size=processes))
    assert (days in caplog.text and "--recipe fast" in caplog.text) if days else not caplog.text


def test_it_says_so_before_it_reads_the_weights(photos, tmp_path):
    recipe = write_recipe(tmp_path / "r.toml", SMALL_CONVNET | {"epochs": 10**7})
    flags = ("--data", photos, "--out", tmp_path / "ours.pt", "--recipe", recipe, "--weights", tmp_path / "no.pth")
    assert "days. `--recipe fast`" in call("pstn-train", *flags, status=1).stderr
