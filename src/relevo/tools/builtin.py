"""Which of the built-in tools an agent can use."""

from dataclasses import replace

from relevo.domain.errors import ToolError
from relevo.domain.roles import Role
from relevo.settings import Settings
from relevo.tools.commands import run_code, shell_for, why_ask
from relevo.tools.context import ToolContext
from relevo.tools.fetch import fetch
from relevo.tools.files import edit_file, list_files, read_file, search, write_file
from relevo.tools.git import git
from relevo.tools.testing import run_tests
from relevo.tools.tool import Tool, tool
from relevo.workspace import Workspace


@tool(read_only=True)
async def ask_human(question: str, context: ToolContext, options: tuple[str, ...] = ()) -> str:
    """Ask the user what you cannot find out or safely assume, and wait for the answer."""
    if not question.strip():
        raise ToolError("The question is empty.")
    return await context.ask(question, options)


def builtin_tools(
    workspace: Workspace | None, settings: Settings, role: Role | None, *, on_branch: bool = False
) -> dict[str, Tool]:
    """The tools that can work here, in a stable order so that the provider's cache holds."""
    if workspace is None:
        return {ask_human.name: ask_human}
    may_write = not workspace.read_only and (role is None or role.access == "write")
    tools = [read_file, *([write_file, edit_file] if may_write else []), list_files, search]
    if may_write or workspace.read_only:  # only the sandbox can keep a reading role's commands from writing
        read_only = workspace.read_only and not (
            workspace.allow_network or workspace.allow_write or workspace.allow_port
        )
        commands = (shell_for(workspace, role, on_branch), run_tests, run_code)
        tools += [replace(command, read_only=read_only, why_ask=why_ask) for command in commands]
    tools += [git, fetch]
    if settings.sql:
        from relevo.tools.sql import sql_tool

        tools.append(sql_tool(settings.sql, may_write))
    return {each.name: each for each in [*tools, ask_human]}
