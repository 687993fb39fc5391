"""Gathers a kit: a folder from which install.sh sets up a node that has no network.

A kit holds wheels for the node's processor and Python. Two packages have none on PyPI:

- pycuda must be compiled against the node's CUDA. The kit holds its source, and the wheels that its build needs.
- TensorRT's packages are stubs, whose build fetches the real wheel from NVIDIA. They are built here.

install.sh runs this in an environment of its own, which has a new pip, `packaging`, and a reader of TOML.
"""

from __future__ import annotations

import argparse
import email
import hashlib
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SOURCE = Path(__file__).resolve().parent
DESCRIPTION = "kit.txt"
"""The file that says which nodes a kit is for. install.sh reads it."""
PI_PYTHONS = ("3.11", "3.13")
"""Those of Raspberry Pi OS Bookworm and Trixie."""
JETPACK_PYTHON = "3.10"
JETPACK_NUMPY = "numpy==1.21.5"
JETPACK_ONNX_RUNTIME = "onnxruntime==1.18.1"
"""The release that install.sh asks for on a Jetson."""
_OLDEST_PYTHON = "3.10"
_OLDEST_GLIBC_MINOR = 17
_NEWEST_GLIBC_MINOR = 35
"""That of Ubuntu 22.04 and JetPack 6. Raspberry Pi OS Bookworm has 2.36."""
_TENSORRT_STUB = re.compile(r"tensorrt(-cu\d+(-libs)?)?")
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Node:
    """A Linux node, as far as its packages depend on it."""

    kind: str
    machine: str
    python: str
    cuda: int | None = None
    """The major version that a server's packages are built for."""

    @property
    def pstn(self) -> Requirement:
        """pstn with the extras that install.sh asks of a kit. `review` is among them, since it could not be added."""
        if self.kind == "jetson":
            extras = "jetson"
        elif self.kind == "server":
            extras = "gpu-cu12,trt-cu12" if self.cuda == 12 else "gpu,trt"
        else:
            extras = "cpu-headless"  # Its OpenCV needs no system library, which such a node could not fetch.
        return Requirement(f"pstn[{extras},review]")

    def pip_options(self) -> list[str]:
        """Return the options with which pip chooses wheels for this node, and not for the machine that it runs on."""
        options = ["--only-binary=:all:", f"--python-version={self.python}"]
        for minor in range(_NEWEST_GLIBC_MINOR, _OLDEST_GLIBC_MINOR - 1, -1):
            options.append(f"--platform=manylinux_2_{minor}_{self.machine}")
        options.append(f"--platform=manylinux2014_{self.machine}")
        if self.cuda == 13:  # As install.sh does with a network.
            options.append(f"--constraint={SOURCE / 'constraints.txt'}")
        return options

    def needs(self, requirement: Requirement, extras: Iterable[str] = ()) -> bool:
        """Say whether a requirement applies on this node, if its package is wanted with these extras."""
        if requirement.marker is None:
            return True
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
        return any(requirement.marker.evaluate(environment | {"extra": extra}) for extra in ("", *extras))


@dataclass(frozen=True)
class Package:
    """What a wheel or a source package says of itself."""

    name: str
    version: str
    requirements: list[Requirement]
    build_requirements: list[Requirement]
    """A wheel has none."""

    @classmethod
    def read(cls, path: Path) -> Package:
        if path.suffix == ".whl":
            metadata = _read_from_wheel(path, "METADATA")
            build_requirements = []
        else:
            metadata = _read_from_source(path, "PKG-INFO")
            pyproject = tomllib.loads(_read_from_source(path, "pyproject.toml").decode())
            build_requirements = pyproject["build-system"]["requires"]
        fields = email.message_from_bytes(metadata)
        return cls(
            name=canonicalize_name(fields["Name"]),
            version=fields["Version"],
            requirements=[Requirement(line) for line in fields.get_all("Requires-Dist", [])],
            build_requirements=[Requirement(line) for line in build_requirements],
        )


