"""Streams over kept-alive connections."""

import asyncio
import os
import re
import ssl
import sys
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from functools import cache, lru_cache
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from relevo.domain.errors import ModelError
from relevo.models import failures
from relevo.models.encoding import dump
from relevo.models.partial_reply import PartialReply
from relevo.models.providers import Endpoint

CONNECT_SECONDS = 15
KEEP_ALIVE_SECONDS = 30
CLOSING_SECONDS = 5  # after the finish reason, only the usage is still to come
SLACK = 1.01
MAX_LINE_BYTES = 32_000_000
MAX_ERROR_BYTES = 64_000
KEEP_ALIVE = re.compile(r'\{\s*"type"\s*:\s*"(ping|keep.?alive)"')
NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class Http:
    def __init__(self, silence: float) -> None:
        self._silence = silence
        self._sessions: dict[bool, aiohttp.ClientSession] = {}  # by whether they close each connection
        self._hanging_up: set[str] = set()  # servers that offer keep-alive, then close after a stream

    async def stream(self, path: str, body: bytes, partial: PartialReply) -> None:
        endpoint, began, response = partial.endpoint, time.monotonic(), None
        silence = max(self._silence, partial.queue_seconds)
        try:
            async with await self.request(endpoint, "POST", endpoint.url + path, body, silence=silence) as response:
                await _read(response, partial, self._silence)
        except NEVER_SENT as error:
            raise failures.unreachable(endpoint, error) from None
        except (aiohttp.ClientError, OSError) as error:
            if partial.stop is not None:  # the reply is whole, and paid for
                return
            if isinstance(error, TimeoutError):
                raise failures.silent(endpoint, self._silence if partial.has_begun else silence) from None
            if response is None and is_hang_up(error, began):
                raise failures.hung_up(endpoint) from None
            raise failures.broken(endpoint, "the connection was lost") from None

    async def json(self, endpoint: Endpoint, path: str, body: object = None) -> tuple[int, Any]:
        """Call a server's own API, beside `/v1`. The status is 0 if no JSON came back."""
        url, method = endpoint.url.removesuffix("/v1") + path, "POST" if body else "GET"
        try:
            async with await self.request(endpoint, method, url, dump(body) if body else None) as response:
                return response.status, await response.json(content_type=None)
        except (aiohttp.ClientError, OSError, ValueError):
            return 0, None

    async def aclose(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()

    async def request(
        self,
        endpoint: Endpoint,
        method: str,
        url: str,
        body: bytes | None,
        headers: Mapping[str, str] | None = None,
        *,
        silence: float | None = None,
    ) -> aiohttp.ClientResponse:
        """With `headers`, those are sent in place of ours."""
        headers = _headers(endpoint) if headers is None else headers
        session = self._session(closes=endpoint.url in self._hanging_up)
        silence = silence or self._silence
        try:
            async with asyncio.timeout(CONNECT_SECONDS + silence):  # a server may also stop reading
                response = await session.request(
                    method,
                    url,
                    data=body,
                    headers=headers,
                    proxy=proxy_for(url),
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=silence),
                )
        except NEVER_SENT:  # an untrusted certificate is a ValueError too
            raise
        except ValueError as error:
            reason, settings = (
                failures.shown(endpoint, str(error)),
                f"{endpoint.url_variable} and the *_PROXY variables",
            )
            raise ModelError(f"Cannot set up a connection to {endpoint.host} ({reason}). Check {settings}") from None
        if response.headers.get("server") == "llama.cpp":
            self._hanging_up.add(endpoint.url)
        return response

    def _session(self, *, closes: bool) -> aiohttp.ClientSession:
        if closes not in self._sessions:
            keep_alive = None if closes else KEEP_ALIVE_SECONDS
            self._sessions[closes] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    limit=0, force_close=closes, keepalive_timeout=keep_alive, ssl=trusted()
                ),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        return self._sessions[closes]


