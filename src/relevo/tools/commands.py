"""The tools that run programs in the sandbox."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from relevo.domain.errors import ToolError
from relevo.domain.messages import Observation
from relevo.domain.text import ends, line
from relevo.domain.threads import in_thread
from relevo.tools.context import ToolContext
from relevo.tools.tool import Arguments, tool
from relevo.workspace import Finished, files

Seconds = Annotated[float, Meta(ge=0)]
DEFAULT_SECONDS = 120
MAX_SECONDS = 600
HEAD_BYTES, TAIL_BYTES = 4000, 12_000
_OPERATORS = frozenset(["|", "||", "&", "&&", ";", ">", ">>", "<", "2>&1"])


@tool
async def shell(command: str, context: ToolContext, timeout: Seconds = DEFAULT_SECONDS, network: bool = False) -> str:
    """Run a sandboxed command at the workspace root. No stdin; timeout 120 s (max 600); network needs approval."""
    finished = await execute(_allowed(command, context), context, command, timeout, network=network)
    return await report(finished, context)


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


async def why_ask(arguments: Arguments, context: ToolContext) -> str | None:
    workspace = context.require_workspace()
    if await workspace.confinement() == "unavailable" and not workspace.read_only:  # a read-only one refuses to run
        return "no sandbox works on this machine, so it would run with all of your access"
    if arguments.get("network") and not workspace.allow_network:
        folders = await in_thread(workspace.package_folders)
        names = ", ".join(files.relative(workspace.root, folder) for folder in folders)
        return "it would use the network" + (f", and could change {names}" if names else "")
    return None


async def execute(
    command: str | Sequence[str],
    context: ToolContext,
    title: str,
    timeout: float,
    *,
    network: bool = False,
    stdin: str | None = None,
) -> Finished:
    workspace = context.require_workspace()
    if network and not workspace.allow_network and (folders := await in_thread(workspace.package_folders)):
        workspace = replace(workspace, allow_write=(*workspace.allow_write, *folders))  # as the user has approved
    finished = await workspace.run(
        command, timeout=min(timeout or DEFAULT_SECONDS, MAX_SECONDS), network=network, stdin=stdin
    )
    context.observed.append(Observation("ran", title, _ending(finished)))
    return finished


async def report(finished: Finished, context: ToolContext) -> str:
    output = context.require_workspace().secrets.mask(finished.output)  # first, or the cut could split a secret
    parts = [ends(output, HEAD_BYTES, TAIL_BYTES).rstrip("\n"), f"[{_ending(finished)}]", finished.hint]
    if len(output.encode()) > HEAD_BYTES + TAIL_BYTES:
        parts.append(f"[More of the output: read_file {await context.artifacts.save('output', output)}]")
    return "\n".join(filter(None, parts))


def _ending(finished: Finished) -> str:
    return "timed out" if finished.exit_code is None else f"exit {finished.exit_code}"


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
