"""The backbone's features of training views, kept in a folder so that none is computed twice.

A view is known by its photo's digest and its number. Files are only added, each under a name of its own, so several
processes may share the folder, and a killed run loses only the file that it was making.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pstn.runtime.errors import PstnError
from pstn.runtime.io.replacing import replacing_file
from pstn.train.model.network import Model

ViewKey = tuple[str, int]
"""A photo's digest, and the view's number from 0."""

_SETTINGS_OF_NO_EFFECT = {
    # Those of the head.
    "probe_views",
    "class_views",
    "probe_shrinkage",
    "refit",
    "label_smoothing",
    "dropout",
    "validation_share",
    # Those of the warm-up and the epochs, which act through the weights.
    "localizer_steps",
    "localizer_learning_rate",
    "localizer_optimizer",
    "localizer_augmentation",
    "narrowed",
    "epochs",
    "batch",
    "learning_rate",
    "weight_decay",
    "gradient_norm",
    "trainable_blocks",
    "freeze_localizer",
    # Those of speed.
    "workers",
    "views_at_once",
}
"""The settings that do not change the features that given weights give. Any other is taken to change them."""


class FeatureCache:
    """A folder of safetensors files, each with the features and keys of some views."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files = {path: _keys_in(path) for path in sorted(folder.glob("[0-9a-f]*.safetensors"))}

    @classmethod
    def for_model(cls, root: Path, model: Model) -> FeatureCache:
        """Open the subfolder of `root` that belongs to this model's weights and to its way of making views."""
        return cls(root / fingerprint(model))

    def missing(self, plan: Mapping[str, int]) -> dict[str, list[int]]:
        """Give the numbers of the views that are still to be computed, by digest, for a count of views by digest."""
        present: set[ViewKey] = set()
        for keys in self._files.values():
            present.update(keys)
        missing = {}
        for digest, count in plan.items():
            numbers = [number for number in range(count) if (digest, number) not in present]
            if numbers:
                missing[digest] = numbers
        return missing

    def add(self, keys: Sequence[ViewKey], features: Tensor) -> None:
        """Keep N×D features, in FP16."""
        self._folder.mkdir(parents=True, exist_ok=True)
        listed = msgspec.json.encode(keys)
        path = self._folder / f"{hashlib.sha256(listed).hexdigest()[:16]}.safetensors"
        content = save({"features": features.half()}, {"keys": listed.decode()})
        with replacing_file(path) as draft:
            draft.write_bytes(content)
        self._files[path] = list(keys)

    def read(self, plan: Mapping[str, int]) -> Iterator[tuple[list[ViewKey], Tensor]]:
        """Yield, a file at a time, the keys and the N×D features of the planned views that are here, each once."""
        seen: set[ViewKey] = set()
        for path, keys in sorted(self._files.items()):
            rows = []
            for row, (digest, number) in enumerate(keys):
                if number < plan.get(digest, 0) and (digest, number) not in seen:
                    rows.append(row)
            if rows:
                wanted = [keys[row] for row in rows]
                seen.update(wanted)
                with safe_open(path, "pt") as file:
                    features = file.get_tensor("features")[rows].float()
                yield wanted, features


def fingerprint(model: Model) -> str:
    """Hash all that a view's features depend on, apart from its photo."""
    settings = msgspec.structs.asdict(model.recipe)
    of_effect = {name: value for name, value in settings.items() if name not in _SETTINGS_OF_NO_EFFECT}
    digest = hashlib.sha256(msgspec.json.encode(of_effect))
    for part in (model.backbone, model.localizer):
        for tensor in part.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def _keys_in(path: Path) -> list[ViewKey]:
    try:
        with safe_open(path, "pt") as file:
            return msgspec.json.decode(file.metadata()["keys"], type=list[ViewKey])
    except (SafetensorError, msgspec.DecodeError, KeyError, TypeError) as error:
        raise PstnError(f"{path} is damaged ({error}). Delete it, and its views are computed again.") from None
