"""Whether pip could compile pycuda here. install.sh runs this module before it tries."""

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
_TOOLKIT = "Install the CUDA toolkit: `sudo apt install nvidia-jetpack` on a Jetson, `cuda-toolkit` on a server."
_HEADERS = {
    "Python.h": "Run `sudo apt install python3-dev`.",
    **dict.fromkeys(("cuda.h", "cudaProfiler.h", "curand.h"), _TOOLKIT),
}
_USUAL_TOOLKIT = "/usr/local/cuda/bin"


def pycuda_build(*, needed: bool) -> Finding:
    """Name all that the build lacks. That is a fault only on a node that needs pycuda."""
    missing = dict(_missing_parts())
    if not missing:
        return Finding(_SUBJECT, "ok", "the compiler, headers and libraries are here")
    text = " ".join([f"It lacks {', '.join(missing)}.", *dict.fromkeys(missing.values())])
    return Finding(_SUBJECT, "fault" if needed else "note", text)


def _missing_parts() -> Iterator[tuple[str, str]]:
    """Yield each missing part with its remedy. The compiler is asked, with the folders that pycuda would give it."""
    flags = [f"-I{sysconfig.get_path('include')}"]
    if nvcc := shutil.which("nvcc"):
        root = Path(nvcc).parents[1]
        flags += [f"-I{root}/include", *(f"-L{root}/{lib}{end}" for lib in ("lib", "lib64") for end in ("", "/stubs"))]
    elif shutil.which("nvcc", path=_USUAL_TOOLKIT):
        yield "nvcc on PATH", f"Add {_USUAL_TOOLKIT} to PATH, as ./install.sh does."
        return
    else:
        yield "nvcc on PATH", _TOOLKIT
    compiler = shlex.split(os.environ.get("CXX") or "g++")
    if not shutil.which(compiler[0]):
        yield compiler[0], "Run `sudo apt install build-essential`."
        return

    def compiles(source: str, *more: str) -> bool:
        command = [*compiler, "-x", "c++", "-", "-o", os.devnull, *flags, *more]
        return not subprocess.run(command, input=source.encode(), capture_output=True).returncode

    for header, remedy in _HEADERS.items():
        if not compiles(f"#if !__has_include(<{header}>)\n#error\n#endif\n", "-E"):
            yield header, remedy
    for library in ("cuda", "curand"):
        if not compiles("", "-shared", f"-l{library}"):
            yield f"lib{library}.so", _TOOLKIT


if __name__ == "__main__":
    finding = pycuda_build(needed=True)
    sys.exit(f"{finding.subject}: {finding.text}" if finding.status == "fault" else 0)
