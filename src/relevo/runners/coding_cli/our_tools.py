"""A task's tools as an MCP server: `ask_human`, approvals, and the role's MCP and Python tools.

A call that must wait for a person ends the turn. On waking we make that very call again, and tell the program.
"""

import asyncio
import json
import secrets
from collections.abc import Mapping

from aiohttp import web
from msgspec.structs import replace

from relevo.agent.tool_calls import UNKNOWN, failed, run_tool, tool_context
from relevo.domain.errors import LeaseLost, LedgerError, Pending, Stopping, ToolError
from relevo.domain.messages import Observation, Reply, Started, ToolCall, ToolResult, User
from relevo.domain.text import line
from relevo.models.encoding import Json
from relevo.runners.coding_cli.loopback import Halt
from relevo.runners.coding_cli.progress import Progress
from relevo.runners.messages import GO_ON
from relevo.task import approvals
from relevo.task.job import Job
from relevo.tools.context import ToolContext
from relevo.tools.tool import Tool

SERVER = "relevo"
PREFIX = f"mcp__{SERVER}__"
THEIR_OWN = ("write_file", "edit_file", "list_files", "search")  # both programs do these better their own way
WAITING = "This call must wait. Do not repeat it: you will be given its result."
NOT_NOW = "Not run: the task is being paused."
KEEP_ALIVE_SECONDS = 15


class OurTools:
    def __init__(self, job: Job, progress: Progress, halt: Halt) -> None:
        self._job, self._progress, self._halt = job, progress, halt
        own = job.request.own_tools
        self.offered: Mapping[str, Tool] = {
            name: tool for name, tool in job.tools.items() if name not in THEIR_OWN or name in own
        }
        self.were_listed = False
        self._observed: list[Observation] = []
        self._writing = asyncio.Lock()

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method != "POST":
            return web.Response(status=405)
        try:
            message = dict(json.loads(await request.content.read()))
        except (ValueError, TypeError):
            return web.Response(status=400)
        if "id" not in message:  # a notification
            return web.Response(status=202)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        async with asyncio.TaskGroup() as group:
            answering = group.create_task(self._respond(message))
            while not (await asyncio.wait([answering], timeout=KEEP_ALIVE_SECONDS))[0]:
                await response.write(b":\n\n")
        reply = {"jsonrpc": "2.0", "id": message["id"]} | answering.result()
        await response.write_eof(f"event: message\ndata: {json.dumps(reply)}\n\n".encode())
        return response

    async def call(self, name: str, arguments: Json) -> ToolResult:
        call = ToolCall(f"tool_{secrets.token_hex(6)}", name, json.dumps(arguments, ensure_ascii=False))
        if self._halt.cause and not (name == "ask_human" and isinstance(self._halt.cause, Pending)):
            return ToolResult(call.id, NOT_NOW, "error")
        self._progress.unanswered.append(call)
        self._progress.save(self._job)
        try:
            result = await self._run(call)
        except (Pending, Stopping, LeaseLost, LedgerError) as cause:
            self._halt(cause)
            return ToolResult(call.id, WAITING, "error")
        self._observed += result.observed
        return result

    async def catch_up(self) -> None:
        """Finish the calls that an earlier turn left, for the next to hear. Raises Pending while one still waits."""
        journal, progress = self._job.journal, self._progress
        for call in list(progress.unanswered):
            if Started(call.id) in journal.entries:
                progress.tell(GO_ON)
            result = await self._run(call)
            journal.add(Reply(progress.model_in(self._job), calls=(call,)))
            journal.add(result)
            news = f"Your call {call.name}({line(call.arguments, 500)}) has this result:\n\n{result.text}"
            journal.add(User(news, "news"))
            progress.tell(news)
            progress.save(self._job)

    def take_observed(self) -> tuple[Observation, ...]:
        observed, self._observed = tuple(self._observed), []
        return observed

    async def _respond(self, message: Json) -> Json:
        match message:
            case {"method": "initialize", "params": {"protocolVersion": version}}:
                about = {"name": SERVER, "version": "1"}
                return {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about}}
            case {"method": "ping"}:
                return {"result": {}}
            case {"method": "tools/list"}:
                self.were_listed = True
                return {"result": {"tools": [_described(tool) for tool in self.offered.values()]}}
            case {"method": "tools/call", "params": {"name": str(name)} as given} if name in self.offered:
                result = await self.call(name, given.get("arguments") or {})
                content: list[Json] = [{"type": "text", "text": result.text}]
                for image in result.images:
                    data = await self._job.journal.read(image.address)
                    content.append({"type": "image", "data": data, "mimeType": image.media_type})
                return {"result": {"content": content, "isError": result.status != "ok"}}
        return {"error": {"code": -32601, "message": "There is no such method or tool."}}

    async def _run(self, call: ToolCall) -> ToolResult:
        job = self._job
        context = tool_context(job, call.id, seen={})
        try:
            text = await self._invoke(call, context)
            observed, images = tuple(context.observed), tuple(context.images)
            result = ToolResult(call.id, text, observed=observed, images=images, exit_code=context.exit_code)
        except (Pending, Stopping, LeaseLost, LedgerError):
            raise
        except Exception as error:  # noqa: BLE001 - a tool may raise anything, and the model must hear of it
            result = failed(call, error)
        self._progress.unanswered.remove(call)
        return replace(result, text=job.journal.safe(result.text))

    async def _invoke(self, call: ToolCall, context: ToolContext) -> str:
        job = self._job
        if Started(call.id) in job.journal.entries:
            raise ToolError(UNKNOWN)
        if (tool := job.tools.get(call.name)) is None:
            raise ToolError(f"You have no tool {call.name!r}.")
        arguments = tool.parse(call.arguments)
        if approval := await tool.approval(arguments, context):
            await approvals.approve(job, call.id, approval)
        if tool.read_only and not approval:
            await job.journal.flush()  # which also shows that the claim is still ours
            return await run_tool(job, call, tool, arguments, context)
        async with self._writing, job.writing(None, call.id):  # in place, the turn holds the workspace's lock
            return await run_tool(job, call, tool, arguments, context)


def _described(tool: Tool) -> Json:
    return {
        "name": tool.name,
        "description": tool.spec.description,
        "inputSchema": {"type": "object"} | tool.spec.parameters,
        "annotations": {"readOnlyHint": tool.read_only},
    }
