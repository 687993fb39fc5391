"""The installs for servers, against the package index. Those for a GPU are resolved, and not installed."""

import os
import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT, records
from tests.installing import copy_of_the_clone, install_with_stand_ins, manuals_install

pytestmark = pytest.mark.node


@pytest.fixture(scope="module")
def cuda_packages(tmp_path_factory):
    """Resolves extras with uv, which unlike pip can do so for another Python. TensorRT's wheels are NVIDIA's own."""
    folder = tmp_path_factory.mktemp("uv")
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, "uv"], check=True)

    def resolve(extras, constraints, python):
        (folder / "constraints.txt").write_text(constraints)
        command = [folder / "bin" / "uv", "pip", "compile", ROOT / "pyproject.toml", "--system-certs", "--no-annotate"]
        command += ["--python-version", "{}.{}".format(*python), "--python-platform", "x86_64-manylinux_2_35"]
        command += ["--constraint", folder / "constraints.txt", "--cache-dir", ROOT / "build" / "uv"]
        command += [f"--extra={extra}" for extra in extras if not extra.startswith("trt")]
        return re.findall(r"^(nvidia-\S+)==", subprocess.check_output(command, text=True), re.MULTILINE)

    return resolve


@pytest.mark.parametrize(
    ("driver", "python", "cuda"),
    [("570.1", (3, 10), 12), ("570.1", (3, 12), 12), ("580.1", (3, 10), 12), ("580.1", (3, 12), 13)],
)
@pytest.mark.parametrize("kind", ["server", "trainer"])
def test_each_driver_gets_one_cuda_that_it_can_run(cuda_packages, tmp_path, kind, driver, python, cuda):
    install = install_with_stand_ins(tmp_path, kind, driver=driver, python_version=python)
    packages = cuda_packages(install.extras, install.constraints, python)
    assert f"nvidia-cudnn-cu{cuda}" in packages
    # Most packages for CUDA 13 have no suffix.
    assert {12 if name.endswith("-cu12") else 13 for name in packages} == {cuda}


@pytest.mark.parametrize("python", [(3, 10), (3, 11), (3, 13)])
def test_the_extras_alone_give_one_cudnn(cuda_packages, python):
    assert len([name for name in cuda_packages(["train", "export", "gpu"], "", python) if "cudnn" in name]) == 1


def test_the_cpu_install_names_a_moth(tmp_path):
    clone = copy_of_the_clone(tmp_path / "clone")
    environment = os.environ | {"HOME": str(tmp_path), "PYTHON": sys.executable}
    subprocess.run(manuals_install("cpu"), shell=True, cwd=clone, env=environment, check=True)
    command = [tmp_path / "pstn" / "bin" / "pstn-infer", "--format", "jsonl", "--timezone", "UTC", "frames"]
    lines = subprocess.check_output(command, cwd=clone / "tests" / "format_1", text=True)
    assert "narrow_red" in {found["label"] for record in records(lines) for found in record["detections"]}
