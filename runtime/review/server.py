"""Serving the review app until it is stopped."""

from __future__ import annotations

import logging
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn

from pstn.runtime.errors import PstnError, Stopped
from pstn.runtime.review.app import create_app
from pstn.runtime.review.checklists import keep_checklist
from pstn.runtime.store.review_store import open_review

logger = logging.getLogger(__name__)

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_EVERY_ADDRESS = ("", "0.0.0.0", "::")


def serve(
    database: Path, host: str, port: int, person: str, announce: Callable[[str], None], species: Path | None = None
) -> None:
    """`announce` is given the link, once it answers."""
    token = secrets.token_hex(16)
    with _listen(host, port) as listener, open_review(database) as store:
        if species:
            keep_checklist(store, species)
        app = create_app(store, token, person)
        name = socket.gethostname() if host in _EVERY_ADDRESS else f"[{host}]" if ":" in host else host
        announce(f"http://{name}:{listener.getsockname()[1]}/{token}/")
        if host not in _LOOPBACK:
            logger.warning("Whoever has this link can review. It is not encrypted, so use it on a network you trust.")
        logger.info("Each decision is saved at once. Stop with Ctrl-C.")
        # No access log: it would hold the token.
        config = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=3)
        with suppress(Stopped):
            uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise PstnError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
