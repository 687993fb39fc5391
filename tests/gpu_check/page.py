"""The page of results. It is meant to be sent to strangers, so it names no user, host or path."""

import contextlib
import getpass
import os
import platform
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from tests.gpu_check.running import ROOT, Outcome, Result, Runner

_PACKAGES = ("pstn", "numpy", "pycuda", "onnxruntime", "onnxruntime-gpu", "onnx", "torch")
_LONGEST_TEXT = 500


def describe_machine() -> dict[str, str]:
    """Give what is known of the hardware and software, by subject."""
    facts = {
        "Board": _first_line(Path("/proc/device-tree/model")),
        "Jetson Linux": ",".join(_first_line(Path("/etc/nv_tegra_release")).removeprefix("# ").split(",")[:2]),
        "GPU and driver": _output("nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader"),
        "System": f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores",
        "Python": ", ".join([platform.python_version(), *_package_versions()]),
        "Commit": _output("git", "-C", str(ROOT), "rev-parse", "--short", "HEAD"),
    }
    return {subject: text for subject, text in facts.items() if text}


def write_page(path: Path, machine: dict[str, str], runner: Runner, private_paths: Iterable[str]) -> str:
    """Write the page as Markdown, and return it."""
    lines = ["# pstn on a GPU", "", _verdict(runner.results, runner.is_rehearsal), ""]
    lines += [f"- {subject}: {text}" for subject, text in machine.items()]
    lines += ["", "| check | outcome | seconds | findings |", "| --- | --- | --- | --- |"]
    for result in runner.results:
        text = without_private_details(result.text, private_paths)
        cell = " ".join(text.replace("|", "/").split())[:_LONGEST_TEXT]
        lines.append(f"| {result.title} | {result.outcome.value} | {result.seconds:.0f} | {cell} |")
    page = "\n".join(lines) + "\n"
    path.write_text(page, encoding="utf-8")
    return page


def without_private_details(text: str, private_paths: Iterable[str]) -> str:
    """Replace paths, and the names of the user and the host. Known folders go first, since they may hold spaces."""
    folders = {*private_paths, str(ROOT), str(Path.home()), sys.prefix} - {"/"}
    for folder in sorted(folders, key=len, reverse=True):
        text = text.replace(folder, "/folder")
    text = re.sub(r"(?<![\w./])/[^\s'\"(),:]*[^\s'\"(),:.]", "(a path)", text)
    names = [platform.node()]
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        names.append(getpass.getuser())
    for name in filter(None, names):
        text = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", "(a name)", text)
    return text


def _verdict(results: list[Result], is_rehearsal: bool) -> str:
    counts = Counter(result.outcome for result in results)
    summary = ", ".join(f"{counts[outcome]} {outcome.value}" for outcome in Outcome if counts[outcome])
    if is_rehearsal:
        return f"**This was a rehearsal on the CPU, and says nothing about a GPU.** Checks: {summary}."
    if set(counts) == {Outcome.NOT_RUN}:
        return "**Nothing was checked: this Python can use no GPU.** The rows below say why."
    return f"**Checks: {summary}.**"


def _package_versions() -> list[str]:
    found = []
    for package in _PACKAGES:
        with contextlib.suppress(PackageNotFoundError):
            found.append(f"{package} {version(package)}")
    return found


def _first_line(path: Path) -> str:
    try:
        return path.read_text(errors="replace").partition("\n")[0].strip("\0 ")
    except OSError:
        return ""


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=5, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""
