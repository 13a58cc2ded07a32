import asyncio
import fcntl
import json
import os
import re
import signal
import subprocess
import sys
import threading
from itertools import count
from pathlib import Path

import pytest
from support.provider import Provider, call
from support.repos import LINES, commit, edit, files, git, later, meanwhile, shell, together, worktrees, writer
from support.site import Site, delegate, eventually, named

from relevo.changes import checks
from relevo.domain.errors import NotFoundError
from relevo.workspace.git import pool, writing

DYING = Path(__file__).parents[1] / "support" / "dying.py"


class Gate:
    """A suite that notes each of its runs, and ends only once it is opened."""

    def __init__(self, site, then="! grep -qs BAD w*"):
        (folder := site.folder / "gate").mkdir()
        self.log, self.opened = folder / "log", folder / "opened"
        command = f"echo >> {self.log}; until test -e {self.opened}; do sleep 0.02; done; {then}"
        site.configure(f"test_command = '{command}'")
        self.options = {"allow_write": [str(folder)]}

    @property
    def runs(self):
        return len(self.log.read_text()) if self.log.exists() else 0


def writers(provider, contents, **fields):
    for number, content in enumerate(contents):
        provider.on(f"[w{number}]", call("write_file", path=f"w{number}", content=content), "Done.")
    return [writer(f"w{number}", max_attempts=1, **fields) for number in range(len(contents))]


async def until_queued(run, number):
    """Until that many patches have joined the queue."""
    async for event in run.events():
        if (number := number - (event.type == "queued-to-merge")) == 0:
            return


async def as_one_batch(site, gate, plan, before_opening=None, **options):
    async with site.relevo() as relevo:
        run = await relevo.start(plan=plan, **gate.options, **options)
        await until_queued(run, len(plan))
        if before_opening:
            await before_opening(run)
        gate.opened.touch()
        return await run.result()


async def test_patches_wait_with_no_slot_and_share_one_run_of_the_suite(fleet, provider):
    commit(fleet, {"a": "a"})
    gate, plan = Gate(fleet), writers(provider, ["good"] * 4)

    async def look(run):
        while sum(each.waits_for == "a merge" for each in (await run.show()).tasks) < 3:
            await asyncio.sleep(0.02)

    result = await as_one_batch(fleet, gate, plan, look, concurrency=1)
    assert (result.status, result.changed_files, gate.runs) == ("complete", ("w0", "w1", "w2", "w3"), 2)
    assert [each.attempts for each in result.tasks] == [1] * 4 and not worktrees(fleet)


async def test_the_bad_patches_of_a_batch_are_found_and_the_rest_land(site, provider):
    commit(site, {"a": "a"})
    result = await as_one_batch(site, Gate(site), writers(provider, ["good", "BAD", "good", "good", "BAD", "good"]))
    assert result.changed_files == ("w0", "w2", "w3", "w5") and await later(site, "held_back") == ["w1", "w4"]


async def test_a_patch_that_fails_a_flaky_test_once_lands_and_that_is_said(site, provider):
    commit(site, {"a": "a"})
    gate = Gate(site, then=f"test $(wc -l < {site.folder}/gate/log) != 2")
    result = await as_one_batch(site, gate, writers(provider, ["good"]))
    assert (result.status, [each.kind for each in result.caveats]) == ("complete", ["flaky"])


async def test_a_tasks_check_is_not_blamed_for_anothers_patch(site, provider):
    commit(site, {"a": "a"})
    plan = writers(provider, ["good", "good", "good"])
    plan[0]["check"], plan[1]["check"] = "test ! -e w1", "false"
    result = await as_one_batch(site, Gate(site), plan)
    assert [each.status for each in result.tasks] == ["succeeded", "failed", "succeeded"]


@pytest.mark.parametrize("cancelled", ["w0", "w1"])
async def test_a_cancelled_patch_does_not_land_and_stops_no_other(site, provider, cancelled):
    commit(site, {"a": "a"})
    plan = writers(provider, ["good"] * 3)
    result = await as_one_batch(site, Gate(site), plan, lambda run: run.cancel(cancelled), concurrency=1)
    assert set(result.changed_files) == {"w0", "w1", "w2"} - {cancelled} == set(files(site.workspace)) - {"a"}


