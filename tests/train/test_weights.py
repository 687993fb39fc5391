"""Weights under transformers' key names, against that library's own outputs."""

import msgspec
import pytest
import torch
import torch.nn.functional as F
import transformers

from pstn.train.model.network import Model
from pstn.train.recipe import Recipe

SHAPE = {"embed_dim": 16, "depths": [2, 2, 4], "num_heads": [1, 2, 4], "window_size": 4}


@pytest.mark.parametrize("kind", ["SwinModel", "SwinForImageClassification"])
def test_a_swin_answers_as_it_does_in_transformers(tmp_path, kind):
    torch.manual_seed(0)
    saved = getattr(transformers, kind)(transformers.SwinConfig(image_size=64, **SHAPE)).eval()
    # Position biases and norms start out all alike, and would pass in each other's places.
    for weight in saved.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    saved.save_pretrained(tmp_path)
    theirs, images, blocks = saved.base_model, torch.randn(2, 3, 64, 64), []
    for block in (block for stage in theirs.encoder.layers for block in stage.blocks):
        block.register_forward_hook(lambda _, __, out: blocks.append(out[0] if isinstance(out, tuple) else out))
    pooled = theirs(images).pooler_output

    def backbone(**more):
        settings = {"backbone": "swin_tiny_patch4_window7_224", "backbone_options": SHAPE, "input_size": 64}
        recipe = msgspec.convert(settings | more | {"weights": str(tmp_path), "method": "vanilla"}, Recipe)
        return Model(recipe, 2, load_weights=True).backbone

    torch.testing.assert_close(backbone()(images), pooled, atol=1e-4, rtol=0)
    for ours, other in zip(backbone(head_blocks=4).whole_maps(images), blocks[1::2], strict=True):
        torch.testing.assert_close(ours.flatten(2).mT, F.layer_norm(other, other.shape[-1:]), atol=1e-4, rtol=0)
