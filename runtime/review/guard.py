"""Keeps out anyone without the link's token, and other sites that are open in the same browser."""

from __future__ import annotations

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BYTES = 1 << 20
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class Guard:
    """Serves only paths that begin with the token, which is new at each start.

    A cookie would also go to every other port of the machine, and from tabs that show an earlier database. In the path,
    the token ties each page, and each picture in the browser's cache, to the one server that it came from.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._own_answer(Request(scope)) or self._app)(scope, receive, send_guarded)

    def _own_answer(self, request: Request) -> Response | None:
        headers = request.headers
        token, _, path = request.scope["path"].removeprefix("/").partition("/")
        if not secrets.compare_digest(token.encode(), self._token.encode()):
            return PlainTextResponse("Open the link that pstn-review printed. It is new at each start.", 401)
        is_page = request.method == "GET" and path in ("", "live")
        origin = headers.get("origin", f"//{request.url.netloc}").partition("//")[2]
        is_ours = origin == request.url.netloc and headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        if not (is_page or is_ours):
            return PlainTextResponse("Another site may not use pstn-review.", 403)
        if request.method == "POST":
            # A form cannot send this type, and a script of another site must first ask, which is refused above.
            if headers.get("content-type", "").partition(";")[0] != "application/json":
                return PlainTextResponse("Send application/json.", 415)
            if not 0 < int(headers.get("content-length", 0)) <= MOST_BYTES:
                return PlainTextResponse(f"Send up to {MOST_BYTES} bytes, and state their number.", 413)
        return None
