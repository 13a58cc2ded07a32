"""Running the tool calls of a reply: readers together, writers in order, and no effect twice."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from itertools import groupby

from msgspec.structs import replace

from relevo.agent.folder_rules import FolderRules
from relevo.agent.history import History
from relevo.agent.remarks import Remarks
from relevo.domain.errors import HandingOver, LeaseLost, LedgerError, Pending, Stopping, ToolError
from relevo.domain.messages import Reply, Started, ToolCall, ToolResult
from relevo.domain.reading import Seen
from relevo.domain.text import clean, ends, line
from relevo.task import approvals, transcript
from relevo.task.job import Job
from relevo.task.library import Library
from relevo.tools.context import ToolContext
from relevo.tools.tool import Arguments, Tool

UNKNOWN = "Outcome unknown: this call was interrupted, and may or may not have taken effect. Look before you repeat it."
CUT_OFF = "Not run: your reply was cut off at the output limit. Make fewer or smaller calls."
MOST_BYTES = 48_000
MOST_AT_ONCE = 16


class ToolCalls:
    def __init__(self, job: Job, history: History, tools: Mapping[str, Tool]) -> None:
        self._job, self._history, self._tools, self._journal = job, history, tools, job.journal
        self._folder_rules, self._remarks = FolderRules(job, history), Remarks(job, history)

    async def run_open(self) -> None:
        """Give each call of the last reply its result, or raise Pending if some must wait."""
        calls = transcript.open_calls(self._history.entries)
        waiting: dict[ToolCall, Pending] = {}
        for reads, group in groupby(calls, self._only_reads):
            if any(call.name != "ask_human" for call in waiting):
                break  # what follows may rest on the work of subagents, or on a call that awaits approval
            self._journal.heed_stop()
            if reads:
                waiting |= await self._read_together(list(group))
            else:
                for call in group:
                    await self._run(call)
        if waiting:
            raise max(waiting.values(), key=lambda pending: isinstance(pending, HandingOver))
        await self._folder_rules.tell()

    def close(self, call: ToolCall, text: str) -> None:
        """Answer a call that will not be run, or not to its end."""
        self._history.add(ToolResult(call.id, UNKNOWN if self._was_started(call) else text, "error"))

    def _only_reads(self, call: ToolCall) -> bool:
        return call.name not in self._tools or self._tools[call.name].read_only

    async def _read_together(self, calls: list[ToolCall]) -> dict[ToolCall, Pending]:
        waiting, slots = {}, asyncio.Semaphore(MOST_AT_ONCE) if len(calls) > MOST_AT_ONCE else nullcontext()
        left = len(calls)

        async def read(call: ToolCall) -> None:
            nonlocal left
            try:
                async with slots:
                    await self._run(call)
            except Pending as pending:
                waiting[call] = pending
            left -= 1
            if left:  # the last result is committed with the next reservation
                await self._journal.flush()

        if len(calls) == 1:
            await read(calls[0])
            return waiting
        try:
            async with asyncio.TaskGroup() as group:
                for call in calls:
                    group.create_task(read(call))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return waiting

    async def _run(self, call: ToolCall) -> None:
        if self._was_started(call):
            self._journal.event("tool-result", tool=call.name, status="unknown")
            return self.close(call, UNKNOWN)
        try:
            tool, arguments = self._parse(call)
        except ToolError as error:
            self._journal.event("tool-result", tool=line(call.name, 64), status="invalid", reason=line(str(error)))
            return self._history.add(ToolResult(call.id, str(error), "invalid"))
        context, started = tool_context(self._job, call.id, self._history.seen), time.monotonic()
        try:
            result = ToolResult(call.id, await self._invoke(call, tool, arguments, context))
        except (Pending, Stopping, LeaseLost, LedgerError):
            raise
        except Exception as error:  # noqa: BLE001 - a tool may raise anything, and the model must hear of it
            result = failed(call, error)
        self._journal.event("tool-result", tool=tool.name, status=result.status, ms=_since(started))
        result = replace(result, observed=tuple(context.observed), shown=context.shown, images=tuple(context.images))
        return self._history.add(self._remarks.added_to(result))

    async def _invoke(self, call: ToolCall, tool: Tool, arguments: Arguments, context: ToolContext) -> str:
        job, journal = self._job, self._journal
        if approval := await tool.approval(arguments, context):
            await approvals.approve(job, call.id, approval)
        journal.event("tool", tool=tool.name, subject=_subject(arguments))
        if tool.read_only and not approval:
            await journal.flush()
            return await run_tool(job, call, tool, arguments, context)
        async with job.writing(None if tool.read_only else tool.lock(arguments, context), call.id):
            text = await run_tool(job, call, tool, arguments, context)
        if undone := job.take_undone():
            raise ToolError(f"{undone}\n\n{text}")
        return text

    def _parse(self, call: ToolCall) -> tuple[Tool, Arguments]:
        reply = next(each for each in transcript.newest_first(self._history.entries) if isinstance(each, Reply))
        if reply.stop in ("cut", "refused"):
            raise ToolError(CUT_OFF)
        if (tool := self._tools.get(call.name)) is None:
            raise ToolError(f"You have no tool {line(call.name, 64)!r}. Yours are: {', '.join(self._tools) or 'none'}.")
        return tool, tool.parse(call.arguments)

    def _was_started(self, call: ToolCall) -> bool:
        for entry in reversed(self._history.entries):
            if isinstance(entry, Reply) or entry == Started(call.id):
                return isinstance(entry, Started)
        return False


async def run_tool(job: Job, call: ToolCall, tool: Tool, arguments: Arguments, context: ToolContext) -> str:
    with job.watcher.span("tool", tool.name, job.claim) as seen:
        seen["call"] = call
        text = await tool.run(arguments, context)
    if len(text) <= MOST_BYTES or tool.name == "delegate":
        return text
    text = job.journal.safe(text)
    address = await job.journal.save("output", text)
    return f"{ends(text, MOST_BYTES // 2, MOST_BYTES // 4)}\n[Read the whole output with read_file: {address}]"


def failed(call: ToolCall, error: Exception) -> ToolResult:
    text = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
    return ToolResult(call.id, ends(clean(text), 4000, 4000), "error")


def tool_context(job: Job, call_id: str, seen: dict[str, Seen]) -> ToolContext:
    return ToolContext(
        run_id=job.claim.run,
        task=job.claim.task,
        call_id=call_id,
        workspace=job.workspace,
        role=job.role,
        settings=job.settings,
        artifacts=Library(job),
        seen=seen,
        fence=job.fence,
        deps=deepcopy(job.request.deps),
        ask=partial(approvals.ask, job, call_id),
    )


def _subject(arguments: Arguments) -> str:
    """What a call is about, for people who watch: its first text argument."""
    return line(next((value for value in arguments.values() if isinstance(value, str)), ""), 120)


def _since(started: float) -> int:
    return round((time.monotonic() - started) * 1000)
