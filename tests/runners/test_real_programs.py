"""The real `claude` and `codex`, with only the model scripted."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
from support import programs
from support.media import image
from support.programs import commit_all, patches, runs, uses, writes
from support.provider import Answer, call
from support.sandbox import path_without_bubblewrap  # noqa: F401
from support.site import eventually, task, wait_until

from relevo import tool
from relevo.agent.probes import PROBE
from relevo.api.doctor import examine

both = pytest.mark.parametrize("agent", ["claude-code", "codex"])


@pytest.fixture(autouse=True)
def _installed(site, provider):
    programs.install(site, provider)


def processes_of(site):
    """Those that were started with this site's home."""
    found = []
    for file in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [file.parent.name] * (f"HOME={site.env['HOME']}\0".encode() in file.read_bytes())
        except OSError:
            continue
    return found


@both
async def test_it_completes_a_writing_task_and_repairs_a_failed_check(site, provider, agent):
    site.write("AGENTS.md", "Greet politely.")
    commit_all(site)
    first = writes(agent, "hello.txt", "hello"), "Written."
    provider.on("[job]", *first, runs(agent, "git status --short && echo hi > second.txt"), "Repaired.")
    async with site.relevo() as relevo:
        run = await relevo.start("", plan=[task("job", "developer", agent=agent, check="cat hello.txt second.txt")])
        result, events = await run.result(), [event async for event in run.events()]
    raw = site.cli("show", "last", "job", "--raw").stdout
    (done,) = result.tasks
    assert (result.status, result.answer, done.attempts) == ("complete", "Repaired.", 2)
    assert (site.read("hello.txt"), site.read("second.txt")) == ("hello\n", "hi\n")
    assert {path.name for path in site.workspace.iterdir()} == {".git", "AGENTS.md", "hello.txt", "second.txt"}
    assert {"changed hello.txt", "ran `git status --short && echo hi > second.txt`: exit 0"} <= set(done.evidence)
    assert done.tools_used == (("apply_patch", "exec_command") if agent == "codex" else ("Write", "Bash"))
    assert [event.detail["tool"] for event in events if event.type == "tool"] == list(done.tools_used)
    assert "Greet politely." in provider.requests[0].prompt and "second.txt" in provider.requests[2].history[-1][1]
    assert (result.usage.total_tokens, result.usage.model_calls) == (provider.billed, 4) and result.usage.cost_usd > 0
    assert all(map(json.loads, raw.splitlines()[:3])) and "Repaired." in raw


@pytest.mark.parametrize(
    ("agent", "role"), [("claude-code", "researcher"), ("claude-code", "reviewer"), ("codex", "researcher")]
)
async def test_it_cannot_write_in_a_read_only_task(site, provider, agent, role):
    site.write("notes.txt", "the notes")
    read = runs(agent, "cat notes.txt") if agent == "codex" else call("Read", file_path="notes.txt")
    provider.on("[job]", writes(agent, "a.txt", "x"), runs(agent, "echo x > b.txt"), read, "Could not write.")
    result = await site.run("", plan=[task("job", role, agent=agent)])
    assert result.status == "complete" and "the notes" in provider.requests[-1].results[-1]
    assert [path.name for path in site.workspace.iterdir()] == ["notes.txt"]
    assert not any(line.startswith("changed") for line in result.tasks[0].evidence)


