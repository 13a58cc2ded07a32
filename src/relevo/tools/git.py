"""The `git` tool: the repository's state and history, with no way to write, leave the workspace or start a program."""

import re
from typing import Literal

from relevo.domain.errors import ToolError
from relevo.domain.text import line
from relevo.tools.commands import DEFAULT_SECONDS, execute, report
from relevo.tools.context import ToolContext
from relevo.tools.tool import tool
from relevo.workspace import Workspace
from relevo.workspace.git.program import GIT

_GIT = (
    *("env", "EMPTY=", "GIT_ALLOW_PROTOCOL=", "GIT_OPTIONAL_LOCKS=0", *GIT, "--no-pager"),
    *("-c", "diff.autoRefreshIndex=false", "-c", "color.ui=never"),
    *("-c", "log.showSignature=false", "-c", "format.pretty=medium"),
)
_DIFF = ("--no-ext-diff", "--no-textconv", "--ignore-submodules=dirty", "--submodule=short", "--relative")
_FIXED = {
    "status": ("--short", "--branch", "--ignore-submodules=dirty"),
    "diff": _DIFF,
    "log": (*_DIFF, "--max-count=30"),
    "show": _DIFF,
    "blame": ("--no-textconv",),
}
_OPTION = (
    r"--(cached|staged|stat|numstat|name-only|name-status|oneline|graph|all|follow|reverse|no-merges|first-parent|patch)"
    r"|--(author|grep|since|until|max-count|skip)=.+|-[pw]|-[nU]?\d+|-[SG].+|-L\d+,\+?\d+"
)
_REVISION = r"\w[\w./~^@{}+-]*"


@tool(read_only=True)
async def git(
    command: Literal["status", "diff", "log", "show", "blame"],
    context: ToolContext,
    revision: str = "",
    path: str = "",
    options: tuple[str, ...] = (),
) -> str:
    """Read the repository. `revision`: a commit or range, or COMMIT:FILE for show. log gives 30 commits.
    `options`: such as --stat, --cached, --oneline, -n5, -p, -Stext, -L10,20."""
    workspace = context.require_workspace()
    if refused := [option for option in options if not re.fullmatch(_OPTION, option)]:
        raise ToolError(f"{line(refused[0])} is not an option that this tool allows. Join a value to its option: -n5.")
    commit, colon, file = revision.partition(":")
    if revision and not re.fullmatch(_REVISION, commit):
        raise ToolError(f"{line(revision)} is not a revision. Give a commit, a branch or a range.")
    name = str(workspace.locate(file if colon else path).relative_to(workspace.root))
    subject = [f"{commit}:./{name}", "--"] if colon else [*filter(None, [commit]), "--", f"./{name}"]
    if (found := await workspace.run([*_GIT, "rev-parse"], timeout=DEFAULT_SECONDS)).exit_code != 0:
        raise ToolError(line(found.output))  # outside a repository, diff would compare any two files
    if command == "diff":  # by name alone, a file that was only touched would count as changed
        options = tuple("--numstat" if option.startswith("--name-") else option for option in options)
    words = [*_GIT, *await _filters_off(workspace), command, *_FIXED[command], *options, *subject]
    title = " ".join(filter(None, ["git", command, *options, revision, path]))
    return await report(await execute(words, context, title, DEFAULT_SECONDS), context)


async def _filters_off(workspace: Workspace) -> list[str]:
    """Comparing a file with the index runs its clean filter, and git has no one switch for that."""
    command = [*_GIT, "config", "--show-scope", "--name-only", "--get-regexp", r"^filter\."]
    listed = await workspace.run(command, timeout=DEFAULT_SECONDS)
    return [f"--config-env={key}=EMPTY" for key in re.findall(r"(?m)^(?:local|worktree)\t(.*)$", listed.output)]
