"""What a worktree costs: the time to get one of a 200 MB checkout, and the processor time of a checked patch.

Both are measured with the pool cold, as in the first run on a checkout, and then warm. A patch is a worktree, one
edit, a clean worktree, a check that does nothing, and the merge. A run also runs that check on the files as they were.
The scripted model answers at once. Processor time includes git's, the sandbox's and the scripted model's.
"""

import asyncio
import os
import statistics
import tempfile
import time
from pathlib import Path

from support.provider import Provider
from support.repos import commit, edit, writer
from support.site import Site

from relevo.workspace.git.repository import Repository
from relevo.workspace.git.snapshots import snapshot
from relevo.workspace.git.worktree import Worktree

ROUNDS = 6


def name(number: int) -> str:
    return f"package{number // 50}/module{number}.py"


def further_worktree(site: Site) -> None:
    commit(site, {".gitignore": "node_modules/\n"} | {name(number): f"NUMBER = {number}\n" for number in range(1000)})
    for number in range(11_000):
        site.write(f"node_modules/package{number // 8}/file{number}.js", os.urandom(18_200))
    repo, taking, giving = Repository(site.workspace, site.home, site.env), [], []
    for number in range(ROUNDS):
        site.write(name(number), "the user's edit\n")
        began = time.perf_counter()
        tree = snapshot(repo)
        (worktree := Worktree(repo, site.home / "worktrees/run/task")).create(tree, tree, 2e9)
        taking.append(time.perf_counter() - began)
        (worktree.top / "node_modules/package0/file0.js").write_text("the task's edit\n")
        began = time.perf_counter()
        worktree.give_back()
        giving.append(time.perf_counter() - began)
    print(
        f"200 MB in 12,000 files: a worktree takes {statistics.median(taking[1:]):.2f} s (the first {taking[0]:.2f} s),"
        f" and {statistics.median(giving):.2f} s to clean"
    )


async def checked_patch(site: Site, provider: Provider) -> None:
    commit(site, {name(number): f"NUMBER = {number}\n" for number in range(50_000)})
    site.configure('test_command = "true"')
    seconds = []
    async with site.relevo() as relevo:
        for number in range(ROUNDS):
            provider.on(f"[t{number}]", edit(name(number), "NUMBER", "COUNT"), "Done.")
            began = sum(os.times()[:4])
            result = await relevo.run("", plan=[writer(f"t{number}")])
            seconds.append(sum(os.times()[:4]) - began)
            assert result.status == "complete" and site.read(name(number)) == f"COUNT = {number}\n"
        chain = [writer(f"c{n}", depends_on=[f"c{n - 1}"] if n else []) for n in range(ROUNDS)]
        for number in range(ROUNDS):
            provider.on(f"[c{number}]", edit(name(number), "COUNT", "TOTAL"), "Done.")
        began = sum(os.times()[:4])
        assert (await relevo.run("", plan=chain)).status == "complete"
        each = (sum(os.times()[:4]) - began) / ROUNDS
    print(
        f"50,000 files: a run of one checked patch takes {statistics.median(seconds[1:]):.2f} s of processor time"
        f" (the first {seconds[0]:.2f} s), and each of {ROUNDS} in one run {each:.2f} s"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Provider() as provider, Site(Path(folder), provider) as site:
        further_worktree(site)
    with tempfile.TemporaryDirectory() as folder, Provider() as provider, Site(Path(folder), provider) as site:
        asyncio.run(checked_patch(site, provider))