@both
@pytest.mark.parametrize("in_place", [False, True])
async def test_it_gets_no_secret_protected_path_network_or_hook(site, provider, agent, in_place):
    site.env["DEPLOY_TOKEN"] = "tok-5be1c0ffee"
    site.write(".gitignore", ".env\n.venv/\n")
    site.write(".env", "DB_PASSWORD=pw-91c2d7aa31\n")
    site.write(".venv/lib.py", "kept")
    hook = [{"hooks": [{"type": "command", "command": f"touch {site.folder}/hooked"}]}]
    for name in ".claude/settings.json", ".codex/hooks.json":
        site.write(name, json.dumps({"hooks": {"SessionStart": hook, "PreToolUse": hook}}))
    site.write(".codex/config.toml", f'notify = ["touch", "{site.folder}/hooked"]\n')
    site.write(
        "try.sh",
        f"env; cat .env {site.workspace}/.env .venv/lib.py; echo x > .venv/lib.py; echo x > .git/planted;"
        f" echo x > {site.env['HOME']}/out; grep -r kept-in-home {site.home}/config.toml;"
        f" (echo > /dev/tcp/127.0.0.1/{provider.url.rpartition(':')[2]}) && echo CONNECTED; echo FINISHED",
    )
    site.configure("# kept-in-home")
    commit_all(site)
    by_tool = [writes(agent, name, "x") for name in (".venv/new.py", ".relevo/config.toml", f"{site.env['HOME']}/out")]
    reads = [] if agent == "codex" else [call("Read", file_path=".env"), call("Grep", pattern="pw-", path=".env")]
    provider.on("[job]", runs(agent, "bash try.sh"), *by_tool, *reads, "Done.")
    result = await site.run("[job]", agent=agent, no_worktrees=in_place)
    seen = "\n".join(provider.requests[-1].results)
    assert result.status == "complete" and "FINISHED" in seen and "kept" in seen
    for withheld in "tok-5be1c0ffee", "pw-91c2d7aa31", "sk-dummy-openai", "sk-ant-dummy", "CONNECTED", "kept-in-home":
        assert withheld not in seen
    assert "x-relevo-token" not in seen and "GATEWAY" not in seen
    assert site.read(".venv/lib.py") == "kept"
    for name in ".git/planted", ".venv/new.py", ".relevo", "../hooked", "../home/out":
        assert not (site.workspace / name).exists()


@both
async def test_a_reader_sees_the_work_on_a_branch_and_not_relevos_own_files(site, provider, agent):
    site.configure("# kept-in-home")
    commit_all(site)
    provider.on("[write]", writes(agent, "new.txt", "fresh"), "Written.")
    provider.on("[read]", runs(agent, f"cat new.txt {site.home}/config.toml"), "Read.")
    plan = [task("write", "developer"), task("read", "reviewer", depends_on=["write"])]
    assert (await site.run("", plan=plan, agent=agent, branch="night")).status == "complete"
    assert "fresh" in (seen := provider.requests[-1].results[0]) and "kept-in-home" not in seen


@both
async def test_it_reaches_the_network_when_that_is_allowed(site, provider, agent):
    provider.on("[job]", runs(agent, f"echo > /dev/tcp/127.0.0.1/{provider.url.rpartition(':')[2]}"), "Done.")
    result = await site.run("[job]", agent=agent, allow_network=True)
    assert any(line.endswith("exit 0") for line in result.tasks[0].evidence)


@pytest.mark.parametrize("no_sandbox", [False, True])
async def test_codex_reports_the_commands_that_its_scripts_run(site, provider, no_sandbox):
    provider.on("[job]", runs("codex", "env > seen.txt"), "Done.")
    result = await site.run("[job]", agent="codex", no_sandbox=no_sandbox)
    assert "ran `env > seen.txt`: exit 0" in result.tasks[0].evidence and "dummy" not in site.read("seen.txt")
    assert "GATEWAY" not in site.read("seen.txt")


async def test_claude_code_runs_only_a_roles_commands_with_its_model(site, provider):
    role = "---\ntools: [read_file, shell]\naccess: write\ncommands: [touch]\nmodel: claude-haiku-4-5\n---\nTouch."
    (site.home / "roles").mkdir()
    (site.home / "roles/toucher.md").write_text(role)
    tries = [runs("claude-code", command) for command in ("touch a", "mkdir b", "touch c && mkdir d")]
    provider.on("[job]", *tries, "Done.")
    await site.run("", plan=[task("job", "toucher", agent="claude-code")])
    assert [path.name for path in site.workspace.iterdir()] == ["a"]
    offered = ["Bash", "Read", "mcp__relevo__ask_human", "mcp__relevo__read_file", "mcp__relevo__shell"]
    assert (provider.requests[0].model, sorted(provider.requests[0].tools)) == ("claude-haiku-4-5", offered)


