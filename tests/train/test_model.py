import msgspec
import pytest
import timm
import torch
from safetensors.torch import save_file

from pstn.runtime import PstnError
from pstn.train.fitting.discriminant import ClassStatistics
from pstn.train.model.network import Head, Model
from pstn.train.recipe import Recipe
from tests.helpers import SMALL_SWIN

PIXELS = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def model_of(**settings):
    torch.manual_seed(0)
    return Model(msgspec.convert({"input_size": 32, "weights": "none"} | settings, Recipe), 4, load_weights=True)


@pytest.mark.parametrize("settings", [SMALL_SWIN, {"backbone": "test_vit"}], ids=["swin", "vit"])
def test_the_localizer_shares_the_frozen_tokenizer(settings):
    model = model_of(**settings)
    tokenizer = model.backbone.network.patch_embed
    assert model.localizer.stages[0].reader.tokenizer.embedding is tokenizer
    assert not any(parameter.requires_grad for parameter in tokenizer.parameters())


@pytest.mark.parametrize("backbone", ["test_vit", "test_resnet", "test_convnext"])
@pytest.mark.parametrize("head_layers", [[], [2, 3]])
def test_the_classifiers_gradient_reaches_the_pose(backbone, head_layers):
    model = model_of(backbone=backbone, head_layers=head_layers, samples=2)
    model(PIXELS, model.frozen_noise()).logits[..., 0].sum().backward()
    assert model.localizer.stages[0].mean_head.bias.grad.abs().min() > 0
    assert model.localizer.stages[0].variance_head.bias.grad.abs().min() > 0


def test_it_starts_near_the_identity_and_keeps_sampled_scales_positive():
    model = model_of(**SMALL_SWIN)
    estimate = model(PIXELS, torch.full((1, 5), -6.0)).estimate
    torch.testing.assert_close(estimate.poses[0, 0], torch.eye(2, 3), atol=0.02, rtol=0)
    assert -2.3 < estimate.stages[0].log_variance.min() <= estimate.stages[0].log_variance.max() < -2
    assert torch.linalg.det(estimate.sampled[..., :2]).min() > 0


def test_probabilities_are_the_tempered_mean_of_the_softmaxes():
    model = model_of(**SMALL_SWIN)
    trace = model(PIXELS, model.frozen_noise())
    root = trace.logits.softmax(-1).mean(1).sqrt()
    torch.testing.assert_close(trace.outputs(2.0)["probabilities"], root / root.sum(1, keepdim=True))


def test_the_geometry_stays_fp32_under_mixed_precision():
    model = model_of(**SMALL_SWIN)
    plain = model(PIXELS, model.frozen_noise())
    with torch.autocast("cpu", torch.bfloat16):
        mixed = model(PIXELS, model.frozen_noise())
    assert torch.equal(mixed.views, plain.views)
    assert not torch.equal(mixed.logits, plain.logits)


def test_only_the_last_blocks_train():
    network = model_of(backbone="test_vit", trainable_blocks=2).backbone.network
    assert [block.mlp.fc1.weight.requires_grad for block in network.blocks] == [False] * 4 + [True] * 2


@pytest.mark.parametrize(("name", "save"), [("w.safetensors", save_file), ("w.pth", torch.save)])
def test_weights_come_from_a_file_of_another_input_size(tmp_path, name, save):
    source = timm.create_model("test_vit")
    save(source.state_dict(), tmp_path / name)
    network = model_of(backbone="test_vit", weights=str(tmp_path / name)).backbone.network
    assert torch.equal(network.blocks[3].attn.qkv.weight, source.blocks[3].attn.qkv.weight)
    with pytest.raises(PstnError, match="do not fit test_resnet"):
        model_of(backbone="test_resnet", weights=str(tmp_path / name))


def test_weights_with_transformers_names_load_whole(tmp_path):
    source = timm.create_model("test_vit", num_classes=0, img_size=32, init_values=0.3).state_dict()
    theirs = {}
    for name, tensor in source.items():
        for ours, other in [
            *[("cls_token", "embeddings.cls_token"), ("pos_embed", "embeddings.position_embeddings")],
            *[("patch_embed.proj", "embeddings.patch_embeddings.projection"), ("blocks", "encoder.layer")],
            *[("attn.proj", "attention.output.dense"), ("ls1.gamma", "layer_scale1.lambda1")],
            *[("ls2.gamma", "layer_scale2.lambda1"), ("norm.", "layernorm.")],
        ]:
            name = name.replace(ours, other)
        parts = zip(("query", "key", "value"), tensor.chunk(3), strict=True) if "qkv" in name else [("", tensor)]
        theirs |= {name.replace("attn.qkv", f"attention.attention.{part}"): rows.clone() for part, rows in parts}
    save_file(theirs, tmp_path / "model.safetensors")
    model = model_of(backbone="test_vit", backbone_options={"init_values": 1.0}, weights=str(tmp_path))
    torch.testing.assert_close(model.backbone.network.state_dict(), source)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": "swan"}, "timm has no model swan"),
        ({"backbone": "test_vit", "weights": "./missing.pt"}, "no weights file"),
        ({"backbone": "test_vit", "head_layers": [40]}, "head_layers"),
        ({"backbone": "test_vit", "backbone_options": {"pretrained": True}}, "may not set"),
    ],
)
def test_a_wrong_backbone_setting_is_named(settings, message):
    with pytest.raises(PstnError, match=message):
        model_of(**settings)


def test_the_probe_sees_through_noise_that_features_share():
    torch.manual_seed(0)
    labels = torch.arange(400) % 2
    shared = 10 * torch.randn(400)
    features = torch.stack([labels + shared, shared, torch.zeros(400)], 1) + 0.05 * torch.randn(400, 3)
    statistics, head = ClassStatistics(2, 3), Head(3, 2, 0)
    for rows in torch.arange(400).chunk(3):
        statistics.add(features[rows], labels[rows])
    statistics.fit(head, 1e-3)
    assert torch.equal(head(features).argmax(1), labels)


@pytest.mark.parametrize("probe_views", [0, 1])
def test_training_leaves_the_features_that_a_head_was_fitted_to(probe_views):
    recipe = Recipe(method="augmented", backbone="test_resnet", weights="none", input_size=32, probe_views=probe_views)
    model, views = Model(recipe, 3), torch.randn(4, 3, 32, 32)
    fitted_to = model.backbone(views)
    assert torch.equal(model.train().backbone(views), fitted_to) == bool(probe_views)
