"""The whole examination of a node."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path

from pstn.runtime.bundle.bundle import Bundle, default_bundle_path
from pstn.runtime.doctor.finding import Finding
from pstn.runtime.doctor.probes import PROBES, probe
from pstn.runtime.errors import PstnError

# The members of each family install the same files, and so overwrite each other.
_FAMILIES = (
    r"onnxruntime(-gpu|-openvino|-directml)?",
    r"opencv(-contrib)?-python(-headless)?",
    r"tensorrt-cu\d+",
)
_DRIVER_FILES = (Path("/etc/nv_tegra_release"), Path("/proc/driver/nvidia/version"))
_LEAST_FREE_GB = 2


def examine(model: Path | None) -> Iterator[Finding]:
    driver = _driver()
    yield driver
    working = set()
    for subject in PROBES:
        for finding in probe(subject):
            if finding.status == "ok":
                working.add(finding.subject)
            yield finding
    yield _backends(working, has_driver=driver.status == "ok")
    yield from _clashes()
    yield from cameras(Path("/dev"))
    yield _disk()
    yield _bundle(model)


def _driver() -> Finding:
    for path in _DRIVER_FILES:
        if path.exists():
            return Finding("Driver", "ok", " ".join(path.read_text(errors="replace").partition("\n")[0].split()))
    return Finding("Driver", "note", "No NVIDIA driver is loaded. If this node has a GPU, install its driver.")


def _backends(working: set[str], *, has_driver: bool) -> Finding:
    needs = {"tensorrt": {"TensorRT", "GPU"}, "cuda": {"ONNX Runtime cuda"}, "cpu": {"ONNX Runtime cpu"}}
    needs["openvino"] = {"OpenVINO"}
    usable = [backend for backend, parts in needs.items() if parts <= working]
    if not usable:
        return Finding("Backends", "fault", "None works. Install pstn's `cpu`, `trt` or `jetson` extra.")
    if has_driver and not {"tensorrt", "cuda"}.intersection(usable):
        return Finding(
            "Backends", "note", "Only the CPU, beside an NVIDIA driver. Install the `trt` or `jetson` extra."
        )
    return Finding("Backends", "ok", ", ".join(usable))


def _clashes() -> Iterator[Finding]:
    installed = {re.sub(r"[_.]", "-", (found.metadata["Name"] or "").lower()) for found in distributions()}
    families = [sorted(name for name in installed if re.fullmatch(family, name)) for family in _FAMILIES]
    clashing = [names for names in families if len(names) > 1]
    for names in clashing:
        remedy = f"Run `pip uninstall {' '.join(names)}`, and install one of them again."
        yield Finding("Packages", "fault", f"{' and '.join(names)} overwrite each other. {remedy}")
    if not clashing:
        yield Finding("Packages", "ok", "none clash")


def cameras(folder: Path) -> Iterator[Finding]:
    devices = sorted(folder.glob("video*"))
    for device in devices:
        if os.access(device, os.R_OK | os.W_OK):
            yield Finding("Camera", "ok", str(device))
        else:
            yield Finding("Camera", "fault", f"No access to {device}. Run `sudo usermod -aG video $USER`, and log in.")
    if not devices:
        yield Finding("Camera", "note", "No V4L2 device. Plug one in, or give --camera a URL or a pipeline.")


def _disk() -> Finding:
    free = shutil.disk_usage(".").free / 1e9
    if free < _LEAST_FREE_GB:
        return Finding("Disk", "fault", f"{free:.1f} GB free here. Free {_LEAST_FREE_GB} GB for engines and records.")
    return Finding("Disk", "ok", f"{free:.0f} GB free here")


def _bundle(model: Path | None) -> Finding:
    try:
        path = model or default_bundle_path()
    except PstnError as error:
        return Finding("Bundle", "note", str(error))
    try:
        bundle = Bundle.open(path)
        for name in bundle.manifest.hashes:
            bundle.verified(name)
    except PstnError as error:
        return Finding("Bundle", "fault", str(error))
    return Finding("Bundle", "ok", f"{path}: {' and '.join(bundle.precisions)}, every hash matches")
