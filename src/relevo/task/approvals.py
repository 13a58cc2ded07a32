"""Asking a person: questions, and approval for calls that reach past the sandbox."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from relevo.domain.approvals import meaning, plain_words
from relevo.domain.errors import Pending, ToolError
from relevo.domain.results import Approval
from relevo.task.job import Job


async def ask(job: Job, key: str, text: str, options: tuple[str, ...]) -> str:
    """The answer to the question that `key` names within the task. Raises Pending until it has come."""
    if job.request.options.unattended:
        raise ToolError("Nobody can be asked in this run. Choose the safest reasonable option, and state it.")
    if (answer := await job.journal.ask(key, text, options)) is None:
        raise Pending("a person")
    return answer


async def approve(job: Job, key: str, approval: Approval) -> None:
    """Return if the settings or a person approve the call; else raise the refusal as a ToolError."""
    if approval.by_setting and is_allowed(job.settings.allow, approval.tool, approval.arguments.get("command")):
        return
    if job.request.options.unattended:
        raise ToolError(f"Refused, since nobody can approve it in this run: {approval}")
    options = ("yes", "no", "always") if approval.always else ("yes", "no")
    if (answer := await job.journal.ask(f"{key} approval", approval, options)) is None:
        raise Pending("a person")
    if meaning(answer) == "no":
        raise ToolError(f"The user refused this call, so it was not made. They said: {answer}")


def is_allowed(rules: Iterable[str], tool: str, command: object) -> bool:
    """Whether the settings approve the call in advance: by the tool's name, or by a plain command's first words."""
    for rule in rules:
        name, _, start = rule.partition(":")
        if not fnmatchcase(tool, name.strip()):
            continue
        if not (words := start.split()):
            return True
        if (plain_words(command) or [])[: len(words)] == words:
            return True
    return False
