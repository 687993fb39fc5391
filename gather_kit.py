"""Gathers a kit: a folder from which install.sh sets up a node that has no network.

install.sh runs this in an environment of its own, which has a new pip and `packaging`.
"""

from __future__ import annotations

import argparse
import hashlib
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import Distribution, PathDistribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import NormalizedName, canonicalize_name

SOURCE = Path(__file__).resolve().parent
EXTRAS = "cpu-headless,review"
"""OpenCV's headless build needs no system library, which such a node could not fetch. Nor could it add `review`."""
DESCRIPTION = "kit.txt"
PI_PYTHONS = ("3.11", "3.13")
"""Those of Raspberry Pi OS Bookworm and Trixie."""
_NEWEST_GLIBC = 35
"""The minor version in Ubuntu 22.04. Raspberry Pi OS Bookworm has 2.36."""


@dataclass(frozen=True)
class Node:
    """A kind of Linux node, as far as its wheels depend on it."""

    machine: str
    python: str

    def pip_options(self) -> list[str]:
        platforms = [f"manylinux_2_{minor}_{self.machine}" for minor in range(_NEWEST_GLIBC, 16, -1)]
        platforms.append(f"manylinux2014_{self.machine}")
        return ["--only-binary=:all:", f"--python-version={self.python}", *(f"--platform={one}" for one in platforms)]

    def needs(self, requirement: Requirement, extras: set[str]) -> bool:
        """Say whether a line of a package that is wanted with these extras applies on this node."""
        environment = {
            "implementation_name": "cpython",
            "os_name": "posix",
            "platform_machine": self.machine,
            "platform_python_implementation": "CPython",
            "platform_system": "Linux",
            "python_full_version": f"{self.python}.0",
            "python_version": self.python,
            "sys_platform": "linux",
        }
        marker = requirement.marker
        return marker is None or any(marker.evaluate(environment | {"extra": extra}) for extra in ("", *extras))


def gather(kit: Path, nodes: list[Node]) -> None:
    """Write the kit. An earlier one is replaced only once every wheel has been fetched."""
    if kit.exists() and not (kit / DESCRIPTION).is_file() and (kit.is_file() or any(kit.iterdir())):
        sys.exit(f"Error: {kit} holds other files than a kit. Name another folder.")
    with tempfile.TemporaryDirectory() as scratch:
        wheels = Path(scratch, "wheels")
        _pip("wheel", "--no-deps", "--wheel-dir", str(wheels), str(SOURCE))
        [pstn] = wheels.iterdir()
        _pip("download", "--only-binary=:all:", "--python-version=3.10", "--dest", str(wheels), "pip")
        for node in nodes:
            _fetch(pstn, node, wheels)
        kit.mkdir(parents=True, exist_ok=True)
        (kit / DESCRIPTION).write_text("".join(f"{node.machine} Python {node.python}\n" for node in nodes))
        shutil.rmtree(kit / "wheels", ignore_errors=True)
        shutil.copytree(wheels, kit / "wheels", copy_function=shutil.copyfile)
    for name in ("install.sh", "examples/pstn.service"):
        shutil.copyfile(SOURCE / name, kit / Path(name).name)
    paths = sorted((kit / "wheels").iterdir())
    sums = [f"{hashlib.sha256(path.read_bytes()).hexdigest()}  wheels/{path.name}\n" for path in paths]
    (kit / "SHA256SUMS").write_text("".join(sums))
    print(f"Gathered {len(paths)} wheels, {sum(path.stat().st_size for path in paths) / 1e6:.0f} MB, in {kit}.")


def _fetch(pstn: Path, node: Node, wheels: Path) -> None:
    """Add the wheels that one kind of node needs.

    pip chooses wheels for that node, but reads conditions such as `python_version < '3.11'` for the machine that it
    runs on. So it is asked again, by name, for whatever it has left out.
    """
    print(f"Fetching wheels for {node.machine} and Python {node.python}.", file=sys.stderr)
    wanted = {f"{pstn}[{EXTRAS}]"}
    while True:
        with tempfile.TemporaryDirectory() as folder:
            _pip("download", *node.pip_options(), "--find-links", str(wheels), "--dest", folder, *sorted(wanted))
            packages = {canonicalize_name(found.name): found for found in map(_package, Path(folder).iterdir())}
            unmet = set(unmet_requirements(Requirement(f"pstn[{EXTRAS}]"), packages, node))
            shutil.copytree(folder, wheels, dirs_exist_ok=True)
        if not unmet:
            return
        if unmet <= wanted:
            sys.exit(f"Error: pip fetched no {min(unmet)} for that node. Gather on a machine with its Python.")
        wanted |= unmet


def unmet_requirements(first: Requirement, packages: dict[NormalizedName, Distribution], node: Node) -> Iterator[str]:
    """Follow a requirement through the packages' own, and yield those that the node would find no package for."""
    pending, seen = [first], set()
    while pending:
        requirement = pending.pop()
        if requirement in seen:
            continue
        seen.add(requirement)
        package = packages.get(canonicalize_name(requirement.name))
        if package is None or not requirement.specifier.contains(package.version, prereleases=True):
            unconditional = Requirement(str(requirement))
            unconditional.marker = None
            yield str(unconditional)
            continue
        pending += [own for own in map(Requirement, package.requires or []) if node.needs(own, requirement.extras)]


def _package(wheel: Path) -> Distribution:
    [described] = [path for path in zipfile.Path(wheel).iterdir() if path.name.endswith(".dist-info")]
    return PathDistribution(described)


def _pip(command: str, *arguments: str) -> None:
    if subprocess.run([sys.executable, "-m", "pip", command, "--quiet", *arguments]).returncode:
        sys.exit("Error: pip failed, as it says above. Check the network, and that there are wheels for that Python.")


def _python_version(text: str) -> str:
    major, _, minor = text.partition(".")
    if major != "3" or not minor.isdecimal() or int(minor) < 10:
        raise argparse.ArgumentTypeError(f"{text} is not 3.10 or later, written as in 3.12")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="./install.sh gather", description="Gather a kit for a node without a network."
    )
    parser.add_argument("kind", choices=("pi", "cpu"))
    parser.add_argument("kit", type=Path, help="the folder to write")
    parser.add_argument("--python", type=_python_version, action="append", help="the node's, as 3.12; may be repeated")
    parser.add_argument("--machine", choices=("x86_64", "aarch64"), help="what `uname -m` says on a cpu node")
    options = parser.parse_args()
    if options.kind == "pi":
        if options.machine == "x86_64":
            parser.error("a Raspberry Pi is aarch64")
        machine = "aarch64"
        pythons = options.python or PI_PYTHONS
    else:
        machine = options.machine or platform.machine().replace("arm64", "aarch64")
        pythons = options.python or ["{}.{}".format(*sys.version_info)]
    gather(options.kit, [Node(machine, python) for python in pythons])
    print(f"Copy it to the node, and run there: sh {options.kit.resolve().name}/install.sh {options.kind}")


if __name__ == "__main__":
    main()
