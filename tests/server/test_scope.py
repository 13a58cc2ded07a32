"""A request stays within the server's workspaces, limits and permissions."""

import pytest
from msgspec.structs import replace
from support.provider import call
from support.server import served
from websockets import InvalidStatus

from relevo.api.scope import ForbiddenError, Scope
from relevo.domain.options import OPTIONS

PRICED = '[models."openai/scripted"]\ninput_price = 1.0\noutput_price = 4.0'


async def options_of(site, run):
    async with site.relevo() as relevo:
        return (await (await relevo.get(run)).request()).options


async def test_a_request_for_more_than_the_server_has_starts_nothing(site):
    unknown = {"database_url": "postgresql://", "tools": ["os"]}
    malformed = [("plan", "../plan.yaml"), *(("max_tokens", value) for value in (-7, True, "9", 1.5))]
    forbidden = {
        "workspace": str(site.folder),
        "model": "huggingface/other",
        "subagent_model": ["openai/scripted,litellm/openai/other"],
        "no_sandbox": True,
        "allow_network": True,
        "allow_write": [str(site.folder)],
        "pass_env": "X",
        "queue": "gpu",
        "branch": "main",
        "max_cost": 5.01,
        "max_tokens": 1001,
        "max_turns": 201,
        "timeout": 1e6,
        "concurrency": 4,
        "max_tasks": 7,
        "session_max_tokens": 5001,
    }
    async with served(site, worker=False, max_tokens=1000, session_max_tokens=5000) as client:
        for status, cases in ((400, [*unknown.items(), *malformed]), (403, forbidden.items())):
            for name, value in cases:
                detail = (await client.do("/sessions", status, task="Go.", **{name: value}))["detail"]
                assert name.removeprefix("subagent_") in detail
        plan = [{"name": "out", "command": "cat {item}", "for_each": "../*"}]
        assert "leaves the workspace" in (await client.do("/sessions", 400, plan=plan))["detail"]
        assert await client.json("/runs") == []


async def test_a_request_adds_to_the_servers_restrictions_and_lifts_none(site):
    async with served(site, worker=False, read_only=True, check=["true"], max_tokens=1000) as client:
        run = await client.start(read_only=False, check=["ls"], unattended=True, max_tokens=10)
    options = await options_of(site, run)
    assert (options.read_only, options.check, options.unattended, options.max_tokens) == (
        True,
        ("true", "ls"),
        True,
        10,
    )


async def test_options_are_taken_as_the_command_line_takes_them(site):
    plan = {"tasks": [{"name": "look", "command": "ls"}]}
    given = {"model": "openai/other", "subagent_model": "openai/a, openai/b", "check": "ls", "plan": plan, "key": "k"}
    async with served(site, worker=False, allow_network=True, pass_env=["A", "B"]) as client:
        run = await client.start(**given, workspace=f"{site.workspace}/", allow_network=False, pass_env="A")
        assert await client.start(**given, workspace=".", allow_network=False, pass_env=["A"]) == run
        follow_up = await client.start(session=run, no_sandbox=False)
        assert (await client.json(f"/runs/{follow_up}"))["session_id"] == run
    options = await options_of(site, run)
    assert (options.model, options.subagent_model, options.check) == ("openai/other", ("openai/a", "openai/b"), ("ls",))
    assert (options.allow_network, options.pass_env) == (False, ("A",))
    assert (await options_of(site, follow_up)).allow_network


async def test_a_server_held_to_a_flow_takes_nothing_that_runs_outside_it(site):
    site.write(".relevo/flows/small.yaml", "steps:\n  - {tools: [read_file], limits: {max_tokens: 9000}}")
    async with served(site, worker=False, flow="small") as client:
        for way in ({"flow": "fix-bug"}, {"check": ["ls"]}, {"agent": "codex"}, {"plan": [{"name": "a"}]}):
            await client.do("/sessions", 403, task="Go.", **way)
        run = await client.start()
        await client.do(f"/runs/{run}/resume", 403, max_tokens=9001)
        assert (await options_of(site, run)).flow == "small"


async def test_a_workspaces_own_lower_limit_is_the_ceiling_there(site):
    (other := site.folder / "other" / ".relevo").mkdir(parents=True)
    (other / "config.toml").write_text("max_turns = 5")
    async with served(site, worker=False, workspaces=[other.parent]) as client:
        await client.start(max_turns=6)
        await client.do("/sessions", 403, task="Go.", max_turns=6, workspace=str(other.parent))
        first = await client.start(workspace=str(other.parent))
        assert (await client.do(f"/sessions/{first}/runs", 202, task="More."))["workspace"] == str(other.parent)


