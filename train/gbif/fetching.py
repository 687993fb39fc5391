"""Fetches one link over HTTP: politely, within limits, and only from addresses that are public or allowed."""

from __future__ import annotations

import asyncio
import errno
import socket
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import datetime, timezone
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import aiohttp
from yarl import URL

from pstn.train.gbif.addresses import AllowedAddress, may_connect
from pstn.train.gbif.pacing import RateLimiter, retry_after_seconds

CONNECTIONS_PER_SERVER = 2
MAX_BYTES = 30 << 20
MAX_SECONDS = 60.0
_MAX_REDIRECTS = 5
_MAX_TRIES = 3
_REDIRECTS = (301, 302, 303, 307, 308)
_BUSY = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
_TEMPORARY = (HTTPStatus.FORBIDDEN, HTTPStatus.REQUEST_TIMEOUT)
"""These may pass, as may the server's own errors. A server that blocks a client for a while says Forbidden."""


class DeadLinkError(Exception):
    """A link gives no photo, and will give none later. The message is the cause."""


class UnavailableError(Exception):
    """A link gives no photo now, and may give one in a later run. The message is the cause."""


class _BusyError(UnavailableError):
    """The server asks to be asked again later."""


class Fetcher:
    """Fetches links, and follows redirects itself, so that each one waits for its own server's turn."""

    def __init__(self, session: aiohttp.ClientSession, limiters: Mapping[str, RateLimiter]) -> None:
        self._session = session
        self._limiters = limiters
        self._connections: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(CONNECTIONS_PER_SERVER))

    async def fetch(self, link: str) -> bytes:
        """Return what a link leads to. Raises DeadLinkError or UnavailableError."""
        url = _web_url(link, URL())
        for _ in range(_MAX_REDIRECTS + 1):
            answer = await self._request_in_turn(url)
            if isinstance(answer, bytes):
                return answer
            url = answer
        raise DeadLinkError("too many redirects")

    async def _request_in_turn(self, url: URL) -> bytes | URL:
        """Wait for the server's turn, and make a request. A busy server is asked again."""
        host = url.raw_host or ""
        limiter = self._limiters[host]
        tries = 0
        async with self._connections[host]:
            while not limiter.given_up:
                if wait := limiter.take_turn(time.monotonic()):
                    await asyncio.sleep(wait)
                    continue
                tries += 1
                try:
                    answer = await self._request(url, limiter)
                except DeadLinkError:
                    limiter.note_answer()
                    raise
                except UnavailableError as error:
                    limiter.note_failure()
                    if not isinstance(error, _BusyError) or tries == _MAX_TRIES:
                        raise
                else:
                    limiter.note_answer()
                    return answer
        raise UnavailableError("server given up on")

    async def _request(self, url: URL, limiter: RateLimiter) -> bytes | URL:
        """Make one request, and return its body or the URL that it redirects to."""
        timeout = aiohttp.ClientTimeout(total=MAX_SECONDS)
        try:
            async with self._session.get(url, allow_redirects=False, timeout=timeout) as response:
                status = response.status
                if status in _REDIRECTS and "Location" in response.headers:
                    return _web_url(response.headers["Location"], url)
                if status in _BUSY:
                    wait = retry_after_seconds(response.headers.get("Retry-After", ""), datetime.now(timezone.utc))
                    limiter.hold(time.monotonic(), wait)
                    raise _BusyError(f"HTTP {status}")
                if status in _TEMPORARY or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                    raise UnavailableError(f"HTTP {status}")
                if status != HTTPStatus.OK:
                    raise DeadLinkError(f"HTTP {status}")
                return await _read_body(response)
        except asyncio.TimeoutError:
            raise UnavailableError(f"over the limit of {MAX_SECONDS:g} s") from None
        except aiohttp.ClientSSLError:
            raise UnavailableError("no trusted TLS connection") from None
        except ValueError:
            raise DeadLinkError("not a valid link") from None
        except (aiohttp.ClientError, OSError) as error:
            if isinstance(error, OSError) and error.errno == errno.EPERM:
                raise UnavailableError("private address, which --allow-address would allow") from None
            raise UnavailableError("connection failed") from None


@asynccontextmanager
async def open_fetcher(
    allowed: Sequence[AllowedAddress], limiters: Mapping[str, RateLimiter]
) -> AsyncIterator[Fetcher]:
    """Open a fetcher. `limiters` must give a limiter for any host, and outlives it."""

    def guarded_socket(address_info: tuple[Any, ...]) -> socket.socket:
        """Check the very address that is about to be connected to, so that no name can resolve past the rule."""
        family, kind, protocol, _, socket_address = address_info
        host, port = socket_address[:2]  # IPv6 has two more.
        if not may_connect(host, port, allowed):
            raise OSError(errno.EPERM, "private address")
        return socket.socket(family, kind, protocol)

    connector = aiohttp.TCPConnector(socket_factory=guarded_socket, resolver=aiohttp.ThreadedResolver())
    headers = {
        "User-Agent": f"pstn/{version('pstn')} (pstn-photos; training photos from a GBIF download)",
        "Accept-Encoding": "identity",
    }
    # Nothing is decompressed, so that the limit on a body's size bounds the memory too.
    async with aiohttp.ClientSession(
        connector=connector, headers=headers, cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False
    ) as session:
        yield Fetcher(session, limiters)


def _web_url(link: str, base: URL) -> URL:
    """Resolve a link against a base. Raises DeadLinkError unless it is a valid http or https URL."""
    try:
        url = base.join(URL(link))
        is_web = url.scheme in ("http", "https") and url.host and url.port
    except ValueError:
        raise DeadLinkError("not a valid link") from None
    if not is_web:
        raise DeadLinkError("not an http or https link")
    return url


async def _read_body(response: aiohttp.ClientResponse) -> bytes:
    too_large = DeadLinkError(f"over the limit of {MAX_BYTES >> 20} MB")
    if (response.content_length or 0) > MAX_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_BYTES:
            raise too_large
    return bytes(body)
