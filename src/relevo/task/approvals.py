"""Asking a person: questions, and approval for calls that reach past the sandbox."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from relevo.domain.errors import Pending, ToolError
from relevo.domain.results import Approval
from relevo.task.job import Job

_YES = frozenset({"y", "yes", "ok", "okay", "allow", "allowed", "approve", "approved"})
_MORE_THAN_ONE_PROGRAM = re.compile(r"[;&|<>`$(){}\n\r\\]")


async def ask(job: Job, key: str, text: str, options: tuple[str, ...]) -> str:
    """The answer to the question that `key` names within the task. Raises Pending until it has come."""
    if job.request.options.unattended:
        raise ToolError("Nobody can be asked in this run. Choose the safest reasonable option, and state it.")
    if (answer := await job.journal.ask(key, text, options)) is None:
        raise Pending("a person")
    return answer


async def approve(job: Job, key: str, approval: Approval) -> None:
    """Return if the settings or a person approve the call; else raise the refusal as a ToolError."""
    if is_allowed(job.settings.allow, approval.tool, approval.arguments.get("command")):
        return
    if job.request.options.unattended:
        raise ToolError(f"Refused, since nobody can approve it in this run: {approval}")
    if (answer := await job.journal.ask(f"{key} approval", approval, ("yes", "no"))) is None:
        raise Pending("a person")
    if answer.strip().rstrip(".!").lower() not in _YES:
        raise ToolError(f"The user refused this call, so it was not made. They said: {answer}")


def is_allowed(rules: Iterable[str], tool: str, command: object) -> bool:
    """Whether the settings approve the call in advance: by the tool's name, or by a plain command's first words."""
    for rule in rules:
        name, _, start = rule.partition(":")
        if not fnmatchcase(tool, name.strip()):
            continue
        if not (words := start.split()):
            return True
        plain = isinstance(command, str) and not _MORE_THAN_ONE_PROGRAM.search(command)
        if plain and str(command).split()[: len(words)] == words:
            return True
    return False
