import os
import shutil
import sqlite3
import threading
import time
from pathlib import Path

import pytest
import yaml
from support.provider import call
from support.remotes import PASSWORD, USER, GitServer, Origin, machine
from support.repos import LINES, edit, files, git, later, meanwhile, shell, writer
from support.server import served
from support.site import PROGRAM, delegate, named, task, wait_until

from relevo.domain.errors import UsageError
from relevo.models.providers import PROVIDERS


@pytest.fixture
def origin(site, provider):
    provider.on("# The diff", "Make the change")
    return Origin(site, {"a.txt": LINES, ".gitignore": "built\n", "AGENTS.md": "Keep lines short."})


def on(origin, **options):
    return {"repo": origin.url, "branch": "night", **options}


def write(name, content="x\n"):
    return call("write_file", path=name, content=content)


def anywhere_in(folder, text):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


async def test_a_program_with_no_workspace_pushes_each_checked_change(site, provider, origin):
    provider.on("[root]", write("plan.txt"), delegate(writer("fix", check="grep -q three a.txt")), "All done.")
    provider.on("[fix]", shell("cat plan.txt && git log --format=%s"), edit("a.txt", "line 3.", "three"), "Done.")
    async with site.relevo(workspace=None) as relevo:
        result = await relevo.run("[root] Do it.", **on(origin))
    assert (result.status, result.commit) == ("complete", origin.git("rev-parse", "night"))
    assert origin.tasks() == ["root", "fix"] and result.changed_files == ("a.txt", "plan.txt")
    assert "x\nMake the change\nStart" in provider.of("[fix]")[1].results[0]
    assert "Keep lines short." in provider.of("[fix]")[0].system
    assert origin.git("for-each-ref", "--format=%(refname)").split() == ["refs/heads/main", "refs/heads/night"]


async def test_a_branch_that_moves_during_the_push_is_merged_and_checked_again(site, provider, origin):
    origin.push("theirs.txt", "x", branch="spare")
    moves = "env -u GIT_QUARANTINE_PATH git update-ref refs/heads/night spare"
    origin.hook("pre-receive", f'rm "$0"; {moves}')
    provider.on("[fix]", write("ours.txt"), "Done.")
    result = await site.run("", plan=[writer("fix", check="ls *.txt")], **on(origin))
    assert result.status == "complete" and origin.git("rev-parse", "night^") == origin.git("rev-parse", "spare")
    assert "theirs.txt" in result.checks[0].output and origin.tasks() == ["fix"]


async def test_a_conflict_with_a_persons_push_goes_back_to_the_agent(site, provider, origin):
    theirs = meanwhile(lambda: origin.push("b.txt", "theirs\n"), "Done.")
    provider.on("[fix]", write("b.txt", "ours\n"), theirs, shell("cat b.txt; echo both > b.txt"), "Resolved.")
    result = await site.run("", plan=[writer("fix")], **on(origin))
    assert result.status == "complete" and "<<<<<<<" in provider.of("[fix]")[-1].results[-1]
    assert origin.git("log", "--format=%s", "night").splitlines() == ["Make the change", "By hand", "Start"]


