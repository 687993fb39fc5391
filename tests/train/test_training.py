import copy
import csv
import json
import os
import re
import shutil
from types import SimpleNamespace

import pytest
import torch

from pstn.runtime import PstnError
from pstn.train.checkpoint import Checkpoint
from pstn.train.fitting import training
from tests.helpers import SMALL_CONVNET, SMALL_SWIN, call, finish, start, train_uncalibrated, write_recipe

FROM_SCRATCH = SMALL_SWIN | {
    "head_blocks": 2,
    "localizer_steps": 0,
    "probe_views": 0,
    "learning_rate": 2e-3,
    "batch": 8,
    "samples": 2,
}


def metrics(checkpoint):
    with (checkpoint.with_suffix(".run") / "metrics.csv").open() as file:
        return [{name: float(value or "nan") for name, value in row.items()} for row in csv.DictReader(file)]


@pytest.mark.parametrize("method", ["vanilla", "augmented", "token-gauss"])
def test_each_method_learns_and_its_best_epoch_is_printed(photos, tmp_path, method):
    recipe, out = write_recipe(tmp_path / "r.toml", FROM_SCRATCH), tmp_path / "ours.pt"
    result = train_uncalibrated("--data", photos, "--out", out, "--recipe", recipe, "--method", method, "--epochs", 10)
    rows = metrics(out)
    best = max(rows, key=lambda row: (row["validation_top1"], -row["validation_loss"]))
    score = f"{out}: epoch {best['epoch']:.0f}, validation top-1 {best['validation_top1']:.1%} over "
    assert result.stdout.startswith(score)
    assert rows[-1]["training_loss"] < rows[0]["training_loss"]
    assert (
        json.loads(call("pstn-eval", out, "--data", photos, "--json", "--set", "plain").stdout)["top1"]["plain"] >= 0.4
    )


def test_a_later_epoch_that_is_worse_does_not_replace_the_best(few_photos, tmp_path, monkeypatch):
    top1_by_epoch = iter([0.5, 0.9, 0.7])
    weights_by_epoch = []

    def scripted_validation(answer, *_, **__):
        weights_by_epoch.append(copy.deepcopy(answer.model.state_dict()))
        top1 = next(top1_by_epoch)
        return SimpleNamespace(top1=lambda: top1, log_loss=lambda: 1.0)

    monkeypatch.setattr(training, "answer_validation", scripted_validation)
    recipe = write_recipe(tmp_path / "r.toml", FROM_SCRATCH | {"method": "vanilla", "epochs": 3})
    printed = train_uncalibrated("--data", few_photos, "--out", tmp_path / "ours.pt", "--recipe", recipe).stdout
    assert "epoch 2, validation top-1 90.0%" in printed
    torch.testing.assert_close(Checkpoint.load(tmp_path / "ours.pt").model.state_dict(), weights_by_epoch[1])


@pytest.fixture
def untrained(few_photos, tmp_path):
    """The flags of a run that has nothing to train."""
    recipe = write_recipe(tmp_path / "r.toml", FROM_SCRATCH | {"epochs": 0, "head_blocks": 0})
    return ("--recipe", recipe, "--out", tmp_path / "ours.pt", "--data", few_photos)


def test_no_earlier_checkpoint_is_lost_with_the_run_folder(untrained, tmp_path):
    (tmp_path / "ours.pt").write_bytes(b"weeks of work")
    train_uncalibrated(*untrained)
    shutil.rmtree(tmp_path / "ours.run")
    latest = (tmp_path / "ours.pt").read_bytes()
    assert "ours.previous-2.pt" in train_uncalibrated(*untrained, "--seed", 1).stderr
    kept = [(tmp_path / name).read_bytes() for name in ("ours.previous.pt", "ours.previous-2.pt")]
    assert kept == [b"weeks of work", latest]


def test_a_second_run_with_the_same_out_is_refused(untrained, monkeypatch):
    second = []
    with monkeypatch.context() as patch:

        def start_another(*arguments):
            patch.undo()
            second.append(train_uncalibrated(*untrained, "--resume", status=1).stderr)
            return training.run_first_stage(*arguments)

        patch.setattr(training, "run_first_stage", start_another)
        train_uncalibrated(*untrained)
    assert "Another run is training" in second[0]
    train_uncalibrated(*untrained, "--resume")