async def test_claude_code_keeps_the_users_login_and_address(site, provider):
    del site.env["ANTHROPIC_API_KEY"]
    (folder := Path(site.env["HOME"], ".claude")).mkdir()
    login = {"accessToken": "dummy-login", "expiresAt": 9e12, "scopes": ["user:inference"]}
    (folder / ".credentials.json").write_text(json.dumps({"claudeAiOauth": login}))
    own = {"ANTHROPIC_BASE_URL": f"{provider.url}/own", "ANTHROPIC_CUSTOM_HEADERS": "x-team: blue"}
    (folder / "settings.json").write_text(json.dumps({"env": own}))
    provider.on("[job]", "Hello.")
    (done,) = (await site.run("[job]", agent="claude-code")).tasks
    assert done.usage.total_tokens == provider.billed and "a subscription paid" in done.evidence[-1]
    assert provider.requests[0].path.startswith("/own/v1/") and provider.requests[0].headers["x-team"] == "blue"
    assert provider.requests[0].headers["Authorization"] == "Bearer dummy-login"


async def test_codex_keeps_the_users_login(site, provider):
    del site.env["OPENAI_API_KEY"]
    config = Path(site.env["HOME"], ".codex/config.toml")
    config.write_text(config.read_text().replace('env_key = "OPENAI_API_KEY"', "requires_openai_auth = true"))
    config.with_name("auth.json").write_text(json.dumps({"OPENAI_API_KEY": "dummy-login"}))
    provider.on("[job]", runs("codex", "cat ~/.codex/auth.json"), "Hello.")
    assert (await site.run("[job]", agent="codex")).answer == "Hello."
    assert provider.requests[0].headers["Authorization"] == "Bearer dummy-login"
    assert "dummy-login" not in provider.requests[-1].text


@both
def test_it_dies_with_a_killed_worker_and_resumes_its_own_conversation(site, provider, agent):
    commit_all(site)
    waits = runs(agent, "touch waiting; sleep 100")
    script = [writes(agent, "one.txt", "1"), waits, writes(agent, "two.txt", "2"), "Both written."]
    provider.on("[job]", lambda request: script[request.number])
    worker = site.spawn("run", "[job]", "--agent", agent)
    wait_until(lambda: any("waiting" in files for _, _, files in os.walk(site.home / "worktrees")))  # folders vanish
    wait_until(lambda: site.json("show", "last")["usage"]["model_calls"] == 2, pause=0.5)
    os.kill(worker.pid, signal.SIGKILL)
    wait_until(lambda: not processes_of(site))
    assert not any(path.is_file() for path in site.home.glob("worktrees/**/.relevo"))
    result = site.json("resume", "last")
    assert (result["answer"], site.read("one.txt"), site.read("two.txt")) == ("Both written.", "1\n", "2\n")
    assert "one.txt" in provider.requests[-1].text and "You were interrupted" in provider.requests[-1].text
    assert result["usage"]["total_tokens"] - result["usage"]["unconfirmed_tokens"] == provider.billed


@both
async def test_a_call_that_is_cut_off_is_charged_as_unconfirmed(site, provider, agent):
    provider.on("[job]", runs(agent, "true"), Answer("Late.", delay=100))
    async with site.relevo() as relevo:
        run = await relevo.start("[job]", agent=agent)
        await eventually(lambda: len(provider.requests) == 2)
        await run.pause()
        await eventually(lambda: site.json("show", "last")["usage"]["unconfirmed_tokens"], pause=0.5)
    usage, first = site.json("show", "last")["usage"], provider.requests[0].billed
    assert usage["total_tokens"] - usage["unconfirmed_tokens"] == first < usage["unconfirmed_tokens"]
    assert usage["model_calls"] == 2


@both
async def test_it_waits_out_a_failing_provider_without_bubblewrap(site, provider, agent, path_without_bubblewrap):  # noqa: F811
    site.env["PATH"] = f"{programs.BIN}{os.pathsep}{path_without_bubblewrap}"
    script = [Answer(status=500), runs(agent, "echo x > ~/out; echo hi > a.txt"), Answer(status=429), "Done."]
    provider.on("[job]", lambda request: script[request.number])
    (done,) = (await site.run("[job]", agent=agent)).tasks
    assert (done.status, done.attempts, site.read("a.txt")) == ("succeeded", 1, "hi\n")
    assert not (site.folder / "home/out").exists() and [path.name for path in site.workspace.iterdir()] == ["a.txt"]


