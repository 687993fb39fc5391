"""The check that a bundle replaces nothing but an earlier bundle."""

from pathlib import Path

from pstn.runtime.bundle.bundle import CENTRES, ENGINES, FIRST_SAMPLE_REFERENCE, GRAPHS, OUTLIERS, REFERENCE, SPLIT
from pstn.runtime.bundle.detector import DETECTOR_GRAPHS, DETECTOR_REFERENCE
from pstn.runtime.bundle.manifest import MANIFEST
from pstn.runtime.errors import PstnError
from pstn.runtime.io.folders import contents


def refuse_to_replace_other_files(out: Path) -> None:
    if out.is_file():
        raise PstnError(f"{out} is a file, and a bundle is a folder. Choose another --out.")
    ours = {MANIFEST, REFERENCE, FIRST_SAMPLE_REFERENCE, CENTRES, OUTLIERS, SPLIT, ENGINES, *GRAPHS.values()}
    ours |= {DETECTOR_REFERENCE, *DETECTOR_GRAPHS.values()}
    if others := [path.name for path in contents(out) if path.name not in ours]:
        raise PstnError(f"{out} holds {others[0]}, which is no part of a bundle. Move it, or choose another --out.")
