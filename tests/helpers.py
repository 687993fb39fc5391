"""Running the commands as a user does, and the small recipes that tests train."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from unittest import mock

import msgspec
import pytest
from click.testing import CliRunner

ROOT = Path(__file__).parents[1]
STAND_IN_GPU = ROOT / "tests" / "stand_in_gpu"
REAL_DATA = ROOT.parent / "shared" / "data"
needs_real_data = pytest.mark.skipif(not REAL_DATA.is_dir(), reason="the real moths and frames are not here")

SMALL_SWIN = {
    "backbone": "swin_tiny_patch4_window7_224",
    "backbone_options": {"embed_dim": 24, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4},
    "weights": "none",
    "input_size": 32,
    "samples": 3,
    "localizer_width": 32,
    "token_grid": 8,
    # So that its graph has one GridSample, which the tests of the gate spoil.
    "coarse_angle": False,
    "shear_range": 0.05,
    "localizer_steps": 100,
    "probe_views": 4,
    "epochs": 1,
    "views_at_once": 96,
    "validation_share": 0.18,
}
TRAINED_SWIN = SMALL_SWIN | {
    "probe_views": 0,
    "epochs": 40,
    "batch": 16,
    "learning_rate": 1e-3,
    "training_samples": 1,
    "freeze_localizer": True,
    "label_smoothing": 0.0,
    "dropout": 0.0,
}
"""Its backbone learns the drawn species' colours from any random start, and its localizer's samples stay far apart."""
SMALL_CONVNET = {
    "method": "equivariant",
    "backbone": "test_resnet",
    "weights": "none",
    "input_size": 56,
    "samples": 1,
    "localizer_width": 24,
    "localizer_steps": 250,
    "localizer_learning_rate": 0.01,
    "stretch": False,
    "shear_range": 0.0,
    "loose_boxes": 0.5,
    "probe_views": 4,
    "epochs": 0,
    "validation_share": 0.16,
}
SMALL_DETECTOR = {
    "backbone": "test_resnet",
    "weights": "none",
    "width": 32,
    "side": 256,
    "crop": 128,
    "epochs": 2,
    "steps_per_epoch": 250,
    "learning_rate": 0.006,
}


def write_recipe(path, settings):
    """Write settings as flat TOML, for which JSON's values will do."""
    flat = {name: value for name, value in settings.items() if not isinstance(value, dict)}
    flat |= {f"backbone_options.{name}": value for name, value in settings.get("backbone_options", {}).items()}
    path.write_text("".join(f"{name} = {msgspec.json.encode(value).decode()}\n" for name, value in flat.items()))
    return path


def stating(*ranks, least=None):
    """Make a calibration that states a name at these ranks: always, or from the `least` summed probability.

    Like a fitted one, it names no speck, and no moth where `otherness` is high.
    """
    from pstn.runtime.bundle.calibration import Calibration, Logistic, NamingModel

    naming = NamingModel(
        wanted_precision=0.5,
        threshold=least or 0.5,
        not_moth=Logistic(-100.0, {"otherness": 100.0}),
        listed=Logistic(100.0, {"shortfall": -1e9}),
        right_if_listed=dict.fromkeys(ranks, Logistic(0.0, {"odds": 1.0}) if least else Logistic(1.0)),
    )
    return Calibration(naming=naming)


def train_to_name_anything(photos, out, settings):
    """Train as pstn-train does. In place of a calibration, let the model always state its likeliest species.

    So few photos would support no name, and many tests need one to follow through the later stages.
    `photos` is a folder, or a `Collection`.
    """
    import torch

    from pstn.train.checkpoint import Checkpoint
    from pstn.train.data.split import Collection
    from pstn.train.fitting.distributed import Processes
    from pstn.train.fitting.training import train
    from pstn.train.recipe import make_recipe

    collection = photos if isinstance(photos, Collection) else Collection.read(photos)
    train(make_recipe("of a test", settings, {}), collection, out, Processes(torch.device("cpu")))
    replace(Checkpoint.load(out), calibration=stating("species")).save(out)


def train_uncalibrated(*arguments, status=0):
    """Call pstn-train without its last stage, the calibration, which is most of a small run's time."""
    from pstn.calibration import calibrating

    with mock.patch.object(calibrating, "calibrate"), mock.patch.object(calibrating, "save"):
        return call("pstn-train", *arguments, status=status)


@cache
def _commands():
    """Look the installed commands up once, since that reads every package's metadata."""
    return entry_points(group="console_scripts")


def call(command, *arguments, status=0):
    """Run a command in this process, which spares importing torch again. A traceback fails the test."""
    entry = _commands()[command]
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        main = getattr(import_module(entry.module), entry.attr)
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert result.exit_code == status, result.output
    return result


def be_terminated(*_):
    """Stop a command as its handler of SIGTERM does. A real signal can end the process that runs the tests."""
    from pstn.runtime.errors import Stopped

    raise Stopped(signal.SIGTERM)


def start(command, *arguments, env=None, **options):
    """Start the installed command as a process of its own."""
    line = [Path(sys.executable).with_name(command), *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen(line, env=os.environ | (env or {}), **options)


def finish(process, status=0):
    """Wait for a process from `start`, check its exit status, and return its stdout and stderr."""
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    assert "Traceback" not in err, err
    assert process.returncode == status, err
    return out, err


def records(text):
    return [json.loads(line) for line in text.splitlines()]
