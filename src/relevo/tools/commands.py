"""The tools that run programs in the sandbox."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, structs

from relevo.domain.errors import ToolError
from relevo.domain.messages import Observation
from relevo.domain.roles import Role
from relevo.domain.text import ends, line, uncoloured
from relevo.domain.threads import in_thread
from relevo.tools.context import ToolContext
from relevo.tools.openings import Opening
from relevo.tools.tool import Arguments, Need, Tool, tool
from relevo.workspace import Finished, Workspace

Seconds = Annotated[float, Meta(ge=0)]
DEFAULT_SECONDS = 120
MAX_SECONDS = 600
STARTING_SECONDS = 1  # that a background command is waited for, so that a failure to start shows at once
HEAD_BYTES, TAIL_BYTES = 4000, 12_000
_OPERATORS = frozenset(["|", "||", "&", "&&", ";", ">", ">>", "<", "2>&1"])


@tool
async def shell(
    command: str,
    context: ToolContext,
    timeout: Seconds = DEFAULT_SECONDS,
    background: bool = False,
    network: bool = False,
    read: tuple[str, ...] = (),
    write: tuple[str, ...] = (),
    unsandboxed: bool = False,
) -> str:
    """Run a sandboxed command at the workspace root. No stdin; timeout 120 s (max 600). `background` keeps a server running. These need approval: `network`, `read` or `write` (closed paths)"""  # noqa: E501
    opening = await in_thread(Opening.of, context, network=network, read=read, write=write, unsandboxed=unsandboxed)
    words, seconds = _allowed(command, context), STARTING_SECONDS if background else timeout
    finished = await execute(words, context, command, seconds, workspace=opening.workspace, background=background)
    return await report(finished, context)


def shell_for(workspace: Workspace, role: Role | None, on_branch: bool) -> Tool:
    """The model is offered only what could be approved for it."""
    properties, description = dict(shell.spec.parameters["properties"]), shell.spec.description
    if role is None and not (workspace.read_only or on_branch):
        description += ", `unsandboxed` (to commit or push)"
    else:
        del properties["unsandboxed"]
    description += "."
    if role and role.commands is not None:
        description += f" No pipes or globs, and only: {', '.join(role.commands) or 'nothing'}."
    parameters = shell.spec.parameters | {"properties": properties}
    return replace(shell, spec=structs.replace(shell.spec, description=description, parameters=parameters))


@tool
async def run_code(
    code: str,
    context: ToolContext,
    language: Literal["python", "javascript"] = "python",
    timeout: Seconds = DEFAULT_SECONDS,
) -> str:
    """Run a snippet (Python by default) in the sandbox, with the project's environment. Print what you want to see."""
    refuse_masks(code, context)
    workspace = context.require_workspace()
    program = project_python(workspace.checkout or workspace.root) if language == "python" else "node"
    finished = await execute([program, "-"], context, f"{language}: {line(code)}", timeout, stdin=code)
    return await report(finished, context)


def project_python(root: Path) -> str:
    """Relative, so that it also names the right program in a worktree."""
    programs = (f"{folder}/bin/python" for folder in (".venv", "venv"))
    return next((program for program in programs if (root / program).exists()), "python3")


async def why_ask(arguments: Arguments, context: ToolContext) -> Need | None:
    workspace = context.require_workspace()
    asked = {name: arguments[name] for name in ("network", "read", "write", "unsandboxed") if name in arguments}
    has_none = await workspace.confinement() == "unavailable" and not workspace.read_only  # that one refuses to run
    if has_none and not asked.get("unsandboxed"):
        return Need("no sandbox works on this machine, so it would run with all of your access", ("no sandbox",))
    return (await in_thread(Opening.of, context, **asked)).need if asked else None


async def execute(
    command: str | Sequence[str],
    context: ToolContext,
    title: str,
    timeout: float,
    *,
    workspace: Workspace | None = None,
    stdin: str | None = None,
    background: bool = False,
) -> Finished:
    workspace = workspace or context.require_workspace()
    seconds = min(timeout or DEFAULT_SECONDS, MAX_SECONDS)
    finished = await workspace.run(command, timeout=seconds, stdin=stdin, background=background)
    context.observed.append(Observation("ran", title, _ending(finished)))
    context.exit_code = finished.exit_code
    return finished


async def report(finished: Finished, context: ToolContext) -> str:
    """The output, any notes, and last of all how it ended."""
    workspace = context.require_workspace()
    output = workspace.secrets.mask(uncoloured(finished.output))  # first, or the cut could split a secret
    parts = [ends(output, HEAD_BYTES, TAIL_BYTES).rstrip("\n")]
    if len(output.encode()) > HEAD_BYTES + TAIL_BYTES:
        parts.append(f"[More of the output: read_file {await context.artifacts.save('output', output)}]")
    parts += [*(workspace.lasting.take_news() if workspace.lasting else ()), finished.hint]
    if left := finished.background:
        parts.append(
            f"Its processes run on until you finish or wait. Their output: read_file {left.log}. "
            f"To stop them: kill -- -{left.group}"
        )
    return "\n".join(filter(None, [*parts, f"[{_ending(finished)}]"]))


def _ending(finished: Finished) -> str:
    if finished.exit_code is None:
        return "running" if finished.background else "timed out"
    return f"exit {finished.exit_code}"


def _allowed(command: str, context: ToolContext) -> str | list[str]:
    """The command as it may run: through a shell, or as the words of one that the role allows."""
    refuse_masks(command, context)
    if context.role is None or context.role.commands is None:
        return command
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise ToolError(f"The command cannot be split into words: {error}.") from None
    if not any(start and words[: len(start)] == start for start in map(shlex.split, context.role.commands)):
        raise ToolError(f"This role may only run: {', '.join(context.role.commands) or 'nothing'}.")
    if _OPERATORS.intersection(words).intersection(command.split()):  # a quoted one is an argument
        raise ToolError("This role's commands run with no shell: give one program, with no pipe or redirection.")
    return words


def refuse_masks(text: str, context: ToolContext) -> None:
    if context.require_workspace().secrets.has_mask(text):
        raise ToolError("This holds a mask, not the secret itself, so it was not run. Leave the mask out.")
