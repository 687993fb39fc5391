"""Serves the review app until it is stopped."""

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
from pstn.runtime.review.checklists import store_checklist
from pstn.runtime.store.review_store import open_review

logger = logging.getLogger(__name__)

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_EVERY_ADDRESS = ("", "0.0.0.0", "::")


def serve(
    database: Path, host: str, port: int, *, person: str, species: Path | None, announce: Callable[[str], None]
) -> None:
    """Serve a database until a signal comes. `announce` is called with the link, once the port takes connections."""
    token = secrets.token_hex(16)
    with _listen(host, port) as listener, open_review(database) as store:
        if species:
            store_checklist(store, species)
        app = create_app(store, token, person)
        bound_port = listener.getsockname()[1]
        announce(f"http://{_host_in_link(host)}:{bound_port}/{token}/")
        if host not in _LOOPBACK:
            logger.warning("Whoever has this link can review. It is not encrypted, so use it on a network you trust.")
        logger.info("Each decision is saved at once. Stop with Ctrl-C.")
        # No access log: it would hold the token.
        config = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=3)
        with suppress(Stopped):
            uvicorn.Server(config).run([listener])


def _is_ipv6(host: str) -> bool:
    return ":" in host


def _host_in_link(host: str) -> str:
    if host in _EVERY_ADDRESS:
        return socket.gethostname()
    return f"[{host}]" if _is_ipv6(host) else host


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if _is_ipv6(host) else socket.AF_INET)
    except OSError as error:
        raise PstnError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
