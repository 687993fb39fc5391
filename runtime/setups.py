"""What the pipeline and a season's workers both need to know of a bundle before they record with it."""

from __future__ import annotations

import logging
import zlib

from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import printable
from pstn.runtime.settings import SHEET_WIDTHS_MM
from pstn.runtime.store.setup import Model

logger = logging.getLogger(__name__)


def model_of(bundle: Bundle, classifier: Classifier) -> Model:
    """Describe a bundle with its species list, as a database records it."""
    manifest, made = bundle.manifest, bundle.manifest.provenance
    digest = f"{made.get('checkpoint_sha256')} S={manifest.samples} seed={manifest.seed}"
    if ranges := classifier.length_ranges:
        digest += f" lengths={zlib.crc32(repr(sorted(ranges.items())).encode())}"
    name = f"{printable(bundle.path.resolve().name)} ({made.get('method')}, {made.get('backbone')})"
    return Model(digest, name, manifest.classes, classifier.species, manifest.taxonomy)


def warn_if_it_states_no_name(bundle: Bundle) -> None:
    calibration = bundle.manifest.calibration
    if calibration.states_names:
        return
    cause = "was never calibrated" if calibration.is_missing else "has too little evidence for its wanted precision"
    logger.warning(
        "%s %s, so visits get candidates and no name. Run pstn-calibrate on its checkpoint, and export again.",
        *(bundle.path, cause),
    )


def check_measuring(sheet_width_mm: float, bundle: Bundle) -> None:
    least, most = SHEET_WIDTHS_MM
    if not least <= sheet_width_mm <= most:
        raise PstnError(f"sheet_width_mm is {sheet_width_mm}. Give millimetres, from {least} to {most}.")
    if (method := bundle.manifest.provenance.get("method")) in ("vanilla", "augmented"):
        raise PstnError(
            f"{bundle.path} was trained with the method `{method}`, which finds no body axis to measure along. "
            "Leave out --sheet-width-mm, or use a model with a localizer."
        )
