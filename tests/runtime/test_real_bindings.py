"""Every TensorRT and pycuda name that the backend uses exists in the real libraries.

The backend may use only names that the stand-in has, and the stand-in may have only names that are real.
"""

import ast
import inspect
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.helpers import ROOT

BINDINGS = Path(os.environ.get("PSTN_BINDINGS", ROOT / "build" / "bindings"))
needs_bindings = pytest.mark.skipif(
    "PSTN_BINDINGS" not in os.environ and not BINDINGS.is_dir(),
    reason="`make bindings` fetches the real bindings",
)
pytestmark = pytest.mark.usefixtures("stand_in_gpu")


def public_names(owner, prefix=""):
    """Dotted names that a stand-in module or class defines itself."""
    for name, value in {**vars(owner), **getattr(owner, "__members__", {})}.items():
        if not name.startswith("_") and not inspect.ismodule(value) and value is not Path:
            yield prefix + name
            if inspect.isclass(value):
                yield from public_names(value, f"{prefix}{name}.")


def tensorrt_names():
    import tensorrt

    return set(public_names(tensorrt))


def pycuda_names():
    from pycuda import driver

    return set(public_names(driver))


def test_the_backend_uses_no_name_that_the_stand_in_lacks():
    """This covers the lines that no test runs, too."""
    holders = r"(self\.)?(_?gpu\.)?_?(trt|cuda|builder|parser|network|config|profile|runtime|engine|execution"
    holders += r"|stream|device|context|cache)"
    used = {
        node.attr
        for path in [
            *(ROOT / "runtime" / "backends" / "trt").glob("*.py"),
            ROOT / "runtime" / "doctor" / "probes.py",
        ]
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and re.fullmatch(rf"{holders}(\.\w+)*", ast.unparse(node.value))
    }
    assert {"execute_async_v3", "memcpy_htod_async", "STRONGLY_TYPED"} <= used
    assert used - {name.rpartition(".")[2] for name in tensorrt_names() | pycuda_names()} == {"__version__", "__init__"}


@needs_bindings
@pytest.mark.parametrize("version", ["10.3.0", "11.4.0.106"])
def test_the_stand_ins_tensorrt_names_are_real(version):
    program = (
        "import functools, sys, tensorrt_bindings as trt\n"
        "for name in sys.argv[1:]:\n"
        "    if functools.reduce(lambda owner, part: getattr(owner, part, None), name.split('.'), trt) is None:\n"
        "        print(name)"
    )
    folder = str(BINDINGS / f"tensorrt-{version}")
    env = os.environ | {"PYTHONPATH": folder, "LD_LIBRARY_PATH": folder}
    names = [*tensorrt_names(), "Builder.invented"]
    done = subprocess.run([sys.executable, "-c", program, *names], env=env, capture_output=True, text=True)
    assert done.stdout.split() == ["Builder.invented"], done.stderr


@needs_bindings
def test_the_stand_ins_pycuda_names_are_real():
    with tarfile.open(BINDINGS / "pycuda-2026.1.tar.gz") as archive:
        source = archive.extractfile("pycuda-2026.1/src/wrapper/wrap_cudadrv.cpp").read().decode()
    exposed = (
        r'(?:\bdef|\bvalue|staticmethod|add_property|>\s*\w*)\s*\(\s*"(\w+)"'
        r"|(?:DEF_SIMPLE_\w+|DECLARE_EXC)\((\w+)"
    )
    real = {first or second for first, second in re.findall(exposed, source)}
    assert {name.rpartition(".")[2] for name in [*pycuda_names(), "invented"]} - real == {"invented"}
