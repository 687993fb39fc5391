"""Gathering a kit with real pip from a folder of tiny packages, and installing it. tests/node/ has the real ones."""

import hashlib
import io
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import msgspec
import pytest

import gather_kit
from gather_kit import Node, choose_nodes
from tests.helpers import ROOT
from tests.installing import install_with_stand_ins, write_script

MACHINE = platform.machine()
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a kit is for Linux")

PSTN_NEEDS = {
    "cpu-headless": ["decoder"],
    "review": ["server"],
    "train": ["trainer"],
    "jetson": ["pycuda"],
    "gpu-cu12": ["decoder"],
    "trt-cu12": ["tensorrt-cu12", "pycuda"],
}
PSTN_FILES = {
    "pstn/__init__.py": "def main(): import decoder, pycuda, server",
    "pstn/runtime/doctor/pycuda_build.py": "",
    "pstn/runtime/doctor/tensorrt_import.py": "import tensorrt_cu12, tensorrt_cu12_bindings, tensorrt_cu12_libs",
    "pstn-1.dist-info/entry_points.txt": "[console_scripts]\npstn-infer = pstn:main",
}
BACKEND = """import pathlib, shutil
{imports}
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    return pathlib.Path(shutil.copy({wheel!r}, wheel_directory)).name
"""


def metadata(name, version, needs=(), extras=()):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Provides-Extra: {extra}" for extra in extras]
    return "\n".join(lines + [f"Requires-Dist: {need}" for need in needs])


def write_wheel(folder, name, needs=(), *, version="1", tag="py3-none-any", extras=(), files=None):
    """Write a wheel, which by default holds one empty module of its name."""
    folder.mkdir(exist_ok=True)
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        described = f"{name}-{version}.dist-info"
        wheel.writestr(f"{described}/METADATA", metadata(name, version, needs, extras))
        wheel.writestr(f"{described}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}")
        wheel.writestr(f"{described}/RECORD", "")
        for file, content in (files or {f"{name}.py": ""}).items():
            wheel.writestr(file, content)
    return path


