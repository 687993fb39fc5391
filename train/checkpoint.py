"""ours.pt: a trained model with all that export needs, as tensors and plain values only."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import torch

from pstn.runtime.arrays import Pixels
from pstn.runtime.bundle.calibration import Calibration
from pstn.runtime.bundle.manifest import Manifest
from pstn.runtime.bundle.novelty import Centres
from pstn.runtime.bundle.outliers import OutlierModel
from pstn.runtime.bundle.stored_calibration import with_present_calibration
from pstn.runtime.bundle.taxonomy import Lineage, format_1_taxonomy
from pstn.runtime.errors import PstnError, refuse_newer_format
from pstn.train.archive import read_archive, save_tensors, unpickle
from pstn.train.carried_photos import CarriedPhotos
from pstn.train.data.split import Split
from pstn.train.migration import read_stored_features, stored_calibration_views
from pstn.train.model.eager import Eager
from pstn.train.model.network import DEFAULT_NOISE_SEED, Model
from pstn.train.recipe import stored_recipe
from pstn.train.specimens.finder import TokenLines
from pstn.train.stored_features import StoredFeatures

FORMAT = 8
_KIND = "pstn-checkpoint"
DETECTOR_KIND = "pstn-detector"
_Arrays = TypeVar("_Arrays", Centres, OutlierModel)


@dataclass(frozen=True)
class Checkpoint:
    """A classifier with its classes, its split and its calibration."""

    model: Model
    classes: tuple[str, ...]
    split: Split
    images: Pixels
    """A few validation photos, N×H×W×3, for the parity gate."""
    calibration: Calibration
    taxonomy: tuple[Lineage, ...]
    """One lineage for each class."""
    centres: Centres | None = None
    """None until the model is calibrated."""
    sha256: str = ""
    """The hash of the bytes that `load` read, even if the file has been replaced since. Empty if it was not loaded."""
    outliers: OutlierModel | None = None
    """None unless the calibration tells moths from other things."""
    stored_features: StoredFeatures | None = None
    """None unless the model can be taught."""
    validation: CarriedPhotos | None = None
    """Photos on which export measures accuracy. Formats 1 to 3 have none."""
    calibration_views: dict[str, Any] | None = None
    """The features that the calibration was fitted on, so that it can be fitted again without the backbone."""
    lines: TokenLines | None = None
    """What finds the specimens in more photos. Only a pretrained DINOv2 that was not fine-tuned has them."""
    early_stop_lead: float | None = None
    """A crop whose first sample has this lead in its logits gets no more samples. Calibration fits it."""

    def eager(self, samples: int | None = None, seed: int = DEFAULT_NOISE_SEED) -> Eager:
        """Return the model under the noise that export draws for these arguments.

        The early stop was fitted on the default noise, so it holds only without `samples` and with the default `seed`.
        """
        has_default_noise = samples is None and seed == DEFAULT_NOISE_SEED
        return Eager(
            model=self.model,
            noise=self.model.frozen_noise(samples, seed),
            temperature=self.calibration.temperature,
            early_stop_lead=self.early_stop_lead if has_default_noise else None,
        )

    def held_out_eager(self, samples: int | None = None, seed: int = DEFAULT_NOISE_SEED) -> Eager:
        """Return the model to measure on validation photos: after a refit, with the head that has not seen them."""
        if self.model.held_out_head is None:
            return self.eager(samples, seed)
        twin = copy.deepcopy(self.model)
        twin.head = self.model.held_out_head
        return replace(self.eager(samples, seed), model=twin)

    def eager_as_exported(self, manifest: Manifest) -> Eager:
        """Return the model with a bundle's noise, temperature and early stop."""
        return Eager(
            model=self.model,
            noise=self.model.frozen_noise(manifest.samples, manifest.seed),
            temperature=manifest.calibration.temperature,
            early_stop_lead=manifest.early_stop_lead,
        )

    def save(self, path: Path) -> None:
        stored = {
            "kind": _KIND,
            "format": FORMAT,
            "recipe": msgspec.to_builtins(self.model.recipe),
            "classes": list(self.classes),
            "taxonomy": msgspec.to_builtins(self.taxonomy),
            "split": msgspec.to_builtins(self.split),
            "calibration": msgspec.to_builtins(self.calibration),
            "early_stop_lead": self.early_stop_lead,
            "centres": _as_tensors(self.centres),
            "moths": _as_tensors(self.outliers),
            "memory": self.stored_features and vars(self.stored_features),
            "validation": self.validation and vars(self.validation),
            "calibration_views": self.calibration_views,
            "lines": self.lines and vars(self.lines),
            "images": torch.tensor(self.images),
            "weights": {name: _smallest(tensor.cpu()) for name, tensor in self.model.state_dict().items()},
        }
        save_tensors(stored, path)

    @classmethod
    def load(cls, path: Path) -> Checkpoint:
        with opened_checkpoint(path, _KIND, FORMAT) as (stored, sha256):
            classes = msgspec.convert(stored["classes"], tuple[str, ...])
            model = Model(stored_recipe(stored["recipe"]), len(classes))
            model.load_state_dict(stored["weights"])
            split = msgspec.convert(stored["split"], Split)
            calibration = msgspec.convert(with_present_calibration(stored)["calibration"], Calibration)
            taxonomy = msgspec.convert(stored.get("taxonomy") or format_1_taxonomy(classes), tuple[Lineage, ...])
            return cls(
                model=model,
                classes=classes,
                split=split,
                images=stored["images"].numpy(),
                calibration=calibration,
                early_stop_lead=msgspec.convert(stored.get("early_stop_lead"), float | None),
                taxonomy=taxonomy,
                centres=_from_tensors(Centres, stored.get("centres")),
                sha256=sha256,
                outliers=_from_tensors(OutlierModel, stored.get("moths")),
                stored_features=read_stored_features(stored.get("memory")),
                calibration_views=stored_calibration_views(stored),
                lines=TokenLines.from_stored(stored.get("lines")),
                validation=CarriedPhotos(**stored["validation"]) if stored.get("validation") else None,
            )


