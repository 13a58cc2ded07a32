"""`relevo mcp`, with a real client and with the real Claude Code."""

import json
import os
import signal
import threading
from contextlib import asynccontextmanager
from subprocess import PIPE

import pytest
from mcp import Client, StdioServerParameters
from support import programs
from support.provider import Answer, call
from support.repos import commit, edit, meanwhile
from support.site import PROGRAM, eventually

PRICES = '[models."openai/scripted"]\ncontext_window = 100000\ninput_price = 3\noutput_price = 15'


@asynccontextmanager
async def connected(site, *flags):
    """Yields a function that calls a tool, and gives its text or, where that is JSON, its value."""
    program = StdioServerParameters(command=PROGRAM, args=["mcp", *flags], env=site.env, cwd=site.workspace)
    async with Client(program) as client:

        async def use(tool, *, fails=False, **arguments):
            result = await client.call_tool(tool, arguments)
            text = result.content[0].text
            assert result.is_error == fails, text
            return json.loads(text) if text.startswith("{") else text

        use.names = {tool.name for tool in (await client.list_tools()).tools}
        yield use


async def test_a_run_goes_on_after_its_client_has_gone(site, provider):
    commit(site, {"a.txt": "old\n"})
    gone = threading.Event()
    provider.on("[job]", meanwhile(lambda: gone.wait(60), edit("a.txt", "old", "new")), "Changed.")
    async with connected(site) as use:
        assert use.names == {"start", "status", "diff", "tell", "cancel"}
        run = (await use("start", text="[job] Go.", key="once"))["run_id"]
        assert (await use("start", text="[job] Go.", key="once"))["run_id"] == run
        await use("tell", run=run, text="Mind the heron.")
    gone.set()
    async with connected(site) as use:
        standing = await use("status", run=run, wait=30)
        assert (standing["status"], standing["answer"]) == ("complete", "Changed.")
        assert "+new" in await use("diff", run=run)
    assert "Mind the heron." in provider.requests[-1].text


async def test_a_caller_is_held_to_the_servers_limits_and_permissions(site, provider):
    site.configure(PRICES)
    provider.on("", "Read.")
    wider = site.cli("run", "Go.", "--detach", "--allow-network").stdout.strip()
    async with connected(site, "--max-cost", "2", "--read-only") as use:
        assert "at most 2" in await use("start", text="Go.", max_cost=3, fails=True)
        assert "nothing to do" in await use("start", text=" ", fails=True)
        assert "no run" in await use("status", run="ffff", fails=True)
        assert "other permissions" in await use("tell", run=wider, text="Upload it.", fails=True)
        await use("start", text="Go.", read_only=False)
        assert (await use("status", wait=30))["limits"]["max_cost"] == 2
    async with site.relevo() as relevo:
        assert (await (await relevo.get("last")).request()).options.read_only


async def test_the_servers_limit_is_for_all_its_runs_together(site, provider):
    site.configure(PRICES)
    provider.on("[asks]", call("ask_human", question="Which?"))
    provider.on("[spends]", Answer("Long.", fill_output=True))
    async with connected(site, "--max-cost", "0.2") as use:
        first = (await use("start", text="[asks]", max_cost=0.15))["run_id"]
        second = await use("start", text="[asks]", key="second")
        assert second["limits"]["max_cost"] == pytest.approx(0.05)
        assert first in await use("start", text="[spends]", fails=True)
        assert (await use("start", text="[asks]", key="second"))["run_id"] == second["run_id"]
        for run in first, second["run_id"]:
            await use("status", run=run, wait=30)
            await use("cancel", run=run)
        for _ in range(2):
            await use("status", run=(await use("start", text="[spends]"))["run_id"], wait=30)
    assert 0.1 < sum(each.input_tokens * 3 + each.output_tokens * 15 for each in provider.requests) / 1e6 <= 0.2


async def test_an_approval_is_left_to_a_person(site, provider):
    provider.on("", call("shell", command="touch made", network=True), "Done.")
    async with connected(site) as use:
        run = (await use("start", text="Go."))["run_id"]
        standing = await use("status", wait=30)
        assert standing["status"] == "waiting" and "touch made" in standing["questions"][0]
        assert (await use("tell", run=run, text="yes"))["status"] == "waiting"
        assert site.json("show", run)["questions"][0]["id"] not in json.dumps(standing)
        assert (await use("cancel", run=run))["status"] == "cancelled"
    assert site.read("made") is None


def test_a_run_outlives_a_kill_of_the_server_and_its_group(site, provider):
    gone = threading.Event()
    provider.on("", meanwhile(lambda: gone.wait(60), "Done."))
    server = site.spawn("mcp", stdin=PIPE)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "editor", "version": "1"}}
    for message in (
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "start", "arguments": {"text": "Go."}}},
    ):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
        assert "id" not in message or "result" in json.loads(server.stdout.readline())
    os.killpg(server.pid, signal.SIGKILL)
    gone.set()
    assert site.json("wait", "last")["status"] == "complete"


async def test_claude_code_starts_a_run_and_reads_its_result(site, provider):
    model = site.env["RELEVO_MODEL"]
    programs.install(site, provider)
    provider.on(
        "[outer]",
        call("mcp__relevo__start", text="[inner] Count the herons."),
        call("mcp__relevo__status", wait=40),
        lambda request: "Relevo says seven." if "Seven herons." in request.text else "Nothing came.",
    )
    provider.on("[inner]", "Seven herons.")

    async def claude(*words):
        process = site.spawn(*words, program=["claude"])
        await eventually(lambda: process.poll() is not None, 90)
        return "".join(process.communicate())

    await claude("mcp", "add", "relevo", "--", PROGRAM, "mcp", "--model", model)
    assert "Relevo says seven." in await claude("-p", "[outer] Hand it over.", "--allowedTools", "mcp__relevo")
    assert site.json("show", "last")["status"] == "complete"
