"""A real RTSP server on 127.0.0.1. It runs under the system's Python, which has GStreamer's bindings.

Usage: rtsp_server.py FOLDER FRAMES_PER_SECOND ENCODER PROTOCOL [PASSWORD]

It plays the folder's JPEG files in a loop, and prints its port. A line on stdin asks for a keyframe, and the end of
stdin stops it.
"""

import itertools
import os
import sys
from pathlib import Path

import gi

gi.require_versions({"Gst": "1.0", "GstRtsp": "1.0", "GstRtspServer": "1.0"})
from gi.repository import GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402


def serve(folder, rate, encoder, protocol, password=None):
    Gst.init(None)
    source = f"appsrc name=source is-live=true format=time caps=image/jpeg,framerate={rate}/1"
    factory = GstRtspServer.RTSPMediaFactory()
    factory.set_launch(f"( {source} ! jpegdec ! videoconvert ! video/x-raw,format=I420 ! {encoder} name=pay0 )")
    factory.set_shared(True)
    factory.set_protocols(getattr(GstRtsp.RTSPLowerTrans, protocol))
    playing, paths = [], itertools.cycle(sorted(Path(folder).glob("*.jpg")))
    factory.connect("media-configure", lambda _, media: playing.append((media.get_element(), itertools.count())))

    def send_frame():
        if playing:
            pipeline, numbers = playing[-1]
            frame = Gst.Buffer.new_wrapped(next(paths).read_bytes())
            # With appsrc's own stamps, a frame that comes while the pipeline starts can stall it for good.
            frame.pts = next(numbers) * Gst.SECOND // int(rate)
            pipeline.get_by_name("source").emit("push-buffer", frame)
        return True

    def send_keyframe(*_):
        if not os.read(0, 100):
            os._exit(0)
        request = Gst.Structure.new_from_string("GstForceKeyUnit, all-headers=(boolean)true")
        pipeline, _ = playing[-1]
        pad = pipeline.get_by_name("pay0").get_static_pad("sink")
        pad.push_event(Gst.Event.new_custom(Gst.EventType.CUSTOM_UPSTREAM, request))
        return True

    server = GstRtspServer.RTSPServer(address="127.0.0.1", service="0")
    if password:
        require_password(server, factory, password)
    server.get_mount_points().add_factory("/live", factory)
    server.attach(None)
    GLib.timeout_add(1000 // int(rate), send_frame)
    GLib.io_add_watch(0, GLib.PRIORITY_DEFAULT, GLib.IO_IN | GLib.IO_HUP, send_keyframe)
    print(server.get_bound_port(), flush=True)
    GLib.MainLoop().run()


def require_password(server, factory, password):
    token, permissions, auth = GstRtspServer.RTSPToken(), GstRtspServer.RTSPPermissions(), GstRtspServer.RTSPAuth()
    token.set_string("media.factory.role", "trap")
    for right in ("access", "construct"):
        permissions.add_permission_for_role("trap", f"media.factory.{right}", True)
    factory.set_permissions(permissions)
    auth.set_supported_methods(GstRtsp.RTSPAuthMethod.DIGEST)
    auth.add_digest("trap", password, token)
    server.set_auth(auth)


if __name__ == "__main__":
    serve(*sys.argv[1:])
