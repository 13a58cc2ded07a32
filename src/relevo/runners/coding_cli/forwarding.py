"""Sending one of a program's requests on to its provider, with the program's own key or login."""

import json
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import web

from relevo.domain.errors import ModelError, UsageError
from relevo.models import failures
from relevo.models.http import NEVER_SENT, Http, is_hang_up
from relevo.models.providers import Endpoint
from relevo.runners.coding_cli.loopback import TOKEN_HEADER
from relevo.runners.coding_cli.program import Program

OF_ONE_HOP = (
    *("host", "connection", "keep-alive", "transfer-encoding"),
    *("content-length", "content-encoding", "accept-encoding", TOKEN_HEADER),
)


class Forwarding:
    def __init__(self, program: Program, http: Http, request: web.BaseRequest, model: str = "default") -> None:
        self.program, self.request, self.upstream = program, request, program.upstream(request.headers)
        self._http, self._wire = http, program.wire
        self.endpoint = Endpoint(
            model=f"{program.account}/{model}",
            provider=program.provider,
            name=model,
            wire=program.wire.name,
            url=self.upstream.url,
            url_variable=f"{program.title}'s base URL",
            key="its own",  # these two only word a failure
            key_variable=f"{program.title}'s {'login' if self.upstream.by_subscription else 'key'}",
            custom=True,
            secrets=(),
        )

    @asynccontextmanager
    async def send(self, body: bytes | None, path: str | None = None) -> AsyncIterator[aiohttp.ClientResponse]:
        request, endpoint = self.request, self.endpoint
        url = endpoint.url + (path or request.path) + (f"?{request.query_string}" if request.query_string else "")
        began, got = time.monotonic(), None
        try:
            async with await self._http.request(endpoint, request.method, url, body, passed(request.headers)) as got:
                if 300 <= got.status < 400 and "location" in got.headers:  # the program would follow it, past us
                    raise UsageError(f"{endpoint.host} redirects. Give its new address as {endpoint.url_variable}.")
                yield got
        except NEVER_SENT as error:
            raise failures.unreachable(endpoint, error) from None
        except (aiohttp.ClientError, OSError) as error:
            if got is None and is_hang_up(error, began):
                raise failures.hung_up(endpoint) from None
            raise failures.broken(endpoint, "the connection was lost") from None

    async def free_of_charge(self, body: bytes | None) -> web.Response:
        async with self.send(body) as response:
            return web.Response(status=response.status, headers=passed(response.headers), body=await response.read())

    async def count(self, body: bytes) -> int | None:
        """The provider's own count of a request's tokens, which is free. Not every provider gives one."""
        with suppress(ModelError, ValueError, LookupError, TypeError):
            async with self.send(body, self._wire.count_path) as response:
                return int(json.loads(await response.read())["input_tokens"])
        return None


def passed(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.lower() not in OF_ONE_HOP}
