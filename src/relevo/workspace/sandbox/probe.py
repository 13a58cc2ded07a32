"""Finding the best sandbox that really works on this machine."""

import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from msgspec import Struct

from relevo.workspace.sandbox import bubblewrap, landlock
from relevo.workspace.sandbox.policy import Policy, system_rules
from relevo.workspace.sandbox.process import Launch, launch


class Sandbox(Struct, frozen=True):
    name: Literal["bubblewrap", "landlock", "seatbelt"]
    program: str = ""
    namespaces: bool = False  # it can protect paths inside the workspace, and has a loopback of its own
    sockets: bool = False  # Landlock can keep commands from other programs' Unix sockets

    def confine(self, job: Launch, policy: Policy) -> Launch:
        if self.name == "bubblewrap":
            return bubblewrap.confine(job, policy, self.program)
        return landlock.confine(job, policy, namespaces=self.namespaces, sockets=self.sockets)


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
        yield Sandbox("seatbelt")
        return
    if program := shutil.which("bwrap", path=env.get("PATH")):
        yield Sandbox("bubblewrap", program, namespaces=True)
    for namespaces in True, False:
        for sockets in True, False:
            yield Sandbox("landlock", namespaces=namespaces, sockets=sockets)


async def sandbox_report(env: Mapping[str, str]) -> list[str]:
    """Which sandbox works, and then a line for each thing that it cannot guard."""
    sandbox = await find_sandbox(env)
    if sandbox is None:
        return ["No sandbox works here, so each command needs approval. Install bubblewrap, or pass --no-sandbox."]
    lines = [f"Commands run under {sandbox.name}."]
    if sandbox.name == "bubblewrap":
        return [*lines, "Unix sockets outside /run, /tmp and the credential folders can be reached."]
    if not sandbox.namespaces:
        lines += [
            "A command can change .git and ignored files. Changes to git's hooks and config, .relevo and .env files "
            "are undone when it ends, and a deleted .git is put back if it is on the file system of Relevo's home.",
            "Tests that use loopback need --allow-network.",
        ]
    if not sandbox.sockets:
        lines.append("Other programs' Unix sockets, such as Docker's, can be reached.")
    if sandbox.name == "seatbelt":
        return [*lines, "A process that leaves its process group can outlive its command."]
    return [
        *lines,
        "A command can change the modes and times of files outside the workspace, and use /dev/shm and /dev/pts.",
        "A working bubblewrap guards more: install it, and let it create user namespaces.",
    ]
