import csv
import json
import os
import shutil
import time

import pytest
import torch

from pstn.runtime import PstnError
from pstn.train.checkpoint import Checkpoint
from tests.helpers import SMALL_CONVNET, SMALL_SWIN, call, finish, start, write_recipe

FROM_SCRATCH = SMALL_SWIN | {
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
def test_each_method_learns_and_the_best_epoch_is_kept(photos, tmp_path, method):
    recipe, out = write_recipe(tmp_path / "r.toml", FROM_SCRATCH), tmp_path / "ours.pt"
    result = call("pstn-train", "--data", photos, "--out", out, "--recipe", recipe, "--method", method, "--epochs", 10)
    rows = metrics(out)
    best = max(rows, key=lambda row: (row["validation_top1"], -row["validation_loss"]))
    assert result.stdout == f"{out}: epoch {best['epoch']:.0f}, validation top-1 {best['validation_top1']:.1%}\n"
    assert rows[-1]["training_loss"] < rows[0]["training_loss"]
    assert (
        json.loads(call("pstn-eval", out, "--data", photos, "--json", "--set", "plain").stdout)["top1"]["plain"] >= 0.4
    )


def test_a_killed_run_resumes_to_the_same_weights(photos, tmp_path):
    recipe = write_recipe(tmp_path / "r.toml", FROM_SCRATCH | {"epochs": 6})
    flags = ("--data", photos, "--recipe", recipe, "--out")
    process = start("pstn-train", *flags, tmp_path / "killed.pt")
    while not (tmp_path / "killed.run" / "last.ckpt").exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    process.kill()
    finish(process, -9)
    assert len(metrics(tmp_path / "killed.pt")) < 6
    assert "--resume" in call("pstn-train", *flags, tmp_path / "killed.pt", status=1).stderr
    assert "seed = 0" in call("pstn-train", *flags, tmp_path / "killed.pt", "--resume", "--seed", 1, status=1).stderr
    call("pstn-train", *flags, tmp_path / "killed.pt", "--resume")
    call("pstn-train", *flags, tmp_path / "unbroken.pt")
    assert [row["epoch"] for row in metrics(tmp_path / "killed.pt")] == [1, 2, 3, 4, 5, 6]
    killed, unbroken = (Checkpoint.load(tmp_path / name).model.state_dict() for name in ("killed.pt", "unbroken.pt"))
    torch.testing.assert_close(killed, unbroken)


def test_an_earlier_checkpoint_is_not_lost(photos, tmp_path):
    (tmp_path / "ours.pt").write_bytes(b"weeks of work")
    recipe = write_recipe(tmp_path / "r.toml", FROM_SCRATCH)
    call("pstn-train", "--data", photos, "--out", tmp_path / "ours.pt", "--recipe", recipe, "--epochs", 0)
    assert (tmp_path / "ours.run" / "previous.pt").read_bytes() == b"weeks of work"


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
        (lambda path: torch.save(torch.load(path) | {"format": 2}, path), "format 2.*Upgrade"),
        (lambda path: torch.save(torch.load(path) | {"weights": {}}, path), "damaged"),
    ],
)
def test_an_unusable_checkpoint_is_refused(checkpoint, tmp_path, spoil, message):
    path = shutil.copy(checkpoint, tmp_path / "ours.pt")
    spoil(path)
    with pytest.raises(PstnError, match=message):
        Checkpoint.load(path)


def test_a_class_without_a_readable_photo_is_left_out_and_an_untrained_localizer_is_told(photos, tmp_path):
    data = shutil.copytree(photos, tmp_path / "photos")
    (data / "garbled").mkdir()
    (data / "garbled" / "1.jpg").write_bytes(b"no photo")
    recipe = write_recipe(tmp_path / "r.toml", SMALL_CONVNET | {"method": "stn", "probe_views": 1})
    told = call("pstn-train", "--data", data, "--out", tmp_path / "ours.pt", "--recipe", recipe, status=1).stderr
    assert "is usable, but 1 photos" in told
    assert "No stage of this recipe trains the localizer" in told
    assert Checkpoint.load(tmp_path / "ours.pt").classes == tuple(sorted(path.name for path in photos.iterdir()))
    (data / "garbled" / "2.jpg").write_bytes(b"added later")
    assert "1 photos are not in" in call("pstn-eval", tmp_path / "ours.pt", "--data", data, "--set", "plain").stderr
