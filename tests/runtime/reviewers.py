"""pstn-review on a thread or as a process of its own, and a reviewer who uses its JSON."""

import http.client
import json
import secrets
import signal
import socket
import threading
import uuid
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import uvicorn

from pstn.runtime.review.app import create_app
from pstn.runtime.store.review_store import open_review
from tests.helpers import finish, start


class Server:
    def __init__(self, link, process=None):
        self.link = link
        self.address = urlsplit(link)
        self.process = process

    def send(self, path, body=None, **headers):
        """Return the status, the headers and the body. A path without a slash in front lies under the link."""
        path = path if path.startswith("/") else self.address.path + path
        with closing(http.client.HTTPConnection(self.address.hostname, self.address.port, timeout=60)) as connection:
            given = {"Content-Type": "application/json"} | {k.replace("_", "-"): v for k, v in headers.items()}
            connection.request("GET" if body is None else "POST", path, body, given)
            response = connection.getresponse()
            return response.status, response.headers, response.read()

    def get(self, path, **query):
        status, _, body = self.send(f"api/{path}?{urlencode(query)}")
        assert status == 200, body
        return json.loads(body)

    def tiles(self, **view):
        """Return the tiles by id: all of them, unless `view` says otherwise."""
        groups = self.get("visits", **{"show": "all", "order": "time"} | view)["groups"]
        return {tile["id"]: tile for group in groups for tile in group}

    def decide(self, do, person="Anna", status=200, **what):
        found, _, body = self.send(
            "api/decide", json.dumps({"do": do, "person": person, "uid": uuid.uuid4().hex} | what)
        )
        assert found == status, body
        return json.loads(body)

    def join(self, *visits, **more):
        """Join visits about which the server asks first, and say yes."""
        changes = self.decide("join", visits=visits, status=409)["confirmation"]["changes"]
        return self.decide("join", visits=visits, **changes, **more)

    def name(self, name, *visits, insist=True, **more):
        """Unless told otherwise, take the second step that a name on no list needs at once."""
        tiles = self.tiles()
        shown = [tiles[visit]["shown"] for visit in visits]
        return self.decide("name", name=name, visits=shown, insist=insist, **more)


@contextmanager
def reviewing_by_command(db, *flags, port=0):
    """Start pstn-review itself, for a test of its flags, its start or its end."""
    process = start("pstn-review", db, "--port", port, *flags)
    server = Server(process.stdout.readline().strip(), process)
    try:
        assert server.link, process.stderr.read()
        server.send("")
        yield server
        if server.process.poll() is None:
            server.process.send_signal(signal.SIGINT)
            finish(server.process)
    finally:
        server.process.kill()
        server.process.communicate()


@contextmanager
def reviewing(db, person="", port=0):
    """Serve the app from this process, which spares a test the command's start."""
    with socket.create_server(("127.0.0.1", port)) as listener, open_review(Path(db)) as store:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        token = secrets.token_hex(16)
        config = uvicorn.Config(create_app(store, token, person), log_config=None, lifespan="off", ws="none")
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]])
        link = f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/"
        thread.start()
        try:
            yield Server(link)
        finally:
            server.should_exit = True
            thread.join()
