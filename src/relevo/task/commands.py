"""Commands that the engine runs for a task, rather than a model: checks, and a plan's own."""

import zlib

from relevo.domain.text import ends, line
from relevo.task import approvals
from relevo.task.job import Job
from relevo.workspace import Finished


async def approve_unconfined(job: Job, command: str) -> None:
    """Where no sandbox works, a command runs only with approval."""
    if job.workspace and await job.workspace.confinement() == "unavailable":
        await approve_command(job, command, "no sandbox works on this machine (--no-sandbox turns this question off)")


async def approve_command(job: Job, command: str, why: str) -> None:
    if not approvals.is_allowed(job.settings.allow, "shell", command):
        await approvals.approve(job, f"command {zlib.crc32(command.encode())}", f"`{command}` needs approval: {why}.")


def feedback(what: str, command: str, finished: Finished) -> tuple[str, str | None]:
    """Why a command failed: in a line, and at length for the next attempt, unless no attempt could help."""
    ending = "timed out" if finished.exit_code is None else f"exited {finished.exit_code}"
    last = finished.output.strip().rpartition("\n")[2]
    error = f"{what} `{line(command, 100)}` {ending}" + (f": {line(last)}" if last else "")
    output = f"{ends(finished.output, 2000, 6000)}\n{finished.hint}".strip()
    again = f"{what.capitalize()} `{command}` {ending}:\n\n{output}\n\nFix the cause, then report again."
    return f"{error} {finished.hint}".strip(), None if finished.final else again
