"""Copying a bundle with only some of its precisions, for a node at the end of a poor link.

The copy has a manifest of its own. So a node can still tell a graph that was left out from one that did not arrive.
"""

from __future__ import annotations

import shutil
from collections.abc import Collection
from pathlib import Path

import msgspec

from pstn.export.destination import refuse_to_replace_other_files
from pstn.runtime.bundle.bundle import GRAPHS, Bundle
from pstn.runtime.bundle.detector import DETECTOR_GRAPHS, DetectorGraphs
from pstn.runtime.bundle.manifest import Manifest, write_manifest
from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import real_path
from pstn.runtime.io.replacing import replacing_folder


def write_subset(source: Path, out: Path, precisions: Collection[str]) -> Manifest:
    """Copy the graphs of these precisions byte for byte, with their proofs and all that is not a graph."""
    bundle = Bundle.open(source)
    if real_path(out) == real_path(source):
        raise PstnError(f"--out is {source} itself, which would lose its other precisions. Choose another name.")
    refuse_to_replace_other_files(out)
    for precision in precisions:
        bundle.graph(precision)  # Raises if there is none.
    manifest = bundle.manifest
    left_out = {name for precision, name in GRAPHS.items() if precision not in precisions}
    # bf16 is made from the FP32 graph.
    runnable = {*precisions, "bf16"} if "fp32" in precisions else precisions
    parity = {precision: figures for precision, figures in manifest.parity.items() if precision in runnable}
    detector = manifest.detector
    if detector:
        kept = _detector_precisions(DetectorGraphs(bundle).precisions, precisions)
        left_out |= {name for precision, name in DETECTOR_GRAPHS.items() if precision not in kept}
        detector_parity = {precision: detector.parity[precision] for precision in kept}
        detector = msgspec.structs.replace(detector, parity=detector_parity)
    hashes = {name: digest for name, digest in manifest.hashes.items() if name not in left_out}
    with replacing_folder(out) as draft:
        for name in hashes:
            shutil.copyfile(bundle.verified(name), draft / name)
        return write_manifest(draft, msgspec.structs.replace(manifest, hashes=hashes, parity=parity, detector=detector))


def _detector_precisions(present: list[str], wanted: Collection[str]) -> list[str]:
    """Keep those that are wanted, or else the most exact. A detector has no INT8, and may have no FP16."""
    return [precision for precision in present if precision in wanted] or present[:1]
