"""Checks all that a node needs: its driver, libraries, cameras, clock, disk and bundle."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.bundle.model_flag import optional_bundle_path
from pstn.runtime.doctor.cameras import cameras
from pstn.runtime.doctor.finding import Finding
from pstn.runtime.doctor.probes import PROBES, run_probe
from pstn.runtime.doctor.pycuda_build import check_pycuda_build
from pstn.runtime.errors import PstnError
from pstn.runtime.sources import node_clock

# The packages that match one of these patterns install the same files, and so overwrite each other.
_CLASHING_PACKAGES = (
    r"onnxruntime(-gpu|-openvino|-directml)?",
    r"opencv(-contrib)?-python(-headless)?",
    r"tensorrt-cu\d+",
    r"nvidia-cudnn-cu\d+",
    r"nvidia-nccl-cu\d+",
    r"nvidia-cusparselt-cu\d+",
    r"nvidia-nvshmem-cu\d+",
)
_SUBJECTS_OF_BACKEND = {
    "tensorrt": {"TensorRT", "GPU"},
    "cuda": {"ONNX Runtime cuda"},
    "cpu": {"ONNX Runtime cpu"},
    "openvino": {"OpenVINO"},
}
"""A backend works if the findings on all these subjects are ok."""
_DRIVER_FILES = (Path("/etc/nv_tegra_release"), Path("/proc/driver/nvidia/version"))
_LEAST_FREE_GB = 2


def examine_node(model: Path | None) -> Iterator[Finding]:
    """Run every check, and yield each finding as it comes. `model` is the value of `--model`."""
    driver = _check_driver()
    yield driver
    working_subjects = set()
    for subject in PROBES:
        for finding in run_probe(subject):
            if finding.status == "ok":
                working_subjects.add(finding.subject)
            yield finding
    if not find_spec("pycuda"):
        yield check_pycuda_build(needed=find_spec("tensorrt") is not None)
    yield _check_backends(working_subjects, has_driver=driver.status == "ok")
    yield from _check_packages()
    yield from cameras(Path("/dev"))
    yield _check_clock()
    yield _check_disk()
    yield _check_bundle(model)


def _check_driver() -> Finding:
    for path in _DRIVER_FILES:
        if path.exists():
            first_line = path.read_text(errors="replace").partition("\n")[0]
            return Finding("Driver", "ok", " ".join(first_line.split()))
    return Finding("Driver", "note", "No NVIDIA driver is loaded. If this node has a GPU, install its driver.")


def _check_backends(working_subjects: set[str], *, has_driver: bool) -> Finding:
    usable = [backend for backend, subjects in _SUBJECTS_OF_BACKEND.items() if subjects <= working_subjects]
    if not usable:
        return Finding("Backends", "fault", "None works. Run ./install.sh with jetson, server, cpu or pi.")
    if has_driver and "tensorrt" not in usable and "cuda" not in usable:
        return Finding("Backends", "note", "Only the CPU, beside an NVIDIA driver. Run ./install.sh jetson or server.")
    return Finding("Backends", "ok", ", ".join(usable))


def _check_packages() -> list[Finding]:
    installed = set()
    for distribution in distributions():
        name = distribution.metadata["Name"] or ""
        installed.add(re.sub(r"[_.]", "-", name.lower()))
    faults = []
    for pattern in _CLASHING_PACKAGES:
        names = sorted(name for name in installed if re.fullmatch(pattern, name))
        if len(names) > 1:
            remedy = f"Run `pip uninstall {' '.join(names)}`, and install one of them again, as ./install.sh does."
            faults.append(Finding("Packages", "fault", f"{' and '.join(names)} overwrite each other. {remedy}"))
    return faults or [Finding("Packages", "ok", "none clash")]


def _check_clock() -> Finding:
    """Say whether the clock is known to be set. If not, that is only a note: a card's frames have their own times."""
    if evidence := node_clock.NodeClock().read().evidence:
        return Finding("Clock", "ok", f"set, by {evidence}")
    return Finding("Clock", "note", f"Not known to be set, so a camera's frames are flagged. {node_clock.REMEDY}")


def _check_disk() -> Finding:
    free_gb = shutil.disk_usage(".").free / 1e9
    if free_gb < _LEAST_FREE_GB:
        text = f"{free_gb:.1f} GB free here. Free {_LEAST_FREE_GB} GB for engines and records."
        return Finding("Disk", "fault", text)
    return Finding("Disk", "ok", f"{free_gb:.0f} GB free here")


def _check_bundle(model: Path | None) -> Finding:
    try:
        path = optional_bundle_path(model)
    except PstnError as error:
        return Finding("Bundle", "note", str(error))
    if path is None:
        return Finding("Bundle", "note", "None. Insects are found and counted, and not named.")
    try:
        bundle = Bundle.open(path)
        for name in bundle.manifest.hashes:
            bundle.verified(name)
        bundle.reference()
    except PstnError as error:
        return Finding("Bundle", "fault", str(error))
    text = f"{path}: {' and '.join(bundle.precisions)}, every hash matches"
    if bundle.manifest.detector:
        text += "; it has a learned detector"
    if bundle.manifest.checksum is None:
        return Finding("Bundle", "note", f"{text}. Its class names have no checksum: export it again to get one.")
    return Finding("Bundle", "ok", text)
