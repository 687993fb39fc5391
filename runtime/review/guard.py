"""Keeping out other sites that are open in the same browser, and anyone on the network without the token."""

from __future__ import annotations

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = ("127.0.0.1", "localhost", "::1")
MOST_BYTES = 1 << 20
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class Guard:
    """Without a token, only requests to this machine's own names are served."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token
        # Cookies know no ports, and two servers may run on one node.
        self._cookie = f"pstn-{secrets.token_hex(4)}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._own_answer(Request(scope)) or self._app)(scope, receive, send_guarded)

    def _own_answer(self, request: Request) -> Response | None:
        headers = request.headers
        if self._token is None:
            # Another site can point a name of its own at 127.0.0.1, and would then count as this one.
            if request.url.hostname not in LOOPBACK:
                return PlainTextResponse("Open the address that pstn-review printed.", 403)
        elif self._is_token(request.query_params.get("token")):
            response = RedirectResponse("/live" if request.url.path == "/live" else "/", 303)
            response.set_cookie(self._cookie, self._token, httponly=True, samesite="lax")
            return response
        elif not self._is_token(request.cookies.get(self._cookie)):
            return PlainTextResponse("Open the link that pstn-review printed, with its token.", 401)
        is_page = request.method == "GET" and request.url.path in ("/", "/live")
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

    def _is_token(self, given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(), (self._token or "").encode())
