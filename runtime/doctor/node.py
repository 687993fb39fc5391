"""The whole examination of a node."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

from pstn.runtime.bundle.bundle import Bundle, default_bundle_path
from pstn.runtime.doctor.cameras import cameras
from pstn.runtime.doctor.finding import Finding
from pstn.runtime.doctor.probes import PROBES, probe
from pstn.runtime.doctor.pycuda_build import pycuda_build
from pstn.runtime.errors import PstnError
from pstn.runtime.settings import NO_MODEL
from pstn.runtime.sources import node_clock

# The members of each family install the same files, and so overwrite each other.
_FAMILIES = (
    r"onnxruntime(-gpu|-openvino|-directml)?",
    r"opencv(-contrib)?-python(-headless)?",
    *(rf"{name}-cu\d+" for name in ("tensorrt", "nvidia-cudnn", "nvidia-nccl", "nvidia-cusparselt", "nvidia-nvshmem")),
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
    if not find_spec("pycuda"):
        yield pycuda_build(needed=find_spec("tensorrt") is not None)
    yield _backends(working, has_driver=driver.status == "ok")
    yield from _clashes()
    yield from cameras(Path("/dev"))
    yield _clock()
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
        return Finding("Backends", "fault", "None works. Run ./install.sh with jetson, server, cpu or pi.")
    if has_driver and not {"tensorrt", "cuda"}.intersection(usable):
        return Finding("Backends", "note", "Only the CPU, beside an NVIDIA driver. Run ./install.sh jetson or server.")
    return Finding("Backends", "ok", ", ".join(usable))


def _clashes() -> Iterator[Finding]:
    installed = {re.sub(r"[_.]", "-", (found.metadata["Name"] or "").lower()) for found in distributions()}
    families = [sorted(name for name in installed if re.fullmatch(family, name)) for family in _FAMILIES]
    clashing = [names for names in families if len(names) > 1]
    for names in clashing:
        remedy = f"Run `pip uninstall {' '.join(names)}`, and install one of them again, as ./install.sh does."
        yield Finding("Packages", "fault", f"{' and '.join(names)} overwrite each other. {remedy}")
    if not clashing:
        yield Finding("Packages", "ok", "none clash")


def _clock() -> Finding:
    """Only a note, since a card's frames bring their own times."""
    if evidence := node_clock.NodeClock().read().evidence:
        return Finding("Clock", "ok", f"set, by {evidence}")
    return Finding("Clock", "note", f"Not known to be set, so a camera's frames are flagged. {node_clock.REMEDY}")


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
    if str(path) == NO_MODEL:
        return Finding("Bundle", "note", "None. Insects are found and counted, and not named.")
    try:
        bundle = Bundle.open(path)
        for name in bundle.manifest.hashes:
            bundle.verified(name)
        bundle.reference()
    except PstnError as error:
        return Finding("Bundle", "fault", str(error))
    text = f"{path}: {' and '.join(bundle.precisions)}, every hash matches"
    text += "; it has a learned detector" * bool(bundle.manifest.detector)
    if bundle.manifest.checksum is None:
        return Finding("Bundle", "note", f"{text}. Its class names have no checksum: export it again to get one.")
    return Finding("Bundle", "ok", text)
