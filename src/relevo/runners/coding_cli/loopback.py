"""The one address at which a running program reaches its worker: for its model calls, and for our tools."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from msgspec import Struct

TOKEN_HEADER = "x-relevo-token"
TOOLS_PATH = "/mcp"

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Address(Struct, frozen=True):
    url: str
    token: str  # new for each turn. The program has it, and its commands do not


class Halt:
    """Why the turn must end, once something has found that it must. The first cause stands."""

    def __init__(self) -> None:
        self.cause: Exception | None = None

    def __call__(self, cause: Exception) -> None:
        self.cause = self.cause or cause


@asynccontextmanager
async def serving(calls: Handler, tools: Handler) -> AsyncIterator[Address]:
    """When this ends, so has every request."""
    token, answering = secrets.token_urlsafe(32), set[asyncio.Task[object]]()

    async def answer(request: web.BaseRequest) -> web.StreamResponse:
        given = request.headers.get(TOKEN_HEADER, "").encode(errors="replace")
        if not secrets.compare_digest(given, token.encode()):
            return web.Response(status=403)
        task = asyncio.current_task()
        assert task is not None
        answering.add(task)
        task.add_done_callback(answering.discard)
        return await (tools if request.path == TOOLS_PATH else calls)(request)

    server = web.Server(answer, handler_cancellation=True, access_log=None)
    listener = await asyncio.get_running_loop().create_server(server, "127.0.0.1", 0)
    try:
        yield Address(f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}", token)
    finally:
        listener.close()
        for connection in server.connections:
            connection.force_close()
        for task in answering:
            task.cancel()
        await asyncio.gather(*answering, return_exceptions=True)
