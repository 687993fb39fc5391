"""Creating a timm model, with weights from timm, a file or a Hub repository."""

from __future__ import annotations

import logging
import pickle
import re
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.models import clean_state_dict
from torch import Tensor, nn

from pstn.runtime.errors import PstnError
from pstn.train.recipe import Recipe

logger = logging.getLogger(__name__)

_OTHER_SOURCES = "Pass --weights a local file, a Hub repository, or none."
# These arguments of create_model read files or the network, and options also come from checkpoints.
_LOADING_OPTIONS = re.compile("pretrained|checkpoint|cache")

# transformers' names for ViT, DINOv2 and Swin, and timm's.
_RENAMES = (
    (r"^(vit|dinov2|swin)\.", ""),
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.norm", "patch_embed.norm"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^encoder\.layer\.", "blocks."),
    (r"^encoder\.layers\.", "layers."),
    (r"^layernorm\.", "norm."),
    (r"attention\.output\.dense", "attn.proj"),
    (r"attention\.(attention|self)\.", "attn."),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
)


def create_network(recipe: Recipe, *, load_weights: bool) -> nn.Module:
    """Create the recipe's timm model without its classifier."""
    if not timm.is_model(recipe.backbone) or ":" in recipe.backbone:
        raise PstnError(f"timm has no model {recipe.backbone}. Choose a --backbone from timm.list_models().")
    if loading := [name for name in recipe.backbone_options if _LOADING_OPTIONS.search(name)]:
        raise PstnError(f"backbone_options may not set {loading[0]}. Use the `weights` setting.")
    network = _create(recipe)
    if not load_weights or recipe.weights == "none":
        return network
    if recipe.weights == "pretrained":
        try:
            return _create(recipe, pretrained=True)
        except Exception as error:  # The Hub's client raises the errors of whichever HTTP library it uses.
            cause = _first_line(error)
            raise PstnError(f"No pretrained {recipe.backbone} to be had: {cause} {_OTHER_SOURCES}") from None
    return _with_weights(recipe, network, _read_weights(recipe.weights))


def _create(recipe: Recipe, **loading: Any) -> nn.Module:
    options: dict[str, Any] = {"num_classes": 0, **recipe.backbone_options, **loading}
    try:
        try:
            return timm.create_model(recipe.backbone, img_size=recipe.input_size, **options)
        except TypeError as error:
            if "img_size" not in str(error):
                raise
            # Convolutional networks take any size, and have no argument for it.
            return timm.create_model(recipe.backbone, **options)
    except (TypeError, ValueError, RuntimeError, AssertionError) as error:
        if loading:
            raise
        raise PstnError(
            f"timm cannot build {recipe.backbone}: {error}. Check backbone, backbone_options and input_size."
        ) from None


def _with_weights(recipe: Recipe, network: nn.Module, state: dict[str, Tensor]) -> nn.Module:
    """Create a network like this one, with these weights."""

    def misfit(cause: str) -> PstnError:
        return PstnError(
            f"The weights in {recipe.weights} do not fit {recipe.backbone}: {cause} Pass their own --backbone."
        )

    wanted = network.state_dict()
    if missing := [name for name in wanted if name not in state and "num_batches_tracked" not in name]:
        raise misfit(f"{len(missing)} tensors are missing, {missing[0]} first.")
    # Through timm, which resamples position embeddings to the input size.
    overlay = {"state_dict": {name: state[name] for name in wanted if name in state}, "custom_load": False}
    try:
        return _create(recipe, pretrained=True, pretrained_cfg_overlay=overlay)
    except (RuntimeError, ValueError, AssertionError) as error:
        raise misfit(str(error).splitlines()[-1].strip()) from None


def _read_weights(source: str) -> dict[str, Tensor]:
    """Read a state dict, under timm's names, from a file, a folder or a Hub repository."""
    path = Path(source).expanduser()
    if path.is_dir():
        path /= "model.safetensors"
    elif not path.exists() and re.fullmatch(r"[\w-][\w.-]*/[\w.-]+", source):
        try:
            path = Path(hf_hub_download(source, "model.safetensors"))
        except Exception as error:
            cause = _first_line(error)
            raise PstnError(f"{source} is no file, and the Hub says: {cause} {_OTHER_SOURCES}") from None
    if not path.is_file():
        raise PstnError(f"There is no weights file {path}. {_OTHER_SOURCES}")
    state: Any
    try:
        state = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        state = clean_state_dict(state.get("state_dict", state.get("model", state)))
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, AttributeError, KeyError):
        raise PstnError(f"{path} is not a plain state dict. Save the weights as .safetensors.") from None
    is_from_transformers = any("embeddings.patch_embeddings." in name for name in state)
    return _from_transformers(state) if is_from_transformers else state


def _from_transformers(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename tensors from transformers' names to timm's, and join each attention's query, key and value."""
    renamed = {}
    for name, tensor in state.items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        # Swin's patch merging ends a stage in transformers, and begins the next one in timm.
        name = re.sub(r"(?<=^layers\.)\d+(?=\.downsample\.)", lambda stage: str(int(stage[0]) + 1), name)
        renamed[name] = tensor
    for name in [name for name in renamed if ".attn.query." in name]:
        parts = [renamed.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        renamed[name.replace("query", "qkv")] = torch.cat(parts)
    return renamed


def _first_line(error: Exception) -> str:
    message = str(error).strip() or type(error).__name__
    return message.splitlines()[0].rstrip(".") + "."
