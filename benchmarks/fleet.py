"""What the fleet itself costs, with tasks that do nothing: python -m benchmarks.fleet [wake] [plan] [claim] [idle]

Both stores sync every commit to the disk. The idle figure needs Linux.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from support.postgres import postgres_server
from support.provider import Provider
from support.site import Site, task

from relevo import Outcome
from relevo.domain.options import Options
from relevo.domain.plan import TaskSpec
from relevo.domain.results import WorkerInfo
from relevo.domain.runs import Request
from relevo.ledger import claims, open_store, runs, workers

IDLE_SECONDS = 20
STAMP = """
import asyncio, json, os, time
from relevo import Outcome

async def stamp(job):
    began = time.time()
    await asyncio.sleep(0.02)  # let the other worker go back to sleep
    return Outcome("succeeded", json.dumps([os.getpid(), began, time.time()]))

RUNNERS = {"nothing": stamp}
"""
# A thousand finished runs of a thousand tasks each.
NUMBERS = "WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < 999) "
HISTORY = (
    "INSERT INTO runs (id, session, created, status, ended, state)"
    " SELECT 'a' || n, 'a' || n, n, 'complete', n, (SELECT state FROM runs LIMIT 1) FROM numbers",
    "INSERT INTO tasks (run, name, position, priority, status, claim, state, spec)"
    " SELECT 'a' || a.n, 't' || b.n, b.n, 0, 'succeeded', 1, '{}', '{}' FROM numbers a, numbers b",
)


async def nothing(job):
    return Outcome("succeeded", "Done.")


async def wake(site):
    """From one task's runner returning to its dependent's runner starting, in another process: two commits."""
    chain = [task(f"t{n}", agent="nothing", depends_on=[f"t{n - 1}"] if n else []) for n in range(400)]
    async with site.relevo(runners={"nothing": nothing}) as relevo:
        await start_workers(site, relevo, 3, "--tools", site.write("stamp.py", STAMP))
        result = await relevo.run(plan=chain, detach=True)
    stamps = [json.loads(each.summary) for each in result.tasks]
    gaps = [(later[1] - earlier[2]) * 1000 for earlier, later in pairwise(stamps) if earlier[0] != later[0]]
    if len(gaps) < 20:
        return f"only {len(gaps)} of 399 dependents went to another worker: the one that finished took the rest"
    slow = statistics.quantiles(gaps, n=20)[-1]
    return f"median {statistics.median(gaps):.1f} ms, 95% under {slow:.1f} ms ({len(gaps)} hand-overs)"


async def plan(site):
    """The whole life of a plan, from submitting it to its result, on one worker. Each task needs an earlier one."""
    figures = []
    async with site.relevo(runners={"nothing": nothing}) as relevo:
        await relevo.worker()
        for size in (50, 1000, 10_000):  # the first warms up
            tasks = [task(f"t{n}", agent="nothing", depends_on=[f"t{n // 2}"] if n else []) for n in range(size)]
            began = time.perf_counter()
            result = await relevo.run(plan=tasks, detach=True, concurrency=8)
            assert result.status == "complete"
            figures.append(f"{(time.perf_counter() - began) / size * 1000:.2f} ms a task of {size:,}")
    return ", ".join(figures[1:])


async def claim(site):
    """Finding a due run and claiming one task of it."""
    store = await open_store(site.home, site.env.get("RELEVO_DATABASE_URL"))
    worker, request = WorkerInfo("w", ("default",), 1, 600), Request(text="", workspace=None, options=Options())

    async def median(run):
        await store.write(runs.create, run, request, [TaskSpec(name=f"t{n}") for n in range(500)], detach=True)
        times = []
        for _ in range(500):
            began = time.perf_counter()
            ((_, due),) = await store.read(claims.due, (), worker.queues, 1)
            (claimed,) = await store.write(claims.claim, due, worker, 1)
            times.append(time.perf_counter() - began)
            await store.write(claims.finish, claimed, Outcome("succeeded"), 0)
        await store.write(runs.cancel, run)
        return statistics.median(times) * 1000

    before = await median("b1")
    for statement in HISTORY:
        await store.write(lambda tx, sql: tx.execute(sql), NUMBERS + statement)
    after = await median("b2")
    await store.close()
    return f"median {before:.2f} ms in an empty ledger, {after:.2f} ms beside a million finished tasks"


async def idle(site):
    async with site.relevo() as relevo:
        (worker,) = await start_workers(site, relevo, 1)
    threads = list(Path(f"/proc/{worker.pid}/task").glob("*/schedstat"))
    before = sum(int(thread.read_text().split()[0]) for thread in threads)
    await asyncio.sleep(IDLE_SECONDS)
    used = sum(int(thread.read_text().split()[0]) for thread in threads) - before
    return f"{used / 1e9 / IDLE_SECONDS:.2%} of a core"


async def start_workers(site, relevo, count, *flags):
    started = [site.spawn("worker", *flags, stderr=subprocess.DEVNULL) for _ in range(count)]
    while len(await relevo.runtime.store.read(workers.live)) < count:
        assert all(each.poll() is None for each in started)
        await asyncio.sleep(0.1)
    await asyncio.sleep(4)  # until they have loaded all that they need, and made their first heartbeat
    return started


def main():
    chosen = [each for each in (wake, plan, claim, idle) if each.__name__ in sys.argv or len(sys.argv) == 1]
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with postgres_server(durable=True) as postgres, Provider() as provider:
        for measure in chosen:
            for store in ("PostgreSQL", "SQLite"):
                with tempfile.TemporaryDirectory() as folder, Site(Path(folder), provider) as site:
                    if store == "PostgreSQL":
                        site.env["RELEVO_DATABASE_URL"] = postgres.database()
                    print(f"{measure.__name__:6}{store:12}{asyncio.run(measure(site))}", flush=True)


if __name__ == "__main__":
    main()