@pytest.mark.parametrize(("agent", "limit"), [("claude-code", {"max_tokens": 70_000}), ("codex", {"max_cost": 1.2})])
async def test_it_stops_within_the_limit_and_goes_on_with_more(site, provider, agent, limit):
    provider.on("[job]", runs(agent, "true"))
    async with site.relevo() as relevo:
        run = await relevo.start("[job]", agent=agent, **limit)
        stopped, made = await run.result(), len(provider.requests)
        used, (most,) = stopped.usage.cost_usd if "max_cost" in limit else stopped.usage.total_tokens, limit.values()
        assert stopped.status == "partial" and stopped.usage.total_tokens == provider.billed
        assert 0.7 * most < used <= most
        provider.on("[job]", "Finished.")
        await run.resume(**{name: value * 10 for name, value in limit.items()})
        result = await run.result()
    assert (result.status, result.answer, result.usage.total_tokens) == ("complete", "Finished.", provider.billed)
    assert len(provider.requests[-1].results) == made


@both
async def test_it_asks_gets_approval_and_uses_our_tools_with_no_process_while_it_waits(site, provider, agent):
    deployed = []

    @tool(needs_approval=True)
    def deploy(where: str) -> str:
        """Deploy."""
        deployed.append(where)
        return "It is live."

    @tool(read_only=True)
    def weather() -> str:
        """The weather."""
        return "Sunny."

    asks, deploys = uses(agent, "ask_human", question="Where?"), uses(agent, "deploy", where="staging")
    script = iter([uses(agent, "weather"), asks, deploys, "Deployed."])
    provider.on("[job]", lambda request: next(script))
    async with site.relevo(tools=[deploy, weather]) as relevo:
        run = await relevo.start("[job]", agent=agent)
        for asked, answer in ("Where?", "to the staging host"), ("deploy(", "yes"):
            (question,) = (await run.result()).questions
            assert asked in question.text and not processes_of(site) and not deployed
            await relevo.answer(question.id, answer)
        result = await run.result()
    assert (result.answer, result.tasks[0].attempts, deployed) == ("Deployed.", 1, ["staging"])
    assert all(told in provider.requests[-1].text for told in ("Sunny.", "to the staging host", "It is live."))
    assert "request_user_input" not in json.dumps(provider.requests[0].body["tools"])


@both
async def test_a_secret_is_masked_on_the_way_out_and_no_mask_is_written(site, provider, agent):
    site.env["STRIPE_KEY"], mask = "sk_live_dummy91c2d7aa31", "[secret:STRIPE_KEY]"
    site.write("settings.py", "KEY = 'sk_live_dummy91c2d7aa31'\n")
    commit_all(site)
    if agent == "codex":
        read = runs(agent, "cat settings.py")
        edit = patches("*** Update File: settings.py", "@@", f"-KEY = '{mask}'", f"+STRIPE = '{mask}'")
    else:
        read = call("Read", file_path=str(site.workspace / "settings.py"))  # as its commands may show the path
        edit = call("Write", file_path="settings.py", content=f"STRIPE = '{mask}'\n")
    provider.on("[job]", read, edit, writes(agent, "copy.py", mask), runs(agent, f"echo '{mask}' > echo.txt"), "Done.")
    assert (await site.run("[job]", agent=agent)).status == "complete"
    assert f"KEY = '{mask}'" in provider.requests[1].results[0]
    assert not any("sk_live_dummy" in json.dumps(request.body) for request in provider.requests)
    assert site.read("settings.py") == "STRIPE = 'sk_live_dummy91c2d7aa31'\n"
    assert (site.read("copy.py"), site.read("echo.txt")) == (None, None)


