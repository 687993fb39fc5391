"""Models that are trained and exported once, for all tests.

With PSTN_TEST_MODELS set to a folder, they are kept there between runs. Empty it after changing training or export.
"""

import logging
import os
import shutil
from pathlib import Path

import pytest

from examples.drawn_moths import draw_folder
from tests.helpers import SMALL_CONVNET, SMALL_SWIN, call, write_recipe


@pytest.fixture(autouse=True)
def _own_surroundings(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
    monkeypatch.delenv("PSTN_MODEL", raising=False)
    # A command that ran in this process has pointed the log at a stream that is now closed.
    logger = logging.getLogger("pstn")
    logger.handlers, logger.propagate = [], True


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    kept = os.environ.get("PSTN_TEST_MODELS")
    return Path(kept).absolute() if kept else tmp_path_factory.mktemp("models")


@pytest.fixture(scope="session")
def photos(models):
    folder = models / "photos"
    return folder if folder.exists() else draw_folder(folder, 20, seed=0)


def _trained(folder, photos, settings):
    if not (folder / "ours.pt").exists():
        folder.mkdir(parents=True, exist_ok=True)
        recipe = write_recipe(folder / "recipe.toml", settings)
        call("pstn-train", "--data", photos, "--out", folder / "ours.pt", "--recipe", recipe)
    return folder / "ours.pt"


def _exported(checkpoint):
    if not checkpoint.with_suffix(".pstn").exists():
        call("pstn-export", "--checkpoint", checkpoint)
    return checkpoint.with_suffix(".pstn")


@pytest.fixture(scope="session")
def checkpoint(models, photos):
    """The paper's method on a small Swin. Its answers are close calls that vary with the CPU: expect no given label."""
    # The backbone stays near its random start, and this seed's start tells the drawn species apart.
    return _trained(models / "swin", photos, SMALL_SWIN | {"seed": 3})


@pytest.fixture(scope="session")
def bundle(checkpoint):
    return _exported(checkpoint)


@pytest.fixture(scope="session")
def equivariant_checkpoint(models, photos):
    """Names `narrow_red` by a wide margin, so tests that expect a label use this one."""
    return _trained(models / "equivariant", photos, SMALL_CONVNET)


@pytest.fixture(scope="session")
def equivariant_bundle(equivariant_checkpoint):
    return _exported(equivariant_checkpoint)


@pytest.fixture(scope="session")
def calibrated_bundle(models, photos):
    """With a threshold for "unknown", in FP32 and INT8. A probe on untrained features would not survive INT8."""
    trained = {
        "probe_views": 0,
        "epochs": 40,
        "views_at_once": 32,
        "learning_rate": 3e-3,
        "dropout": 0.0,
        "degrade": 0.4,
    }
    path = _trained(models / "calibrated", photos, SMALL_CONVNET | trained)
    if not path.with_suffix(".pstn").exists():
        call("pstn-calibrate", "--checkpoint", path, "--data", photos)
        call("pstn-export", "--checkpoint", path, "--data", photos, "--precision", "fp32", "--precision", "int8")
    return path.with_suffix(".pstn")


@pytest.fixture
def own_bundle(bundle, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(bundle, tmp_path / "own.pstn")