def test_a_run_does_not_resume_on_photos_that_changed_class(untrained, few_photos, tmp_path):
    train_uncalibrated(*untrained)
    moved = shutil.copytree(few_photos, tmp_path / "moved")
    (moved / "narrow_red" / "3.png").rename(moved / "banded_brown" / "mistaken.png")
    assert "changed class" in train_uncalibrated(*untrained[:-1], moved, "--resume", status=1).stderr


def test_openmp_threads_sleep_while_they_wait(monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY")
    as_the_command_imports = "import pstn.calibration.commands.train, torch"
    _, told = finish(start("python", "-c", as_the_command_imports, env={"OMP_DISPLAY_ENV": "VERBOSE"}))
    if "GOMP_SPINCOUNT" not in told:
        pytest.skip("this torch does not use GNU's OpenMP")
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", told)) == {"0"}


class RunsCode:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (str(self.marker),)


def test_loading_runs_no_code(tmp_path):
    torch.save({"weights": RunsCode(tmp_path / "ran")}, tmp_path / "ours.pt")
    with pytest.raises(PstnError, match="more than tensors"):
        Checkpoint.load(tmp_path / "ours.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: path.write_text("hello"), "damaged"),
        (lambda path: torch.save({"fc.weight": torch.ones(1)}, path), "not a pstn checkpoint"),
        (lambda path: torch.save(torch.load(path) | {"format": 99}, path), "format 99.*Upgrade"),
        (lambda path: torch.save(torch.load(path) | {"weights": {}}, path), "damaged"),
    ],
)
def test_an_unusable_checkpoint_is_refused(checkpoint, tmp_path, spoil, message):
    path = shutil.copy(checkpoint, tmp_path / "ours.pt")
    spoil(path)
    with pytest.raises(PstnError, match=message):
        Checkpoint.load(path)


def test_a_class_without_a_readable_photo_is_left_out_and_an_untrained_localizer_is_told(few_photos, tmp_path):
    data = shutil.copytree(few_photos, tmp_path / "photos")
    (data / "garbled").mkdir()
    (data / "garbled" / "1.jpg").write_bytes(b"no photo")
    recipe = write_recipe(tmp_path / "r.toml", SMALL_CONVNET | {"method": "stn", "probe_views": 1})
    told = train_uncalibrated("--data", data, "--out", tmp_path / "ours.pt", "--recipe", recipe, status=1).stderr
    assert "is usable, but 1 photos" in told
    assert "No stage of this recipe trains the localizer" in told
    assert Checkpoint.load(tmp_path / "ours.pt").classes == tuple(sorted(path.name for path in few_photos.iterdir()))
    (data / "narrow_red" / "2.jpg").write_bytes(b"added later")
    assert "1 photos are not in" in call("pstn-eval", tmp_path / "ours.pt", "--data", data, "--set", "plain").stderr


def test_a_run_that_ended_before_its_first_score_is_not_deleted(few_photos, tmp_path, monkeypatch):
    def interrupted(*_, **__):
        raise PstnError("Interrupted.")

    recipe = write_recipe(tmp_path / "r.toml", SMALL_CONVNET | {"localizer_steps": 2, "probe_views": 1})
    flags = ("--data", few_photos, "--out", tmp_path / "ours.pt", "--recipe", recipe)
    monkeypatch.setattr(training, "answer_validation", interrupted)
    train_uncalibrated(*flags, status=1)
    assert "holds an unfinished run" in train_uncalibrated(*flags, status=1).stderr
    assert (tmp_path / "ours.run" / "started.pt").exists()


def test_an_empty_photo_shows_in_the_exit_status(few_photos, tmp_path):
    (shutil.copytree(few_photos, tmp_path / "photos") / "narrow_red" / "empty.jpg").touch()
    recipe = write_recipe(tmp_path / "r.toml", SMALL_CONVNET | {"localizer_steps": 2, "probe_views": 1})
    flags = ("--data", tmp_path / "photos", "--out", tmp_path / "ours.pt", "--recipe", recipe)
    assert "is usable, but 1 photos" in train_uncalibrated(*flags, status=1).stderr
