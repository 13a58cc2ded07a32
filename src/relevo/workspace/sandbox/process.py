"""Running one program under the launcher, in bounded time and memory."""

import asyncio
import marshal
import os
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from relevo.domain.text import clean

LAUNCHER = Path(__file__).with_name("launcher.py")
KEPT_BYTES = 500_000  # of each end of the output
LONGEST_SECRET = 8_000
GRACE_SECONDS = 5
# A file that grows when this worker's tasks are taken from it. A frozen worker cannot end their programs itself.
takeover_file: ContextVar[Path | None] = ContextVar("takeover_file", default=None)


class Launch(Struct, frozen=True):
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    rules: dict[str, object] | None = None  # for Landlock or Seatbelt
    handle: int | None = None  # an open file that it inherits


class Output(asyncio.SubprocessProtocol):
    """Keeps the two ends of what a program prints."""

    def __init__(self) -> None:
        self.head, self.tail, self.size = bytearray(), bytearray(), 0
        self.exited, self.drained = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        room = KEPT_BYTES - len(self.head)
        self.size += len(data)
        self.head += data[:room]
        self.tail += data[room:]
        del self.tail[:-KEPT_BYTES]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.drained.set()

    def process_exited(self) -> None:
        self.exited.set()

    def text(self, mask: Callable[[str], str] = str) -> str:
        def shown(data: bytearray) -> str:
            return mask(clean(data.decode(errors="replace")))

        if not (left_out := self.size - len(self.head) - len(self.tail)):
            return shown(self.head + self.tail)
        # A secret that the cut split would not be masked, so the text beside the cut goes too.
        head, tail = shown(self.head)[:-LONGEST_SECRET], shown(self.tail)[LONGEST_SECRET:]
        return f"{head}\n[… about {left_out + 2 * LONGEST_SECRET:,} bytes left out …]\n{tail}"


def framed(value: dict[str, Any]) -> bytes:
    """As the launcher reads it."""
    data = marshal.dumps(value)
    return len(data).to_bytes(8, "big") + data


def order(job: Launch) -> bytes:
    plain = {"argv": list(job.argv), "cwd": str(job.cwd), "env": dict(job.env)}
    return framed(asdict(job) | plain | {"takeover": _takeover()})


def _takeover() -> tuple[str, int] | None:
    with suppress(OSError):
        if file := takeover_file.get():
            return str(file), file.stat().st_size
    return None


async def launch(job: Launch, *, timeout: float | None, stdin: str | None = None) -> tuple[int | None, Output]:
    """The exit code (None at the time-out) and the output. When this ends, in any way, so have the processes."""
    loop = asyncio.get_running_loop()
    lifeline, far_end = socket.socketpair()
    with lifeline:
        with far_end:
            process, output = await loop.subprocess_exec(
                Output,
                *(sys.executable, "-I", "-S", "-X", "utf8", LAUNCHER, "launch", str(far_end.fileno())),
                stdin=DEVNULL if stdin is None else PIPE,
                stdout=PIPE,
                stderr=STDOUT,
                env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
                pass_fds=[far_end.fileno(), *filter(None, [job.handle])],
                start_new_session=True,  # Ctrl-C is for the worker to handle
            )
        try:
            if stdin is not None:
                _feed(process, stdin)
            lifeline.setblocking(False)
            async with asyncio.timeout(timeout):
                with suppress(ConnectionError):  # the launcher failed to start, and its output says why
                    await loop.sock_sendall(lifeline, order(job))
                await output.exited.wait()
            return process.get_returncode(), output
        except TimeoutError:
            return None, output
        finally:
            lifeline.close()
            await _finish(process, output)


def _feed(process: asyncio.SubprocessTransport, text: str) -> None:
    pipe = process.get_pipe_transport(0)
    assert isinstance(pipe, asyncio.WriteTransport)
    pipe.write(clean(text).encode())
    pipe.close()


async def _finish(process: asyncio.SubprocessTransport, output: Output) -> None:
    try:
        with suppress(TimeoutError):  # a process beyond the launcher's reach may hold the pipe open
            async with asyncio.timeout(GRACE_SECONDS):
                await output.exited.wait()
                await output.drained.wait()
    finally:
        if output.exited.is_set():  # closing kills the launcher, which must live until it has ended the rest
            process.close()
