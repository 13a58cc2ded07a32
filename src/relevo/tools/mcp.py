"""The tools of MCP servers. The SDK is slow to import, so this module is loaded only when a server is configured."""

import asyncio
import hashlib
import json
import logging
import os
import re
import tempfile
import time
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, TextIO

import httpx2

from relevo.domain.errors import RelevoError, ToolError, UsageError, needs_extra
from relevo.domain.messages import ToolSpec
from relevo.domain.schemas import report_fault, schema_fault
from relevo.domain.secrets import Secrets
from relevo.domain.text import clean, line
from relevo.settings import McpServer
from relevo.tools.context import ToolContext
from relevo.tools.mcp_launch import Launch, in_worktree
from relevo.tools.tool import NAME_LENGTH, Arguments, Tool, always
from relevo.workspace import Workspace

try:
    from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
    from mcp.client.stdio import DEFAULT_INHERITED_ENV_VARS
    from mcp.client.streamable_http import streamable_http_client
except ImportError:
    raise needs_extra("An MCP server", "mcp") from None

START_SECONDS = 60
CALL_SECONDS = 120
PROBE_SECONDS = 10
DOWN_SECONDS = 300  # before a server that did not start is tried again, since each try may hold a task up
_PATH = re.compile(r"(?P<lead>(?:--[\w-]+=)?(?:\w+:/*(?=/))?)(?P<path>/.*)")  # also as --root=/a or file:///a

logging.getLogger("mcp").addHandler(logging.NullHandler())  # or its tracebacks would land in the user's terminal


class McpServers:
    def __init__(self, servers: Mapping[str, McpServer], env: Mapping[str, str], cwd: Path | None) -> None:
        self._servers = [_Server(name, settings, env, cwd) for name, settings in sorted(servers.items())]
        self._origins: dict[str, tuple[_Server, types.Tool]] = {}

    async def tools(
        self, wanted: Collection[str], needed: Collection[str] = ()
    ) -> tuple[dict[str, Tool], dict[str, str]]:
        """The tools of the wanted servers, in a stable order, and why each one that is down is. A needed one raises."""
        servers = [server for server in self._servers if server.name in wanted]
        faults = await asyncio.gather(*(server.start(now=server.name in needed) for server in servers))
        down = {server.name: fault for server, fault in zip(servers, faults, strict=True) if fault}
        if missing := [fault for name, fault in down.items() if name in needed]:
            raise RelevoError(" ".join(missing))
        tools: dict[str, Tool] = {}
        for server in servers:
            for offered in sorted(server.offered, key=lambda each: each.name):
                name = _name(f"{server.name}_{offered.name}", tools)
                tools[name], self._origins[name] = _tool(name, offered, server), (server, offered)
        return tools, down

    @asynccontextmanager
    async def working_in(self, worktree: Workspace) -> AsyncIterator[dict[str, Tool]]:
        """The tools of the stdio servers, served from a worktree. Each starts there when it is first called."""
        own = {server: server.twin_in(worktree) for server in self._servers if not server.settings.url}
        try:
            origins = self._origins.items()
            yield {name: _tool(name, offered, own[server]) for name, (server, offered) in origins if server in own}
        finally:
            await asyncio.gather(*(server.close() for server in own.values()))

    async def aclose(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers))


