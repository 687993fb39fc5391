"""Checks whether pip could compile pycuda here. install.sh runs this module before it tries."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from pstn.runtime.doctor.finding import Finding

_SUBJECT = "pycuda's build"
_INSTALL_TOOLKIT = (
    "Install the CUDA toolkit: `sudo apt install nvidia-jetpack` on a Jetson, `cuda-toolkit` on a server."
)
_REMEDY_BY_HEADER = {
    "Python.h": "Run `sudo apt install python3-dev`.",
    "cuda.h": _INSTALL_TOOLKIT,
    "cudaProfiler.h": _INSTALL_TOOLKIT,
    "curand.h": _INSTALL_TOOLKIT,
}
_LIBRARY_FOLDERS = ("lib", "lib/stubs", "lib64", "lib64/stubs")
_USUAL_NVCC_FOLDER = "/usr/local/cuda/bin"


def check_pycuda_build(*, needed: bool) -> Finding:
    """Name all that the build lacks. That is a fault only on a node that needs pycuda."""
    remedy_by_part = dict(_missing_parts())
    if not remedy_by_part:
        return Finding(_SUBJECT, "ok", "the compiler, headers and libraries are here")
    parts = ", ".join(remedy_by_part)
    remedies = " ".join(dict.fromkeys(remedy_by_part.values()))
    return Finding(_SUBJECT, "fault" if needed else "note", f"It lacks {parts}. {remedies}")


def _missing_parts() -> Iterator[tuple[str, str]]:
    """Yield each missing part with its remedy. The compiler is asked, with the folders that pycuda would give it."""
    folder_flags = [f"-I{sysconfig.get_path('include')}"]
    if nvcc := shutil.which("nvcc"):
        toolkit = Path(nvcc).parent.parent
        folder_flags.append(f"-I{toolkit}/include")
        folder_flags += [f"-L{toolkit}/{folder}" for folder in _LIBRARY_FOLDERS]
    elif shutil.which("nvcc", path=_USUAL_NVCC_FOLDER):
        yield "nvcc on PATH", f"Add {_USUAL_NVCC_FOLDER} to PATH, as ./install.sh does."
        return
    else:
        yield "nvcc on PATH", _INSTALL_TOOLKIT
    compiler = shlex.split(os.environ.get("CXX") or "g++")
    if not shutil.which(compiler[0]):
        yield compiler[0], "Run `sudo apt install build-essential`."
        return

    def compiles(source: str, *flags: str) -> bool:
        command = [*compiler, "-x", "c++", "-", "-o", os.devnull, *folder_flags, *flags]
        return subprocess.run(command, input=source.encode(), capture_output=True).returncode == 0

    for header, remedy in _REMEDY_BY_HEADER.items():
        if not compiles(f"#if !__has_include(<{header}>)\n#error\n#endif\n", "-E"):
            yield header, remedy
    for library in ("cuda", "curand"):
        if not compiles("", "-shared", f"-l{library}"):
            yield f"lib{library}.so", _INSTALL_TOOLKIT


if __name__ == "__main__":
    finding = check_pycuda_build(needed=True)
    if finding.status == "fault":
        sys.exit(f"{finding.subject}: {finding.text}")
