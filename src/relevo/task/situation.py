"""Where an agent works, and on what terms.

What sibling tasks and follow-ups have in common goes in the system prompt. The rest goes in the first message, so
that it never costs the provider's cache.
"""

import os

from relevo.domain.budget import UNLIMITED
from relevo.domain.options import DEFAULT_TOKENS
from relevo.domain.text import line
from relevo.domain.threads import in_thread
from relevo.task.job import Job
from relevo.tools.testing import suite_command
from relevo.workspace import Workspace
from relevo.workspace.git.state import state_of
from relevo.workspace.paths import repository

MOST_CHANGES = 15


def surroundings(job: Job) -> str:
    """For the system prompt. It names no worktree, since each task has another."""
    if (workspace := job.workspace) is None:
        return ""
    if workspace.read_only:
        place = "The workspace is read-only."
    elif workspace.checkout:
        place = "You work in a private copy of the workspace. Relevo merges your changes, so do not commit."
    else:
        place = "You work in the user's own files."
    facts, system = [place], os.uname()
    if not os.access(repository(workspace.root) / ".git", os.F_OK):
        facts.append("It is not a git repository.")
    facts.append(f"The platform is {system.sysname.replace('Darwin', 'macOS')} {system.machine}.")
    if "shell" in job.tools:
        writable = "$TMPDIR" if workspace.read_only else "the workspace (not .git) and $TMPDIR"
        facts.append(f"Unless approved, commands have no network, see little of ~, and write only in {writable}.")
    return " ".join(facts)


async def terms(job: Job) -> str:
    """For the first message."""
    if (workspace := job.workspace) is None or not (job.role or job.is_root):
        return ""
    lines = [await _git(job, workspace) if job.is_root else "", await _checks(job, workspace), grants(job)]
    return "\n".join(filter(None, [*lines, await _budget(job)]))


async def _budget(job: Job) -> str:
    """A root chooses whether to delegate before any tool result can tell it of a limit that the user chose."""
    has_tokens = job.request.options.max_tokens not in (None, DEFAULT_TOKENS)
    if not (job.is_root and job.allows("delegate") and (has_tokens or job.request.cost_given)):
        return ""
    left = (await job.journal.room()).within(UNLIMITED).finite
    sums = [f"${round(left.cost, 4):g}"] if job.request.cost_given and left.cost else []
    sums += [f"{left.tokens:,.0f} tokens"] if left.tokens else []
    again = "Each call counts its whole conversation again."
    return f"You and your subagents may spend {' and '.join(sums)} in all. {again}" if sums else ""


async def _git(job: Job, workspace: Workspace) -> str:
    if branch := job.request.options.branch:
        return f"Checked work is committed to the branch {branch}. The user's files stay as they are."
    if (state := await in_thread(state_of, workspace.root, workspace.env)) is None:
        return ""
    where = f"Git: on the branch {state.branch}" if state.branch else "This is a git repository"
    if not state.changes:
        return f"{where}." if state.changes is None else f"{where}, with nothing uncommitted."
    named = [line(change, 120) for change in state.changes[:MOST_CHANGES]]
    more = f", and {len(state.changes) - len(named):,} more" if len(state.changes) > len(named) else ""
    return f"{where}. Uncommitted before this request: {', '.join(named)}{more}"


async def _checks(job: Job, workspace: Workspace) -> str:
    commands = list(job.request.options.check)
    if job.is_root:
        commands += [gate.command for gate in job.request.narrowing.gates if gate.command]
        if commands:
            return "\n".join(f"The run is complete only if this then exits 0: {command}" for command in commands)
    if workspace.read_only or job.spec.check == " && ".join(commands):
        return ""
    if workspace.checkout and not commands:
        commands = list(filter(None, [await in_thread(suite_command, workspace.checkout, job.settings)]))
    return "\n".join(f"Your changes must not break the run's check: {command}" for command in commands)


def grants(job: Job) -> str:
    """What this run's commands may do beyond the usual. A follow-up or a `resume` can change it."""
    if (workspace := job.workspace) is None or "shell" not in job.tools:
        return ""
    if workspace.no_sandbox and not workspace.read_only:
        return "In this run, commands have no sandbox."
    allowed = ["use the network"] if workspace.allow_network else []
    allowed += [] if workspace.read_only else [f"write in {path}" for path in workspace.allow_write]
    allowed += [f"read {path}" for path in workspace.allow_read]
    allowed += [f"connect to localhost:{port}" for port in workspace.allow_port]
    return f"In this run, commands need no approval to {', '.join(allowed)}." if allowed else ""