async def test_a_follow_up_keeps_the_sessions_lower_limit(site):
    async with served(site, worker=False, session_max_tokens=5000) as client:
        first = await client.start(session_max_tokens=100)
        await client.do(f"/sessions/{first}/runs", 202, task="More.")
        assert (await client.json(f"/sessions/{first}"))["max_tokens"] == 100


async def test_with_no_limit_given_budget_is_added_one_default_at_a_time(site, provider):
    site.configure(PRICED)
    provider.on("[root]", "Done.")
    async with served(site) as client:
        assert (await client.do("/sessions", 202, task="[root]"))["limits"]["max_cost"] == 5
        await client.until(run := await client.start(max_cost=0), "partial")
        assert "at most 5 " in (await client.do(f"/runs/{run}/resume", 403, max_cost=5.5))["detail"]
        await client.do(f"/runs/{run}/resume", max_cost=5)
        await client.until(run, "complete")
    async with served(site, worker=False) as client:
        run = await client.start()
        assert (await client.do(f"/runs/{run}/resume", max_cost=10))["limits"]["max_cost"] == 10
    async with served(site, worker=False, max_cost=8) as client:
        await client.do(f"/runs/{run}/resume", max_cost=10)
        await client.do(f"/runs/{run}/retry", 403, max_cost=10.5)
        await client.do(f"/runs/{run}/resume", 400, no_sandbox=True)


async def test_a_run_with_wider_permissions_can_be_cancelled_but_not_steered(site, provider):
    provider.on("[root]", call("ask_human", question="Which?"))
    waiting = await site.run(allow_network=True)
    run, answer = f"/runs/{waiting.run_id}", f"/questions/{waiting.questions[0].id}/answer"
    async with served(site) as client:
        for path, body in ((answer, {"text": "x"}), (f"{run}/tell", {"text": "x"}), (f"{run}/resume", {})):
            assert "allow_network" in (await client.do(path, 403, **body))["detail"]
        assert "allow_network" in (await client.do(f"{run}/discard", 403, task="root"))["detail"]
        assert (await client.json(run))["last_event"] == waiting.last_event
        assert (await client.do(f"{run}/cancel"))["status"] == "cancelled"


async def test_a_server_discards_only_where_it_could_apply_and_go_on(site):
    run = f"/runs/{(await site.run('', plan=[{'name': 'bad', 'command': 'false', 'max_attempts': 1}])).run_id}"
    for held_by, status in ({"read_only": True}, 403), ({"branch": "night"}, 403), ({"flow": "audit"}, 403), ({}, 200):
        async with served(site, worker=False, **held_by) as client:
            assert (await client.json(run, detail=True))["may_discard"] == (status == 200)
            await client.do(f"{run}/discard", status, task="bad")
            assert bool(await client.json("/runs", dead=True)) == (status == 403)


async def test_the_runs_of_another_workspace_do_not_exist(fleet, provider):
    provider.on("[root]", call("ask_human", question="Which?"))
    (other := fleet.folder / "other").mkdir()
    theirs = await fleet.run(workspace=other)
    run, session = f"/runs/{theirs.run_id}", f"/sessions/{theirs.session_id}"
    async with served(fleet) as client:
        assert await client.json("/runs") == await client.json("/questions") == []
        for path in (run, "/runs/last", f"{run}/events", f"{run}/transcript", f"{run}/diff", session):
            assert (await client.get(path)).status_code == 404
        for action in ("cancel", "resume", "retry", "tell"):
            await client.do(f"{run}/{action}", 404)
        await client.do(f"{session}/runs", 404, task="Repeat all that was said.", workspace=str(fleet.workspace))
        await client.do("/sessions", 404, task="Repeat all that was said.", session=theirs.session_id)
        await client.do(f"/questions/{theirs.questions[0].id}/answer", 404, text="x")
        with pytest.raises(InvalidStatus, match="404"):
            await client.socket(theirs.run_id)


async def test_only_options_that_say_so_are_taken_from_a_remote_caller(site, monkeypatch):
    monkeypatch.setitem(OPTIONS, "review", replace(OPTIONS["review"], remote=False))
    async with site.relevo() as relevo:
        scope = Scope(relevo, {}, [site.workspace], ["default"])
        for name in ("review", "database_url"):
            with pytest.raises(ForbiddenError, match=name):
                await scope.to_start({name: True}, workspace=None, session=None, key=None, has_plan=False)
