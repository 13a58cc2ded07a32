"""A run on a checkout goes only to workers that have that very checkout."""

import asyncio
import shutil

import pytest
from support.provider import call
from support.repos import commit, git
from support.site import task

from relevo.domain.errors import UsageError


async def notice_of(run):
    async with asyncio.timeout(20):
        while "can work on" not in ((shown := await run.show()).notice or ""):
            assert shown.status == "queued"
            await asyncio.sleep(0.05)
    assert shown.unserved
    return shown.notice


def clone(site, theirs):
    site.workspace.mkdir(exist_ok=True)
    git(site, "clone", "-q", str(theirs), str(site.workspace))


def copy(site, theirs):
    shutil.copytree(theirs, site.workspace, dirs_exist_ok=True)


def nothing(site, theirs):
    site.workspace.rmdir()


@pytest.mark.parametrize(("put", "said"), [(clone, "another folder"), (copy, "another folder"), (nothing, "no such")])
async def test_the_same_path_is_not_the_same_checkout(fleet, provider, monkeypatch, put, said):
    monkeypatch.setattr("relevo.engine.routing.RECHECK_SECONDS", 0)
    commit(fleet, {"a.txt": "a"})
    provider.on("", "Done.")
    async with fleet.relevo() as relevo:
        run = await relevo.start(plan=[task("job")], detach=True)
        theirs = fleet.workspace.rename(fleet.folder / "theirs")
        fleet.workspace.mkdir()
        put(fleet, theirs)
        await relevo.worker()
        assert said in await notice_of(run) and not provider.requests
        shutil.rmtree(fleet.workspace, ignore_errors=True)
        theirs.rename(fleet.workspace)
        assert (await run.result()).status == "complete"


async def test_a_new_repository_in_the_folder_lacks_the_runs_objects(fleet):
    commit(fleet, {"a.txt": "a"})
    async with fleet.relevo() as relevo:
        run = await relevo.start(plan=[task("job")], detach=True)
        shutil.rmtree(fleet.workspace / ".git")
        git(fleet, "init", "-q")
        await relevo.worker()
        assert "another repository" in await notice_of(run)
        with pytest.raises(UsageError, match="another repository"):
            await run.resume()


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_a_folder_outside_git_needs_the_home_that_has_its_snapshots(fleet, provider):
    provider.on("", "Done.")
    async with fleet.relevo() as client:
        fleet.env["RELEVO_HOME"] = str(fleet.folder / "elsewhere")
        async with fleet.relevo() as stranger:
            await stranger.worker()
            run = await client.start(plan=[task(f"t{n}") for n in range(6)], detach=True)
            assert "another RELEVO_HOME" in await notice_of(run)
            assert "another RELEVO_HOME" in fleet.cli("show", "last").stdout
            worker = await client.worker(slots=1)
            assert (await run.result()).status == "complete"
            assert {event.worker async for event in run.events() if event.type == "claimed"} == {worker.info.id}


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_a_repository_is_shared_by_workers_with_homes_of_their_own(fleet, provider):
    commit(fleet, {"a.txt": "a"})
    provider.on("", "Done.")
    async with fleet.relevo() as client:
        fleet.env["RELEVO_HOME"] = str(fleet.folder / "elsewhere")
        async with fleet.relevo() as other:
            await other.worker()
            assert (await client.run(plan=[task("job")], detach=True)).status == "complete"


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_a_run_keeps_its_checkout_when_another_machine_detaches_it(fleet, provider):
    commit(fleet, {"a.txt": "a"})
    provider.on("", call("ask_human", question="Which?"), "Done.")
    (question,) = (await fleet.run()).questions
    clone(fleet, fleet.workspace.rename(fleet.folder / "theirs"))
    async with fleet.relevo() as relevo:
        await relevo.worker()
        run = await relevo.answer(question.id, "That.", detach=True)
        await run.resume(detach=True)
        assert "another folder" in await notice_of(run)
