"""Measures the peak memory of pstn-infer with 64 MP frames, from a card and from a camera.

python -m benchmarks.peak_memory BUNDLE FOLDER_OF_FRAMES

The frames are enlarged to 9248×6944. The camera is a server on loopback that sends them as MJPEG.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from pathlib import Path

from PIL import Image

_SIZE = (9248, 6944)
_FRAMES = 6
_SECONDS_BETWEEN_FRAMES = 1


def enlarge(frames: Path, card: Path) -> None:
    card.mkdir()
    for path in sorted(frames.glob("*.jpg"))[:_FRAMES]:
        with Image.open(path) as image:
            image.resize(_SIZE, Image.Resampling.BILINEAR).save(card / path.name, quality=92)


def serve_as_camera(card: Path) -> str:
    """Start a camera that sends a card's frames again and again. Return its address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(ConnectionError):
                for path in cycle(sorted(card.iterdir())):
                    jpeg = path.read_bytes()
                    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                    self.wfile.write(head.encode() + jpeg + b"\r\n")
                    time.sleep(_SECONDS_BETWEEN_FRAMES)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/"


def peak_megabytes(*arguments: object) -> int:
    """Run pstn-infer with a new database, and give the most memory that it held."""
    with tempfile.TemporaryDirectory() as folder:
        command = [Path(sys.executable).with_name("pstn-infer"), "--timezone", "UTC", "--db", f"{folder}/night.sqlite"]
        process = subprocess.Popen([str(word) for word in (*command, *arguments)], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_maxrss // 1024


def main(bundle: Path, frames: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        card = Path(folder, "card")
        enlarge(frames, card)
        os.environ["XDG_CACHE_HOME"] = folder
        flags = ("--model", bundle, "--max-frames", _FRAMES)
        print(f"A card, at a node's first start: {peak_megabytes(*flags, card)} MB")
        print(f"A card: {peak_megabytes(*flags, card)} MB")
        print(f"A camera: {peak_megabytes(*flags, '--camera', serve_as_camera(card))} MB")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
