"""Keeps out anyone without the link's token, and other sites that are open in the same browser."""

from __future__ import annotations

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_MOST_BODY_BYTES = 1 << 20
_PAGES = ("", "live")
"""The paths that a link on another site may open. They hold no data."""
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class GuardMiddleware:
    """Serves only paths that begin with the token, which is new at each start, and adds the security headers.

    A cookie would also go to every other port of the machine, and from tabs that show an earlier database. In the path,
    the token ties each page, and each picture in the browser's cache, to the one server that it came from.

    The Host header is not checked, since a phone may know the node by any name. A site that points its own name at the
    node (DNS rebinding) still lacks the token.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        refusal = self._refusal(Request(scope))
        if refusal is None:
            await self._app(scope, receive, send_with_headers)
        else:
            await refusal(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        """Return the response that refuses a request, or None if it may pass."""
        token, _, path = request.scope["path"].removeprefix("/").partition("/")
        if not secrets.compare_digest(token.encode(), self._token.encode()):
            return PlainTextResponse("Open the link that pstn-review printed. It is new at each start.", 401)
        opens_a_page = request.method == "GET" and path in _PAGES
        if _is_from_another_site(request) and not opens_a_page:
            return PlainTextResponse("Another site may not use pstn-review.", 403)
        if request.method == "POST":
            # A form cannot send this type, and a script of another site must first ask, which is refused above.
            media_type = request.headers.get("content-type", "").partition(";")[0]
            if media_type != "application/json":
                return PlainTextResponse("Send application/json.", 415)
            if not 0 < int(request.headers.get("content-length", 0)) <= _MOST_BODY_BYTES:
                return PlainTextResponse(f"Send up to {_MOST_BODY_BYTES} bytes, and state their number.", 413)
        return None


def _is_from_another_site(request: Request) -> bool:
    """Judge by the two headers that browsers send. A script of the user's own sends neither."""
    origin = request.headers.get("origin")
    if origin is not None and origin.partition("//")[2] != request.url.netloc:
        return True
    return request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