def gather(kit: Path, nodes: Sequence[Node]) -> None:
    """Write a kit for nodes that differ only in their Python. An earlier kit is replaced once all has been fetched."""
    if _holds_other_files(kit):
        sys.exit(f"Error: {kit} holds other files than a kit. Name another folder.")
    with tempfile.TemporaryDirectory() as scratch:
        wheels = Path(scratch, "wheels")
        wheels.mkdir()
        _add_one(wheels, "download", "--only-binary=:all:", f"--python-version={_OLDEST_PYTHON}", "pip")
        pstn = _add_one(wheels, "wheel", str(SOURCE))
        without_wheels = {pstn.name: pstn}
        for node in nodes:
            print(f"Fetching packages for {node.machine} and Python {node.python}.", file=sys.stderr)
            _add_source_packages(wheels, node, without_wheels)
            _add_wheels_for_node(wheels, node, without_wheels)
        kit.mkdir(parents=True, exist_ok=True)
        (kit / DESCRIPTION).write_text(_description(nodes))
        shutil.rmtree(kit / "wheels", ignore_errors=True)
        shutil.copytree(wheels, kit / "wheels", copy_function=shutil.copyfile)
    shutil.copyfile(SOURCE / "install.sh", kit / "install.sh")
    shutil.copyfile(SOURCE / "examples" / "pstn.service", kit / "pstn.service")
    paths = sorted((kit / "wheels").iterdir())
    (kit / "SHA256SUMS").write_text("".join(f"{_sha256_of(path)}  wheels/{path.name}\n" for path in paths))
    megabytes = sum(path.stat().st_size for path in paths) / 1e6
    print(f"Gathered {len(paths)} packages, {megabytes:.0f} MB, in {kit}.")


def unmet_requirements(
    requirements: Iterable[Requirement], packages: Mapping[str, Package], node: Node
) -> Iterator[Requirement]:
    """Follow requirements through the packages' own, and yield those for which the node would find no package.

    They are yielded without their conditions, which hold on the node.
    """
    pending = [requirement for requirement in requirements if node.needs(requirement)]
    seen = set()
    while pending:
        requirement = pending.pop()
        if requirement in seen:
            continue
        seen.add(requirement)
        package = packages.get(canonicalize_name(requirement.name))
        if package and requirement.specifier.contains(package.version, prereleases=True):
            pending += [own for own in package.requirements if node.needs(own, requirement.extras)]
        else:
            unconditional = Requirement(str(requirement))
            unconditional.marker = None
            yield unconditional


def _add_source_packages(wheels: Path, node: Node, without_wheels: dict[str, Package]) -> None:
    """Add pycuda's source and TensorRT's wheels to the folder and to `without_wheels`, if the node needs them."""
    for requirement in list(unmet_requirements([node.pstn], without_wheels, node)):
        name = canonicalize_name(requirement.name)
        if name in without_wheels:
            continue
        if name == "pycuda":
            without_wheels[name] = _add_one(wheels, "download", "--no-binary=pycuda", str(requirement))
        elif _TENSORRT_STUB.fullmatch(name):
            print(f"Building {requirement}. TensorRT's libraries come from pypi.nvidia.com.", file=sys.stderr)
            without_wheels[name] = _add_one(wheels, "wheel", str(requirement))
            _add_source_packages(wheels, node, without_wheels)  # One stub needs the next.


def _add_wheels_for_node(wheels: Path, node: Node, without_wheels: Mapping[str, Package]) -> None:
    """Add what pstn needs to run on a node, and what its source packages need to be built there."""
    to_run = [node.pstn]
    if node.kind == "jetson":
        to_run.append(Requirement(JETPACK_NUMPY))  # So that all else is chosen to work with it.
        _add_one(wheels, "download", *node.pip_options(), JETPACK_ONNX_RUNTIME)
    _add_with_dependencies(wheels, node, to_run, without_wheels)
    # pip builds in an environment of its own, which may have another numpy than the node.
    for package in without_wheels.values():
        if package.build_requirements:
            _add_with_dependencies(wheels, node, package.build_requirements, {})


def _add_with_dependencies(
    wheels: Path, node: Node, requirements: Sequence[Requirement], present: Mapping[str, Package]
) -> None:
    """Add the wheels that meet some requirements on a node, beside the packages that are `present`.

    pip chooses wheels for that node, but reads conditions such as `python_version < '3.11'` for the machine that it
    runs on. So it is asked again, by name, for whatever it has left out.
    """
    wanted = {str(requirement) for requirement in unmet_requirements(requirements, present, node)}
    while True:
        with tempfile.TemporaryDirectory() as folder:
            _pip("download", *node.pip_options(), "--dest", folder, *sorted(wanted))
            paths = list(Path(folder).iterdir())
            packages = {package.name: package for package in map(Package.read, paths)}
            packages.update(present)
            unmet = {str(requirement) for requirement in unmet_requirements(requirements, packages, node)}
            if not unmet:
                for path in paths:
                    path.replace(wheels / path.name)
                return
        if unmet <= wanted:
            sys.exit(f"Error: pip fetched no {min(unmet)} for that node. Gather on a machine with its Python.")
        wanted |= unmet


