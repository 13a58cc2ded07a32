"""Relevo's own time for each merged patch, and for each write of the root, by the size of the repository.

A patch's time runs from its task's first claim to its end: a worktree, one edit, a clean worktree, a check that does
nothing, and the merge. The scripted model answers at once.
"""

import asyncio
import os
import statistics
import tempfile
from pathlib import Path

from support.provider import Provider
from support.repos import commit, edit, shell, writer
from support.site import Site

SIZES = 2_000, 20_000
PATCHES = 8


def name(number: int) -> str:
    return f"package{number // 50}/module{number}.py"


async def measure(size: int) -> None:
    with tempfile.TemporaryDirectory() as folder, Provider() as provider, Site(Path(folder), provider) as site:
        commit(site, {name(number): f"NUMBER = {number}\n" + "# Some more of it.\n" * 100 for number in range(size)})
        site.configure('test_command = "true"')
        plan = [writer(f"t{n}", depends_on=[f"t{n - 1}"] if n else []) for n in range(PATCHES)]
        for number in range(PATCHES):
            provider.on(f"[t{number}]", edit(name(number), "NUMBER", "COUNT"), "Done.")
        writes = [(edit(name(n), "COUNT", "TOTAL"), shell(f"echo >> {name(n)}")) for n in range(PATCHES)]
        provider.on("[root]", *(each for pair in writes for each in pair), "Done.")
        async with site.relevo() as relevo:
            before = sum(os.times()[:4])
            events = [event async for event in (await relevo.start(plan=plan)).events()]
            processor = (sum(os.times()[:4]) - before) / PATCHES
            calls = [event.detail async for event in (await relevo.start("[root]")).events() if "ms" in event.detail]
        assert sum(event.type == "merged" for event in events) == PATCHES
        assert [call["status"] for call in calls] == ["ok"] * PATCHES * 2
    times = {(event.task, event.type): event.time for event in events}
    seconds = [times[task["name"], "succeeded"] - times[task["name"], "claimed"] for task in plan]
    file, command = (statistics.median(call["ms"] for call in calls[start::2]) for start in (0, 1))
    print(
        f"{size:,} files: {statistics.median(seconds):.2f} s for each merged patch (first {seconds[0]:.2f} s,"
        f" processor {processor:.2f} s); the root's edit_file {file:.0f} ms, its shell {command:.0f} ms"
    )


if __name__ == "__main__":
    for size in SIZES:
        asyncio.run(measure(size))
