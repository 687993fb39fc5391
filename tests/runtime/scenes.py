"""Drawn frames, videos of them, and a camera that serves them on loopback."""

import threading
import time
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import cv2
import numpy as np

from examples.drawn_moths import SPECIES, draw_sheet, draw_specimen, place

MARKUP, FORMULA = "<b>x</script><img src=x onerror=alert(1)>", '=1+1, "grå"'
AWKWARD_NAMES = {"narrow_red": MARKUP, "streaked_green": FORMULA}


def scene(*moths, seed=0):
    """640×480, with each moth given as (species, x, y, degrees)."""
    return _drawn_scene(tuple(map(tuple, moths)), seed).copy()


@lru_cache(64)
def _drawn_sheet(seed):
    return draw_sheet(480, 640, np.random.default_rng(seed))


@lru_cache(64)
def _drawn_scene(moths, seed):
    frame = _drawn_sheet(seed).copy()
    for name, x, y, degrees in moths:
        place(frame, draw_specimen(SPECIES[name], np.random.default_rng(1)), (x, y), 90, degrees)
    return frame


def write_video(path, frames, fps=1):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), fps, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame[..., ::-1].copy())
    writer.release()
    return path


def as_jpeg(frame):
    return cv2.imencode(".jpg", frame[..., ::-1])[1].tobytes()


def with_a_hole(jpeg):
    """The JPEG without 3 KB from its middle, as when a USB transfer is lost."""
    return jpeg[: len(jpeg) // 2] + jpeg[len(jpeg) // 2 + 3000 :]


def first(frames, wanted, within=600):
    """Read a camera's frames or records until one is wanted."""
    found = next(filter(wanted, islice(frames, within)), None)
    assert found is not None, f"none of {within} frames is the wanted one"
    return found


class LoopbackCamera:
    """Serves `frame` as MJPEG while `state` is "live". It may also be "stalled" or "dropped".

    `encode` makes the bytes that are sent, so a test can damage them. A `status` other than 200 refuses clients.
    """

    def __init__(self, frame):
        self.frame, self.state, self.encode, self.status = frame, "live", as_jpeg, 200
        camera = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(camera.status)
                self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
                self.end_headers()
                try:
                    while camera.state != "dropped":
                        if camera.state == "live":
                            jpeg = camera.encode(camera.frame)
                            head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                            self.wfile.write(head.encode() + jpeg + b"\r\n")
                        time.sleep(0.04)
                except ConnectionError:
                    pass

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/stream"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.state = "dropped"
        self._server.shutdown()
        self._server.server_close()
