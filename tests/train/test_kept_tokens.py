"""The `edge` recipe's backbone, from training to a graph and to teaching."""

import pytest
import torch

from examples.drawn_moths import draw_folder
from pstn.runtime import PstnError
from pstn.train.checkpoint import Checkpoint
from pstn.train.model.network import Model
from pstn.train.recipe import load_recipe
from tests.helpers import call, train_to_name_anything, write_recipe
from tests.nvidia_builder import builder_for_a40

SMALL_EDGE = {
    "base": "edge",
    "weights": "none",
    "backbone_options": {"embed_dim": 24, "depth": 3, "num_heads": 2},
    "input_size": 112,
    "head_layers": [2, 3],
    "kept_tokens": [40, 32, 24],
    "localizer_width": 8,
    "localizer_steps": 10,
    "probe_views": 1,
}


def small(tmp_path, **changes):
    return load_recipe(str(write_recipe(tmp_path / "edge.toml", SMALL_EDGE | changes)))


def test_with_all_its_tokens_in_any_order_it_is_the_whole_backbone(tmp_path):
    kept, whole = (Model(small(tmp_path, kept_tokens=counts), 3).backbone for counts in ([64], []))
    torch.nn.init.normal_(kept.readout.mask.weight)
    whole.load_state_dict(kept.state_dict(), strict=False)
    kept.kept.order.copy_(torch.randperm(64))
    torch.testing.assert_close(kept(views := torch.randn(2, 3, 112, 112)), whole(views), atol=1e-4, rtol=0)


def test_what_lies_on_dropped_tokens_changes_nothing(tmp_path):
    backbone, views = Model(small(tmp_path), 3).backbone, torch.randn(1, 3, 112, 112).repeat(3, 1, 1, 1)
    views[1, :, :14, :14] = views[2, :, 42:56, 42:56] = 5
    same, corner, middle = backbone(views)
    assert torch.allclose(same, corner, atol=1e-6)
    assert not torch.allclose(same, middle, atol=1e-3)


@pytest.mark.parametrize("changes", [{"kept_tokens": [65]}, {"kept_tokens": [8, 16]}, {"head_layers": []}])
def test_counts_that_cannot_be_are_refused(tmp_path, changes):
    with pytest.raises(PstnError, match="kept_tokens"):
        Model(small(tmp_path, **changes), 3)


@pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
def test_its_tokens_are_chosen_from_data_and_it_is_taught_and_built(tmp_path):
    untrained = Model(small(tmp_path), 3).backbone.kept.order
    photos = draw_folder(tmp_path / "photos", 6, seed=0)
    train_to_name_anything(photos, tmp_path / "edge.pt", SMALL_EDGE | {"localizer_steps": 2, "class_views": 6})
    chosen = Checkpoint.load(tmp_path / "edge.pt").model.backbone.kept.order
    assert sorted(chosen.tolist()) == list(range(64))
    assert chosen.tolist() != untrained.tolist()
    new = draw_folder(tmp_path / "new", 5, seed=1, names=["caerulea_nova"])
    flags = ("--out", tmp_path / "better.pt", "--data", new)
    call("pstn-teach", "--checkpoint", tmp_path / "edge.pt", *flags)
    call("pstn-export", "--checkpoint", tmp_path / "better.pt")
    assert len(builder_for_a40(tmp_path / "better.pstn" / "model.fp16.onnx")[1].build()[0]) > 50_000