@contextmanager
def opened_checkpoint(path: Path, kind: str, newest: int) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield what a checkpoint of that kind holds, and its SHA-256. A value that the block cannot use is damage."""
    remedy = "Name a file that pstn-train wrote, or copy it again."
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise PstnError(f"{path} {cause}. {remedy}")
    content = read_archive(path, remedy)
    stored = unpickle(content, path, remedy)
    if not isinstance(stored, dict) or stored.get("kind") not in (_KIND, DETECTOR_KIND):
        raise PstnError(f"{path} is not a pstn checkpoint. {remedy}")
    if stored["kind"] != kind:
        names = {_KIND: "classifier", DETECTOR_KIND: "detector"}
        found = names[stored["kind"]]
        wanted = names[kind]
        raise PstnError(
            f"{path} holds a {found}, and this takes a {wanted}. pstn-export takes a classifier as --checkpoint "
            "and a detector as --detector; pstn-eval scores them with --data and with --boxes."
        )
    try:
        refuse_newer_format(f"Checkpoint {path}", stored["format"], newest)
        yield stored, hashlib.sha256(content).hexdigest()
    except (KeyError, TypeError, AttributeError, RuntimeError, msgspec.ValidationError) as error:
        raise PstnError(f"Checkpoint {path} is damaged ({str(error)[:300]}). {remedy}") from None


def _smallest(tensor: torch.Tensor) -> torch.Tensor:
    """Return FP32 in FP16 where that loses nothing, as for a closed-form head. Loading casts it back."""
    is_exact = tensor.dtype == torch.float32 and torch.equal(tensor.half().float(), tensor)
    return tensor.half() if is_exact else tensor


def _as_tensors(arrays: Centres | OutlierModel | None) -> dict[str, torch.Tensor] | None:
    return {name: torch.tensor(array) for name, array in vars(arrays).items()} if arrays else None


def _from_tensors(kind: type[_Arrays], tensors: dict[str, torch.Tensor] | None) -> _Arrays | None:
    return kind(**{name: tensor.numpy() for name, tensor in tensors.items()}) if tensors else None
