import asyncio

import pytest
from support.provider import call
from support.repos import commit, edit, files, meanwhile, shell, worktrees, writer
from support.site import eventually, task

from relevo.changes import checks
from relevo.domain.runs import Outcome


def checks_run(events):
    return [event for event in events if event.type == "checking"]


async def events_of(site):
    async with site.relevo() as relevo:
        return [event async for event in (await relevo.get("last")).events(follow=False)]


async def test_a_failed_check_goes_back_with_its_output_and_the_files_that_it_met(site, provider):
    commit(site, {"limit": "10", "value": "1"})
    check = "test $(cat value) -le $(cat limit) || { echo over the limit; exit 1; }"
    lower = meanwhile(lambda: site.write("limit", "5"), "Done.")
    provider.on("[fix]", edit("value", "1", "8"), lower, shell("cat limit > value"), "Done.")
    provider.on("[next]", call("read_file", path="value"), "Seen.")
    result = await site.run("", plan=[writer("fix"), task("next", depends_on=["fix"])], check=[check])
    assert "over the limit" in provider.of("[fix]")[2].text
    assert (result.status, site.read("value")) == ("complete", "5")
    told = provider.of("[next]")[-1]
    assert "5" in told.results[0] and "changed value" in told.prompt and "Its patch: artifact:patch" in told.prompt


async def test_a_patch_that_no_check_judges_is_named_or_held_back(site, provider):
    commit(site, {"a.txt": "a"})
    provider.on("[one]", shell("echo 1 > one; python3 -c 'import py_compile as c; c.compile(\"one\")'"), "Done.")
    provider.on("[two]", shell("echo 2 > two"), "Done.")
    first = await site.run("", plan=[writer("one")])
    assert first.tasks[0].evidence[:2] == ("the patch had no check", "changed one")
    assert [(each.kind, each.task) for each in first.caveats] == [("unchecked", "one")]
    site.configure('test_command = "echo no database; false"')
    second = await site.run("", plan=[writer("two")])
    assert (second.gaps[0].cause, second.tasks[0].attempts) == ("held-back", 1) and "no database" in second.gaps[
        0
    ].reason
    assert sorted(files(site.workspace)) == ["a.txt", "one"]
    third = await site.run("", plan=[writer("two", check="test -f two")])
    assert ([each.kind for each in third.caveats], third.changed_files) == (["unjudged"], ("two",))


async def test_a_check_after_one_that_always_fails_still_tests_the_patch(site, provider):
    commit(site, {"a.txt": "good"})
    provider.on("[fix]", edit("a.txt", "good", "bad"), "Done.")
    result = await site.run("", plan=[writer("fix", max_attempts=1)], check=["false", "grep good a.txt"])
    assert (result.tasks[0].status, site.read("a.txt")) == ("failed", "good")


async def test_a_check_sees_nothing_of_the_agents_worktree_but_its_patch(site, provider):
    commit(site, {"a/same": "a", "b/same": "b", "c/same": "c", "locked": "x", ".gitignore": "build/"})
    litter = "mkdir -p build empty/deep; touch build/out a/x.pyc; chmod 400 locked; mv b d; mv c b"
    provider.on("[fix]", shell(litter), "Done.")
    check = "find * | sort | xargs; cat */same; stat -c %A locked | cut -c-3"
    result = await site.run("", plan=[writer("fix", check=check)])
    assert result.checks[0].output == "a a/same b b/same d d/same locked\nacb-rw" and not worktrees(site)


async def test_a_slow_check_holds_up_no_writer_and_is_run_again_on_what_they_wrote(site, provider, tmp_path):
    commit(site, {"a.txt": "a"})
    (signals := tmp_path / "signals").mkdir()
    check = f"touch {signals}/started; until test -e {signals}/go; do sleep 0.02; done; test ! -e veto"
    provider.on("[fix]", edit("a.txt", "a", "b"), "Done.")
    provider.on("[root]", call("write_file", path="veto", content="no"), "Done.")
    plan = [writer("fix", check=check, max_attempts=1)]
    slow = asyncio.create_task(site.run("", plan=plan, allow_write=[str(signals)]))
    await eventually((signals / "started").exists)
    assert (await site.run()).status == "complete"
    (signals / "go").touch()
    assert ((await slow).tasks[0].status, site.read("a.txt")) == ("failed", "a")


@pytest.mark.parametrize("in_git", [True, False])
async def test_one_agent_with_checks_runs_each_once(site, in_git):
    async def runner(job):
        async with job.writing(job.workspace.root, "turn"):
            (job.workspace.root / "a.txt").write_text("b")
        return Outcome("succeeded", "Done.", evidence=("changed a.txt",))

    commit(site, {"a.txt": "a"}) if in_git else site.write("a.txt", "a")
    async with site.relevo(runners={"mine": runner}) as relevo:
        result = await relevo.run("Fix it.", agent="mine", check=["grep b a.txt", "true"])
    assert [check.name for check in result.checks if check.passed and not check.task] == ["grep b a.txt", "true"]
    assert (site.read("a.txt"), len(checks_run(await events_of(site)))) == ("b", 2)


async def test_the_setup_command_prepares_each_worktree_and_its_output_is_in_no_patch(site, provider):
    commit(site, {"a.txt": "a"})
    site.configure('setup_command = "echo made > generated"')
    provider.on("[fix]", shell("cat generated > a.txt"), "Done.")
    result = await site.run("", plan=[writer("fix", check="cmp generated a.txt")])
    assert (result.status, files(site.workspace)) == ("complete", {"a.txt": (b"made\n", False)})


async def test_a_setup_command_that_fails_costs_no_model_call(site, provider):
    commit(site, {"a.txt": "a"})
    site.configure('setup_command = "echo no compiler; exit 3"')
    result = await site.run("", plan=[writer("fix")])
    assert result.tasks[0].error.endswith("exited 3: no compiler") and not provider.requests and not worktrees(site)


async def test_a_user_who_keeps_saving_other_files_does_not_hold_a_patch_up_for_ever(site, provider, monkeypatch):
    commit(site, {"a.txt": "a", "notes": ""})
    run_check = checks.run_check

    async def while_the_user_types(*arguments):
        site.write("notes", site.read("notes") + "x")
        return await run_check(*arguments)

    monkeypatch.setattr(checks, "run_check", while_the_user_types)
    provider.on("[fix]", edit("a.txt", "a", "b"), "Done.")
    result = await site.run("", plan=[writer("fix", check="true")])
    assert (site.read("a.txt"), site.read("notes")) == ("b", "xxx")
    assert "other files changed while the checks ran" in result.tasks[0].evidence
