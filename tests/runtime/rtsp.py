"""An RTSP camera for tests: gst-rtsp-server, and a relay in front of it that can lose packets."""

import os
import socket
import subprocess
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import ROOT
from tests.runtime.scenes import as_jpeg

_PYTHON = "/usr/bin/python3"
_PROBE = "import gi; gi.require_version('GstRtspServer', '1.0')"
NEVER = 100_000


def h264(keyframe_every, options="tune=zerolatency"):
    return (
        f"x264enc {options} speed-preset=superfast threads=1 bitrate=4000 key-int-max={keyframe_every} "
        "option-string=scenecut=0 ! rtph264pay config-interval=-1"
    )


@cache
def _has_rtsp_server():
    return Path(_PYTHON).exists() and subprocess.run([_PYTHON, "-c", _PROBE], capture_output=True).returncode == 0


class RtspCamera:
    """Films `frame` with a sensor's noise. `url` leads through the relay, and `direct_url` past it."""

    def __init__(self, folder, frame, encoder, *, rate=20, protocol="TCP", password=""):
        if not _has_rtsp_server():
            pytest.skip("needs GStreamer's RTSP server")
        self._folder, self._lose = folder, None
        self.show(frame)
        line = [_PYTHON, Path(__file__).with_name("rtsp_server.py"), folder, str(rate), encoder, protocol, password]
        # Each test has an empty cache, in which GStreamer would spend seconds on listing its plugins.
        environment = os.environ | {"GST_REGISTRY": str(ROOT / "build" / "gstreamer-registry")}
        self._server = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, env=environment)
        self._port = int(self._server.stdout.readline())
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"rtsp://127.0.0.1:{self._listener.getsockname()[1]}/live"
        self.direct_url = f"rtsp://127.0.0.1:{self._port}/live"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._server.communicate(timeout=60)

    def show(self, frame):
        for seed in range(3):
            noisy = frame + np.random.default_rng(seed).normal(0, 3, frame.shape)
            (self._folder / "next").write_bytes(as_jpeg(noisy.clip(0, 255).astype(np.uint8)))
            (self._folder / "next").replace(self._folder / f"{seed}.jpg")

    def send_keyframe(self):
        self._server.stdin.write(b"\n")

    def lose(self, packets):
        """Lose this slice of the next frame's RTP packets."""
        self._lose = packets

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                threading.Thread(target=self._relay_requests, args=(client, server), daemon=True).start()
                threading.Thread(target=self._relay_answers, args=(server, client), daemon=True).start()

    def _relay_requests(self, client, server):
        with suppress(OSError):
            while data := client.recv(4096):
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _relay_answers(self, server, client):
        """Between RTSP's text come packets: a dollar sign, a channel and a length. A marker bit ends each frame."""
        frame = []
        with suppress(OSError), server, client, server.makefile("rb") as answers:
            while start := answers.read(1):
                if start != b"$":
                    client.sendall(start + answers.read(len(answers.peek().partition(b"$")[0])))
                    continue
                head = answers.read(3)
                packet = start + head + answers.read(int.from_bytes(head[1:], "big"))
                if head[0] != 0:
                    client.sendall(packet)
                    continue
                frame.append(packet)
                if packet[5] & 0x80:
                    if lost := self._lose:
                        self._lose = None
                        del frame[lost]
                    client.sendall(b"".join(frame))
                    frame = []
            client.shutdown(socket.SHUT_RDWR)
