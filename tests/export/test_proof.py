"""What a plain export proves, and what it then writes."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from examples.drawn_moths import draw_folder
from pstn.export import bundling
from pstn.export.proof import PrecisionProver, ProofViews
from pstn.runtime.bundle.bundle import Bundle
from pstn.train.carried_photos import CarriedPhotos
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.photos import Photos, load_photos
from pstn.train.data.split import Collection
from pstn.train.model.network import Head
from tests.export.test_int8 import too_coarse
from tests.helpers import call

ENOUGH = 10
"""Photos for a proof in these tests, which are about what export does with one."""


@pytest.fixture(scope="module")
def trained(calibrated_bundle):
    return Checkpoint.load(calibrated_bundle.with_suffix(".pt"))


@pytest.fixture(scope="module")
def unseen(trained, tmp_path_factory):
    folder = draw_folder(tmp_path_factory.mktemp("proof") / "photos", 5, seed=1)
    photos = list(Collection.read(folder).photos.values())
    return load_photos(photos, trained.classes, trained.model.recipe.input_size)


@pytest.fixture
def export(trained, unseen, calibrated_bundle, tmp_path, monkeypatch):
    """Exports a checkpoint that carries some of those photos, and returns the bundle and the log."""
    monkeypatch.setattr(bundling, "trace_graph", lambda _: onnx.load(calibrated_bundle / "model.onnx"))

    monkeypatch.setattr(bundling, "FEWEST_PHOTOS", ENOUGH)

    def run(*flags, count=None):
        carried = CarriedPhotos.of(Photos(unseen.pixels[:count], unseen.labels[:count])) if count != 0 else None
        replace(trained, validation=carried).save(tmp_path / "ours.pt")
        log = call("pstn-export", "--checkpoint", tmp_path / "ours.pt", *flags).stderr
        return Bundle.open(tmp_path / "ours.pstn"), log

    return run


def test_a_plain_export_measures_bf16_by_rounding_and_adds_an_int8_that_loses_nothing(export, unseen, monkeypatch):
    monkeypatch.setattr(bundling, "to_int8", lambda graph, _: graph)
    bundle, log = export()
    assert bundle.precisions == ["fp32", "fp16", "int8"]
    assert "int8" in bundle.proven_precisions
    assert "int8 is proven" in log
    bf16, int8 = (bundle.manifest.parity[precision] for precision in ("bf16", "int8"))
    assert (bf16["proof_photos"], bf16["proof_views"]) == (len(unseen), 3 * len(unseen))
    assert bf16["top1_loss_bound"] - bf16["top1_loss"] > 0
    assert int8["top1_loss_bound"] == 0
    assert int8["images"] > 0  # A node's limits come from the gate's figures.


def cannot_quantize(*_):
    raise ValueError("an unknown layer")


@pytest.mark.parametrize(
    ("quantize", "cause"), [(too_coarse, "int8 is not proven"), (cannot_quantize, "unknown layer")]
)
def test_a_plain_export_says_why_it_leaves_int8_out(export, monkeypatch, quantize, cause):
    monkeypatch.setattr(bundling, "to_int8", quantize)
    bundle, log = export()
    assert not (bundle.path / "model.int8.onnx").exists()
    assert "int8" not in bundle.manifest.parity
    assert "INT8 is left out" in log
    assert cause in log


@pytest.mark.parametrize(
    ("count", "flags", "message"),
    [(ENOUGH - 1, (), "there are 9"), (0, (), "Pass --data"), (None, ("--precision", "fp32"), "")],
    ids=["too few", "none", "a named precision"],
)
def test_nothing_slow_is_attempted_where_nothing_is_to_be_proven(export, monkeypatch, count, flags, message):
    monkeypatch.setattr(bundling, "PrecisionProver", None)
    bundle, log = export(*flags, count=count)
    assert bundle.proven_precisions == []
    assert message in log


@pytest.mark.parametrize("flags", [(), ("--precision", "int8")])
def test_photos_from_data_serve_a_checkpoint_that_carries_none(export, photos, monkeypatch, flags):
    monkeypatch.setattr(bundling, "to_int8", lambda graph, _: graph)
    assert "int8" in export("--data", photos, *flags, count=0)[0].proven_precisions


def test_the_proof_names_with_the_head_that_has_not_seen_the_photos(calibrated_bundle, unseen):
    """Here that head ignores its features, so no damage to them can cost it anything."""
    loaded = Checkpoint.load(calibrated_bundle.with_suffix(".pt"))
    loaded.model.held_out_head = Head(loaded.model.width, len(loaded.classes), dropout=0)
    torch.nn.init.zeros_(loaded.model.held_out_head.linear.weight)
    graph = onnx.load(calibrated_bundle / "model.onnx")
    assert PrecisionProver(graph, loaded.eager(), unseen).int8(too_coarse(graph, loaded.images))["top1_loss_bound"] == 0


@pytest.mark.parametrize(
    ("count", "passes", "expected"), [(165, 1, (165, 3)), (5000, 1, (768, 1)), (100, 8, (100, 2)), (256, 8, (200, 1))]
)
def test_the_work_is_bounded_for_many_photos_and_many_samples(count, passes, expected):
    validation = Photos(np.zeros((count, 1, 1, 3), np.uint8), np.arange(count))
    views = ProofViews.within_budget(validation, passes)
    assert (len(set(views.photos.labels)), len(views.test_sets)) == expected