class _Server:
    """The SDK must leave a connection in the task that entered it, so each connection has a task of its own."""

    def __init__(self, name: str, settings: McpServer, env: Mapping[str, str], cwd: Path | None) -> None:
        self.name, self.settings, self._env, self._cwd = name, settings, env, cwd
        self.offered: list[types.Tool] = []
        self._client: Client | None = None
        self._holder: asyncio.Task[str] | None = None
        self._lock = asyncio.Lock()
        self._calls = 0
        self._starting = asyncio.Lock()
        self._fault: str | None = None
        self._next_start: float | None = 0  # None once it has started
        self._worktree: Workspace | None = None

    def twin_in(self, worktree: Workspace) -> "_Server":
        twin = _Server(self.name, self.settings, self._env, self._cwd)
        twin._worktree = worktree
        return twin

    async def start(self, *, now: bool) -> str | None:
        """Learn its tools, once. Returns why not, if it is down."""
        async with self._starting:
            if self._next_start is not None and (now or self._next_start <= time.monotonic()):
                try:
                    await self.connect()
                    self._fault = self._next_start = None
                except RelevoError as error:
                    self._fault, self._next_start = str(error), time.monotonic() + DOWN_SECONDS
            return self._fault

    async def connect(self) -> Client:
        async with self._lock:
            if self._client and (self._calls or await _answers(self._client)):
                return self._client
            await self.close()
            ready = asyncio.get_running_loop().create_future()
            holder = self._holder = asyncio.create_task(self._hold(ready))
            await asyncio.wait([ready, holder], timeout=START_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if self._client:
                return self._client
            cause = holder.result() if holder.done() and not holder.cancelled() else f"no answer in {START_SECONDS} s"
            await self.close()
            raise RelevoError(
                f"The MCP server {self.name} did not start: {cause}. Check [mcp.{self.name}] in the settings."
            )

    async def call(self, name: str, arguments: Arguments) -> str:
        try:
            client = await self.connect()
        except RelevoError as error:
            raise ToolError(str(error)) from None
        self._calls += 1
        try:
            result = await asyncio.wait_for(client.call_tool(name, self._mapped(arguments)), CALL_SECONDS)
        except (TimeoutError, MCPError, ValueError) as error:
            cause = line(str(error), 1000) or f"no answer in {CALL_SECONDS} s"
            advice = "If the call changes anything, its outcome is unknown: look before you repeat it."
            raise ToolError(f"The MCP server {self.name} failed: {cause}. {advice}") from None
        finally:
            self._calls -= 1
        text = "\n".join(map(_text, result.content)) or json.dumps(result.structured_content or "Done.")
        if result.is_error:
            raise ToolError(text)
        return text

    async def close(self) -> None:
        if holder := self._holder:
            if not holder.cancelling():  # a second cancellation would cut its clean-up short
                holder.cancel()
            await asyncio.wait([holder])

    async def _hold(self, ready: asyncio.Future[None]) -> str:
        """Keep the connection open until cancelled, or say why it ended."""
        with tempfile.TemporaryFile("a+", errors="replace") as log:
            try:
                async with AsyncExitStack() as stack:
                    transport = await self._transport(stack, log)
                    client = await stack.enter_async_context(Client(transport, cache=None, validate_tool_results=False))
                    self.offered, self._client = await _listed(client), client
                    ready.set_result(None)
                    await asyncio.Event().wait()
            except Exception as error:  # noqa: BLE001 (the SDK passes on whatever its transports raise, in groups)
                log.seek(0)
                last_words = log.read(1_000_000).strip().rpartition("\n")[2]
                return line(Secrets(self._env).mask(_cause(error) + (f" ({last_words})" if last_words else "")), 500)
            finally:
                self._client = None
        return "it closed the connection"

    async def _transport(self, stack: AsyncExitStack, log: TextIO) -> Any:
        if self.settings.url:
            http = httpx2.AsyncClient(
                headers=self._expanded(self.settings.headers), timeout=httpx2.Timeout(30, read=None)
            )
            await stack.enter_async_context(http)
            return streamable_http_client(self.settings.url, http_client=http, keep_open_on_network_error=True)
        command, args, env, _ = self._launch()
        cwd = self._worktree.root if self._worktree else self._cwd
        return stdio_client(StdioServerParameters(command=command, args=args, env=env, cwd=cwd), log)

    async def why_ask(self, arguments: Arguments, context: ToolContext) -> str | None:
        if self._worktree and self._launch().may_run_agents_code:
            return f"the MCP server {self.name} is in no sandbox, and here it could run code that the agent wrote"
        return await always(arguments, context) if self.settings.approve else None

    def _launch(self) -> Launch:
        env = {name: self._env[name] for name in DEFAULT_INHERITED_ENV_VARS if name in self._env}
        args = list(map(self._expand, self.settings.args))
        given = Launch(self.settings.command or "", args, env | self._expanded(self.settings.env))
        return in_worktree(given, self._cwd, self._mapped) if self._worktree and self._cwd else given

    def _mapped(self, value: Any) -> Any:
        """The value, with each path into the checkout made to lead into the worktree."""
        if isinstance(value, dict):
            return {key: self._mapped(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self._mapped, value))
        if self._worktree and isinstance(value, str) and (found := _PATH.fullmatch(value)):
            path = Path(os.path.normpath(found["path"]))
            return value if (own := self._worktree.own_path(path)) == path else f"{found['lead']}{own}"
        return value

    def _expanded(self, values: Mapping[str, str]) -> dict[str, str]:
        return {name: self._expand(value) for name, value in values.items()}

    def _expand(self, text: str) -> str:
        try:
            return re.sub(r"\$\{(\w+)}", lambda found: self._env[found[1]], text)
        except KeyError as missing:
            raise UsageError(f"the variable {missing.args[0]} is not set") from None


async def _answers(client: Client) -> bool:
    """Asked before a call, because a call that meets a dead server cannot safely be sent again."""
    try:
        await asyncio.wait_for(client.list_tools(), PROBE_SECONDS)
    except (TimeoutError, MCPError):
        return False
    return True


async def _listed(client: Client) -> list[types.Tool]:
    pages = [await client.list_tools()]
    while pages[-1].next_cursor:
        pages.append(await client.list_tools(cursor=pages[-1].next_cursor))
    return [offered for page in pages for offered in page.tools]


def _tool(name: str, offered: types.Tool, server: _Server) -> Tool:
    schema = {"type": "object", "properties": {}} | offered.input_schema
    schema.pop("$schema", None)

    async def call(**arguments: Any) -> str:
        return await server.call(offered.name, arguments)

    def convert(arguments: Arguments) -> Arguments:
        # A schema in an older dialect is left for the server to apply.
        if schema_fault(schema) is None and (fault := report_fault(json.dumps(arguments), schema)):
            raise ToolError(f"Bad arguments: {fault}.")
        return arguments

    spec = ToolSpec(name, clean(offered.description or ""), schema)
    read_only = bool(offered.annotations and offered.annotations.read_only_hint)
    return Tool(spec, call, convert, read_only, why_ask=server.why_ask)


def _name(wanted: str, taken: Mapping[str, Tool]) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", wanted)
    if len(name) <= NAME_LENGTH and name not in taken:
        return name
    return f"{name[: NAME_LENGTH - 9]}_{hashlib.sha256(wanted.encode()).hexdigest()[:8]}"


def _text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    if isinstance(block, types.ResourceLink):
        return f"[{block.name}: {block.uri}]"
    return f"[{block.type} left out: only text can be shown]"


def _cause(error: BaseException) -> str:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else str(error) or type(error).__name__