def _add_one(wheels: Path, command: str, *arguments: str) -> Package:
    """Add one package, without its dependencies, by `pip download` or `pip wheel`."""
    with tempfile.TemporaryDirectory() as folder:
        folder_option = "--wheel-dir" if command == "wheel" else "--dest"
        _pip(command, "--no-deps", folder_option, folder, *arguments)
        path = next(Path(folder).iterdir())
        return Package.read(path.replace(wheels / path.name))


def _pip(command: str, *arguments: str) -> None:
    done = subprocess.run([sys.executable, "-m", "pip", command, "--quiet", *arguments])
    if done.returncode != 0:
        sys.exit("Error: pip failed, as it says above. Check the network, and that there are wheels for that Python.")


def _read_from_wheel(path: Path, name: str) -> bytes:
    with zipfile.ZipFile(path) as wheel:
        member = next(member for member in wheel.namelist() if re.fullmatch(rf"[^/]+\.dist-info/{name}", member))
        return wheel.read(member)


def _read_from_source(path: Path, name: str) -> bytes:
    with tarfile.open(path) as archive:
        for member in archive:
            is_at_top = member.name.partition("/")[2] == name
            file = archive.extractfile(member) if is_at_top else None
            if file:
                return file.read()
    sys.exit(f"Error: {path.name} has no {name}, so it is unknown what it needs. Install that node with a network.")


def _holds_other_files(kit: Path) -> bool:
    if not kit.exists() or (kit / DESCRIPTION).is_file():
        return False
    return kit.is_file() or any(kit.iterdir())


def _description(nodes: Sequence[Node]) -> str:
    lines = [f"kind={nodes[0].kind}"]
    if nodes[0].cuda:
        lines.append(f"cuda={nodes[0].cuda}")
    lines += [f"node={node.machine} Python {node.python}" for node in nodes]
    return "".join(f"{line}\n" for line in lines)


def _sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):  # TensorRT's wheel has gigabytes.
            digest.update(block)
    return digest.hexdigest()


def _python_version(text: str) -> str:
    major, _, minor = text.partition(".")
    if major != "3" or not minor.isdecimal() or int(minor) < 10:
        raise argparse.ArgumentTypeError(f"{text} is not {_OLDEST_PYTHON} or later, written as in 3.12")
    return text


def choose_nodes(kind: str, machine: str | None, pythons: Sequence[str] | None, cuda: int | None) -> list[Node]:
    """Fill in the defaults of one kind of node. Raises ValueError for options that contradict it."""
    own_machine = platform.machine().replace("arm64", "aarch64")
    own_python = f"{sys.version_info.major}.{sys.version_info.minor}"
    if cuda and kind != "server":
        raise ValueError("--cuda is for a server")
    if kind == "cpu":
        return [Node(kind, machine or own_machine, python) for python in pythons or [own_python]]
    only_machine = "x86_64" if kind == "server" else "aarch64"
    if machine and machine != only_machine:
        raise ValueError(f"a kit for a {kind} is for {only_machine}")
    if kind == "pi":
        return [Node(kind, only_machine, python) for python in pythons or PI_PYTHONS]
    if kind == "jetson":
        if pythons and set(pythons) != {JETPACK_PYTHON}:
            raise ValueError(f"a kit for a jetson is for JetPack 6, which has Python {JETPACK_PYTHON}")
        return [Node(kind, only_machine, JETPACK_PYTHON)]
    if sys.platform != "linux" or own_machine != only_machine:
        raise ValueError(
            "gather a server's kit on x86-64 Linux: TensorRT's stubs fetch for the machine that they run on"
        )
    pythons = pythons or [own_python]
    if cuda == 13 and _OLDEST_PYTHON in pythons:
        raise ValueError("ONNX Runtime for CUDA 13 needs Python 3.11 or later; leave out --cuda")
    return [Node(kind, only_machine, python, cuda=cuda or 12) for python in pythons]


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="./install.sh gather", description="Gather a kit for a node without a network."
    )
    parser.add_argument("kind", choices=("pi", "cpu", "jetson", "server"))
    parser.add_argument("kit", type=Path, help="the folder to write")
    parser.add_argument("--python", type=_python_version, action="append", help="the node's, as 3.12; may be repeated")
    parser.add_argument("--machine", choices=("x86_64", "aarch64"), help="what `uname -m` says on a cpu node")
    parser.add_argument("--cuda", type=int, choices=(12, 13), help="a server's: 12 by default; 13 needs driver 580")
    options = parser.parse_args()
    try:
        nodes = choose_nodes(options.kind, machine=options.machine, pythons=options.python, cuda=options.cuda)
    except ValueError as error:
        parser.error(str(error))
    gather(options.kit, nodes)
    print(f"Copy it to the node, and run there: sh {options.kit.resolve().name}/install.sh {options.kind}")


if __name__ == "__main__":
    main()