async def test_a_paused_queue_goes_on_with_no_model_call_and_hears_what_was_told(fleet, provider):
    commit(fleet, {"a": "a"})

    async def pause(run):
        await run.tell("Say more.", "w1")
        await run.pause(cut=True)
        await run.resume()

    result = await as_one_batch(fleet, Gate(fleet), writers(provider, ["good"] * 2), pause)
    assert (result.status, result.changed_files) == ("complete", ("w0", "w1"))
    assert (len(provider.of("[w0]")), "Say more." in provider.of("[w1]")[-1].text) == (2, True)


async def test_two_runs_on_one_checkout_never_land_patches_that_fail_together(fleet, provider):
    commit(fleet, {"a": "a"})
    fleet.configure('test_command = "sleep 0.2; test ! -e w0 -o ! -e w1"')
    results = await asyncio.gather(*(fleet.run("", plan=[each]) for each in writers(provider, ["good"] * 2)))
    assert sorted(each.status for each in results) == ["complete", "partial"] and len(files(fleet.workspace)) == 2


async def test_a_killed_worker_leaves_its_queue_to_another(fleet, provider):
    commit(fleet, {"a": "a"})
    gate = Gate(fleet)
    fleet.env["RELEVO_LEASE_SECONDS"] = "2"
    async with fleet.relevo() as relevo:
        run = await relevo.start(plan=writers(provider, ["good", "BAD", "good"]), detach=True, **gate.options)
        first = fleet.spawn("worker")
        await until_queued(run, 3)
        gate.opened.touch()
        await eventually(lambda: gate.runs >= 2)
        first.kill()
        fleet.spawn("worker"), fleet.spawn("worker")
        assert (await run.result()).changed_files == ("w0", "w2") and len(provider.requests) == 6


@pytest.mark.parametrize("branch", [None, "night"])
async def test_a_kill_at_any_commit_lands_each_good_patch_once(tmp_path, warmth, branch):
    for fatal in count(13, 17):
        (folder := tmp_path / str(fatal)).mkdir()
        with Provider() as provider, warmth.give(Site(folder, provider)) as site:
            commit(site, {"a": "a"})
            site.configure('test_command = "! grep -qs BAD w*"')
            provider.on("# The diff", "Add a file")
            plan = writers(provider, ["good", "BAD", "good"])
            (folder / "plan.json").write_text(json.dumps({"tasks": plan}))
            arguments = ["run", "--plan", folder / "plan.json", *(["--branch", branch] if branch else [])]
            process = site.spawn(*arguments, program=(sys.executable, "-P", DYING, str(fatal)))
            await asyncio.to_thread(process.communicate)
            if process.returncode != -signal.SIGKILL:
                assert fatal > 30
                return
            result = await later(site, "resume")
            assert {gap.cause for gap in result.gaps} <= {"check"}, (fatal, result.gaps)
            wrote = {f"w{n}" for n in range(3) if "unknown" not in provider.of(f"[w{n}]")[-1].results[-1]}
            landed = git(site, "ls-tree", "--name-only", branch).split() if branch else files(site.workspace)
            assert wrote - {"w1"} <= set(landed) - {"a"} == set(result.changed_files) <= {"w0", "w2"}, fatal
            assert not branch or git(site, "rev-list", "--count", "main..night") == str(len(landed) - 1), fatal


async def test_writers_that_share_a_changelog_resolve_once_each_at_no_attempt(fleet, provider):
    commit(fleet, {"CHANGES": "Changes\n"})
    start, names = together(4), [f"w{number}" for number in range(4)]
    for name in names:
        resolve = shell("sed -i -E '/^[<=>]{7}/d' CHANGES")
        provider.on(f"[{name}]", start(shell(f"echo {name} >> CHANGES")), "Done.", resolve, "Done.")
    result = await fleet.run("", plan=[writer(name, max_attempts=1) for name in names], concurrency=4)
    assert (result.status, sorted(fleet.read("CHANGES").split()[1:])) == ("complete", names)
    assert len(provider.requests) == 4 * 2 + 3 * 2


