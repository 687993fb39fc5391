"""Checks V4L2 cameras, and a Raspberry Pi's camera modules."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from pstn.runtime.doctor.finding import Finding
from pstn.runtime.errors import PstnError
from pstn.runtime.sources.camera import rpicam
from pstn.runtime.sources.camera.v4l2 import VideoNode, node_paths, read_node, why_unusable

_MOST_FORMATS_LISTED = 8


def cameras(folder: Path) -> Iterator[Finding]:
    """Yield a finding for each video node in `folder`. That of a node which cannot capture names one that can."""
    paths = node_paths(folder)
    nodes: list[VideoNode] = []
    for path in paths:
        if not os.access(path, os.R_OK | os.W_OK):
            yield Finding("Camera", "fault", f"No access to {path}. Run `sudo usermod -aG video $USER`, and log in.")
            continue
        try:
            nodes.append(read_node(path))
        except OSError as error:
            text = f"{path} does not answer as a V4L2 device ({error.strerror}). Plug its camera in again."
            yield Finding("Camera", "fault", text)
    if shutil.which(rpicam.PROGRAM) or any(node.is_part_of_a_pi for node in nodes):
        yield from _pi_modules()
    for node in nodes:
        if node.is_part_of_a_pi:  # There are a few dozen.
            continue
        # A note, since every sound USB camera has such a node.
        if reason := why_unusable(node, nodes):
            yield Finding("Camera", "note", reason)
        else:
            formats = " ".join(node.formats[:_MOST_FORMATS_LISTED])
            yield Finding("Camera", "ok", f"{node.path}: {node.name} on {node.port}, {formats}")
    if not paths:
        yield Finding("Camera", "note", "No V4L2 device. Plug one in, or give --camera a URL or a pipeline.")


def _pi_modules() -> Iterator[Finding]:
    """Yield a finding for each module. Having none is no fault, since the Pi may have a USB camera or read cards."""
    try:
        modules = rpicam.list_modules()
    except PstnError as error:
        yield Finding("Camera", "note", str(error))
        return
    for module in modules:
        address = rpicam.PROGRAM if module.index == "0" else f"'{rpicam.PROGRAM} --camera {module.index}'"
        width, height = module.size
        text = f"Module {module.index}: {module.sensor}, {width}x{height}. Use --camera {address}."
        yield Finding("Camera", "ok", text)
    if not modules:
        yield Finding("Camera", "note", "No camera module. If there is one, check its ribbon cable.")
