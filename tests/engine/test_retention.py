import pytest
from support.provider import call
from support.repos import commit, edit, git, writer

from relevo import UsageError
from relevo.changes import patches


async def rows_of(tx, run):
    tables = "requests tasks dependencies events messages artifacts questions locks changes work check_results"
    return [row for table in tables.split() for row in await tx.all(f"SELECT 1 FROM {table} WHERE run = $1", run)]


async def test_only_sessions_that_have_wholly_ended_expire(fleet, provider):
    provider.on("[ask]", "Hello.", call("ask_human", question="Go?"), "Done.")
    provider.on("", "Done.")
    async with fleet.relevo() as relevo:
        old = await relevo.run("Old.", key="nightly")
        first = await relevo.run("[ask]")
        waiting = await relevo.run("And now?", session=first.session_id)
        queued = await relevo.start("Later.", detach=True)
        assert (await relevo.gc()).removed == []
        assert (await relevo.gc(0, dry_run=True)).removed == [old.run_id] and len(await relevo.runs()) == 4
        assert (await relevo.gc(0)).removed == [old.run_id]
        assert {each.run_id for each in await relevo.runs()} == {first.run_id, waiting.run_id, queued.id}
        assert await relevo.runtime.store.read(rows_of, old.run_id) == []
        assert (await relevo.run("New.", key="nightly")).status == "complete"


async def test_an_unmerged_patch_is_kept_and_a_merged_run_leaves_nothing(fleet, provider):
    commit(fleet, {"a.txt": "one\n", "b.txt": "one\n"})
    provider.on("[good]", edit("a.txt", "one", "two"), "Done.")
    provider.on("[bad]", edit("b.txt", "one", "two"), "Done.")
    async with fleet.relevo() as relevo:
        merged = await relevo.run(plan=[writer("good")])
        held = await relevo.run(plan=[writer("bad", check="false", max_attempts=1)])
        collected = await relevo.gc(0)
        assert (collected.removed, list(collected.kept)) == ([merged.run_id], [held.run_id])
        assert await relevo.runtime.store.read(rows_of, merged.run_id) == []
        assert merged.run_id not in git(fleet, "for-each-ref")
        await (await relevo.get(held.run_id)).apply("bad")
        assert (await relevo.gc(0)).removed == [held.run_id]
    assert (fleet.read("a.txt"), fleet.read("b.txt")) == ("two\n", "two\n")


@pytest.mark.parametrize("days", [-1, float("nan"), float("inf")])
async def test_a_bad_period_is_refused(site, days):
    async with site.relevo() as relevo:
        with pytest.raises(UsageError, match="0 to 36,500"):
            await relevo.gc(days)


def test_the_command_says_what_it_removed(site, provider):
    provider.on("", "Done.")
    site.cli("run", "Go.")
    assert site.cli("gc", "--older-than", "0").stdout == "Removed 1 run.\n" and site.json("list") == []


@pytest.fixture
async def old(fleet, provider):
    """A partial run that changed a file, and the Relevo that made it."""
    commit(fleet, {"a.txt": "one\n"})
    provider.on("[good]", edit("a.txt", "one", "two"), "Done.")
    async with fleet.relevo() as relevo:
        await relevo.run(plan=[writer("good"), {"name": "bad", "command": "false", "max_attempts": 1}])
        yield relevo, await relevo.get("last")


def meanwhile(monkeypatch, step, action):
    """Have `action` happen once, just before gc reaches that step."""
    real = getattr(patches, step)

    async def later(*arguments):
        monkeypatch.undo()
        await action()
        return await real(*arguments)

    monkeypatch.setattr(patches, step, later)


async def test_a_run_that_is_continued_during_gc_loses_nothing(old, monkeypatch):
    relevo, run = old
    meanwhile(monkeypatch, "has_unmerged_patch", lambda: run.retry(detach=True))
    assert (await relevo.gc(0)).removed == [] and b"+two" in await run.diff()


async def test_a_run_whose_files_are_going_cannot_be_continued(old, monkeypatch):
    relevo, run = old

    async def refused():
        for going_on in run.retry(), relevo.start("More.", session=run.id):
            with pytest.raises(UsageError, match="gc has begun to remove it"):
                await going_on

    meanwhile(monkeypatch, "discard", refused)
    assert (await relevo.gc(0)).removed == [run.id]


async def test_two_may_collect_at_once(old, monkeypatch):
    relevo, _ = old
    meanwhile(monkeypatch, "has_unmerged_patch", lambda: relevo.gc(0))
    assert (await relevo.gc(0)).kept == {} and await relevo.runs() == []
