"""pstn-train, leaving beside the checkpoint what this process saw, answered, wrote and ended with."""

import os
import signal
import sys

import torch

from pstn.calibration.commands.train import main
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.augmentation import TrainingViews
from pstn.train.fitting import epochs
from pstn.train.model.eager import Eager


def watch(owner, name):
    """Return a list that gains `self` and the argument of each call of a method."""
    original = getattr(owner, name)
    calls = []

    def watched(self, argument):
        calls.append((self, argument))
        return original(self, argument)

    setattr(owner, name, watched)
    return calls


def die_after(finished_epochs):
    step = epochs._Training.training_step

    def fatal_step(self, batch):
        if self.current_epoch == finished_epochs:
            os.kill(os.getpid(), signal.SIGKILL)
        return step(self, batch)

    epochs._Training.training_step = fatal_step


def run(arguments, environment, killed_after=None):
    """The last argument is --out. With `killed_after`, the process is killed in the epoch after that one."""
    os.environ.update(environment)
    torch.set_num_threads(1)
    viewed = watch(TrainingViews, "__getitem__")
    answered = watch(Eager, "__call__")
    saved = watch(Checkpoint, "save")
    if killed_after is not None:
        die_after(killed_after)
    main(arguments, standalone_mode=False)
    last_eager, _ = answered[-1]
    record = {
        "photos": [index for _, (index, _) in viewed],
        "answered": sum(len(images) for _, images in answered),
        "saves": len(saved),
        "weights": last_eager.model.state_dict(),
    }
    torch.save(record, f"{arguments[-1]}.{os.environ.get('RANK') or os.environ.get('SLURM_PROCID', 0)}")


if __name__ == "__main__":
    run(sys.argv[1:], {})
