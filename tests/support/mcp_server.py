"""A real MCP server: on stdio, or on HTTP at the port given."""

import asyncio
import os
import sys

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("shop", log_level="ERROR")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="about.me")
def about(ctx: Context) -> dict:
    headers = getattr(ctx.request_context.request, "headers", {})
    return {"pid": os.getpid(), "env": dict(os.environ), "authorization": headers.get("authorization")}


@server.tool(name="long" * 20)
def fail() -> str:
    raise ToolError("out of stock")


@server.tool()
async def hang() -> None:
    await asyncio.sleep(60)


@server.tool()
def die() -> None:
    os._exit(1)


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
