"""Passing connections from a sandbox's private loopback on to the same port of this machine."""

import asyncio
import socket
from contextlib import closing, suppress


async def forward(listener: socket.socket) -> None:
    """Until it is cancelled."""
    listener.setblocking(False)
    port = listener.getsockname()[1]
    async with asyncio.TaskGroup() as connections:
        while True:
            inside, _ = await asyncio.get_running_loop().sock_accept(listener)
            connections.create_task(_connect(inside, port))


async def _connect(inside: socket.socket, port: int) -> None:
    from_inside, to_inside = await asyncio.open_connection(sock=inside)
    with closing(to_inside), suppress(OSError):
        from_outside, to_outside = await asyncio.open_connection("localhost", port)
        with closing(to_outside):
            await asyncio.gather(_copy(from_inside, to_outside), _copy(from_outside, to_inside))


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    try:
        while data := await source.read(65_536):
            target.write(data)
            await target.drain()
        target.write_eof()
    except OSError:
        target.close()
