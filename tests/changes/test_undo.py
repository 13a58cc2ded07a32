import asyncio
from pathlib import Path

import pytest
from support.provider import call
from support.repos import LINES, commit, edit, files, git, later, meanwhile, shell, writer
from support.site import eventually, task

from relevo.changes import recorder
from relevo.domain.changes import Undone
from relevo.workspace.git import snapshots, survey

SECRET = "heron-4f9c2e71b8d3"


@pytest.fixture(params=["git", "no git"])
def start(request, site):
    return lambda given: (
        commit(site, given) if request.param == "git" else [site.write(*each) for each in given.items()]
    )


@pytest.fixture
def commands_are_brief(monkeypatch):
    monkeypatch.setattr(recorder, "BRIEF_SECONDS", 600)


def rewrite(site, name, old, new):
    site.write(name, site.read(name).replace(old, new))


async def test_edits_of_the_user_during_and_after_the_run_survive(site, provider, start):
    start({"a.txt": LINES})
    second = meanwhile(lambda: rewrite(site, "a.txt", "line 10.", "during"), call("read_file", path="a.txt"))
    provider.on("[root]", edit("a.txt", "line 1.", "FIRST"), second, edit("a.txt", "line 20.", "SECOND"), "Done.")
    await site.run()
    patch = await later(site, "diff")
    assert b"+FIRST" in patch and b"+SECOND" in patch and b"+during" not in patch
    rewrite(site, "a.txt", "line 28.", "after")
    overwritten = site.read("a.txt")
    undone = await later(site, "undo")
    assert site.read("a.txt") == LINES.replace("line 10.", "during").replace("line 28.", "after")
    assert Path(undone.saved, "a.txt").read_text() == overwritten
    rewrite(site, "a.txt", "line 1.", "FIRST")  # the user likes that one after all
    assert await later(site, "undo") == Undone() and "FIRST" in site.read("a.txt")


async def test_a_clash_is_reported_and_the_rest_is_reverted(site, provider, start):
    start({"a.txt": "one\n", "b.txt": "one\n"})
    new = call("write_file", path="deep/new.txt", content="new\n")
    provider.on("[root]", edit("a.txt", "one", "two"), edit("b.txt", "one", "two"), new, "Done.")
    await site.run()
    site.write("a.txt", "mine\n"), site.write("deep/new.txt", "new\nand mine\n")
    undone = await later(site, "undo")
    assert (undone.restored, undone.clashes) == (("b.txt",), ("a.txt", "deep/new.txt"))
    assert (site.read("a.txt"), site.read("deep/new.txt")) == ("mine\n", "new\nand mine\n")


async def test_what_the_user_may_have_changed_during_a_long_command_is_left(site, provider):
    commit(site, {"mine.txt": "old", "gone.txt": "old"})
    waiting = "until grep -q new mine.txt; do sleep 0.02; done"
    provider.on("[root]", shell(f"rm gone.txt; echo x > both; {waiting}; sleep 1.1"), "Done.")
    running = asyncio.create_task(site.run())
    await eventually(lambda: site.read("both"))
    await asyncio.sleep(1.1)
    site.write("both", "new"), site.write("mine.txt", "new")
    await running
    undone = await later(site, "undo")
    assert (undone.restored, undone.unsure, site.read("both")) == ((), ("both", "gone.txt", "mine.txt"), "new")
    assert (await later(site, "undo", unsure_too=True)).restored == ("both", "gone.txt", "mine.txt")


async def test_what_a_check_on_the_result_writes_is_undone_too(site, provider, commands_are_brief):
    commit(site, {"a.txt": "a"})
    site.write("notes", "mine")
    provider.on("[root]", "Done.")
    await site.run(check=["rm notes"])
    assert ((await later(site, "undo")).restored, site.read("notes")) == (("notes",), "mine")


async def test_an_undo_while_the_changes_are_stashed_does_not_use_it_up(site, provider):
    commit(site, {"a.txt": "one"})
    provider.on("[root]", edit("a.txt", "one", "two"), "Done.")
    await site.run()
    git(site, "stash")
    assert await later(site, "undo") == Undone()
    git(site, "stash", "pop")
    assert (await later(site, "undo")).restored == ("a.txt",)


