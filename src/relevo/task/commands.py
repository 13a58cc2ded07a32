"""Commands that the engine runs for a task, rather than a model: checks, and a plan's own."""

import zlib
from collections.abc import Awaitable, Callable
from itertools import count

from msgspec.structs import replace

from relevo.domain.results import Approval, Check
from relevo.domain.text import ends, line, uncoloured
from relevo.task import approvals
from relevo.task.job import Job
from relevo.tools.suite_output import error_line
from relevo.workspace import Finished, Workspace

CHECK_AGAIN, STOP = "check again", "stop"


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
    return replace(finished, output=workspace.secrets.mask(uncoloured(finished.output)))


def as_check(command: str, finished: Finished, task: str | None) -> Check:
    output = f"{ends(finished.output, 1000, 3000)}\n{finished.hint}".strip()
    if finished.exit_code == 0:
        return Check(command, True, output, task)
    return Check(command, False, output, task, _summed_up(finished))


def _summed_up(finished: Finished) -> str:
    hint = f"(It needs {finished.wall.flag}.)" if finished.wall else finished.hint
    return f"{error_line(finished.output)} {hint}".strip()


def meets_wall(finished: Finished) -> bool:
    """Whether the sandbox seems to have caused the failure, which no reply of a model's can then cure."""
    return finished.exit_code != 0 and finished.wall is not None


def as_curable(finished: Finished) -> Finished:
    """For a failure that is known to come from the patch, whatever it looks like."""
    return replace(finished, wall=None, final=False)


def feedback(what: str, command: str, finished: Finished) -> tuple[str, str | None]:
    """Why a command failed: in a line, and at length for the next attempt, unless no attempt could help."""
    ending = "timed out" if finished.exit_code is None else f"exited {finished.exit_code}"
    cause = _summed_up(finished)
    error = f"{what} `{line(command, 100)}` {ending}" + (f": {cause}" if cause else "")
    output = f"{ends(finished.output, 2000, 6000)}\n{finished.hint}".strip()
    again = f"{what.capitalize()} `{command}` {ending}:\n\n{output}\n\nFix the cause, then report again."
    return error, None if finished.final or meets_wall(finished) else again


async def ask_about(job: Job, key: str, trouble: str, choices: tuple[str, ...]) -> str | None:
    """Which of the ways on a person chooses. None if they stop the task, or there is nobody to ask."""
    if job.request.options.unattended:
        return None
    text = f"{trouble.rstrip('.')}. Mend that and answer `{CHECK_AGAIN}`, or `{STOP}` and keep the work as it is."
    answer = (await approvals.ask(job, key, text, (*choices, STOP))).strip().rstrip(".!").lower()
    return answer if answer in choices else None


async def check_or_ask(job: Job, command: str, run: Callable[[str], Awaitable[Finished]]) -> Finished:
    """Run a check in place. While it meets a wall, a person is asked, and the task runs it again when it wakes."""
    finished = await run(command)
    if meets_wall(finished):
        trouble = feedback("The check", command, finished)[0]
        for times in count():  # each `check again` so far has been heeded by now
            if await ask_about(job, f"wall {zlib.crc32(command.encode())} {times}", trouble, (CHECK_AGAIN,)) is None:
                break
    return finished
