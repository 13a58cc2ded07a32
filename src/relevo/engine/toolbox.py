"""Which tools an agent gets: built-in ones, the user's own and MCP servers', held to its role and the run's flows."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from relevo.domain.errors import UsageError
from relevo.domain.roles import Role
from relevo.domain.runs import Request
from relevo.ledger import Store
from relevo.settings import Settings
from relevo.settings.tool_names import covers
from relevo.task.job import Job
from relevo.task.journal import Journal
from relevo.tools.builtin import builtin_tools
from relevo.tools.tool import Tool
from relevo.workspace import Workspace

if TYPE_CHECKING:
    from relevo.tools.mcp import McpServers

ROOT_TOOLS = ("read_file", "write_file", "edit_file", "list_files", "search", "shell", "fetch", "sql", "recall")
BUILT_IN = (*ROOT_TOOLS, "run_tests", "run_code", "git", "ask_human")


def by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for each in tools if isinstance(tools, Iterable) else [tools]:
        if not isinstance(each, Tool):
            raise UsageError(f"{each!r} is not a tool. Decorate the function with @tool.")
        if each.name == "delegate" or named.setdefault(each.name, each) is not each:
            raise UsageError(f"The tool name {each.name!r} is taken. Give it another with @tool(name=...).")
    return named


class Toolbox:
    def __init__(self, own: Iterable[Tool], env: Mapping[str, str]) -> None:
        self._own = by_name(own)
        self.own_names = tuple(self._own)
        self.names = (*BUILT_IN, *self.own_names)
        self._env = env
        self._servers: dict[tuple[Path | None, bytes], McpServers] = {}

    def adding(self, tools: Mapping[str, Tool]) -> "Toolbox":
        """With one run's tools too, and the same MCP servers."""
        if not tools:
            return self
        wider = Toolbox((self._own | dict(tools)).values(), self._env)
        wider._servers = self._servers
        return wider

    async def grant(
        self,
        store: Store,
        request: Request,
        settings: Settings,
        workspace: Workspace | None,
        role: Role | None,
        journal: Journal,
    ) -> dict[str, Tool]:
        """The root has the usual tools and every server's; a role has those it names. All have the user's own."""
        own = [name for name in self._own if name not in BUILT_IN or name == "fetch"]  # a usual name for one's own
        servers = [f"{name}_*" for name in settings.mcp]
        wanted = [*(role.tools if role else (*ROOT_TOOLS, *servers)), *own, "read_file"]
        flows = request.narrowing.tools
        if flows is not None and role is None:
            wanted.append("git")  # it only reads, and stands in for the shell that a flow may take away
        tools = builtin_tools(workspace, settings, role, on_branch=bool(request.options.branch))
        if settings.memory.store != "off":
            from relevo.memory.tool import recall_tool

            tools["recall"] = recall_tool(store, journal, request, settings, self._env)
        if used := [name for name in settings.mcp if any(_reaches(pattern, name) for pattern in wanted)]:
            named = [pattern for pattern in role.tools if pattern not in self.names] if role else []
            needed = [name for name in used if any(pattern.startswith(f"{name}_") for pattern in named)]
            served, down = await self._mcp(settings, workspace).tools(used, needed)
            tools = served | tools
            for name, fault in down.items():
                journal.event("server-left-out", server=name, reason=fault)
        may_write = not request.options.read_only and (role is None or role.access == "write")

        def allowed(tool: Tool) -> bool:
            if tool.name == "ask_human":
                return not request.options.unattended
            confined = tool.name in BUILT_IN and tool.name not in self._own  # these obey the workspace's own access
            return (
                (tool.read_only or may_write or confined)
                and any(covers(pattern, tool.name) for pattern in wanted)
                and (flows is None or any(covers(pattern, tool.name) for pattern in flows))
            )

        return {name: tool for name, tool in (tools | self._own).items() if allowed(tool)}

    @asynccontextmanager
    async def serving(self, job: Job) -> AsyncIterator[Job]:
        """In a worktree, the job with MCP servers of its own, so that what they write is part of its patch."""
        workspace = job.workspace
        if not (workspace and workspace.checkout and job.settings.mcp and job.tools):
            yield job
            return
        async with self._mcp(job.settings, workspace).working_in(workspace) as moved:
            granted = {name: tool for name, tool in moved.items() if name in job.tools and name not in self.names}
            yield replace(job, tools={**job.tools, **granted})

    async def close(self) -> None:
        for servers in self._servers.values():
            await servers.aclose()

    def _mcp(self, settings: Settings, workspace: Workspace | None) -> "McpServers":
        from relevo.tools.mcp import McpServers

        folder = (workspace.checkout or workspace.root) if workspace else None
        key = folder, msgspec.json.encode(settings.mcp)
        if key not in self._servers:
            self._servers[key] = McpServers(settings.mcp, self._env, folder)
        return self._servers[key]


def _reaches(pattern: str, server: str) -> bool:
    return covers(f"{server}_*", pattern) or covers(pattern, f"{server}_*")
