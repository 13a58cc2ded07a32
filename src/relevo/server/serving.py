"""Listening on a port, and running the application on it."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext

import uvicorn

from relevo.api.scope import Scope
from relevo.domain.errors import UsageError
from relevo.server.app import create_app
from relevo.server.guard import Gate
from relevo.server.stream import LiveText

CLOSING_SECONDS = 2


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # the caller drains its worker first


def listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server((str(address[0]), port), family=family, backlog=2048)
    except (OSError, OverflowError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise UsageError(f"Port {port} is taken. Stop what listens there, or choose another with --port.") from None
        raise UsageError(f"Cannot listen on {host}, port {port}: {error}. Check --host and --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or small messages wait 40 ms for each other
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@asynccontextmanager
async def serving(listener: socket.socket, scope: Scope, gate: Gate, live: LiveText) -> AsyncIterator[None]:
    config = uvicorn.Config(
        create_app(scope, gate, live),
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,  # the sign-in link holds the token
        server_header=False,
        ws_max_size=4096,  # clients have nothing to say
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=CLOSING_SECONDS,
    )
    server = _Server(config)
    answering, relaying = map(asyncio.create_task, (server.serve([listener]), scope.relevo.relay_text(live)))
    try:
        yield
    finally:
        server.should_exit = True
        relaying.cancel()
        await asyncio.wait([relaying])
        await answering