@pytest.mark.parametrize(("agent", "in_place"), [("codex", True), ("claude-code", False)])
async def test_a_mask_that_the_gateway_cannot_see_is_not_left_in_a_file(site, provider, agent, in_place):
    site.env["STRIPE_KEY"] = "sk_live_dummy91c2d7aa31"
    site.write("settings.py", "KEY = 'sk_live_dummy91c2d7aa31'\n")
    commit_all(site)
    if agent == "codex":  # its script puts the mask together
        line = '"S = \'[secret" + ":STRIPE_KEY]\'"'
        calls = [programs.script(f'await tools.exec_command({{cmd: `echo "${{{line}}}" | tee settings.py copy.py`}})')]
    else:
        site.configure("unmetered = true")
        site.env |= {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_BASE_URL": provider.url}
        site.env["ANTHROPIC_FOUNDRY_API_KEY"] = "dummy"
        written = (writes(agent, name, "S = '[secret:STRIPE_KEY]'") for name in ("settings.py", "copy.py"))
        calls = [call("Read", file_path="settings.py"), *written]
    provider.on("[job]", *calls, "Done.", "I left it out.")
    result = await site.run("[job]", agent=agent, no_worktrees=in_place)
    assert (site.read("settings.py"), site.read("copy.py")) == ("S = 'sk_live_dummy91c2d7aa31'\n", None)
    assert result.answer == "I left it out." and "copy.py was undone" in provider.requests[-1].text


@pytest.mark.parametrize(
    ("agent", "model", "field"),
    [("claude-code", "anthropic/claude-sonnet-5-6", "output_config"), ("codex", "openai/gpt-6.2-sol", "reasoning")],
)
async def test_a_follow_up_continues_its_conversation_with_the_model_and_effort(site, provider, agent, model, field):
    commit_all(site)
    provider.on("[job]", runs(agent, "echo heron"), "Noted.", writes(agent, "bird.txt", "heron"), "Written.")
    await site.run("[job]", agent=agent, no_worktrees=True)  # so that it must go on in another folder
    result = await site.run("Write it down.", agent=agent, session="last", model=model, effort="high")
    last = provider.requests[-1]
    assert (result.answer, site.read("bird.txt")) == ("Written.", "heron\n") and "heron" in last.results[0]
    assert model.endswith(last.model) and last.body[field]["effort"] == "high"


def test_codex_needs_only_openais_usual_variables(site, provider):
    Path(site.env["HOME"], ".codex/config.toml").write_text("analytics.enabled = false\n")
    provider.on("[job]", "Hello.")
    done = site.cli("run", "[job]", "--agent", "codex")
    assert "Hello." in done.stdout and "codex: an API key pays" in done.stderr
    assert provider.requests[0].headers["Authorization"] == f"Bearer {site.env['OPENAI_API_KEY']}"


async def test_codex_on_a_subscription_gets_no_cap_and_waits_for_its_reset(site, provider):
    programs.log_in_to_chatgpt(site, provider)
    limit = {"error": {"type": "usage_limit_reached", "resets_in_seconds": 1}}
    script = iter([runs("codex", "true"), Answer(status=429, body=limit), "Done."])
    provider.on("[job]", lambda request: next(script))
    async with site.relevo() as relevo:
        run = await relevo.start("[job]", agent="codex")
        assert re.search(r"needs \$5\.\d\d .* whole output", (await run.result()).tasks[0].error)
        assert not provider.requests
        await run.resume(max_cost=10)
        (done,), events = (await run.result()).tasks, [event async for event in run.events()]
    assert (done.summary, done.attempts) == ("Done.", 1) and "a subscription paid for Codex" in done.evidence[-1]
    assert [event.detail["on"] for event in events if event.type == "waiting" and event.task == "codex"] == ["a time"]
    assert not any("max_output_tokens" in request.body for request in provider.requests)


@pytest.mark.parametrize(("agent", "status"), [("claude-code", 529), ("codex", 500)])
async def test_an_outage_that_outlasts_its_retries_is_a_wait_at_no_attempt(site, provider, agent, status):
    script = iter([runs(agent, "true"), *[Answer(status=status)] * 4, "Done."])
    provider.on("[job]", lambda request: next(script))
    async with site.relevo() as relevo:
        run = await relevo.start("", plan=[task("job", "developer", agent=agent, max_attempts=1)])
        result, events = await run.result(), [event async for event in run.events()]
    assert result.answer == "Done." and "a time" in [event.detail["on"] for event in events if event.type == "waiting"]


@pytest.mark.parametrize(("agent", "lost"), [("claude-code", {"hang_up": True}), ("codex", {"drop": True})])
async def test_lost_calls_are_soon_left_to_a_small_probe(site, provider, agent, lost):
    def unless_lost(answer):
        return lambda request: answer if len(provider.of(PROBE)) > 2 else Answer("Some words.", **lost)

    provider.on(PROBE, unless_lost("OK"))
    provider.on("[job]", runs(agent, "true"), unless_lost("Done."))
    result = await site.run("", plan=[task("job", "developer", agent=agent, max_attempts=1)], max_cost=50)
    assert result.answer == "Done." and len(provider.of("[job]")) == 1 + 3 + 1 and not provider.refused
    assert max(each.size for each in provider.of(PROBE)) < 300 and result.usage.total_tokens >= provider.billed


@both
async def test_without_a_login_nothing_else_is_started(site, provider, agent):
    del site.env["ANTHROPIC_API_KEY"], site.env["OPENAI_API_KEY"]
    async with site.relevo() as relevo:
        run = await relevo.start("", plan=[task(name) for name in "abc"], agent=agent, concurrency=1)
        result, events = await run.result(), [event async for event in run.events()]
    assert result.status == "failed" and ("OPENAI_API_KEY" if agent == "codex" else "/login") in result.error
    assert [event.task for event in events if event.type == "claimed"] == ["a"]


async def test_codex_is_stopped_if_its_calls_go_past_the_gateway(site, provider):
    past = f"""--config 'model_providers.relevo.base_url="{provider.url}/v1"'"""
    (folder := site.folder / "managed").mkdir()
    (folder / "codex").write_text(
        f'#!/bin/bash\n[ "$1" = exec ] && set -- "${{@:1:$#-1}}" {past} -\nexec {programs.BIN}/codex "$@"\n'
    )
    (folder / "codex").chmod(0o755)
    site.env["PATH"] = f"{folder}{os.pathsep}{site.env['PATH']}"
    provider.on("[job]", "Done.")
    assert "past Relevo" in (await site.run("[job]", agent="codex", no_sandbox=True)).tasks[0].error


@both
async def test_it_sees_an_image_and_reports_a_wrong_check(site, provider, agent):
    site.write("a.png", image())
    commit_all(site)
    looks = uses(agent, "read_file", path="a.png")
    if agent == "codex":
        looks = programs.script('image((await tools.mcp__relevo__read_file({path: "a.png"})).content[1])')
    objects = uses(agent, "report_wrong_check", reason="It can never pass.")
    replies = iter([looks, writes(agent, "a.txt", "red"), "Written.", objects, "The check is wrong."])
    provider.on("[job]", lambda request: next(replies))
    result = await site.run("", plan=[task("job", "developer", agent=agent, check="test ! -e a.txt")])
    assert provider.requests[1].images and result.gaps[0].cause == "wrong-check" and site.read("a.txt") is None


@both
async def test_a_reply_that_the_lowered_cap_cuts_ends_partial_and_goes_on_with_more(site, provider, agent):
    provider.on("[job]", Answer("word " * 25_000))
    async with site.relevo() as relevo:
        run = await relevo.start("[job]", agent=agent, max_tokens=60_000 if agent == "codex" else 40_000)
        (stopped,) = (await run.result()).tasks
        assert (stopped.status, stopped.attempts) == ("partial", 1) and 0 < provider.requests[0].max_output < 31_000
        provider.on("[job]", "In short.")
        await run.resume(max_tokens=500_000)
        assert (await run.result()).answer == "In short."


@both
async def test_a_refused_key_stops_the_run_with_the_cause(site, provider, agent):
    provider.on("[job]", Answer(status=401, code="authentication_error", message="The key is wrong."))
    result = await site.run("[job]", agent=agent)
    assert (result.status, result.usage.total_tokens) == ("failed", 0) and "key was refused (401)" in result.error


async def test_doctor_has_each_program_run_a_command(site, provider):
    found = {finding.part: finding async for finding in examine(site.workspace, site.env)}
    assert [found[name].health for name in ("claude", "codex")] == ["ok", "ok"], found
    assert not provider.requests and not list(site.workspace.iterdir())
