"""Making training views in other processes."""

import signal

import torch

from pstn.train.checkpoint import Checkpoint
from pstn.train.data.augmentation import TrainingViews
from pstn.train.data.loading import worker_count
from pstn.train.fitting import epochs, starting
from pstn.train.recipe import load_recipe
from tests.helpers import SMALL_CONVNET, train_uncalibrated, write_recipe

EVERY_STAGE = SMALL_CONVNET | {"localizer_steps": 3, "probe_views": 1, "head_layers": [2], "epochs": 3, "batch": 8}


def test_a_gpu_gets_workers_and_a_cpu_keeps_its_cores():
    assert worker_count(load_recipe("fast"), torch.device("cuda")) > 0
    assert worker_count(load_recipe("fast"), torch.device("cpu")) == 0


def test_workers_make_every_view_and_a_resumed_run_meets_those_of_an_unbroken_one(few_photos, tmp_path, monkeypatch):
    def train(name, workers, *flags, status=0):
        recipe = write_recipe(tmp_path / "r.toml", EVERY_STAGE | {"workers": workers})
        train_uncalibrated("--data", few_photos, "--recipe", recipe, "--out", tmp_path / name, *flags, status=status)

    made_here, met = [], []
    make, step = TrainingViews.__getitem__, epochs._Training.training_step

    def watched_step(self, batch):
        if self.current_epoch == stop_at:
            signal.raise_signal(signal.SIGINT)
        met.append(batch.pixels)
        return step(self, batch)

    monkeypatch.setattr(TrainingViews, "__getitem__", lambda self, key: made_here.append(key) or make(self, key))
    monkeypatch.setattr(epochs._Training, "training_step", watched_step)
    monkeypatch.setattr(starting, "draw_specimen_sheet", lambda *_: None)
    stop_at = 1
    train("resumed.pt", 2, status=130)
    stop_at = None
    train("resumed.pt", 1, "--resume")
    assert not made_here
    train("unbroken.pt", 0)
    assert made_here
    resumed, unbroken = torch.cat(met).chunk(2)
    assert torch.equal(resumed, unbroken)
    assert not torch.equal(*unbroken.chunk(3)[:2])
    weights = (Checkpoint.load(tmp_path / name).model.state_dict() for name in ("resumed.pt", "unbroken.pt"))
    torch.testing.assert_close(*weights)
