"""Models that are trained and exported once, for all tests."""

import logging
import shutil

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
def photos(tmp_path_factory):
    return draw_folder(tmp_path_factory.mktemp("photos"), 20, seed=0)


def _trained(folder, photos, settings):
    recipe = write_recipe(folder / "recipe.toml", settings)
    call("pstn-train", "--data", photos, "--out", folder / "ours.pt", "--recipe", recipe)
    return folder / "ours.pt"


def _exported(checkpoint):
    call("pstn-export", "--checkpoint", checkpoint)
    return checkpoint.with_suffix(".pstn")


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory, photos):
    """The paper's method on a small Swin. Its answers are close calls that vary with the CPU: expect no given label."""
    # The backbone stays near its random start, and this seed's start tells the drawn species apart.
    return _trained(tmp_path_factory.mktemp("swin"), photos, SMALL_SWIN | {"seed": 3})


@pytest.fixture(scope="session")
def bundle(checkpoint):
    return _exported(checkpoint)


@pytest.fixture(scope="session")
def equivariant_checkpoint(tmp_path_factory, photos):
    """Names `narrow_red` by a wide margin, so tests that expect a label use this one."""
    return _trained(tmp_path_factory.mktemp("equivariant"), photos, SMALL_CONVNET)


@pytest.fixture(scope="session")
def equivariant_bundle(equivariant_checkpoint):
    return _exported(equivariant_checkpoint)


@pytest.fixture(scope="session")
def calibrated_bundle(tmp_path_factory, photos):
    """With a threshold for "unknown", in FP32 and INT8. A probe on untrained features would not survive INT8."""
    trained = {
        "probe_views": 0,
        "epochs": 40,
        "views_at_once": 32,
        "learning_rate": 3e-3,
        "dropout": 0.0,
        "degrade": 0.4,
    }
    path = _trained(tmp_path_factory.mktemp("calibrated"), photos, SMALL_CONVNET | trained)
    call("pstn-calibrate", "--checkpoint", path, "--data", photos)
    call("pstn-export", "--checkpoint", path, "--data", photos, "--precision", "fp32", "--precision", "int8")
    return path.with_suffix(".pstn")


@pytest.fixture
def own_bundle(bundle, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(bundle, tmp_path / "own.pstn")
