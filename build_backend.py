"""setuptools' build backend, guarded against an old setuptools.

Before version 61, setuptools ignores pyproject.toml and builds an empty UNKNOWN-0.0.0, which pip installs without an
error. JetPack 6 has 59.6, and its pip 22.0.2 puts that ahead of the newer one that it fetched for the build.
"""

import sys
from importlib.metadata import DistributionFinder, MetadataPathFinder

_MIN_VERSION = 77


def _setuptools_in(folder: str) -> list[int]:
    """List the major versions of setuptools in a folder."""
    context = DistributionFinder.Context(name="setuptools", path=[folder])
    # Only this finder is asked, since pip 26.2 adds another that answers with pstn itself.
    distributions = MetadataPathFinder().find_distributions(context)
    return [int(found.version.split(".")[0]) for found in distributions]


def _has_old_setuptools(folder: str) -> bool:
    return any(version < _MIN_VERSION for version in _setuptools_in(folder))


# The whole folder goes, since the system's `packaging` and `wheel` in it are too old as well.
sys.path[:] = [folder for folder in sys.path if not _has_old_setuptools(folder)]
if not any(_setuptools_in(folder) for folder in sys.path):
    sys.exit(
        f"pstn needs setuptools {_MIN_VERSION} or later to build. Run ./install.sh, or: pip install -U pip setuptools"
    )

from setuptools.build_meta import *  # noqa: E402, F403
