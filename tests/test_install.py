"""The quick checks of installing. tests/node/ runs the real installs."""

import os
import shutil
import subprocess
import sys
import venv
import zipfile

import msgspec
import pytest
from packaging.requirements import Requirement

from tests.helpers import ROOT
from tests.installing import SOUND_TENSORRT, install_with_stand_ins
from tests.runtime.test_real_bindings import BINDINGS, needs_bindings

EXTRAS = msgspec.toml.decode((ROOT / "pyproject.toml").read_bytes())["project"]["optional-dependencies"]


def small_clone(folder):
    """Copy the files that say how pstn is built, and one branch of each package."""
    files = ["pyproject.toml", "build_backend.py", "README.md", "LICENSE", "MANIFEST.in"]
    packages = ["runtime", "runtime/backends", "runtime/backends/trt", "train", "calibration", "export"]
    for name in files + [f"{package}/__init__.py" for package in packages]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    return folder


@pytest.fixture
def jetpacks_pip(tmp_path):
    """Installs a clone with pip 22.0.2, from beside setuptools 59.6 in a folder that it fails to hide from builds."""
    if sys.version_info >= (3, 12):
        pytest.skip("pip 22.0.2 needs Python 3.11 or older")
    venv.create(tmp_path / "venv")
    environment = {"PATH": os.environ["PATH"], "PIP_CONFIG_FILE": os.devnull}
    outside, [packages] = tmp_path / "system-packages", tmp_path.glob("venv/lib/*/site-packages")
    (packages / "system.pth").write_text(f"import sys; sys.path += {{{str(outside)!r}}} - set(sys.path)")
    for wheel in (BINDINGS / "old").glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(outside)
    clone = small_clone(tmp_path / "clone")

    def install(*flags):
        offline = ("--no-deps", "--no-index", "--no-compile", "--no-cache-dir", "--find-links", BINDINGS / "new")
        command = [tmp_path / "venv" / "bin" / "python", "-m", "pip", "install", *offline, *flags, clone]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return install


@needs_bindings
def test_jetpacks_pip_installs_pstn(jetpacks_pip, tmp_path):
    done = jetpacks_pip()
    assert "Successfully installed pstn-" in done.stdout, done.stdout + done.stderr
    assert (tmp_path / "venv" / "bin" / "pstn-infer").exists()
    assert list(tmp_path.glob("venv/lib/*/site-packages/pstn/runtime/backends/trt/__init__.py"))


@needs_bindings
def test_pip_26_2_installs_a_clone_and_then_installs_it_again(tmp_path):
    venv.create(tmp_path / "venv")
    # Unpacked, pip is compiled once, and not by each of its processes.
    shutil.unpack_archive(BINDINGS / "new" / "pip-26.2.1-py3-none-any.whl", tmp_path / "unpacked", "zip")
    pip = [tmp_path / "venv" / "bin" / "python", tmp_path / "unpacked" / "pip"]
    offline = ("--no-deps", "--no-index", "--no-compile", "--no-cache-dir", "--find-links", BINDINGS / "new")
    environment = {"PATH": os.environ["PATH"], "PIP_CONFIG_FILE": os.devnull}
    clone = small_clone(tmp_path / "clone")
    for flags in (["--editable"], []):
        done = subprocess.run(
            [*pip, "install", *offline, *flags, clone], env=environment, capture_output=True, text=True
        )
        assert "Successfully installed pstn-" in done.stdout, done.stdout + done.stderr


@needs_bindings
def test_with_only_an_old_setuptools_it_fails_with_the_remedy(jetpacks_pip):
    done = jetpacks_pip("--no-build-isolation")
    assert done.returncode
    assert "pstn needs setuptools 77 or later to build. Run ./install.sh" in done.stderr


@needs_bindings
def test_without_our_backend_that_pip_installs_nothing(jetpacks_pip, tmp_path):
    """Else the two tests above would not meet the fault."""
    (tmp_path / "clone" / "build_backend.py").write_text("from setuptools.build_meta import *")
    assert "Successfully installed UNKNOWN-0.0.0" in jetpacks_pip().stdout


