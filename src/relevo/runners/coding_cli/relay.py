"""Claude Code's Bash, done by our `shell` tool: the same sandbox, allowed commands and masks as our own agents get."""

import asyncio
import shlex
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from relevo.domain.errors import ToolError
from relevo.runners.coding_cli.our_tools import OurTools
from relevo.tools.commands import MAX_SECONDS

CLIENT = Path(__file__).with_name("relay_client.py")
LONGEST_LINE = 1 << 22


class Relay:
    def __init__(self, tools: OurTools) -> None:
        self._tools, self.used = tools, False
        self._answering = set[asyncio.Task[None]]()

    @asynccontextmanager
    async def serving(self, private: Path) -> AsyncIterator[Path]:
        """Yields the program that Claude Code is to hand each command line to."""
        with TemporaryDirectory(prefix="relevo-") as short:  # the path of a socket must be short
            address, prefix = f"{short}/shell", private / "shell"
            prefix.write_text(
                f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", "-S", str(CLIENT), address])} "$1"\n'
            )
            prefix.chmod(0o700)
            server = await asyncio.start_unix_server(self._accept, address, limit=LONGEST_LINE)
            try:
                yield prefix
            finally:
                server.close()
                for answering in self._answering:
                    answering.cancel()
                await asyncio.gather(*self._answering, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.used = True
        self._answering.add(asyncio.create_task(self._answer(reader, writer)))

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            running = asyncio.create_task(self._run((await reader.readuntil(b"\0"))[:-1].decode(errors="replace")))
            gone = asyncio.create_task(reader.read())  # at its own time-out, Claude Code ends the client
            try:
                await asyncio.wait([running, gone], return_when=asyncio.FIRST_COMPLETED)
                if running.done():
                    status, text = running.result()
                    writer.write(bytes([status]) + text.encode())
            finally:
                running.cancel()
                gone.cancel()
                await asyncio.gather(running, gone, return_exceptions=True)

    async def _run(self, wrapped: str) -> tuple[int, str]:
        try:
            result = await self._tools.call("shell", {"command": _unwrapped(wrapped), "timeout": MAX_SECONDS})
        except ToolError as refusal:
            return 126, str(refusal)
        if result.status != "ok":
            return 126, result.text
        timed_out = result.exit_code is None and bool(result.observed)
        return (result.exit_code or 0) % 256 or int(timed_out), result.text


def _unwrapped(line: str) -> str:
    """The model's command, out of the line that Claude Code wraps it in."""
    with suppress(ValueError):
        match shlex.split(line):
            case [*_, "eval", command, "<", "/dev/null", "&&", "pwd", "-P", ">|", _]:
                return command
            case [*_, "eval", command, "&&", "pwd", "-P", ">|", _]:
                return command
    raise ToolError("Not run: Relevo cannot read this command line. Give the command in a simpler form.")
