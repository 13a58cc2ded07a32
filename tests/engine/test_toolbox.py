import json
import sys
from pathlib import Path

from support.provider import call, calls
from support.site import delegate, task

from relevo import tool
from relevo.settings import trust

SERVER = str(Path(__file__).parents[1] / "support/mcp_server.py")
WRITE = "write_file", {"path": "made.txt", "content": "x"}


def server(command, *args):
    return f"[mcp.shop]\ncommand = {json.dumps(command)}\nargs = {json.dumps(args)}"


async def test_a_role_is_offered_its_tools_and_refused_others_when_it_calls_them(site, provider):
    @tool
    def publish() -> str:
        return "Published."

    provider.on("[reader]", calls(WRITE, ("publish", {}), ("delegate", {"tasks": [task("more")]})), "Done.")
    provider.on("[writer]", call("publish"), "Done.")
    await site.run("", plan=[task("reader"), task("writer", "developer")], tools=[publish])
    reader, writer = provider.of("[reader]")[-1], provider.of("[writer]")[-1]
    assert set(reader.tools) == {"read_file", "list_files", "search", "git", "fetch", "ask_human"}
    assert ["You have no tool" in text for text in reader.results] == [True] * 3
    assert {"write_file", "shell"} <= set(writer.tools) and writer.results == ["Published."]
    assert site.read("made.txt") is None


async def test_a_flow_holds_the_root_and_its_subagents_to_its_tools(site, provider):
    site.write(".relevo/flows/look.yaml", "steps:\n  - {tools: [read_file, git, delegate]}")
    provider.on("# The task that the agent was given", "Fine.")
    provider.on("[root]", calls(WRITE), delegate(task("job", "developer")), "Done.")
    provider.on("[job]", calls(WRITE), "Done.")
    await site.run(flow="look", review=True)
    offered = {request.marker: set(request.tools) - {"ask_human"} for request in provider.requests}
    assert offered.pop("[root]") == {"read_file", "git", "delegate"}
    assert all({"read_file"} <= tools <= {"read_file", "git"} for tools in offered.values()) and len(offered) == 2
    assert site.read("made.txt") is None


async def test_a_flow_gives_the_root_no_new_way_to_run_code(site, provider):
    site.write(".relevo/flows/more.yaml", "steps: [{tools: [read_file, run_code, run_tests]}]")
    provider.on("[root]", "Done.")
    await site.run(flow="more")
    assert set(provider.requests[0].tools) == {"read_file", "ask_human"}


async def test_a_real_mcp_server_is_called_by_the_root_and_by_a_role_that_names_it(site, provider):
    site.configure(server(sys.executable, SERVER))
    site.write(".relevo/roles/clerk.md", "---\ntools: [shop_*]\n---\nYou count.")
    trust(site.workspace, site.env)
    provider.on("[root]", call("shop_add", a=2, b=3), delegate(task("clerk", "clerk"), task("other")), "Done.")
    provider.on("[clerk]", calls(("shop_add", {"a": 4, "b": 5}), ("shop_die", {})), "Counted.")
    provider.on("[other]", "Done.")
    assert (await site.run()).status == "complete"
    assert provider.of("[root]")[-1].results[0] == "5" and "shop_die" in provider.of("[root]")[0].tools
    total, refusal = provider.of("[clerk]")[-1].results
    assert total == "9" and "You have no tool" in refusal, "without readOnlyHint it is a writer"
    assert "shop_add" not in provider.of("[other]")[0].tools


async def test_a_workspaces_server_starts_only_while_it_is_trusted(site, provider):
    async def starts():
        site.write("started", "")
        await site.run()
        assert bool(site.read("started")) == ("shop_add" in provider.requests[-1].tools)
        return bool(site.read("started"))

    provider.on("[root]", "Done.")
    script = 'echo yes > started; exec "$0" "$1"'
    site.write(".relevo/config.toml", server("sh", "-c", script, sys.executable, SERVER))
    assert not await starts()
    trust(site.workspace, site.env)
    assert await starts()
    site.write(".relevo/config.toml", server("sh", "-c", f"true; {script}", sys.executable, SERVER))
    assert not await starts()


def test_a_server_that_is_down_is_named_and_left_out_while_the_others_serve(site, provider):
    site.configure(server(sys.executable, SERVER))
    site.configure(server("sh", "-c", "echo the wiki is shut >&2").replace("shop", "wiki"))
    provider.on("[root]", "Done.")
    for said in site.cli("run", "[root]").stderr, site.cli("show", "last").stdout:
        assert "The MCP server wiki did not start" in said and "the wiki is shut" in said
    assert any(name.startswith("shop_") for name in provider.requests[0].tools)


async def test_only_the_task_whose_role_names_a_server_fails_for_it_and_before_it_spends(site, provider):
    site.configure(server("sh", "-c", "echo the shop is shut >&2"))
    site.write(".relevo/roles/buyer.md", "---\ndescription: Buys.\ntools: [shop_*]\n---\nYou buy.")
    trust(site.workspace, site.env)
    provider.on("Do this part.", "Done.")
    buyer, other = (await site.run("", plan=[task("a", "buyer"), task("b")])).tasks
    assert (buyer.status, other.status, len(provider.requests)) == ("failed", "succeeded", 1)
    assert "The MCP server shop did not start" in buyer.error and "the shop is shut" in buyer.error


async def test_a_flow_with_no_shell_lets_the_root_run_no_check(site, provider):
    site.write(".relevo/flows/look.yaml", "steps: [{tools: [read_file, delegate]}]")
    provider.on("[root]", delegate(task("job", "developer", check="touch made.txt")), "Done.")
    provider.on("[job]", "Done.")
    await site.run(flow="look")
    assert "refused" in provider.of("[root]")[-1].results[0] and site.read("made.txt") is None