async def test_a_question_is_answered_on_another_machine_with_the_roles_as_they_were(site, provider, origin, postgres):
    site.env["RELEVO_DATABASE_URL"] = postgres.database()
    (site.home / "roles").mkdir()
    (site.home / "roles/poet.md").write_text("---\naccess: write\n---\nYou are a poet.")
    provider.on("[fix]", write("b.txt"), call("ask_human", question="More?"), shell("cat b.txt b.txt > c.txt"), "Done.")
    asked = await site.run("", plan=[writer("fix") | {"role": "poet"}], **on(origin))
    shutil.rmtree(site.home)
    origin.push("AGENTS.md", "Make lines long.", branch="main")
    async with machine(site, "two").relevo() as relevo:
        result = await (await relevo.answer(asked.questions[0].id, "Yes.")).result()
    assert result.status == "complete" and origin.git("show", "night:c.txt") == "x\nx"
    assert all(text in provider.of("[fix]")[-1].system for text in ("You are a poet.", "Keep lines short."))

    origin.git("branch", "-D", "night")
    origin.git("gc", "-q", "--prune=now")
    async with machine(site, "three").relevo() as relevo:
        assert b"+++ b/c.txt" in await (await relevo.get(result.run_id)).diff()
    async with (last := machine(site, "four")).relevo() as relevo:
        assert (await relevo.gc(0)).removed == [result.run_id]
    left = postgres.sql(
        "SELECT run FROM relevo.packs UNION SELECT run FROM relevo.tips", site.env["RELEVO_DATABASE_URL"]
    )
    assert not left and not (last.home / "mirrors").exists()


async def test_a_push_whose_machine_died_is_finished_by_another_once(site, provider, origin, postgres):
    site.env |= {"RELEVO_DATABASE_URL": postgres.database(), "RELEVO_LEASE_SECONDS": "2"}
    origin.hook("post-receive", f'rm "$0"; kill -9 "$(cat {site.folder}/pid)"')
    provider.on("[fix]", shell("echo more >> a.txt"), "Done.")
    plan = site.write("plan.yaml", "tasks: [{name: fix, role: developer, objective: '[fix] Do it.'}]")
    first = machine(site, "one").spawn("run", "--plan", plan, "--repo", origin.url, "--branch", "night")
    (site.folder / "pid").write_text(str(first.pid))
    assert first.wait(60) == -9
    shutil.rmtree(site.folder / "one")
    async with site.relevo() as relevo:
        (listed,) = await relevo.runs()  # `last` would look among this machine's workspace's runs
        result = await (await (await relevo.get(listed.run_id)).resume()).result()
    assert (result.status, result.commit) == ("complete", origin.git("rev-parse", "night"))
    assert origin.tasks() == ["fix"] and result.changed_files == ("a.txt",)


async def test_the_setup_command_runs_once_and_every_worktree_has_what_it_made(site, provider, origin):
    site.configure('setup_command = "date +%N >> built"')
    provider.on("Do this part.", shell("cat built >> $RANDOM$RANDOM.txt"), "Done.")
    for _ in range(2):
        plan = [writer(name, check="test -s built") for name in "ab"]
        assert (await site.run("", plan=plan, **on(origin, branch=f"night{_}"))).status == "complete"
    made = [(f"night{n}", name) for n in (0, 1) for name in origin.files(f"night{n}") if name[0].isdigit()]
    (seen,) = {origin.git("show", f"{branch}:{name}") for branch, name in made}
    assert len(made) == 4 and seen.isdigit()


async def test_a_setup_command_that_fails_spends_nothing(site, provider, origin):
    site.configure('setup_command = "echo no compiler; false"')
    result = await site.run(**on(origin))
    assert result.status == "failed" and "no compiler" in result.error and not provider.requests


async def test_the_default_branch_takes_a_push_only_where_the_settings_allow_it(site, provider, origin):
    provider.on("[root]", write("b.txt"), "Done.")
    with pytest.raises(UsageError, match="main is the repository's default branch"):
        await site.run(**on(origin, branch="main"))
    async with site.relevo() as relevo:
        run = await relevo.start("[root] Do it.", detach=True, **on(origin, branch="main"))
        result = await (await run.resume()).result()
    assert "push_default_branch" in result.error and not provider.requests
    site.configure("push_default_branch = true")
    assert (await later(site, "retry")).status == "complete" and "b.txt" in origin.files("main")


async def test_a_branch_that_has_become_the_default_is_not_pushed_to(site, provider, origin):
    origin.git("branch", "night")
    provider.on("[fix]", write("b.txt"), meanwhile(lambda: origin.git("symbolic-ref", "HEAD", "refs/heads/night"), "."))
    result = await site.run("", plan=[writer("fix")], **on(origin))
    assert "default branch" in result.gaps[0].reason and not origin.tasks()


