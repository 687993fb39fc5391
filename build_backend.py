"""setuptools' build backend, guarded against an old setuptools.

Before version 61, setuptools ignores pyproject.toml and builds an empty UNKNOWN-0.0.0, which pip installs without an
error. JetPack 6 has 59.6, and its pip 22.0.2 puts that ahead of the newer one that it fetched for the build.
"""

import sys
from importlib.metadata import distributions

_OLDEST = 77


def _holds_old_setuptools(folder: str) -> bool:
    return any(int(found.version.split(".")[0]) < _OLDEST for found in distributions(name="setuptools", path=[folder]))


# The whole folder goes, since the system's `packaging` and `wheel` in it are too old as well.
sys.path[:] = [folder for folder in sys.path if not _holds_old_setuptools(folder)]
if not any(distributions(name="setuptools")):
    sys.exit(f"pstn needs setuptools {_OLDEST} or later to build. Run ./install.sh, or: pip install -U pip setuptools")

from setuptools.build_meta import *  # noqa: E402, F403
