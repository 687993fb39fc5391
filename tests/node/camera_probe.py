"""Prints a line of JSON for each of a camera's frames. It starts far sooner than pstn-infer on an emulated processor.

Usage: camera_probe.py CAMERA [WIDTH HEIGHT]
"""

import json
import logging
import sys

from pstn.runtime.sources.camera.live import Camera, CameraSettings

if __name__ == "__main__":
    logging.basicConfig(level="INFO")
    settings = CameraSettings(sys.argv[1], tuple(map(int, sys.argv[2:])) or None, interval=0.5, stall_seconds=60)
    for frame in Camera(settings).frames():
        shape, size = frame.pixels is not None and frame.pixels.shape, frame.jpeg and len(frame.jpeg)
        print(json.dumps({"error": frame.error, "faults": frame.faults, "shape": shape, "bytes": size}), flush=True)
