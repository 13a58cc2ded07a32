"""Finding the best sandbox that really works on this machine."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from msgspec import Struct

from relevo.workspace.sandbox import bubblewrap, landlock, seatbelt
from relevo.workspace.sandbox.kernel import landlock_version
from relevo.workspace.sandbox.policy import Policy, system_rules
from relevo.workspace.sandbox.process import Launch, launch
from relevo.workspace.sandbox.socket_filter import CALLS

CLOSES_UNIX_SOCKETS = 9  # the first version of Landlock that does


class Sandbox(Struct, frozen=True):
    name: Literal["bubblewrap", "landlock", "seatbelt"]
    program: str = ""
    namespaces: bool = False  # it can mount, and has a loopback of its own
    version: int = 0  # Landlock's

    def confine(self, job: Launch, policy: Policy) -> Launch:
        if self.name == "bubblewrap":
            return bubblewrap.confine(job, policy, self.program)
        if self.name == "seatbelt":
            return seatbelt.confine(job, policy)
        return landlock.confine(job, policy, version=self.version, namespaces=self.namespaces)

    def needs_filter(self, policy: Policy) -> bool:
        """Whether it takes the seccomp filter to see writes, or to close the network or other programs' sockets."""
        if policy.filters_writes:
            return self.name != "seatbelt" and os.uname().machine in CALLS
        is_alone = self.name == "landlock" and not self.namespaces
        return is_alone and (not policy.network or self.version < CLOSES_UNIX_SOCKETS)


_works: dict[Sandbox, bool] = {}


async def find_sandbox(env: Mapping[str, str]) -> Sandbox | None:
    for sandbox in _candidates(env):
        if sandbox not in _works:
            policy = Policy(system_rules(env), network=False, protected=[Path("/etc")])
            job = sandbox.confine(Launch(["/bin/sh", "-c", ":"], Path("/"), {}), policy)
            exit_code, _ = await launch(job, timeout=60)
            _works[sandbox] = exit_code == 0
        if _works[sandbox]:
            return sandbox
    return None


def _candidates(env: Mapping[str, str]) -> Iterator[Sandbox]:
    if sys.platform == "darwin":
        if seatbelt.native_module():
            yield Sandbox("seatbelt")
        return
    if program := shutil.which("bwrap", path=env.get("PATH")):
        yield Sandbox("bubblewrap", program, namespaces=True)
    if version := landlock_version():
        yield Sandbox("landlock", namespaces=True, version=version)
        if os.uname().machine in CALLS:
            yield Sandbox("landlock", version=version)


async def sandbox_report(env: Mapping[str, str]) -> list[str]:
    """Which sandbox works, and then a line for each thing that it cannot guard."""
    sandbox = await find_sandbox(env)
    if sandbox is None:
        fix = "Run Relevo on Python 3.14 or earlier" if sys.platform == "darwin" else "Install bubblewrap"
        return [f"No sandbox works here, so each command needs approval. {fix}, or pass --no-sandbox."]
    lines = [f"Commands run under {sandbox.name}."]
    if sandbox.name == "seatbelt":
        return [
            *lines,
            "Tests that use loopback need --allow-network.",
            "A process that leaves its process group can outlive its task.",
        ]
    if sandbox.namespaces and sandbox.version < CLOSES_UNIX_SOCKETS:
        lines.append("Unix sockets outside /run, /tmp and the home folder can be reached.")
    if sandbox.name == "bubblewrap":
        return lines
    if not sandbox.namespaces:
        lines.append(
            "A command can change ignored files, which `relevo undo --all` brings back. Changes to .relevo are undone."
        )
    return [
        *lines,
        "A command can change the modes and times of files outside the workspace, and use /dev/shm and /dev/pts.",
        "A working bubblewrap guards more: install it, and let it create user namespaces.",
    ]
