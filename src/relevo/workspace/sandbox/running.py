"""A sandbox that has been started, and runs commands until it is closed."""

import asyncio
import os
import select
import socket
import stat
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Thread

from msgspec.structs import replace

from relevo.domain.errors import ToolError
from relevo.domain.text import clean
from relevo.domain.threads import in_thread
from relevo.workspace.paths import real
from relevo.workspace.sandbox import ports
from relevo.workspace.sandbox.command import Command
from relevo.workspace.sandbox.policy import Overwrites, Policy
from relevo.workspace.sandbox.probe import Sandbox
from relevo.workspace.sandbox.process import LAUNCHER, Launch, framed, launch
from relevo.workspace.sandbox.socket_filter import CALLS, SocketGuard, program
from relevo.workspace.sandbox.writes import Writes

MOST_HANDLES = 250  # that one message can carry


class RunningSandbox:
    """With no `sandbox` it confines nothing, and only sees to it that processes end."""

    def __init__(self, sandbox: Sandbox | None, policy: Policy) -> None:
        self.sandbox, self.policy = sandbox, policy
        self._mounted = _identities(policy.protected) if sandbox and sandbox.namespaces else {}
        self.filtered: list[Path] = []  # what the filter is known to keep read-only
        self._commands: list[Command] = []
        self._tasks: list[asyncio.Task[object]] = []  # the first is its launcher's
        self._cleanup = ExitStack()
        self._control, self._far_end = map(self._cleanup.enter_context, socket.socketpair())

    @property
    def is_alive(self) -> bool:
        """Once started it sends nothing, so anything to read is the end of its connection."""
        poll = select.poll()
        poll.register(self._control, select.POLLIN)
        return not (self._tasks[0].done() or poll.poll(0))

    @property
    def is_busy(self) -> bool:
        return any(command.is_running for command in self._commands)

    def enforces(self, policy: Policy) -> bool:
        return policy == self.policy and self._mounted.items() <= _identities(policy.protected).items()

    def unguarded(self, protected: list[Path]) -> list[Path]:
        """A mount stays with a file, so it no longer guards a path that the user's editor has replaced."""
        guarded = dict(self._mounted.items() & _identities(protected).items())
        return [path for path in protected if self.sandbox and path not in guarded and path not in self.policy.rules]

    async def start(self, overwrites: Overwrites) -> None:
        sandbox, policy, handle = self.sandbox, self.policy, self._far_end.fileno()
        env = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
        python = str(real(sys.executable)), "-I", "-S", "-X", "utf8"
        job = Launch([*python, "-", "serve", str(handle)], Path("/"), env)  # its script comes on stdin
        if sandbox:
            job = await in_thread(sandbox.confine, job, policy)
        calls = CALLS[os.uname().machine] if sandbox and sandbox.needs_filter(policy) else None
        mounted = bool(sandbox and sandbox.namespaces)  # then the filter is only for writes
        writes = Writes(policy.protected, overwrites, mounted=mounted) if calls and policy.filters_writes else None
        answered = calls and program(calls, policy.network, writes, sockets=not mounted)
        setup = {
            "filter": calls and (calls.seccomp, answered, b"" if policy.network or mounted else program(calls, False)),
            "ports": list(policy.ports) if mounted and not policy.network else [],
        }
        self._control.sendall(framed(setup))
        launcher = asyncio.create_task(launch(replace(job, handle=handle), timeout=None, stdin=LAUNCHER.read_text()))
        self._tasks.append(launcher)
        loop = asyncio.get_running_loop()
        ready = asyncio.Event()
        launcher.add_done_callback(lambda _: ready.set())
        loop.add_reader(self._control, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(self._control)
        if launcher.done():
            raise ToolError(f"The sandbox could not start: {launcher.result()[1].text().strip()[-500:]}")
        self._far_end.close()
        for each in socket.recv_fds(self._control, 1, MOST_HANDLES)[1]:
            os.set_inheritable(each, False)
            if calls and not stat.S_ISSOCK(os.fstat(each).st_mode):
                self.filtered = [] if mounted else policy.protected
                Thread(target=SocketGuard(each, calls, policy, writes).serve, daemon=True).start()
            else:
                listener = self._cleanup.enter_context(socket.socket(fileno=each))
                self._tasks.append(asyncio.create_task(ports.forward(listener)))

    async def run(self, job: Launch, stdin: str | None) -> Command:
        with ExitStack() as theirs:
            given = os.open(os.devnull, os.O_RDONLY) if stdin is None else await self._feed(stdin)
            theirs.callback(os.close, given)
            lifeline, far_end = socket.socketpair()
            theirs.enter_context(far_end)
            pipe, output = os.pipe()
            theirs.callback(os.close, output)
            with suppress(ConnectionError):  # the sandbox has just been killed, and the command will read as killed
                socket.send_fds(self._control, [b"."], [far_end.fileno(), given, output])
        self._commands = [each for each in self._commands if each.is_running] + [Command(job, lifeline, pipe)]
        return self._commands[-1]

    async def _feed(self, text: str) -> int:
        """The end of a pipe that `text` can be read from."""
        given, ours = os.pipe()
        pipe, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, os.fdopen(ours, "wb"))
        pipe.write(clean(text).encode())
        pipe.close()
        return given

    async def close(self) -> None:
        """When this returns, all its processes have ended."""
        await asyncio.gather(*(command.stop() for command in self._commands if command.is_running))
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._cleanup.close()


def _identities(paths: list[Path]) -> dict[Path, int]:
    found = {}
    for path in paths:
        with suppress(OSError):
            found[path] = path.lstat().st_ino
    return found