@pytest.mark.parametrize(
    ("kind", "driver", "python", "extras"),
    [
        ("trainer", "570.124.06", (3, 11), "train-cu12 export gpu-cu12 trt-cu12"),
        ("trainer", "580.65.06", (3, 10), "train-cu12 export gpu-cu12 trt-cu12"),
        ("trainer", "580.65.06", (3, 11), "train export gpu trt"),
        ("server", "535.54.03", (3, 12), "gpu-cu12 trt-cu12"),
        ("cpu", None, (3, 10), "cpu"),
        ("pi", None, (3, 11), "cpu-headless"),
    ],
)
def test_the_script_chooses_by_driver_and_python(tmp_path, kind, driver, python, extras):
    chosen = install_with_stand_ins(tmp_path, kind, driver=driver, python_version=python).extras
    assert chosen == extras.split()
    assert set(chosen) <= EXTRAS.keys()


def test_the_extras_for_cuda_12_train_with_the_same_packages():
    default, older = (
        [line for line in EXTRAS[name] if not line.startswith("torch>")] for name in ("train", "train-cu12")
    )
    assert default == older


@pytest.mark.parametrize(
    ("kind", "driver", "python", "message"),
    [
        ("server", None, (3, 11), "nvidia-smi finds no GPU"),
        ("server", "470.57.02", (3, 11), "driver 470.57.02 is too old"),
        ("server", "525.147.05", (3, 11), "too old for TensorRT. Install 535 or later"),
        ("jetson", None, (3, 8), "JetPack 6.1 or later"),
    ],
)
def test_the_script_refuses_before_it_makes_anything(tmp_path, kind, driver, python, message):
    assert message in install_with_stand_ins(tmp_path, kind, driver=driver, python_version=python, status=1).log
    assert not (tmp_path / "pstn").exists()


def test_the_script_refuses_a_32_bit_system(tmp_path):
    log = install_with_stand_ins(tmp_path, "pi", bits=32, status=1).log
    assert "install the 64-bit Raspberry Pi OS" in log
    assert not (tmp_path / "pstn").exists()


def test_the_headless_extra_differs_from_cpu_only_in_its_opencv():
    on_a_pi = {"sys_platform": "linux", "platform_machine": "aarch64"}
    wanted = [one for one in map(Requirement, EXTRAS["cpu"]) if one.marker is None or one.marker.evaluate(on_a_pi)]
    headless = {line.replace("-headless", "") for line in EXTRAS["cpu-headless"]}
    assert headless == {f"{one.name}{one.specifier}" for one in wanted}


def test_the_script_leaves_a_folder_of_other_files_alone(tmp_path):
    (tmp_path / "pstn").mkdir()
    (tmp_path / "pstn" / "thesis.txt").touch()
    assert "holds other files" in install_with_stand_ins(tmp_path, "cpu", status=1).log
    assert [path.name for path in (tmp_path / "pstn").iterdir()] == ["thesis.txt"]


@pytest.mark.parametrize(
    ("kind", "tensorrt", "remedy"),
    [
        ("jetson", "raise ImportError('libnvdla_compiler.so: cannot open')", "apt install nvidia-l4t-dla-compiler"),
        ("jetson", "raise ModuleNotFoundError(name='tensorrt')", "apt install nvidia-jetpack"),
        ("jetson", "__version__ = '8.6.2'", "JetPack 6.1 or later"),
        ("server", "raise OSError('libnvinfer.so.11: cannot open')", "into a new folder"),
    ],
)
def test_the_script_stops_with_the_remedy_where_tensorrt_does_not_load(tmp_path, kind, tensorrt, remedy):
    log = install_with_stand_ins(tmp_path, kind, driver="580.65.06", tensorrt=tensorrt, status=1).log
    assert remedy in log
    assert "Traceback" not in log


def test_the_script_goes_on_where_tensorrt_loads(tmp_path):
    assert install_with_stand_ins(tmp_path, "jetson", tensorrt=SOUND_TENSORRT).extras == ["jetson"]


@pytest.mark.parametrize(
    ("system", "machine", "has_wheels"),
    [
        ("linux", "x86_64", True),
        ("linux", "aarch64", True),
        ("darwin", "arm64", True),
        ("win32", "AMD64", True),
        ("linux", "ppc64le", False),
        ("win32", "ARM64", False),
    ],
)
def test_the_cpu_extra_brings_openvino_wherever_it_has_wheels(system, machine, has_wheels):
    platform = {"sys_platform": system, "platform_machine": machine}
    wanted = map(Requirement, EXTRAS["cpu"])
    names = {one.name for one in wanted if one.marker is None or one.marker.evaluate(platform)}
    assert ("openvino" in names) == has_wheels
