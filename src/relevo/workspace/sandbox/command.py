"""One command in a running sandbox, as the worker sees it."""

import asyncio
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from relevo.workspace.sandbox.process import GRACE_SECONDS, Launch, Output, order

KILLED = 137
MOST_LOG_BYTES = 20_000_000  # then it starts again, or a server left for hours could fill the disk
PIPE_BYTES = 1 << 20  # the most that a pipe holds


class Command:
    """It lasts until all its processes have ended, which may be long after its first has."""

    def __init__(self, job: Launch, lifeline: socket.socket, pipe: int) -> None:
        self.output, self.process = Output(), 0  # its id in the sandbox, and its process group's
        self.exit_code: int | None = None
        self.exited = asyncio.Event()
        self._lifeline, self._pipe, self._loop = lifeline, pipe, asyncio.get_running_loop()
        self._log: BinaryIO | None = None
        lifeline.setblocking(False)
        os.set_blocking(pipe, False)
        self._loop.add_reader(pipe, self._read)
        self._following = asyncio.create_task(self._follow(job))

    @property
    def is_running(self) -> bool:
        return not self._following.done()

    def log_to(self, file: Path) -> None:
        """What it prints from now on goes there."""
        self._log = file.open("ab", buffering=0)

    async def stop(self) -> None:
        with suppress(OSError):  # it has ended
            self._lifeline.shutdown(socket.SHUT_WR)
        if not (await asyncio.wait([self._following], timeout=GRACE_SECONDS))[0]:
            self._following.cancel()

    async def _follow(self, job: Launch) -> None:
        try:
            with suppress(ConnectionError, EOFError):  # it was stopped, or its sandbox was killed
                await self._loop.sock_sendall(self._lifeline, order(job))
                self.process = int.from_bytes(await self._receive(4), "big")
                self.exit_code, left_processes = await self._receive(2)
                self._read()
                self._write_log(f"[exit {self.exit_code}]\n".encode())
                if left_processes:
                    self.exited.set()
                    await self._receive(1)
        finally:
            self._read()
            self._loop.remove_reader(self._pipe)
            os.close(self._pipe)
            self._lifeline.close()
            if self._log:
                self._log.close()
            self.exit_code = KILLED if self.exit_code is None else self.exit_code
            self.exited.set()

    async def _receive(self, size: int) -> bytes:
        if len(data := await self._loop.sock_recv(self._lifeline, size)) < size:
            raise EOFError
        return data

    def _read(self) -> None:
        with suppress(BlockingIOError):
            if not (data := os.read(self._pipe, PIPE_BYTES)):
                self._loop.remove_reader(self._pipe)
            elif self._log:
                self._write_log(data)
            else:
                self.output.pipe_data_received(1, data)

    def _write_log(self, data: bytes) -> None:
        if self._log:
            with suppress(OSError):  # a full disk must not stop the process
                if self._log.tell() > MOST_LOG_BYTES:
                    self._log.truncate(0)
                    self._log.write(b"[earlier output left out]\n")
                self._log.write(data)
