"""pstn-train, leaving beside the checkpoint what this process saw, answered, wrote and ended with."""

import os
import sys

import torch

from pstn.calibration.commands.train import main
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.augmentation import TrainingViews
from pstn.train.model.eager import Eager

calls = {}


def watch(owner, name):
    original, calls[name] = getattr(owner, name), []

    def watched(self, argument):
        calls[name].append((self, argument))
        return original(self, argument)

    setattr(owner, name, watched)


if __name__ == "__main__":
    for watched in ((TrainingViews, "__getitem__"), (Eager, "__call__"), (Checkpoint, "save")):
        watch(*watched)
    main(standalone_mode=False)
    record = {
        "photos": [index for _, (index, _) in calls["__getitem__"]],
        "answered": sum(len(images) for _, images in calls["__call__"]),
        "saves": len(calls["save"]),
        "weights": calls["__call__"][-1][0].model.state_dict(),
    }
    torch.save(record, f"{sys.argv[-1]}.{os.environ.get('RANK') or os.environ['SLURM_PROCID']}")
