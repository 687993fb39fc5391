"""A stand-in for JetPack 6: arm64 Python 3.10 under qemu-user, with JetPack's versions of its system packages.

It has CUDA 12.6's real headers, a cross compiler, and a driver library in which every call finds no GPU. So pycuda
really compiles and loads. It has no TensorRT, and its OpenCV is PyPI's build of 4.8, without GStreamer.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.installing import write_script
from tests.node.arm64 import conda, emulate

PROGRAMS = {
    "qemu-aarch64-static": "the Debian package qemu-user-static",
    "aarch64-linux-gnu-g++": "the Debian package g++-aarch64-linux-gnu",
    "micromamba": "micromamba, for conda-forge's arm64 Python and CUDA headers",
}
PIP, SETUPTOOLS, NUMPY, OPENCV = "22.0.2", "59.6.0", "1.21.5", "4.8.0"
_SYSTEM_PACKAGES = (
    *(f"pip=={PIP}", f"setuptools=={SETUPTOOLS}", f"numpy=={NUMPY}", f"opencv-python-headless=={OPENCV}.76"),
    *("packaging==21.3", "pillow==9.0.1", "pyparsing==2.4.7", "wheel==0.37.1"),
)
_CUDA_PACKAGES = ("cuda-cudart-dev_linux-64", "cuda-driver-dev_linux-64", "cuda-crt-dev_linux-64")
_CUDA_PACKAGES += ("cuda-profiler-api", "libcurand-dev", "cuda-version=12.6")
_NO_DEVICE = 100


def prepare(root):
    """Build it in `root` unless it is there, and return the environment in which to run commands on it."""
    recipe, stamp = Path(__file__).read_bytes() + bytes(root), root / "prepared"
    if not stamp.exists() or stamp.read_bytes() != recipe:
        shutil.rmtree(root, ignore_errors=True)
        _make_python(root / "usr")
        _make_toolkit(root / "cuda")
        _make_commands(root / "bin", root / "usr")
        stamp.write_bytes(recipe)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "VIRTUAL_ENV"))}
    path = os.pathsep.join([str(root / "bin"), str(root / "cuda" / "bin"), "/usr/bin", "/bin"])
    # pip keeps the compiled pycuda in its cache, which spares minutes on the next run.
    cache = root.with_name(f"{root.name}-pip")
    environment |= {"PIP_CACHE_DIR": str(cache), "PIP_COMPILE": "false"}
    return environment | {"PATH": path, "LD_LIBRARY_PATH": str(root / "cuda" / "lib64")}


def _make_python(prefix):
    conda(prefix, "linux-aarch64", "python=3.10")
    shutil.rmtree(prefix / "compiler_compat")  # An arm64 linker, which the cross compiler would try to run.
    library = prefix / "lib" / "python3.10"
    shutil.rmtree(library / "site-packages")
    foreign = ("--platform", "manylinux2014_aarch64", "--python-version", "3.10", "--only-binary", ":all:")
    foreign += ("--ignore-requires-python", "--no-compile")
    _pip("install", *foreign, "--target", library / "site-packages", *_SYSTEM_PACKAGES)
    shutil.rmtree(library / "site-packages" / "cv2" / "typing")  # PyPI's type hints do not import on numpy 1.21.
    # A new virtual environment starts with the system's pip and setuptools.
    ensurepip = library / "ensurepip" / "__init__.py"
    _pip("download", "--dest", ensurepip.with_name("_bundled"), f"pip=={PIP}", f"setuptools=={SETUPTOOLS}")
    source = re.sub(r'_PIP_VERSION = ".*"', f'_PIP_VERSION = "{PIP}"', ensurepip.read_text())
    ensurepip.write_text(re.sub(r'_SETUPTOOLS_VERSION = ".*"', f'_SETUPTOOLS_VERSION = "{SETUPTOOLS}"', source))
    emulate(prefix / "bin" / "python3.10", "cortex-a76")  # An Orin's Armv8.2. qemu's default adds SVE, which it lacks.


def _make_toolkit(toolkit):
    conda(toolkit / "x86", "linux-64", *_CUDA_PACKAGES)
    x86 = toolkit / "x86" / "targets" / "x86_64-linux"
    shutil.copytree(x86 / "include", toolkit / "include")
    (toolkit / "lib64").mkdir()
    for name in ("libcuda.so", "libcurand.so"):
        symbols = subprocess.check_output(["nm", "-D", "--defined-only", x86 / "lib" / "stubs" / name], text=True)
        functions = set(re.findall(r" T (cu\w+)", symbols)) - {"cuGetErrorString"}
        source = "".join(f"int {function}(void) {{ return {_NO_DEVICE}; }}\n" for function in functions)
        source += 'int cuGetErrorString(int code, char **text) { *text = "the stand-in has no device"; return 0; }'
        command = ["aarch64-linux-gnu-gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", toolkit / "lib64" / name]
        subprocess.run(command, input=source, text=True, check=True)
    shutil.rmtree(toolkit / "x86")
    write_script(toolkit / "bin" / "nvcc", "exit 1")  # pycuda's build only looks where it is.


def _make_commands(folder, prefix):
    for compiler in ("gcc", "g++"):
        # Unoptimized, pycuda compiles in a fraction of the time.
        write_script(folder / compiler, f'exec aarch64-linux-gnu-{compiler} "$@" -O0')
    (folder / "python3").symlink_to(prefix / "bin" / "python3.10")
    (folder / "qemu-aarch64-static").symlink_to(shutil.which("qemu-aarch64-static"))


def _pip(command, *arguments):
    subprocess.run([sys.executable, "-m", "pip", command, "--quiet", "--no-deps", *arguments], check=True)
