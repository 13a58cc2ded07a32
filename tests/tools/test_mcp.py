import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import pytest
from support.redis import free_port
from support.tools import SECRET

from relevo.domain.errors import RelevoError, ToolError
from relevo.settings import McpServer
from relevo.tools import mcp
from relevo.tools.mcp import McpServers

ARGS = ("-P", str(Path(__file__).parents[1] / "support/mcp_server.py"))
ENV = {"PATH": os.defpath, "SHOP_TOKEN": SECRET, "OPENAI_API_KEY": "dummy"}


def connected(agent, **settings):
    return aclosing(McpServers({"shop": McpServer(**settings)}, ENV, agent.root))


@asynccontextmanager
async def http_server(port):
    with subprocess.Popen([sys.executable, *ARGS, str(port)], env={}) as process:
        try:
            while process.poll() is None:
                try:
                    (await asyncio.open_connection("127.0.0.1", port))[1].close()
                    break
                except ConnectionRefusedError:
                    await asyncio.sleep(0.05)
            yield
        finally:
            process.kill()


async def test_a_stdio_servers_tools_are_named_checked_and_called(agent, monkeypatch):
    async with connected(agent, command=sys.executable, args=ARGS, env={"KEY": "key ${SHOP_TOKEN}"}) as servers:
        (agent.tools, _), (again, _) = await asyncio.gather(servers.tools(["shop"]), servers.tools(["shop"]))
        assert list(agent.tools) == list(again) and all(re.fullmatch(r"shop_\w{1,59}", name) for name in again)
        assert [name for name, tool in again.items() if tool.read_only] == ["shop_add"]
        assert await again["shop_add"].approval({}, agent.context) is None
        assert await asyncio.gather(*(agent("shop_add", a=a, b=1) for a in range(3))) == ["1", "2", "3"]
        assert "Bad arguments" in await agent.refused("shop_add", a="one", b=1)
        assert "out of stock" in await agent.refused(next(name for name in again if "long" in name))
        monkeypatch.setattr(mcp, "CALL_SECONDS", 0.5)
        assert "no answer" in await agent.refused("shop_hang")
        about = json.loads(await agent("shop_about_me"))
        assert about["env"]["KEY"] == f"key {SECRET}" and not {"SHOP_TOKEN", "OPENAI_API_KEY"} & about["env"].keys()
    with pytest.raises(ProcessLookupError):
        os.kill(about["pid"], 0)


async def test_a_dead_stdio_server_is_started_again(agent):
    async with connected(agent, command=sys.executable, args=ARGS) as servers:
        agent.tools, _ = await servers.tools(["shop"])
        os.kill(json.loads(await agent("shop_about_me"))["pid"], signal.SIGKILL)
        assert await agent("shop_add", a=1, b=1) == "2"
        assert "outcome is unknown" in await agent.refused("shop_die")
        assert await agent("shop_add", a=1, b=2) == "3"


async def test_an_http_server_gets_its_headers_and_may_restart(agent):
    port = free_port()
    headers = {"Authorization": "Bearer ${SHOP_TOKEN}"}
    async with connected(agent, url=f"http://127.0.0.1:{port}/mcp", headers=headers, approve=True) as servers:
        async with http_server(port):
            agent.tools, _ = await servers.tools(["shop"])
            assert json.loads(await agent("shop_about_me"))["authorization"] == f"Bearer {SECRET}"
            assert "shop_add(a=1)" in str(await agent.tools["shop_add"].approval({"a": 1}, agent.context))
        with pytest.raises(ToolError, match="MCP server shop"):
            await agent("shop_add", a=1, b=1)
        async with http_server(port):
            assert await agent("shop_add", a=1, b=1) == "2"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"command": "no-such-program"}, "No such file"),
        ({"command": "sh", "args": ("-c", "echo bad key $KEY >&2"), "env": {"KEY": "${SHOP_TOKEN}"}}, "bad key"),
        ({"command": "sh", "env": {"KEY": "${UNSET}"}}, "UNSET is not set"),
        ({"command": "sh", "args": ("-c", "cat > /dev/null; exit")}, "no answer"),
    ],
)
async def test_a_server_that_cannot_start_is_named_with_the_cause(agent, monkeypatch, settings, cause):
    monkeypatch.setattr(mcp, "START_SECONDS", 0.5 if cause == "no answer" else 30)
    async with connected(agent, **settings) as servers:
        with pytest.raises(RelevoError, match=f"MCP server shop did not start: .*{cause}") as raised:
            await servers.tools(["shop"], needed=["shop"])
    assert SECRET not in str(raised.value)