async def test_commands_that_overlap_are_recorded_once(site, start, commands_are_brief):
    start({"log": "start\n"})
    first = "echo one >> log; until grep -q two log; do sleep 0.02; done; sleep 0.2; echo three >> log"
    second = "until grep -q one log; do sleep 0.02; done; echo two >> log"
    await site.run("", plan=[{"name": "first", "command": first}, {"name": "second", "command": second}])
    assert (await later(site, "diff")).endswith(b" start\n+one\n+two\n+three\n")
    assert (await later(site, "undo")).restored == ("log",) and site.read("log") == "start\n"


async def test_a_file_that_only_comes_into_sight_is_not_deleted(site, provider, commands_are_brief, monkeypatch):
    monkeypatch.setattr(snapshots, "SMALL", snapshots.SMALL._replace(each_bytes=100))
    commit(site, {".gitignore": "out/\n", "out/mine": "mine"})
    site.write("notes", "mine"), site.write("large", "x" * 200)
    provider.on("[root]", shell("echo notes > .gitignore; truncate -s 50 large"), "Done.")
    await site.run()
    assert (await later(site, "undo")).restored == (".gitignore", "large")
    assert site.read("large") == "x" * 200
    assert sorted(files(site.workspace)) == [".gitignore", "large", "notes", "out/mine"]


async def test_undo_outlives_git_gc_and_keeps_a_private_files_mode(site, provider):
    commit(site, {"a.txt": "a"})
    site.write("draft.txt", "never committed").chmod(0o600)
    provider.on("[root]", edit("draft.txt", "never", "not"), "Done.")
    await site.run()
    git(site, "gc", "-q", "--prune=now")
    await later(site, "undo")
    assert (site.read("draft.txt"), (site.workspace / "draft.txt").stat().st_mode & 0o777) == ("never committed", 0o600)


async def test_secrets_are_masked_in_what_is_shown_yet_apply_and_undo_are_exact(site, provider):
    site.env["SHOP_TOKEN"] = SECRET
    commit(site, {"shop.ini": f"token = {SECRET}\n"})
    provider.on("[fix]", edit("shop.ini", "token =", "key ="), "Done.")
    await site.run("", plan=[writer("fix", check="cat shop.ini; false", max_attempts=1)])
    assert b"+key = [secret:SHOP_TOKEN]" in await later(site, "diff", "fix")
    await later(site, "apply", "fix")
    assert site.read("shop.ini") == f"key = {SECRET}\n"
    assert not any(SECRET.encode() in path.read_bytes() for path in site.home.glob("ledger*") if path.is_file())
    await later(site, "undo")
    assert site.read("shop.ini") == f"token = {SECRET}\n"


async def test_the_commands_pipe_an_exact_patch_and_report_a_clash(site, provider):
    commit(site, {"a.txt": b"caf\xe9 \x1b[0m\r\none\r\n"})
    provider.on("[root]", edit("a.txt", "one", "two"), "Done.")
    await site.run()
    git(site, "apply", "--reverse", stdin=site.spawn("diff", "last", text=False).communicate()[0])
    assert git(site, "status", "--porcelain") == ""
    site.write("a.txt", "mine")
    assert "Left a.txt alone" in site.cli("undo", "last", status=1).stderr


async def test_commands_that_change_nothing_share_one_snapshot(site, monkeypatch, commands_are_brief):
    taken, take = [], survey.small_snapshot
    monkeypatch.setattr(survey, "small_snapshot", lambda repo: taken.append(repo) or take(repo))
    plan = [{"name": f"t{number}", "command": "sort /dev/null"} for number in range(3)]
    await site.run("", plan=[*plan, {"name": "last", "command": "touch a"}], concurrency=1)
    assert (len(taken), (await later(site, "undo")).restored) == (2, ("a",))


async def test_what_was_read_before_a_wait_can_be_replaced_after_it(site, provider):
    commit(site, {"a.txt": "one\ntwo\n"})
    halves = (call("read_file", path="a.txt", offset=number, limit=1) for number in (1, 2))
    handover = call("delegate", tasks=[task("look")])
    provider.on("[root]", *halves, handover, call("write_file", path="a.txt", content="new"), "Done.")
    provider.on("[look]", "Looked.")
    await site.run()
    assert site.read("a.txt") == "new" and (await later(site, "undo")).restored == ("a.txt",)