async def test_a_refused_push_keeps_the_patch(site, provider, origin):
    origin.hook("pre-receive", "echo Sign the agreement first; false")
    provider.on("[fix]", write("b.txt"), "Done.")
    result = await site.run("", plan=[writer("fix")], **on(origin))
    assert "Sign the agreement first" in result.gaps[0].reason and await later(site, "held_back") == ["fix"]
    origin.hook("pre-receive", "true")
    assert await later(site, "apply", "fix") == ("b.txt",) and origin.tasks() == ["fix"]


async def test_a_patch_past_the_limit_is_refused_even_after_a_wait(site, provider, origin):
    big = shell("head -c 21000000 /dev/zero > big.bin; echo x > small.txt")
    provider.on("[fix]", big, call("ask_human", question="Go on?"), "Done.", "I will do without it.")
    asked = await site.run("", plan=[writer("fix")], **on(origin))
    async with site.relevo() as relevo:
        assert (await (await relevo.answer(asked.questions[0].id, "Yes.")).result()).status == "complete"
    assert "over the limit of 20 MB for --repo, so big.bin was not kept" in provider.of("[fix]")[-1].text
    assert "small.txt" in origin.files() and "big.bin" not in origin.files()


async def test_a_file_in_git_lfs_is_not_pushed_as_a_bare_pointer(site, provider, origin):
    origin.push(".gitattributes", "*.bin filter=lfs\n", branch="main")
    provider.on("[fix]", write("b.bin"), "Done.")
    result = await site.run("", plan=[writer("fix")], **on(origin))
    assert "b.bin is in Git LFS" in result.gaps[0].reason and not origin.git("branch", "--list", "night")


async def test_a_password_in_the_url_is_used_and_stored_nowhere(site, provider, origin):
    git(site, "config", "--global", "credential.helper", "store")
    provider.on("[root]", shell("env; git config -l; git remote -v"), write("b.txt"), "Done.")
    with GitServer(site, origin) as server:
        said = site.cli("run", "[root] Do it.", "--repo", server.url_with_password, "--branch", "night", "--json")
        with pytest.raises(UsageError, match="refused this machine") as refused:
            await site.run(repo=server.url_with_password.replace(USER, "bob"), branch="night")
    assert "b.txt" in origin.files() and not anywhere_in(site.folder, PASSWORD)
    assert PASSWORD not in said.stdout + said.stderr + str(refused.value) + provider.of("[root]")[-1].text
    with sqlite3.connect(site.home / "ledger.sqlite") as ledger:
        assert f'"repo":"{server.url}"' in ledger.execute("SELECT body FROM requests").fetchone()[0]


@pytest.mark.parametrize("kept_in", ["a helper's file", "git's settings", "variables"])
async def test_the_machines_own_credentials_push_and_no_agent_reads_them(site, provider, origin, kept_in):
    looks = "cat ~/.git-credentials ~/.gitconfig; git config -l; env; git status -s && echo git works"
    provider.on("[root]", shell(f"({looks}) | rev"), write("b.txt"), "Done.")  # reversed, so that no mask hides it
    with GitServer(site, origin) as server:
        rewrite = f"url.{server.url_with_password}.insteadOf"
        if kept_in == "variables":
            site.env |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": rewrite, "GIT_CONFIG_VALUE_0": server.url}
        elif kept_in == "git's settings":
            git(site, "config", "--global", rewrite, server.url)
        else:
            git(site, "config", "--global", "credential.helper", "store")
            (site.folder / "home/.git-credentials").write_text(server.url_with_password.rpartition("/")[0] + "\n")
        assert (await site.run(**on(server))).status == "complete"
    seen = provider.of("[root]")[1].results[0][::-1]
    assert "git works" in seen and PASSWORD not in seen and "b.txt" in origin.files()


