"""Streams over kept-alive connections."""

import asyncio
import ssl
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import httpx2

from relevo.domain.errors import ModelError
from relevo.models import failures
from relevo.models.draft import Draft
from relevo.models.providers import Endpoint

CONNECT_SECONDS = 15
KEEP_ALIVE_SECONDS = 30
CLOSING_SECONDS = 5  # after the finish reason, only the usage is still to come
MAX_EVENT_BYTES = 32_000_000
MAX_ERROR_BYTES = 64_000
NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.LocalProtocolError)


class Http:
    """Lends each stream a client with one connection: a shared pool looks through all of its own for each request."""

    def __init__(self, silence: float) -> None:
        self._silence = silence
        self._clients: set[httpx2.AsyncClient] = set()
        self._idle: defaultdict[tuple[str, str], list[httpx2.AsyncClient]] = defaultdict(list)

    async def stream(self, path: str, body: bytes, draft: Draft) -> None:
        endpoint = draft.endpoint
        try:
            with self._client(endpoint) as client:
                async with client.stream("POST", endpoint.url + path, content=body) as response:
                    await _read(response, draft)
                if response.headers.get("server") == "llama.cpp":  # it offers keep-alive, then hangs up after a stream
                    await client.aclose()
        except NEVER_SENT as error:
            raise failures.unreachable(endpoint, error) from None
        except (httpx2.RequestError, ssl.SSLError, TimeoutError) as error:
            if draft.stop is None:  # otherwise the reply is whole, and paid for
                silent = isinstance(error, httpx2.TimeoutException)
                reason = f"nothing came for {self._silence:g} s" if silent else str(error) or "the connection was lost"
                raise failures.broken(endpoint, reason) from None

    async def json(self, endpoint: Endpoint, path: str, body: object = None) -> tuple[int, Any]:
        """Call a server's own API, beside `/v1`. The status is 0 if no JSON came back."""
        url = endpoint.url.removesuffix("/v1") + path
        try:
            with self._client(endpoint) as client:
                response = await client.request("POST" if body else "GET", url, json=body)
            return response.status_code, response.json()
        except (httpx2.RequestError, ValueError):
            return 0, None

    async def aclose(self) -> None:
        while self._clients:
            await self._clients.pop().aclose()
        self._idle.clear()

    @contextmanager
    def _client(self, endpoint: Endpoint) -> Iterator[httpx2.AsyncClient]:
        idle = self._idle[endpoint.url, endpoint.provider]
        client = idle.pop() if idle else self._connect(endpoint)
        try:
            yield client
        finally:
            if client.is_closed:
                self._clients.discard(client)
            else:
                idle.append(client)

    def _connect(self, endpoint: Endpoint) -> httpx2.AsyncClient:
        url = urlsplit(endpoint.url)
        try:
            httpx2.URL(endpoint.url)
            client = httpx2.AsyncClient(
                headers=_headers(endpoint),
                verify=self._trusted if url.scheme == "https" else self._trusting_nobody,
                trust_env=url.hostname not in ("localhost", "127.0.0.1", "::1"),  # no proxy can reach this machine
                timeout=httpx2.Timeout(self._silence, connect=CONNECT_SECONDS),
                limits=httpx2.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS),
            )
        except (httpx2.InvalidURL, ImportError, OSError, ValueError) as error:
            settings = f"{endpoint.url_variable}, SSL_CERT_FILE and the *_PROXY variables"
            reason = failures.shown(endpoint, str(error))
            raise ModelError(f"Cannot set up a connection to {endpoint.host} ({reason}). Check {settings}") from None
        self._clients.add(client)
        return client

    @cached_property
    def _trusted(self) -> ssl.SSLContext:
        return httpx2.create_ssl_context()

    @cached_property
    def _trusting_nobody(self) -> ssl.SSLContext:
        """For plain HTTP, where loading certificates would only cost time."""
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _headers(endpoint: Endpoint) -> dict[str, str]:
    headers = {"content-type": "application/json", "user-agent": "relevo"}
    if endpoint.wire == "messages":
        return headers | {"anthropic-version": "2023-06-01"} | ({"x-api-key": endpoint.key} if endpoint.key else {})
    return headers | ({"authorization": f"Bearer {endpoint.key}"} if endpoint.key else {})


async def _read(response: httpx2.Response, draft: Draft) -> None:
    if not response.is_success:
        raise failures.refusal(draft.endpoint, response.status_code, response.headers, await _start_of(response))
    if "text/event-stream" not in (content_type := response.headers.get("content-type", "").lower()):
        raise failures.not_a_stream(draft.endpoint, content_type, await _start_of(response))
    async with asyncio.timeout(None) as closing:  # reading to the very end is what frees the connection for reuse
        async for event in httpx2.EventSource(response, MAX_EVENT_BYTES):
            if event.data and event.data != "[DONE]":
                draft.take(event.data)
                if draft.stop:
                    closing.reschedule(asyncio.get_running_loop().time() + CLOSING_SECONDS)


async def _start_of(response: httpx2.Response) -> str:
    text = ""
    try:
        async for piece in response.aiter_text():
            if len(text := text + piece) > MAX_ERROR_BYTES:
                break
    except httpx2.RequestError:
        pass  # the status says enough
    return text
