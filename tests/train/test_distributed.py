"""Training in processes of its own: two on loopback, killed ones, and workers that are not forked."""

import math
import multiprocessing
import shutil
import signal
import socket
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest
import torch

from pstn.train.checkpoint import Checkpoint
from pstn.train.data.augmentation import TrainingViews
from pstn.train.data.layouts import find_photos
from pstn.train.data.loading import view_batches
from pstn.train.data.photos import load_photos
from pstn.train.fitting.specimen_sheet import PHOTOS_ON_A_SHEET
from pstn.train.recipe import Recipe
from tests.helpers import call, finish, start, train_uncalibrated, write_recipe
from tests.train import watched_training
from tests.train.test_many_photos import assert_same_sums, train
from tests.train.test_training import FROM_SCRATCH, metrics

EPOCHS = 3
SETTINGS = {"backbone": "test_resnet", "weights": "none", "input_size": 32, "method": "pstn-gauss", "samples": 2}
SETTINGS |= {"localizer_width": 16, "batch": 10, "learning_rate": 2e-3, "epochs": EPOCHS, "validation_share": 0.2}


@pytest.fixture(scope="module")
def forkserver():
    """Starts processes from one that has imported torch already, which takes longer than their training."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pstn.train.fitting.training", "pstn.calibration.calibrating"])
    return context


def train_in_processes(forkserver, environments, flags, killed_after=None):
    """Run pstn-train once in each environment at the same time, and return the exit codes."""
    arguments = [str(flag) for flag in flags]
    processes = [
        forkserver.Process(target=watched_training.run, args=(arguments, environment, killed_after))
        for environment in environments
    ]
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join(240)
        return [process.exitcode for process in processes]
    finally:
        for process in processes:
            process.kill()


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def slurm_tasks():
    """SLURM itself is not here. These are the variables that srun sets, for two nodes of one task."""
    job = {"SLURM_NTASKS": "2", "SLURM_NNODES": "2", "SLURM_NTASKS_PER_NODE": "1", "SLURM_LOCALID": "0"}
    job |= {"SLURM_JOB_ID": "1", "SLURM_NODELIST": "127.0.0.1", "MASTER_PORT": str(free_port())}
    job |= {"GLOO_SOCKET_IFNAME": "lo", "SLURM_STEP_NUM_TASKS": "2"}
    return [job | {"SLURM_PROCID": rank, "SLURM_NODEID": rank} for rank in "01"]


@pytest.fixture(scope="module")
def flags(few_photos, tmp_path_factory):
    recipe = write_recipe(tmp_path_factory.mktemp("recipe") / "r.toml", SETTINGS)
    return ("--data", few_photos, "--recipe", recipe, "--resume", "--out")


@pytest.fixture(scope="module")
def unbroken(flags, tmp_path_factory):
    """A run that the real torchrun started."""
    out = tmp_path_factory.mktemp("unbroken") / "ours.pt"
    launch = ("--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", free_port())
    program = Path(watched_training.__file__)
    printed, _ = finish(start("torchrun", *launch, program, *flags, out, env={"GLOO_SOCKET_IFNAME": "lo"}))
    assert printed.count("validation top-1") == 1
    return out


def test_two_processes_share_the_photos_keep_equal_weights_and_one_writes(unbroken):
    first, second = (torch.load(f"{unbroken}.{rank}") for rank in (0, 1))
    split = Checkpoint.load(unbroken).split
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    assert first["weights"]["localizer.stages.0.mean_head.weight"].abs().max() > 0
    # Each drops its last view of an epoch if that would be a batch of one.
    half = math.ceil(len(split.train) / 2)
    per_epoch = half - 1 if half % 5 == 1 else half
    # The first also draws the sheet of photos, and calibrates, for which it reads each training photo once more.
    in_epochs = first["photos"][2 * min(PHOTOS_ON_A_SHEET, len(split.train)) : -len(split.train)]
    assert len(in_epochs) == len(second["photos"]) == EPOCHS * per_epoch
    assert len({*in_epochs[:per_epoch], *second["photos"][:per_epoch]}) == min(2 * per_epoch, len(split.train))
    assert first["answered"] + second["answered"] == EPOCHS * 2 * len(split.validation)
    assert 0 <= first["answered"] - second["answered"] <= EPOCHS * 2
    assert (first["saves"] > 0, second["saves"]) == (True, 0)


def test_killed_processes_resume_to_the_same_weights(forkserver, flags, unbroken, tmp_path):
    out = tmp_path / "ours.pt"
    assert -signal.SIGKILL in train_in_processes(forkserver, slurm_tasks(), [*flags, out], killed_after=1)
    assert train_in_processes(forkserver, slurm_tasks(), [*flags, out]) == [0, 0]
    resumed = torch.load(f"{out}.1")
    whole = torch.load(f"{unbroken}.1")
    assert resumed["photos"] == whole["photos"][len(whole["photos"]) // EPOCHS :]
    torch.testing.assert_close(resumed["weights"], whole["weights"])


def test_a_killed_run_resumes_to_the_same_weights(forkserver, few_photos, tmp_path):
    recipe = write_recipe(tmp_path / "r.toml", FROM_SCRATCH | {"epochs": 3})
    flags = ("--data", few_photos, "--recipe", recipe, "--out")
    killed = tmp_path / "killed.pt"
    assert train_in_processes(forkserver, [{}], [*flags, killed], killed_after=1) == [-signal.SIGKILL]
    assert len(metrics(killed)) == 1
    assert "--resume" in train_uncalibrated(*flags, killed, status=1).stderr
    assert "seed = 0" in train_uncalibrated(*flags, killed, "--resume", "--seed", 1, status=1).stderr
    assert train_in_processes(forkserver, [{}], ["--resume", *flags, killed]) == [0]
    assert train_in_processes(forkserver, [{}], [*flags, tmp_path / "unbroken.pt"]) == [0]
    assert [row["epoch"] for row in metrics(killed)] == [1, 2, 3]
    last_weights = [torch.load(tmp_path / name)["weights"] for name in ("killed.pt.0", "unbroken.pt.0")]
    torch.testing.assert_close(*last_weights)
    best_weights = [Checkpoint.load(tmp_path / name).model.state_dict() for name in ("killed.pt", "unbroken.pt")]
    torch.testing.assert_close(*best_weights)


def test_two_processes_each_compute_half_and_give_the_sums_of_one(forkserver, few_photos, tmp_path):
    alone = tmp_path / "alone.pt"
    shared = tmp_path / "shared.pt"
    train(few_photos, alone)
    shutil.rmtree(tmp_path / "alone.run")
    flags = ("--data", few_photos, "--recipe", alone.with_suffix(".toml"), "--start-from", alone, "--out", shared)
    assert train_in_processes(forkserver, slurm_tasks(), flags) == [0, 0]
    made = Checkpoint.load(shared)
    own_views = len(torch.load(f"{shared}.1")["photos"])
    assert own_views == pytest.approx(len(made.split.train) + len(made.split.validation), abs=2)
    assert made.stored_features.photos.keys() == set(made.split.train)
    assert_same_sums(shared, alone)


def test_workers_that_are_not_forked_share_the_photos(forkserver, photos):
    loaded = load_photos(find_photos(photos), ["narrow_red"], 96)
    sent = ForkingPickler.dumps(loaded)
    assert len(sent) < loaded.pixels[0].nbytes
    assert np.array_equal(ForkingPickler.loads(sent).pixels, loaded.pixels)

    def views(workers):
        made = TrainingViews(loaded, Recipe(workers=workers))
        loader = view_batches(made, range(20), 20, torch.device("cpu"), torch.Generator().manual_seed(0))
        if workers:
            loader.multiprocessing_context = forkserver
        return next(iter(loader)).pixels

    assert torch.equal(views(1), views(0))


@pytest.mark.parametrize(
    ("job", "remedy"),
    [
        ({"SLURM_NTASKS_PER_NODE": "2"}, "srun pstn-train"),
        ({}, "srun pstn-train"),
        ({"SLURM_STEP_NUM_TASKS": "2"}, "--ntasks-per-node"),
    ],
)
def test_a_slurm_job_that_cannot_start_its_processes_says_why(flags, tmp_path, monkeypatch, job, remedy):
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda *_, **__: pytest.fail("It would wait."))
    for name, value in (job | {"SLURM_NTASKS": "2", "SLURM_PROCID": "0", "SLURM_JOB_NAME": "train.sh"}).items():
        monkeypatch.setenv(name, value)
    assert remedy in call("pstn-train", *flags, tmp_path / "ours.pt", status=1).stderr
