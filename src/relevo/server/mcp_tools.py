"""The tools of `relevo mcp`. None of them answers a question or an approval: those are for a person."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Annotated, Any

import msgspec
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from relevo.api import Run
from relevo.api.allowance import Allowance
from relevo.api.background import begun_with, start_in_background
from relevo.api.scope import Scope
from relevo.domain.errors import RelevoError
from relevo.domain.lifecycle import RUN_ENDED
from relevo.domain.plan import ROOT
from relevo.domain.text import line

MOST_WAIT_SECONDS = 50  # clients give a call a minute
MOST_CHARACTERS = 40_000
MOST_LISTED = 30
ABOUT = (
    "Relevo works on a long job in this workspace with its own agents, under one hard limit for all runs."
    " A run goes on after you have gone. Start one, then look in on it with status."
)

RunId = Annotated[str, Field(description="The run's id, or `last`.")]
Offset = Annotated[int, Field(ge=0, description="The character to go on from, where a text was cut.")]


def server_for(scope: Scope, flags: Mapping[str, Any]) -> MCPServer:
    server, tools = MCPServer("relevo", instructions=ABOUT, log_level="ERROR"), _Tools(scope, flags)
    for tool in tools.start, tools.tell, tools.cancel:
        server.add_tool(tool, structured_output=False)
    for reader in tools.status, tools.diff:
        server.add_tool(reader, annotations=ToolAnnotations(read_only_hint=True), structured_output=False)
    return server


class _Tools:
    def __init__(self, scope: Scope, flags: Mapping[str, Any]) -> None:
        self._scope, self._flags = scope, flags
        self._allowance, self._starting = Allowance(), asyncio.Lock()

    async def start(
        self,
        text: Annotated[str, Field(description="The whole job. Its agents see nothing of your conversation.")],
        max_cost: Annotated[
            float | None, Field(description="In USD. Without it, all that the server has left.")
        ] = None,
        read_only: Annotated[bool | None, Field(description="Change no file. A follow-up keeps it.")] = None,
        branch: Annotated[str | None, Field(description="Commit to this branch, `relevo/…`, not the files.")] = None,
        check: Annotated[str | None, Field(description="A command that the result must pass.")] = None,
        session: Annotated[str | None, Field(description="An earlier run's `session_id`, to follow it up.")] = None,
        key: Annotated[str | None, Field(description="The same key gives the same run.")] = None,
    ) -> str:
        """Hand Relevo a job, and get its run's id. The run goes on by itself."""
        asked = {"max_cost": max_cost, "read_only": read_only, "branch": branch, "check": [check] if check else None}
        relevo = self._scope.relevo
        with _told():
            given = await self._scope.to_start(asked, workspace=None, session=session, key=key)
            workspace, session = given.pop("workspace"), given.pop("session")
            async with self._starting:
                if key and (run := await begun_with(relevo, key, text, workspace)):
                    return await _standing(run)
                options = {**self._flags, **await self._allowance.lowered(await relevo.limits(), given)}
                run = await start_in_background(
                    relevo, text, workspace=workspace, session=session, key=key, options=options
                )
                self._allowance.add(run)
            return await _standing(run)

    async def status(
        self,
        run: RunId = "last",
        wait: Annotated[
            float, Field(ge=0, description=f"Seconds to wait for it to stop, up to {MOST_WAIT_SECONDS}.")
        ] = 0,
        offset: Offset = 0,
    ) -> str:
        """How a run stands: its status, cost, tasks and, once it has one, its answer."""
        with _told():
            found = await self._scope.run(run)
            with suppress(TimeoutError):
                await asyncio.wait_for(found.result(), min(wait, MOST_WAIT_SECONDS))
            return await _standing(found, offset)

    async def diff(self, run: RunId = "last", task: str | None = None, offset: Offset = 0) -> str:
        """What a run, or one of its tasks, has changed, as a patch."""
        with _told():
            patch = await self._scope.diff(await self._scope.run(run), task)
        return _page(patch.decode(errors="backslashreplace"), offset) or "No file has been changed."

    async def tell(self, run: RunId, text: str, task: str = ROOT) -> str:
        """Add a message before an agent's next call. It answers no question and approves nothing."""
        with _told():
            found = await self._scope.run(run)
            await self._scope.to_go_on(found)  # steering a run uses its permissions
            await found.tell(text, task)
            return await _standing(found)

    async def cancel(self, run: RunId, task: str | None = None) -> str:
        """Cancel a run, or one of its tasks. What it has already changed stays."""
        with _told():
            found = await self._scope.run(run)
            await found.cancel(task or None)
            return await _standing(found)


@contextmanager
def _told() -> Iterator[None]:
    try:
        yield
    except RelevoError as error:
        raise ToolError(str(error)) from None


async def _standing(run: Run, offset: int = 0) -> str:
    """The result, cut to what a model's context can spare. A question's id is left out, as it is not the caller's."""
    result = await run.show()
    open_first = sorted(result.tasks, key=lambda task: task.status == "succeeded")
    told = {
        "run_id": result.run_id,
        "session_id": result.session_id,
        "status": result.status,
        "notice": result.notice,
        "error": result.error,
        "cost_usd": result.usage.cost_usd,
        "total_tokens": result.usage.total_tokens,
        "limits": result.limits,
        "task_count": len(result.tasks),
        "tasks": {task.name: task.status for task in open_first[:MOST_LISTED]},
        "gaps": {gap.task: line(gap.reason, 500) for gap in result.gaps[:MOST_LISTED]},
        "failed_checks": [check.name for check in result.checks if not check.passed][:MOST_LISTED],
        "held_back": (await run.held_back())[:MOST_LISTED] if result.status in RUN_ENDED else None,
        "questions": [line(question.text, 500) for question in result.questions[:MOST_LISTED]],
        "next": result.questions and f"Only the user may answer. Ask them to run: relevo show {run.id}",
        "answer": _page(result.answer, offset),
    }
    return msgspec.json.encode({key: value for key, value in told.items() if value or value == 0}).decode()


def _page(text: str, offset: int) -> str:
    end = offset + MOST_CHARACTERS
    return text[offset:end] + (f"\n[Cut here. For the rest, use offset {end}.]" if len(text) > end else "")
