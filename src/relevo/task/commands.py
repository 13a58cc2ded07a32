"""Commands that the engine runs for a task, rather than a model: checks, and a plan's own."""

import zlib

from relevo.domain.results import Approval, Check
from relevo.domain.text import ends, line
from relevo.task import approvals
from relevo.task.job import Job
from relevo.workspace import Finished, Workspace


async def approve_unconfined(job: Job, command: str) -> None:
    """Where no sandbox works, a command runs only with approval."""
    if job.workspace and await job.workspace.confinement() == "unavailable":
        await approve_command(job, command, "no sandbox works on this machine (--no-sandbox turns this question off)")


async def approve_command(job: Job, command: str, why: str) -> None:
    approval = Approval("shell", {"command": command}, f"`{command}`", why)
    await approvals.approve(job, f"command {zlib.crc32(command.encode())}", approval)


async def run_check(job: Job, command: str, workspace: Workspace) -> Finished:
    """Run a check in the sandbox, within the time that checks and the run have."""
    await approve_unconfined(job, command)
    job.journal.event("checking", check=line(command))
    await job.journal.flush()
    finished = await workspace.run(command, timeout=job.check_seconds)
    job.journal.event("checked", check=line(command), passed=finished.exit_code == 0)
    return finished


def as_check(command: str, finished: Finished, task: str | None) -> Check:
    output = f"{ends(finished.output, 1000, 3000)}\n{finished.hint}".strip()
    return Check(command, finished.exit_code == 0, output, task)


def feedback(what: str, command: str, finished: Finished) -> tuple[str, str | None]:
    """Why a command failed: in a line, and at length for the next attempt, unless no attempt could help."""
    ending = "timed out" if finished.exit_code is None else f"exited {finished.exit_code}"
    last = finished.output.strip().rpartition("\n")[2]
    error = f"{what} `{line(command, 100)}` {ending}" + (f": {line(last)}" if last else "")
    output = f"{ends(finished.output, 2000, 6000)}\n{finished.hint}".strip()
    again = f"{what.capitalize()} `{command}` {ending}:\n\n{output}\n\nFix the cause, then report again."
    return f"{error} {finished.hint}".strip(), None if finished.final else again
