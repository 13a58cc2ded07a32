"""Asking a person: questions, and approval for calls that reach past the sandbox."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Literal

from relevo.domain.errors import Pending, ToolError
from relevo.ledger import questions
from relevo.task.job import Job
from relevo.tools.context import ToolContext
from relevo.tools.tool import Arguments, Tool

_YES = frozenset({"y", "yes", "ok", "okay", "allow", "allowed", "approve", "approved"})
_MORE_THAN_ONE_PROGRAM = re.compile(r"[;&|<>`$(){}\n\r\\]")


async def ask(
    job: Job, key: str, text: str, options: tuple[str, ...], kind: Literal["question", "approval"] = "question"
) -> str:
    """The answer to the question that `key` names within the task. Raises Pending until it has come."""
    if job.request.options.unattended:
        raise ToolError("Nobody can be asked in this run. Choose the safest reasonable option, and state it.")
    journal = job.journal
    await journal.flush()
    safe = journal.safe(text), tuple(map(journal.safe, options))
    answer = await journal.store.write(questions.ask, job.claim, key, kind, *safe)
    if answer is None:
        raise Pending
    return answer


async def approve(job: Job, key: str, what: str) -> None:
    """Return if a person approves `what`; else raise the refusal as a ToolError."""
    if job.request.options.unattended:
        raise ToolError(f"Refused, since nobody can approve it in this run: {what}")
    answer = await ask(job, f"{key} approval", what, ("yes", "no"), "approval")
    if answer.strip().rstrip(".!").lower() not in _YES:
        raise ToolError(f"The user refused this call, so it was not made. They said: {answer}")


async def approve_call(job: Job, tool: Tool, arguments: Arguments, context: ToolContext) -> bool:
    """Get the call approved if it must be, and say whether it had to."""
    what = await tool.approval(arguments, context)
    if what and not is_allowed(job.settings.allow, tool.name, arguments.get("command")):
        await approve(job, context.call_id, what)
    return what is not None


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
