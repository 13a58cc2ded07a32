import shutil
import signal
import sys

import pytest
from support.provider import Answer, call
from support.repos import commit, edit, files, git, later, meanwhile, shell, worktrees, writer
from support.site import eventually

from relevo.changes.patches import discard, has_unmerged_patch
from relevo.domain.errors import UsageError

# Relevo, killed just before the given call of one of its functions.
DYING = """
import importlib, os, signal, sys
from relevo.cli.main import main

module, name, calls = importlib.import_module(sys.argv[1]), sys.argv[2], int(sys.argv[3])
real = getattr(module, name)

def dying(*arguments, **options):
    global calls
    if not (calls := calls - 1):
        os.kill(os.getpid(), signal.SIGKILL)
    return real(*arguments, **options)

setattr(module, name, dying)
main(sys.argv[4:])
"""
PLAN = "tasks: [{name: fix, role: developer, objective: '[fix] Do it.', check: 'true'}]"
APPEND = shell("for name in a b c; do echo more >> $name; done")


async def killed(site, module, name, calls, *arguments):
    process = site.spawn(f"relevo.{module}", name, str(calls), *arguments, program=(sys.executable, "-c", DYING))
    await eventually(lambda: process.poll() is not None)
    assert process.returncode == -9, process.communicate()


@pytest.fixture
def plan(site, provider):
    commit(site, dict.fromkeys("abc", "start\n"))
    provider.on("[fix]", APPEND, "Done.")
    (site.folder / "plan.yaml").write_text(PLAN)
    return "run", "--plan", site.folder / "plan.yaml"


@pytest.mark.parametrize(
    "moment",
    [
        ("changes.worktrees", "progressed", 1),  # the work is only in the worktree
        ("changes.checks", "run_check", 1),
        ("workspace.git.writing", "_put", 2),  # one file of three is written
        ("ledger.changes", "end", 1),  # all are
        ("ledger.claims", "finish", 1),
    ],
    ids=lambda moment: moment[1],
)
async def test_a_merge_ends_up_whole_and_once_through_a_kill(site, provider, plan, moment):
    await killed(site, *moment, *plan)
    result = await later(site, "resume")
    assert files(site.workspace) == dict.fromkeys("abc", (b"start\nmore\n", False))
    assert (result.status, len(provider.requests), worktrees(site)) == ("complete", 2, [])
    assert [check.passed for check in result.checks] == [True] and "changed b" in result.tasks[0].evidence
    assert (await later(site, "undo")).restored == ("a", "b", "c") and git(site, "status", "--porcelain") == ""


async def test_half_a_merge_that_clashes_with_what_the_user_did_since_comes_back_out(site, plan):
    await killed(site, "workspace.git.writing", "_put", 2, *plan)
    site.write("c", "mine\n")
    result = await later(site, "resume")
    assert [site.read(name) for name in "abc"] == ["start\n", "start\n", "mine\n"]
    assert "conflicts with other changes to c" in result.tasks[0].error and await later(site, "held_back") == ["fix"]


async def test_a_commit_is_made_once_through_a_kill(site, plan):
    await killed(site, "ledger.changes", "end", 1, *plan, "--branch", "night")
    assert (await later(site, "resume")).status == "complete"
    assert git(site, "rev-list", "--count", "main..night") == "1"


async def test_a_run_that_is_killed_and_cancelled_keeps_its_work(site, plan):
    await killed(site, "changes.worktrees", "progressed", 1, *plan)
    await later(site, "cancel")
    async with site.relevo() as relevo:
        assert await has_unmerged_patch(relevo.runtime, (await relevo.get("last")).id)
    assert not worktrees(site) and site.read("a") == "start\n"
    assert await later(site, "apply", "fix") == ("a", "b", "c")


async def test_diff_and_show_only_read_what_a_kill_left(site, plan):
    await killed(site, "workspace.git.writing", "_put", 2, *plan)
    before = files(site.workspace), git(site, "for-each-ref")
    site.cli("show", "last")
    await later(site, "cancel")
    assert (await later(site, "diff")).count(b"+more") == 3
    assert (files(site.workspace), git(site, "for-each-ref")) == before


@pytest.mark.parametrize("write", [edit("a", "start", "new"), shell("echo new > a")], ids=["file", "command"])
async def test_a_kill_in_a_writing_call_of_the_root_loses_no_record(site, provider, write):
    site.write("a", "start\n")
    provider.on("[root]", write, "Done.")
    await killed(site, "ledger.changes", "end", 1, "run", "[root]")
    site.write("mine", "made after the kill")
    assert b"+new" in await later(site, "diff")
    await later(site, "resume")
    assert "a" in (await later(site, "undo")).unsure and site.read("mine") == "made after the kill"
    await later(site, "undo", unsure_too=True)
    assert site.read("a") == "start\n"


