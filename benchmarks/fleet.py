"""What the fleet itself costs: python -m benchmarks.fleet [wake] [plan] [scale] [claim] [idle]

Both stores sync every commit to the disk. The figures of processor time need Linux.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

from support.postgres import postgres_server
from support.provider import Provider
from support.site import Site, task

from relevo import Outcome
from relevo.domain.options import Options
from relevo.domain.plan import TaskSpec
from relevo.domain.results import WorkerInfo
from relevo.domain.routes import Route
from relevo.domain.runs import Request
from relevo.ledger import claims, open_store, runs, workers

IDLE_SECONDS = 6
MODEL_SECONDS, SLOTS, ROUNDS = 0.5, 4, 6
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
    chain = [task(f"t{n}", agent="nothing", depends_on=[f"t{n - 1}"] if n else []) for n in range(200)]
    async with site.relevo(runners={"nothing": nothing}) as relevo:
        await start_workers(site, relevo, 3, "--tools", site.write("stamp.py", STAMP))
        result = await relevo.run(plan=chain, detach=True)
    stamps = [json.loads(each.summary) for each in result.tasks]
    gaps = [(later[1] - earlier[2]) * 1000 for earlier, later in pairwise(stamps) if earlier[0] != later[0]]
    if len(gaps) < 20:
        return f"only {len(gaps)} of 199 dependents went to another worker: the one that finished took the rest"
    _, fast, *_, slow = statistics.quantiles(gaps, n=20)
    spread = f"10% under {fast:.1f} ms, 95% under {slow:.1f} ms"
    return f"median {statistics.median(gaps):.1f} ms, {spread} ({len(gaps)} hand-overs)"


async def plan(site):
    """The whole life of a plan, from submitting it to its result, on one worker. Each task needs an earlier one."""
    figures = []
    async with site.relevo(runners={"nothing": nothing}) as relevo:
        await relevo.worker()
        for size in (50, 200, 2000):  # the first warms up
            tasks = [task(f"t{n}", agent="nothing", depends_on=[f"t{n // 2}"] if n else []) for n in range(size)]
            began = time.perf_counter()
            result = await relevo.run(plan=tasks, detach=True, concurrency=8)
            assert result.status == "complete"
            figures.append(f"{(time.perf_counter() - began) / size * 1000:.2f} ms a task of {size:,}")
    return ", ".join(figures[1:])


async def scale(site, provider):
    """Tasks of one slow model call, all in one run, on more and more workers."""
    provider.latency, rates, count = MODEL_SECONDS, [], 0
    provider.on("", "Done.")
    async with site.relevo() as relevo:
        for wanted in (1, 2, 4):
            await start_workers(site, relevo, wanted - count, "--slots", str(SLOTS), settle=0)
            count = wanted
            for rounds in (2, ROUNDS):  # the first warms up
                tasks = [task(f"t{n}") for n in range(rounds * SLOTS * count)]
                began = time.perf_counter()
                result = await relevo.run(plan=tasks, detach=True, concurrency=SLOTS * count, max_tokens=10**9)
                assert result.status == "complete"
            rate = len(tasks) / (time.perf_counter() - began)
            rates.append(f"{rate:.1f} on {count} ({rate * MODEL_SECONDS / SLOTS / count:.0%})")
    return f"tasks a second, and their share of what the model allows: {', '.join(rates)}"


async def claim(site):
    """Finding a due run and claiming one task of it."""
    store = await open_store(site.home, site.env.get("RELEVO_DATABASE_URL"))
    worker, request = WorkerInfo("w", ("default",), 1, 600), Request(text="", workspace=None, options=Options())

    async def median(run):
        await store.write(runs.create, run, request, [TaskSpec(name=f"t{n}") for n in range(200)], detach=True)
        times = []
        for _ in range(200):
            began = time.perf_counter()
            ((_, due),) = await store.read(claims.due, (), [Route("default")], 1)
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
    """What a worker with nothing to do takes from its own machine, and from PostgreSQL's."""
    async with site.relevo() as relevo:
        (worker,) = await start_workers(site, relevo, 1)
        sql = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
        has_server = "RELEVO_DATABASE_URL" in site.env
        sessions = [pid for (pid,) in await relevo.runtime.store.read(lambda tx: tx.all(sql))] if has_server else []
    await asyncio.sleep(0.5)  # until our own sessions have ended
    before = {pid: processor_seconds(pid) for pid in [worker.pid, *sessions]}
    await asyncio.sleep(IDLE_SECONDS)
    own, *theirs = (max(0, processor_seconds(pid) - earlier) / IDLE_SECONDS for pid, earlier in before.items())
    return f"{own:.2%} of a core" + (f", and {sum(theirs):.2%} on the server" if has_server else "")


def processor_seconds(pid):
    return sum(int(thread.read_text().split()[0]) for thread in Path(f"/proc/{pid}").glob("task/*/schedstat")) / 1e9


async def start_workers(site, relevo, count, *flags, settle=3):
    """`settle` is the time for them to load all that they need."""
    wanted = len(await relevo.runtime.store.read(workers.live)) + count
    started = [site.spawn("worker", *flags, stderr=subprocess.DEVNULL) for _ in range(count)]
    while len(await relevo.runtime.store.read(workers.live)) < wanted:
        assert all(each.poll() is None for each in started)
        await asyncio.sleep(0.1)
    await asyncio.sleep(settle)
    return started


def main():
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with postgres_server(durable=True) as postgres, Provider() as provider:
        between_machines = {"wake": wake, "scale": partial(scale, provider=provider)}
        for name, measure in (between_machines | {"plan": plan, "claim": claim, "idle": idle}).items():
            stores = ["PostgreSQL"] if name in between_machines else ["PostgreSQL", "SQLite"]
            for store in stores if name in sys.argv or len(sys.argv) == 1 else []:
                with tempfile.TemporaryDirectory() as folder, Site(Path(folder), provider) as site:
                    if store == "PostgreSQL":
                        site.env["RELEVO_DATABASE_URL"] = postgres.database()
                    print(f"{name:6}{store:12}{asyncio.run(measure(site))}", flush=True)


if __name__ == "__main__":
    main()