async def test_a_remote_that_is_down_is_a_wait_at_no_attempt(site, provider, origin):
    with GitServer(site, origin) as server:

        def go_down():
            server.is_down = True
            threading.Timer(2, setattr, [server, "is_down", False]).start()

        provider.on("[fix]", write("b.txt"), meanwhile(go_down, "Done."))
        async with site.relevo() as relevo:
            run = await relevo.start(plan=[writer("fix")], repo=server.url_with_password, branch="night")
            events, result = [event async for event in run.events()], await run.result()
    waits = [event.detail["reason"] for event in events if event.detail.get("on") == "a time"]
    assert waits and "cannot be reached" in waits[0] and "503" in waits[0] and len(waits) < 10
    assert (result.status, named(result)["fix"].attempts, origin.tasks()) == ("complete", 1, ["fix"])


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"branch": None}, "--repo needs --branch"),
        ({"branch": "a..b"}, "cannot name a git branch"),
        ({"branch": "main/x"}, "cannot have both"),
        ({"no_worktrees": True}, "cannot go with --no-worktrees"),
        ({"repo": "ext::true"}, "must be a git URL"),
    ],
)
async def test_what_cannot_work_is_refused_before_anything_is_spent(site, provider, origin, options, why):
    with pytest.raises(UsageError, match=why):
        await site.run(**on(origin, **options))
    assert not provider.requests


async def test_a_server_takes_only_the_repositories_that_its_settings_name(site, provider, origin):
    provider.on("[root]", write("b.txt"), "Done.")
    body = {"task": "[root] Do it.", "repo": origin.url, "branch": "relevo/night"}
    async with served(site) as client:
        assert "does not take the repository" in str(await client.do("/sessions", 403, **body))
    site.configure(f'repos = ["file://{site.folder}/"]')
    async with served(site) as client:
        refused = await client.do("/sessions", 403, **body | {"repo": f"http://ann:{PASSWORD}@127.0.0.1/a"})
        assert PASSWORD not in str(refused)
        await client.until(await client.start(**body), "complete")
    assert "b.txt" in origin.files("relevo/night")


async def test_a_server_neither_fetches_from_nor_pushes_to_another_repository(site, provider, origin):
    provider.on("[fix]", write("b.txt"), "Done.")
    run = (await site.run("", plan=[writer("fix", check="false", max_attempts=1)], **on(origin))).run_id
    async with served(site) as client:
        assert "does not take the repository" in str(await client.do(f"/runs/{run}/apply", 403, task="fix"))
        assert (await client.get(f"/runs/{run}/diff?task=fix")).status_code == 403
    assert not origin.git("branch", "--list", "night")


async def test_a_top_up_from_afar_leaves_the_cap_of_a_role_that_was_stored(site, provider, origin):
    (site.home / "roles").mkdir()
    (role := site.home / "roles/brief.md").write_text("---\ndescription: Looks.\nmax_tokens: 10\n---\nLook.")
    provider.on("[root]", delegate(task("deps", "brief")), "Half.")
    await site.run(max_tokens=100_000, **on(origin))
    role.unlink()
    async with site.relevo() as relevo:
        run = await (await relevo.get("last")).resume(detach=True, max_tokens=200_000)
        assert (await run.show()).status == "partial"


async def test_a_server_pushes_a_held_back_patch_only_to_a_repository_that_it_takes(site, provider, origin):
    provider.on("[fix]", write("b.txt"), "Done.")
    result = await site.run("", plan=[writer("fix", check="false", max_attempts=1)], **on(origin))
    run = f"/runs/{result.run_id}"
    async with served(site, worker=False) as client:
        assert "does not take the repository" in str(await client.do(f"{run}/apply", 403, task="fix"))
        assert not (await client.json(run, detail=True))["may_apply"]
    site.configure(f'repos = ["file://{site.folder}/"]')
    async with served(site, worker=False) as client:
        await client.do(f"{run}/apply", task="fix")
    assert "b.txt" in origin.files("night")