async def test_a_waiting_task_has_no_worktree_and_goes_on_at_the_same_path_with_all_it_had(site, provider):
    commit(site, {"a.txt": "one\n", ".gitignore": "*.local\ndata/\n"})
    site.write("data/input", "lent\n")
    work = shell("pwd; echo new > untracked; echo ignored > notes.local; echo made > data/output")
    named = call("write_file", path="settings.local", content="by name")
    asking = call("ask_human", question="Go on?")
    after = edit("a.txt", "two", "three"), shell("pwd; cat untracked notes.local data/*")
    provider.on("[fix]", edit("a.txt", "one", "two"), work, named, asking, *after, "Done.")
    waiting = await site.run("", plan=[writer("fix")])
    assert (waiting.status, worktrees(site), site.read("a.txt")) == ("waiting", [], "one\n")
    git(site, "gc", "-q", "--prune=now")
    async with site.relevo() as relevo:
        result = await (await relevo.answer(waiting.questions[0].id, "Yes")).result()
    results = provider.requests[-1].results
    assert results[-1].startswith(results[1].replace("[exit 0]", "new\nignored\nlent\nmade\nThis is a new sandbox"))
    assert [site.read(name) for name in ("a.txt", "untracked", "settings.local")] == ["three\n", "new\n", "by name"]
    (kept,) = site.home.rglob("notes.local")
    assert site.read("notes.local") is None and any(str(kept.parent) in each for each in result.tasks[0].evidence)


async def test_a_commit_in_a_worktree_is_merged_and_kept(site, provider):
    commit(site, {"a.txt": "one\n"})
    provider.on("[fix]", shell("echo two > a.txt; git -c user.name=A -c user.email=a@b commit -qam Mine"), "Done.")
    await site.run("", plan=[writer("fix")], no_sandbox=True)
    (kept,) = site.home.rglob("commits-*.git")
    assert (site.read("a.txt"), git(site, "--git-dir", kept, "log", "-1", "--format=%s")) == ("two\n", "Mine")


async def test_a_partial_tasks_patch_is_kept_until_it_finishes(site, provider):
    commit(site, {"a.txt": "one\n"})
    provider.on("[fix]", edit("a.txt", "one", "two"), "So far.", "Done.")
    result = await site.run("", plan=[writer("fix")], max_turns=1)
    assert "its patch is kept, not merged" in result.tasks[0].evidence and site.read("a.txt") == "one\n"
    assert await later(site, "diff") == b"" and b"+two" in await later(site, "diff", "fix")
    assert (await later(site, "resume", max_turns=9)).status == "complete" and site.read("a.txt") == "two\n"


async def test_clean_up_spares_a_worktree_in_use_and_cancelling_keeps_its_patch(site, provider):
    commit(site, {"a.txt": "one\n"})
    provider.on("[fix]", edit("a.txt", "one", "two"), Answer("Done.", delay=60))
    async with site.relevo() as relevo:
        run = await relevo.start(plan=[writer("fix")])
        await eventually(lambda: len(provider.requests) == 2)
        with pytest.raises(UsageError, match="still in use"):
            await discard(relevo.runtime, run.id)
        with pytest.raises(UsageError, match="still active"):
            await run.undo()
        await run.cancel()
        await eventually(lambda: not worktrees(site))
        assert b"+two" in await run.diff("fix") and await has_unmerged_patch(relevo.runtime, run.id)
        await discard(relevo.runtime, run.id)
        assert not await has_unmerged_patch(relevo.runtime, run.id)
    assert (git(site, "for-each-ref", "refs/relevo"), list(site.home.rglob(run.id))) == ("", [])
    assert site.read("a.txt") == "one\n"


async def test_a_worker_on_another_machine_goes_on_from_the_last_write(site, provider, plan, postgres):
    site.env |= {"RELEVO_DATABASE_URL": postgres.database(), "RELEVO_LEASE_SECONDS": "1"}
    running = []
    provider.on("[fix]", APPEND, meanwhile(lambda: running and running.pop().kill(), "Done."))
    running.append(process := site.spawn(*plan))
    await eventually(lambda: process.poll() is not None)
    shutil.rmtree(site.home)
    assert (await later(site, "resume")).status == "complete"
    assert files(site.workspace) == dict.fromkeys("abc", (b"start\nmore\n", False))


async def test_a_frozen_worker_that_wakes_up_changes_nothing(site, provider, plan, postgres):
    site.env |= {"RELEVO_DATABASE_URL": postgres.database(), "RELEVO_LEASE_SECONDS": "1"}
    running, frozen = [], []

    def freeze_then_wake():
        if running:
            frozen.append(running.pop())
            frozen[0].send_signal(signal.SIGSTOP)
        elif frozen:  # the task has a new worktree by now, at the same path
            frozen.pop().send_signal(signal.SIGCONT)

    provider.on("[fix]", APPEND, meanwhile(freeze_then_wake, shell("sleep 1; echo last >> a")), "Done.")
    running.append(site.spawn(*plan))
    await eventually(lambda: frozen)
    assert (await later(site, "resume")).status == "complete"
    assert (site.read("a"), site.read("b"), worktrees(site)) == ("start\nmore\nlast\n", "start\nmore\n", [])
