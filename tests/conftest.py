"""Models that are trained and exported once, for all tests.

With PSTN_TEST_MODELS set to a folder, they are kept there between runs. Empty it after changing training or export.
"""

import logging
import os
import shutil
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from filelock import FileLock

from examples.drawn_moths import draw_folder
from tests.helpers import SMALL_CONVNET, TRAINED_SWIN, call, train_to_name_anything

pytest_plugins = ["tests.skip_hint"]

IS_ONE_OF_SEVERAL = "PYTEST_XDIST_WORKER" in os.environ
if IS_ONE_OF_SEVERAL:  # There is a process for each core already.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def _own_surroundings(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
    monkeypatch.delenv("PSTN_MODEL", raising=False)
    # A command that ran in this process has pointed the log at a stream that is now closed.
    logger = logging.getLogger("pstn")
    logger.handlers = []
    logger.propagate = True


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    folder = Path(os.environ.get("PSTN_TEST_MODELS") or (own.parent if IS_ONE_OF_SEVERAL else own) / "models")
    folder.mkdir(parents=True, exist_ok=True)
    return folder.absolute()


@contextmanager
def _is_to_be_made(path):
    """Give whether it is missing. Another process that wants it waits until this one has made it."""
    path.parent.mkdir(exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.making")):
        yield not path.exists()


def _drawn(folder, per_species, seed):
    with _is_to_be_made(folder) as is_missing:
        if is_missing:
            draw_folder(folder, per_species, seed)
    return folder


@pytest.fixture(scope="session")
def photos(models):
    return _drawn(models / "photos", 20, seed=0)


@pytest.fixture(scope="session")
def more_photos(models):
    """Enough other photos for a calibration to support the default precision."""
    return _drawn(models / "more-photos", 40, seed=1)


@pytest.fixture(scope="session")
def few_photos(models):
    """For a training whose model need not be good."""
    return _drawn(models / "few-photos", 8, seed=2)


def _trained(folder, photos, settings):
    path = folder / "ours.pt"
    with _is_to_be_made(path) as is_missing:
        if is_missing:
            train_to_name_anything(photos, path, settings)
    return path


def _exported(checkpoint):
    with _is_to_be_made(checkpoint.with_suffix(".pstn")) as is_missing:
        if is_missing:
            call("pstn-export", "--checkpoint", checkpoint)
    return checkpoint.with_suffix(".pstn")


def _train_on_even_split(photos, path, settings):
    """Train with every species in each part and among the carried images, which a drawn split leaves to chance."""
    from pstn.train.checkpoint import Checkpoint
    from pstn.train.data.photos import load_photos
    from pstn.train.data.split import Collection
    from pstn.train.fitting.view_plan import spread_over_classes

    parts = ["validation"] + 2 * ["test"] + 7 * ["train"]
    collection = Collection.read(photos)
    for digest, photo in collection.photos.items():
        collection.photos[digest] = replace(photo, part=parts[int(photo.path.stem) % len(parts)])
    train_to_name_anything(collection, path, settings)
    trained = Checkpoint.load(path)
    carried = spread_over_classes(collection.select(trained.split.validation), len(trained.images))
    replace(trained, images=load_photos(carried, trained.classes, settings["input_size"]).pixels).save(path)


@pytest.fixture(scope="session")
def checkpoint(models, photos):
    """The paper's method on a small Swin. Between species of one colour it makes close calls: expect no given label."""
    path = models / "swin" / "ours.pt"
    with _is_to_be_made(path) as is_missing:
        if is_missing:
            _train_on_even_split(photos, path, TRAINED_SWIN)
    return path


@pytest.fixture(scope="session")
def bundle(checkpoint):
    return _exported(checkpoint)


@pytest.fixture(scope="session")
def equivariant_checkpoint(models, photos):
    """To expect a label, use this with a species list. It tells red from green, and less surely from brown."""
    return _trained(models / "equivariant", photos, SMALL_CONVNET)


@pytest.fixture(scope="session")
def equivariant_bundle(equivariant_checkpoint):
    return _exported(equivariant_checkpoint)


@pytest.fixture(scope="session")
def calibrated_bundle(models, photos, more_photos):
    """Calibrated for the default precision, in FP32 and INT8. A probe on untrained features would not survive INT8."""
    trained = {
        "probe_views": 0,
        "epochs": 40,
        "views_at_once": 32,
        "learning_rate": 3e-3,
        "dropout": 0.0,
        "degrade": 0.4,
    }
    path = _trained(models / "calibrated", photos, SMALL_CONVNET | trained)
    with _is_to_be_made(path.with_suffix(".pstn")) as is_missing:
        if is_missing:
            # The first measures the centres, from the training photos.
            call("pstn-calibrate", "--checkpoint", path, "--data", photos)
            call("pstn-calibrate", "--checkpoint", path, "--data", more_photos, "--wanted-precision", 0.97)
            call("pstn-export", "--checkpoint", path, "--data", photos, "--precision", "fp32", "--precision", "int8")
    return path.with_suffix(".pstn")


@pytest.fixture
def own_bundle(bundle, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(bundle, tmp_path / "own.pstn")
