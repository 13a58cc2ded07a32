"""What the merge queue costs: runs of the suite, resolutions of conflicts, and time as patches grow in number.

python -m benchmarks.merge_queue [suite|changelog|growth]

The scripted model answers at once. The suite is a `--check` that sleeps, and counts its own runs: the baseline and the
last one, on the run's result, among them. A serial queue is this one with batches of one patch.
"""

import asyncio
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from support.provider import Provider, call
from support.repos import commit, shell, together, writer
from support.site import Site

from relevo.changes import merger

PATCHES, SUITE_SECONDS, CONCURRENCY = 32, 3, 8
WRITERS = 30


@contextmanager
def project() -> Iterator[tuple[Site, Provider]]:
    with tempfile.TemporaryDirectory() as folder, Provider() as provider, Site(Path(folder), provider) as site:
        commit(site, {"CHANGES": "Changes\n"})
        yield site, provider


def plan_of(provider: Provider, count: int, bad: tuple[int, ...] = ()) -> list[dict[str, object]]:
    for number in range(count):
        content = "BAD" if number in bad else "good"
        provider.on(f"[w{number}]", call("write_file", path=f"w{number}", content=content), "Done.")
    return [writer(f"w{number}", max_attempts=1) for number in range(count)]


async def suite_runs(bad: tuple[int, ...], batch: int) -> None:
    with project() as (site, provider), mock.patch.object(merger, "MOST_IN_BATCH", batch):
        (runs := site.folder / "runs").mkdir()
        check = f"echo >> {runs}/log; sleep {SUITE_SECONDS}; ! grep -qs BAD w*"
        plan, started = plan_of(provider, PATCHES, bad), time.monotonic()
        result = await site.run("", plan=plan, check=[check], allow_write=[str(runs)], concurrency=CONCURRENCY)
        assert set(result.changed_files) == {f"w{number}" for number in range(PATCHES) if number not in bad}, (
            result.gaps
        )
        count, seconds = len((runs / "log").read_text()), time.monotonic() - started
    print(f"{PATCHES} patches, {len(bad)} bad, batches of up to {batch}: {count} runs of the suite, {seconds:.0f} s")


async def suite() -> None:
    for batch in merger.MOST_IN_BATCH, 1:
        for bad in (), (9, 22):
            await suite_runs(bad, batch)


async def changelog() -> None:
    """All start from the same file, and add a line at its end."""
    with project() as (site, provider):
        start, names = together(WRITERS), [f"w{number}" for number in range(WRITERS)]
        resolving = [shell("sed -i -E '/^[<=>]{7}/d' CHANGES"), "Done."] * WRITERS
        for name in names:
            provider.on(f"[{name}]", start(shell(f"echo {name} >> CHANGES")), "Done.", *resolving)
        plan = [writer(name, max_attempts=1, check="true") for name in names]
        await site.run("", plan=plan, concurrency=WRITERS)
        landed, calls = len(set(site.read("CHANGES").split()) & set(names)), len(provider.requests)
    print(f"{landed} of {WRITERS} writers of one changelog landed: {calls // 2 - WRITERS} resolutions, {calls} calls")


async def growth() -> None:
    for count in 50, 200:
        with project() as (site, provider):
            plan, before = plan_of(provider, count), sum(os.times()[:4])
            result = await site.run("", plan=plan, check=["true"], concurrency=CONCURRENCY)
            assert len(result.changed_files) == count, result.gaps
            print(f"{count} patches: {(sum(os.times()[:4]) - before) / count * 1000:.0f} ms of CPU for each")


if __name__ == "__main__":
    parts = {"suite": suite, "changelog": changelog, "growth": growth}
    for part in sys.argv[1:] or parts:
        asyncio.run(parts[part]())