def write_source(folder, name, wheel, needs=(), *, build_needs=(), build_imports=""):
    """Write a source package whose build copies a wheel from elsewhere."""
    files = {
        "PKG-INFO": metadata(name, "1", needs),
        "pyproject.toml": f"[build-system]\nrequires = {list(build_needs)}\nbuild-backend = 'b'\nbackend-path = ['.']",
        "b.py": BACKEND.format(wheel=str(wheel), imports=build_imports),
    }
    with tarfile.open(folder / f"{name}-1.tar.gz", "w:gz") as archive:
        for file, text in files.items():
            member = tarfile.TarInfo(f"{name}-1/{file}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))


def write_real_pip(folder):
    """Write the pip that runs the tests as a wheel. Its bytecode goes along, which spares compiling it."""
    pip = distribution("pip")
    package = Path(pip.locate_file("pip"))
    files = {str(path.relative_to(package.parent)): path.read_bytes() for path in package.rglob("*.*")}
    write_wheel(folder, "pip", version=pip.version, files=files)


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Makes a folder of made-up packages pip's only source. pycuda and TensorRT have no wheels there, as on PyPI."""
    index = tmp_path / "index"
    for name in ("pip", "helper", "trainer", "mako", "tensorrt_cu12_bindings"):
        write_wheel(index, name)
    write_wheel(index, "decoder", tag="py3-none-manylinux_2_28_aarch64")
    write_wheel(index, "decoder", tag="py3-none-manylinux2014_x86_64")
    write_wheel(index, "server", ["backport; python_version == '3.99'"])
    write_wheel(index, "backport", ["helper"])
    write_wheel(index, "builder", ["helper"])
    write_wheel(index, "numpy", version="1.21.5")
    write_wheel(index, "numpy", version="2.2")
    write_wheel(index, "onnxruntime", ["numpy>=1.21.6"], version="1.18.1")
    write_wheel(index, "onnxruntime", version="1.30")
    compiled = write_wheel(tmp_path / "compiler", "pycuda", ["mako"])
    build_needs = ["builder", "numpy>=1.24"]
    write_source(index, "pycuda", compiled, ["mako"], build_needs=build_needs, build_imports="import builder, numpy")
    tensorrt = write_wheel(tmp_path / "nvidia", "tensorrt_cu12", ["tensorrt_cu12_libs", "tensorrt_cu12_bindings"])
    write_source(index, "tensorrt_cu12", tensorrt)
    write_source(index, "tensorrt_cu12_libs", write_wheel(tmp_path / "nvidia", "tensorrt_cu12_libs"))

    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    settings = {"NO_INDEX": "1", "FIND_LINKS": str(index), "CONFIG_FILE": os.devnull, "NO_CACHE_DIR": "1"}
    for name, value in settings.items():
        monkeypatch.setenv(f"PIP_{name}", value)
    monkeypatch.setattr(gather_kit, "_pip", with_a_made_up_pstn(gather_kit._pip))
    return index


def with_a_made_up_pstn(real_pip):
    def pip(command, *arguments):
        if str(gather_kit.SOURCE) not in arguments:
            return real_pip(command, *arguments)
        needs = [f"{name}; extra == '{extra}'" for extra, names in PSTN_NEEDS.items() for name in names]
        folder = Path(arguments[arguments.index("--wheel-dir") + 1])
        return write_wheel(folder, "pstn", needs, extras=PSTN_NEEDS, files=PSTN_FILES)

    return pip


def packages_in(kit):
    return sorted(path.name.removesuffix("-py3-none-any.whl") for path in (kit / "wheels").iterdir())


def write_empty_kit(kit, node):
    """Write a kit for the stand-in for Python, which installs nothing."""
    wheel = write_wheel(kit.parent / "wheels", "pip")
    shutil.copytree(wheel.parent, kit / "wheels")
    shutil.copy(ROOT / "install.sh", kit)
    (kit / "kit.txt").write_text(gather_kit._description([node]))
    (kit / "SHA256SUMS").write_text(f"{hashlib.sha256(wheel.read_bytes()).hexdigest()}  wheels/{wheel.name}\n")
    return kit


def test_a_kit_has_what_the_node_needs_and_a_failed_gathering_leaves_it_whole(index, tmp_path):
    kit = tmp_path / "kit"
    gather_kit.gather(kit, [Node("cpu", "aarch64", "3.99")])
    decoder = "decoder-1-py3-none-manylinux_2_28_aarch64.whl"
    assert packages_in(kit) == ["backport-1", decoder, "helper-1", "pip-1", "pstn-1", "server-1"]
    before = {path: path.read_bytes() for path in kit.rglob("*.*")}
    with pytest.raises(SystemExit, match="pip failed"):
        gather_kit.gather(kit, [Node("cpu", "riscv64", PYTHON)])
    assert {path: path.read_bytes() for path in kit.rglob("*.*")} == before


def test_a_jetsons_kit_has_pycudas_source_and_a_numpy_to_build_it_with(index, tmp_path):
    gather_kit.gather(tmp_path / "kit", choose_nodes("jetson", None, None, None))
    to_run = {"mako-1", "numpy-1.21.5", "onnxruntime-1.18.1", "pip-1", "pstn-1", "pycuda-1.tar.gz", "server-1"}
    to_build = {"builder-1", "helper-1", "numpy-2.2"}
    assert set(packages_in(tmp_path / "kit")) == to_run | to_build


def test_a_server_installs_from_its_kit_once_the_index_and_nvidia_are_gone(index, tmp_path):
    write_real_pip(index)
    gather_kit.gather(tmp_path / "kit", [Node("server", MACHINE, PYTHON, cuda=12)])
    shutil.rmtree(index)
    shutil.rmtree(tmp_path / "nvidia")
    assert "pycuda-1.tar.gz" in packages_in(tmp_path / "kit")
    write_script(tmp_path / "bin" / "nvidia-smi", "echo 580.65.06")
    environment = {
        "PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHON": sys.executable,
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": index.as_uri(),
        "PIP_NO_CACHE_DIR": "1",
        "PIP_COMPILE": "false",
    }
    command = ["sh", tmp_path / "kit" / "install.sh", "server", tmp_path / "pstn"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr  # So the made-up pstn has imported each of its needs.
    assert "Successfully built pycuda" in done.stdout


@pytest.mark.parametrize(
    ("kit_kind", "cuda", "kind"),
    [
        ("cpu", None, "pi"),
        ("pi", None, "cpu"),
        ("jetson", None, "jetson"),
        ("server", 12, "server"),
        ("server", 13, "server"),
    ],
)
def test_the_script_asks_a_kit_alone_for_what_was_gathered(tmp_path, kit_kind, cuda, kind):
    node = Node(kit_kind, MACHINE, "3.11", cuda)
    install = install_with_stand_ins(tmp_path, kind, driver="580.65.06", kit=write_empty_kit(tmp_path / "kit", node))
    assert all("--no-index" in call for call in install.pip_calls)
    assert set(install.extras) == node.pstn.extras
    pyproject = msgspec.toml.decode((ROOT / "pyproject.toml").read_bytes())
    assert node.pstn.extras <= pyproject["project"]["optional-dependencies"].keys()
    if kind == "jetson":
        assert any(gather_kit.JETPACK_ONNX_RUNTIME in call for call in install.pip_calls)
        assert install.constraints == f"{gather_kit.JETPACK_NUMPY}\n"


@pytest.mark.parametrize(
    ("node", "kind", "message"),
    [
        (Node("cpu", MACHINE, "3.12"), "cpu", f"gather cpu KIT --machine {MACHINE} --python 3.11"),
        (Node("cpu", "riscv64", "3.11"), "cpu", "the kit is for riscv64 Python 3.11"),
        (Node("pi", MACHINE, "3.11"), "jetson", "This kit is for a pi node"),
        (Node("jetson", MACHINE, "3.11"), "cpu", "This kit is for a jetson node"),
        (Node("jetson", MACHINE, "3.11"), "jetson", "A kit is for JetPack's own numpy 1"),
        (Node("server", MACHINE, "3.11", cuda=12), "trainer", "No kit sets up a trainer"),
        (Node("server", MACHINE, "3.11", cuda=13), "server", "Gather another with --cuda 12"),
    ],
)
def test_a_kit_for_another_node_installs_nothing(tmp_path, node, kind, message):
    kit = write_empty_kit(tmp_path / "kit", node)
    assert message in install_with_stand_ins(tmp_path, kind, driver="570.1", numpy="2.2.6", kit=kit, status=1).log
    assert not (tmp_path / "pstn").exists()


def test_a_damaged_kit_installs_nothing(tmp_path):
    kit = write_empty_kit(tmp_path / "kit", Node("cpu", MACHINE, "3.11"))
    next((kit / "wheels").iterdir()).write_bytes(b"cut short")
    assert "The kit is damaged or incomplete" in install_with_stand_ins(tmp_path, "cpu", kit=kit, status=1).log
    assert not (tmp_path / "pstn").exists()


def test_a_folder_of_other_files_is_not_made_a_kit(tmp_path):
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(SystemExit, match="holds other files"):
        gather_kit.gather(tmp_path, [Node("cpu", MACHINE, PYTHON)])


def test_each_kind_has_its_defaults(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    assert choose_nodes("cpu", None, None, None) == [Node("cpu", "x86_64", PYTHON)]
    assert choose_nodes("pi", None, None, None) == [Node("pi", "aarch64", "3.11"), Node("pi", "aarch64", "3.13")]
    assert choose_nodes("jetson", None, None, None) == [Node("jetson", "aarch64", "3.10")]
    assert choose_nodes("server", None, None, None) == [Node("server", "x86_64", PYTHON, cuda=12)]
    assert choose_nodes("server", None, ["3.12"], 13) == [Node("server", "x86_64", "3.12", cuda=13)]


@pytest.mark.parametrize(
    ("own_machine", "kind", "options", "message"),
    [
        ("x86_64", "pi", {"machine": "x86_64"}, "is for aarch64"),
        ("x86_64", "jetson", {"pythons": ["3.12"]}, "JetPack 6"),
        ("x86_64", "jetson", {"cuda": 12}, "is for a server"),
        ("x86_64", "server", {"pythons": ["3.10"], "cuda": 13}, "needs Python 3.11"),
        ("aarch64", "server", {}, "on x86-64 Linux"),
    ],
)
def test_options_that_contradict_the_kind_are_refused(monkeypatch, own_machine, kind, options, message):
    monkeypatch.setattr(platform, "machine", lambda: own_machine)
    with pytest.raises(ValueError, match=message):
        choose_nodes(kind, **{"machine": None, "pythons": None, "cuda": None} | options)
