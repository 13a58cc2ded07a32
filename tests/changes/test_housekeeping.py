"""What ended runs leave in a repository is cleared away with no `gc`."""

import threading

from support.provider import Answer
from support.repos import commit, edit, git, later, meanwhile, shell, worktrees, writer
from support.site import eventually, wait_until

from relevo.engine import worker


def refs(site):
    return git(site, "for-each-ref", "refs/relevo").splitlines()


def prune(site):
    git(site, "gc", "-q", "--prune=now")


async def test_a_complete_run_keeps_one_ref_with_which_diff_undo_and_apply_work(fleet, provider):
    commit(fleet, {f"{name}.txt": "old\n" for name in "abc"})
    for name in "abc":
        fleet.write(f"{name}.txt", f"old, and {name} was never committed\n")
        provider.on(f"[{name}]", edit(f"{name}.txt", "old", "new"), "Done.")
    assert (await fleet.run("", plan=list(map(writer, "abc")))).status == "complete"
    assert len(refs(fleet)) == 1
    prune(fleet)
    assert b"+new, and b was" in await later(fleet, "diff")
    assert len((await later(fleet, "undo")).restored) == 3
    assert fleet.read("c.txt") == "old, and c was never committed\n"
    prune(fleet)
    await later(fleet, "apply")
    assert fleet.read("c.txt") == "new, and c was never committed\n"


async def test_a_folder_that_is_no_repository_is_tidied_too(site, provider):
    site.write("a.txt", "old\n")
    provider.on("", edit("a.txt", "old", "new"), shell("echo made > b.txt"), "Done.")
    await site.run()
    (own,) = site.home.glob("changes/git/*")
    assert len(git(site, "--git-dir", own, "for-each-ref").splitlines()) == 1
    git(site, "--git-dir", own, "prune")
    await later(site, "undo", unsure_too=True)
    assert (site.read("a.txt"), site.read("b.txt")) == ("old\n", None)


async def test_a_run_that_failed_can_be_retried_from_its_work(site, provider):
    commit(site, {"a.txt": "old\n"})
    provider.on("[a]", edit("a.txt", "old", "new"), Answer(status=400))
    await site.run("", plan=[writer("a", max_attempts=1)])
    assert len(refs(site)) == 1
    prune(site)
    provider.on("[a]", "Done.")
    assert (await later(site, "retry")).status == "complete" and site.read("a.txt") == "new\n"
    assert len(refs(site)) == 1


async def test_a_patch_that_was_held_back_can_still_be_applied(site, provider):
    commit(site, {"a.txt": "old\n"})
    provider.on("[a]", edit("a.txt", "old", "new"), "Done.")
    await site.run("", plan=[writer("a", check="false", max_attempts=1)])
    assert len(refs(site)) == 1
    prune(site)
    assert await later(site, "apply", "a") == ("a.txt",) and site.read("a.txt") == "new\n"


def test_the_worktree_of_a_run_that_was_killed_and_cancelled_goes_with_the_next_run(site, provider):
    commit(site, {"a.txt": "old\n"})
    over = threading.Event()
    provider.on("[a]", shell("echo new > a.txt"), meanwhile(lambda: over.wait(60), "Done."))
    provider.on("[next]", "Done.")
    process = site.spawn(
        "run", "--plan", site.write("plan.yaml", 'tasks: [{name: a, role: developer, objective: "[a]"}]')
    )
    wait_until(lambda: len(provider.requests) == 2)
    process.kill()
    process.wait()
    over.set()
    run = site.json("show", "last")["run_id"]
    site.cli("cancel", run)
    assert worktrees(site)
    site.cli("run", "[next] Go.")
    assert not (site.home / "worktrees" / run).exists()
    prune(site)
    assert "+new" in site.cli("diff", run, "a").stdout


async def test_a_worker_keeps_house_as_it_goes(site, provider, monkeypatch):
    monkeypatch.setattr(worker, "HOUSEKEEPING_SECONDS", 0.05)
    commit(site, {"a.txt": "old\n"})
    provider.on("[a]", edit("a.txt", "old", "new"), "Done.")
    async with site.relevo() as relevo:
        await relevo.worker()
        await relevo.run(plan=[writer("a")], detach=True)
        await eventually(lambda: len(refs(site)) == 1)