@cache
def trusted() -> ssl.SSLContext | bool:
    """Whose certificates to trust. python.org's builds for macOS come with none, so there the keychain is asked."""
    if sys.platform != "darwin" or os.environ.keys() & {"SSL_CERT_FILE", "SSL_CERT_DIR"}:
        return True
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@cache
def proxy_for(url: str) -> str | None:
    """Looked up once: aiohttp's own `trust_env` would go to a thread, and to ~/.netrc, for each request."""
    parts = urlsplit(url)
    if parts.hostname in (None, "localhost", "127.0.0.1", "::1"):  # no proxy can reach this machine
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = {} if proxy_bypass(parts.netloc.rpartition("@")[2]) else getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if proxy and proxy.startswith("socks"):
        raise ValueError("only an HTTP proxy can be used")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


@lru_cache
def _headers(endpoint: Endpoint) -> Mapping[str, str]:
    headers = {"content-type": "application/json", "user-agent": "relevo"}
    if endpoint.wire == "messages":
        headers |= {"anthropic-version": "2023-06-01"} | ({"x-api-key": endpoint.key} if endpoint.key else {})
    elif endpoint.key and not urlsplit(endpoint.url).username:  # a user in the address is the authorization
        headers["authorization"] = f"Bearer {endpoint.key}"
    return headers | dict(endpoint.headers)


def is_hang_up(error: Exception, began: float) -> bool:
    """Whether the connection of a request sent at `began` was closed at once, with no byte of answer."""
    if time.monotonic() - began >= failures.HANG_UP_SECONDS:
        return False
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return isinstance(error.message, str)  # or else it holds the headers that had begun to come
    return isinstance(error, OSError)


async def _read(response: aiohttp.ClientResponse, partial: PartialReply, silence: float) -> None:
    if not 200 <= response.status < 300:
        raise failures.refusal(partial.endpoint, response.status, response.headers, await start_of(response))
    if not partial.is_streamed:
        partial.take(await start_of(response))
        return
    if "text/event-stream" not in (content_type := response.headers.get("content-type", "").lower()):
        raise failures.not_a_stream(partial.endpoint, content_type, await start_of(response))
    queued = max(silence, partial.queue_seconds)
    # Reading to the very end is what frees the connection for reuse.
    async with asyncio.timeout(None) as quiet, aclosing(read_events(response)) as events:
        _allow(quiet, response, queued)
        async for data in events:
            if data == "[DONE]":
                partial.done()
            elif partial.is_writing_unseen and KEEP_ALIVE.match(data):
                _allow(quiet, response, silence)
            elif data and not KEEP_ALIVE.match(data):  # a stuck gateway still sends those
                partial.take(data)
                _allow(quiet, response, CLOSING_SECONDS if partial.stop else silence if partial.has_begun else queued)


def _allow(quiet: asyncio.Timeout, response: aiohttp.ClientResponse, seconds: float) -> None:
    """It gives a little more, so that most of a stream's events find the timer right as it is."""
    now = asyncio.get_running_loop().time()
    if not response.content.is_eof() and not seconds <= (quiet.when() or now) - now <= seconds * SLACK:
        quiet.reschedule(now + seconds * SLACK)


async def read_events(response: aiohttp.ClientResponse) -> AsyncGenerator[str, None]:
    """The data of each server-sent event."""
    data: list[bytes] = []
    unfinished = bytearray()
    while piece := await response.content.readany():
        unfinished += piece
        if b"\n" not in piece:
            if len(unfinished) > MAX_LINE_BYTES:
                raise aiohttp.ClientPayloadError("a line has no end")
            continue
        *lines, unfinished = unfinished.split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                data.append(bytes(line[5:].strip()))
            elif data and not line.strip():
                yield b"\n".join(data).decode(errors="replace")
                data = []


async def start_of(response: aiohttp.ClientResponse) -> str:
    body = b""
    with suppress(aiohttp.ClientError, OSError):  # the status says enough
        async with asyncio.timeout(CLOSING_SECONDS):
            while len(body) < MAX_ERROR_BYTES and (piece := await response.content.readany()):
                body += piece
    return body.decode(errors="replace")