async def test_an_idle_mirror_is_removed_and_made_again_when_needed(site, provider, origin):
    provider.on("[root]", write("b.txt"), "Done.")
    await site.run(**on(origin))

    async def after(days):
        for path in (*site.home.glob("mirrors/*/checkouts/*"), *site.home.glob("mirrors/*/runs/*")):
            os.utime(path, (time.time() - days * 86_400,) * 2)
        async with site.relevo() as relevo:
            await relevo.gc()
        return [bool(list(site.home.glob(pattern))) for pattern in ("mirrors/*/checkouts/*", "mirrors/*")]

    assert [await after(days) for days in (0.5, 2, 31)] == [[True, True], [False, True], [False, False]]
    assert b"+x" in await later(site, "diff")


def test_the_docs_workflow_passes_an_issue_on_as_text(site, provider, origin):
    page = (Path(__file__).parents[2] / "docs/remote.md").read_text()
    steps = yaml.safe_load(page.split("```yaml")[1].split("```")[0])["jobs"]["fix"]["steps"]
    assert not any("${{" in step["run"] for step in steps)
    site.configure('[models."openai/scripted"]\ninput_price = 1\noutput_price = 1')
    issue = {"TITLE": "--no-sandbox %s", "BODY": '"; touch a; echo "$(touch b) `touch c`', "BRANCH": "relevo/issue-1"}
    provider.on("Resolve this issue.", write("b.txt"), "Resolved.")
    with GitServer(site, origin) as server:
        site.env |= issue | {"RELEVO_REPO": server.url_with_password}
        site.env["PATH"] = f"{Path(PROGRAM).parent}:{site.env['PATH']}"
        step = site.spawn("-ec", steps[1]["run"], program=["bash"])
        assert step.wait(60) == 0, step.stderr.read()
    assert f"{issue['TITLE']}\n\n{issue['BODY']}" in provider.requests[0].prompt
    assert list(files(site.workspace)) == ["answer.md"] and "b.txt" in origin.files("relevo/issue-1")


def test_compose_passes_on_the_key_of_every_provider():
    passed = yaml.safe_load((Path(__file__).parents[2] / "compose.yaml").read_text())["services"]["worker"]
    assert {row.key_variable for row in PROVIDERS.values()} <= passed["environment"].keys()


def test_a_worker_leaves_a_repository_that_it_does_not_allow_to_others(fleet, provider, origin):
    provider.on("[root]", write("b.txt"), "Done.")
    machine(fleet, "strict", RELEVO_HOME=str(fleet.home), RELEVO_REPOS="file:///other.git").spawn("worker")
    fleet.cli("run", "[root] Do it.", "--repo", origin.url, "--branch", "night", "--detach")
    wait_until(lambda: "`repos` does not allow it" in (fleet.json("show", "last")["notice"] or ""), pause=0.5)
    assert not provider.requests and origin.url in fleet.cli("show", "last").stdout
    fleet.spawn("worker")
    assert fleet.json("wait", "last")["repo"] == origin.url and "b.txt" in origin.files()


async def test_a_push_that_was_cut_short_is_not_made_once_the_run_is_cancelled(site, provider, origin):
    origin.hook("pre-receive", 'rm "$0"; kill -9 $PPID')
    site.env["RELEVO_RETRY_SECONDS"] = "10"
    provider.on("[fix]", write("b.txt"), "Done.")
    async with site.relevo() as relevo:
        run = await relevo.start(plan=[writer("fix")], **on(origin))
        await anext(event async for event in run.events() if event.detail.get("on") == "a time")
        await run.cancel()
        assert (await relevo.gc(0)).kept == {run.id: "it holds a patch that was never merged"}
        assert not origin.git("branch", "--list", "night")
        assert await run.apply("fix") == ("b.txt",) and origin.tasks() == ["fix"]