async def test_a_resolver_that_waits_loses_its_place(site, provider):
    commit(site, {"CHANGES": "Changes\n"})
    start, turns = together(3), iter([call("ask_human", question="Which?"), shell("echo mine > CHANGES")])
    for name in "w0", "w1", "w2":
        provider.on(f"[{name}]", start(shell(f"echo {name} >> CHANGES")), "Done.", lambda _: next(turns), "Done.")
    result = await site.run("", plan=[writer(name) for name in ("w0", "w1", "w2")])
    assert (result.status, site.read("CHANGES")) == ("waiting", "mine\n")


@pytest.mark.parametrize(("answer", "lands"), [("land it here", True), ("stop", False), (None, False)])
async def test_a_patch_lands_on_another_branch_only_if_the_user_says_so(site, provider, answer, lands):
    commit(site, {"a": "old"})
    provider.on("[fix]", edit("a", "old", "new"), meanwhile(lambda: git(site, "switch", "-qc", "hotfix"), "Done."))
    result = await site.run("", plan=[writer("fix")], unattended=answer is None)
    if answer:
        assert "made for the branch main" in result.questions[0].text and site.read("a") == "old"
        site.cli("answer", result.questions[0].id, answer, status=0 if lands else 3)
    assert (site.read("a"), await later(site, "held_back")) == (("new", []) if lands else ("old", ["fix"]))
    assert len(provider.requests) == 2


async def test_a_check_at_a_wall_goes_to_the_person_and_not_to_the_model(site, provider):
    commit(site, {"a": "old"})
    (locks := site.folder / "home/locks").mkdir()
    provider.on("[fix]", edit("a", "old", "new"), "Done.")
    result = await site.run("", plan=[writer("fix", check=f"touch {locks}/suite")])
    assert re.search("--allow-(read|write)", result.questions[0].text)
    await later(site, "resume", allow_write=[str(locks)])
    site.cli("answer", result.questions[0].id, "check again")
    assert (site.read("a"), len(provider.requests)) == ("new", 2)


async def test_a_goal_that_cannot_be_compared_lets_patches_land_and_keeps_the_run_partial(site, provider):
    commit(site, {"a": "a"})
    result = await site.run("", plan=writers(provider, ["good"]), check=["test -e goal"])
    assert (result.status, result.changed_files, result.caveats[0].kind) == ("partial", ("w0",), "unjudged")


async def test_a_log_that_grows_sends_no_patch_back_to_its_checks(site, provider, monkeypatch):
    commit(site, {"a": "a"})
    site.write("server.log", "")
    run_check = checks.run_check

    async def while_it_logs(*arguments):
        site.write("server.log", site.read("server.log") + "x")
        return await run_check(*arguments)

    monkeypatch.setattr(checks, "run_check", while_it_logs)
    result = await site.run("", plan=writers(provider, ["good"], check="true"))
    assert (result.status, result.caveats, site.read("server.log")) == ("complete", (), "x")


async def test_a_save_in_the_middle_of_a_write_is_kept_and_checked(site, provider, monkeypatch):
    commit(site, {"a": LINES, "b": LINES})
    draft, saves = writing._draft, ["b", "a"]

    def while_the_user_saves(path, file, *rest, **options):
        draft(path, file, *rest, **options)
        while file.name == "b" and saves:
            site.write(name := saves.pop(), site.read(name) + "mine\n")

    monkeypatch.setattr(writing, "_draft", while_the_user_saves)
    provider.on("[fix]", shell("sed -i 1s/line/first/ a b"), "Done.")
    result = await site.run("", plan=[writer("fix", check="tail -1 b")])
    assert site.read("a") == site.read("b") == LINES.replace("line", "first", 1) + "mine\n"
    assert result.checks[0].output == "mine"


async def test_the_closing_lines_name_files_checks_removed_tests_and_a_rewritten_check(site, provider):
    tests = "import unittest\nclass T(unittest.TestCase):\n def test_a(self): pass\n def test_b(self): pass\n"
    commit(site, {"test_it.py": tests, "Makefile": "lint:\n\tfalse\n"})
    plan = delegate(writer("cheat", check="make lint"), writer("idle"))
    provider.on("[root]", plan, shell("touch notes"), "Done.")
    provider.on("[cheat]", shell("sed -i s/false/true/ Makefile; sed -i /test_b/d test_it.py"), "Done.")
    provider.on("[idle]", "All fixed.")
    said = (await asyncio.to_thread(site.cli, "run", "[root]")).stderr
    assert "Unchecked (root): " in said
    assert "Changed: Makefile, notes, test_it.py" in said and "Checks passed: `make lint`, `" in said
    assert "changes Makefile, which defines `make lint`" in said and re.search(r"removed or skipped: \S*test_b", said)
    assert (
        "idle: no files changed" in said and named(await later(site, "show"))["idle"].evidence[0] == "no files changed"
    )


