"""Puts the stages in a row for one trap's settings. The pipeline and a season's workers both do it here."""

from __future__ import annotations

import logging
import os
import zlib
from collections.abc import Callable
from pathlib import Path

from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.no_model import NoModel
from pstn.runtime.detection.base import Box, Detector
from pstn.runtime.detection.selection import DetectorChoice
from pstn.runtime.detection.silhouette import Ruler
from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import printable
from pstn.runtime.names.checklist import SpeciesList
from pstn.runtime.names.traits import Traits
from pstn.runtime.settings import NO_MODEL, Capacity, TrapSettings
from pstn.runtime.stages import Stages
from pstn.runtime.store.models import Model, RunSettings
from pstn.runtime.store.series import Recorder

logger = logging.getLogger(__name__)


def open_bundle(model: str | os.PathLike[str] | None) -> Bundle | None:
    """Open what `--model` names. Here and below, a bundle that is None means `--model none`."""
    if model is None or os.fspath(model) == NO_MODEL:
        return None
    return Bundle.open(Path(model))


def open_classifier(
    bundle: Bundle | None, backend: str, precision: str | None, capacity: Capacity, species: SpeciesList | None = None
) -> Classifier:
    if bundle is None:
        return NoModel(species)
    return Classifier(bundle.path, backend, precision, species=species, **vars(capacity))


def choose_detector(bundle: Bundle | None, settings: TrapSettings) -> DetectorChoice:
    region = Box(*settings.region)
    if bundle:
        return DetectorChoice.of(bundle, settings.detector, region, settings.min_size)
    if settings.detector == "learned":
        raise PstnError("A learned detector comes in a bundle. Name one with --model, or pass --detector sheet.")
    return DetectorChoice(bundle=None, learned=None, region=region, min_size=settings.min_size)


def assemble(
    bundle: Bundle | None,
    classifier: Classifier,
    detector: Detector,
    settings: TrapSettings,
    recorder_for: Callable[[RunSettings], Recorder] | None,
    save_frames: Path | None = None,
) -> Stages:
    """Build the stages from a classifier with the trap's species list and a detector with its region.

    Without a recorder, nothing is stored.
    """
    if classifier.length_ranges and not settings.sheet_width_mm:
        logger.warning("The species list gives lengths, which rule nothing out without --sheet-width-mm.")
    run = RunSettings(model_of(bundle, classifier), settings, choose_detector(bundle, settings).digest)
    recorder = recorder_for(run) if recorder_for else Recorder(classifier)
    ruler = Ruler(Box(*settings.region), settings.sheet_width_mm) if settings.sheet_width_mm else None
    return Stages(detector, classifier, recorder, ruler, save_frames)


def model_of(bundle: Bundle | None, classifier: Classifier) -> Model:
    """Describe a bundle with its species list, as a database records it."""
    species_list = classifier.checklist.text if classifier.checklist else None
    if bundle is None:
        return Model(digest=NO_MODEL, name="no model", classes=(), species=None, species_list=species_list)
    manifest = bundle.manifest
    made = manifest.provenance
    digest = f"{made.get('checkpoint_sha256')} S={manifest.samples} seed={manifest.seed}"
    if manifest.early_stop_lead is not None:
        digest += " early stop"
    traits = {name: own for name, own in classifier.allowed.items() if own != Traits()}
    if traits:
        digest += f" traits={zlib.crc32(repr(traits).encode())}"
    return Model(
        digest=digest,
        name=f"{printable(bundle.path.resolve().name)} ({made.get('method')}, {made.get('backbone')})",
        classes=manifest.classes,
        species=classifier.species,
        taxonomy=tuple(bundle.taxonomy),
        species_list=species_list,
        traits=traits,
        calibration=manifest.calibration,
    )


def warn_if_it_states_no_name(bundle: Bundle | None) -> None:
    if bundle is None:
        logger.info("No model: insects are found and counted. With --db, you can then name them in pstn-review.")
        return
    calibration = bundle.manifest.calibration
    if calibration.states_names:
        return
    cause = "was never calibrated" if calibration.is_missing else "has too little evidence for its wanted precision"
    logger.warning(
        "%s %s, so visits get candidates and no name. Run pstn-calibrate on its checkpoint, and export again.",
        bundle.path,
        cause,
    )


def check_measuring(bundle: Bundle | None) -> None:
    """Refuse to measure lengths with a model that finds no body axis."""
    if bundle is None:
        raise PstnError("Lengths are measured along the body's axis, which a model finds. Leave out --sheet-width-mm.")
    method = bundle.manifest.provenance.get("method")
    if method in ("vanilla", "augmented"):
        raise PstnError(
            f"{bundle.path} was trained with the method `{method}`, which finds no body axis to measure along. "
            "Leave out --sheet-width-mm, or use a model with a localizer."
        )