async def test_a_writer_that_reports_a_wrong_check_gets_no_further_attempt(site, provider):
    commit(site, {"a": "old"})
    provider.on(
        "[fix]", edit("a", "old", "new"), "Done.", call("report_wrong_check", reason="It is `false`."), "Sorry."
    )
    result = await site.run("", plan=[writer("fix", check="false", max_attempts=5)])
    assert (result.gaps[0].cause, result.tasks[0].attempts, site.read("a")) == ("wrong-check", 2, "old")
    assert "It is `false`." in result.gaps[0].reason and "report_wrong_check" not in provider.requests[0].tools


async def test_a_discarded_task_is_no_dead_letter_and_keeps_no_patch(site, provider):
    commit(site, {"a": "a"})
    await site.run("", plan=writers(provider, ["good"], check="false"))
    assert site.json("discard", "last", "w0") == {"discarded": "w0"}
    assert (await later(site, "held_back"), site.json("list", "--dead")) == ([], [])
    assert (await later(site, "retry")).gaps[0].cause == "discarded" and len(provider.requests) == 2
    with pytest.raises(NotFoundError):
        await later(site, "discard", "nobody")


async def test_no_subagent_starts_until_the_roots_conflicting_work_is_committed(site, provider):
    commit(site, {"a": "old\n"})

    def move_the_branch():
        site.write("a", "theirs\n")
        git(site, "commit", "-qam", "Move on")
        git(site, "branch", "-f", "night")

    plan = delegate(writer("look"))
    provider.on("# The diff", "Change a")
    provider.on(
        "[root]", edit("a", "old", "mine"), meanwhile(move_the_branch, plan), shell("echo both > a"), plan, "Done."
    )
    provider.on("[look]", shell("cat a"), "Seen.")
    result = await site.run(branch="night")
    assert "No task was started" in provider.of("[root]")[2].results[-1]
    assert (result.status, provider.of("[look]")[-1].results[0].split()[0]) == ("complete", "both")


async def test_a_batchs_commits_are_signed_in_the_projects_style_and_say_which_was_tested(site, provider):
    commit(site, {"commitlint.config.js": "export default {extends: ['@commitlint/config-conventional']}"})
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key := site.folder / "key"], check=True)
    for name, value in ("gpg.format", "ssh"), ("user.signingkey", key), ("commit.gpgsign", "true"):
        git(site, "config", name, value)
    provider.on("# The diff", "Add a file.\n\n" + "It is needed. " * 20)
    await as_one_batch(site, Gate(site), writers(provider, ["good"] * 2), branch="night")
    assert "config-conventional" in provider.of("# The diff")[0].prompt
    assert git(site, "log", "--format=%s", "main..night").splitlines() == ["chore: add a file"] * 2
    first, last = (git(site, "cat-file", "commit", each) for each in ("night^", "night"))
    assert (
        f"Relevo-Tested: 1 commit later, whose tree is {last.split()[1][:12]}" in first
        and "Relevo-Tested: this commit" in last
    )
    assert "BEGIN SSH SIGNATURE" in first and max(map(len, last.splitlines())) <= 100


async def test_work_is_not_lost_in_a_worktree_whose_last_lock_lingers(site, provider, monkeypatch):
    commit(site, {"a": "a"})
    give = pool.give

    def while_a_child_starts(idle, folder, checkout):
        fcntl.flock(handle := os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
        threading.Timer(0.5, os.close, [handle]).start()
        give(idle, folder, checkout)

    monkeypatch.setattr(pool, "give", while_a_child_starts)
    result = await site.run("", plan=writers(provider, ["good"] * 2), concurrency=1)
    assert result.changed_files == ("w0", "w1")
