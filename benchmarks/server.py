"""How soon events reach the WebSockets of 100 live runs, and what `/metrics` and lists cost on a large ledger."""

import asyncio
import json
import multiprocessing
import os
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

from support.postgres import postgres_server
from support.provider import Provider, call
from support.server import TOKEN, Client, spawn_server
from support.site import Site

RUNS, TURNS, MODEL_SECONDS = 100, 10, 1
OLD_RUNS, WIDE_TASKS = 100_000, 10_000


def provide(pipe):
    """In a process of its own, so that its threads do not delay the clients that measure."""
    with Provider() as provider:
        provider.latency = MODEL_SECONDS
        provider.on("[root]", *(call("read_file", path="notes.txt", offset=n + 1) for n in range(TURNS - 1)), "Done.")
        pipe.send(provider.env)
        pipe.recv()


@contextmanager
def new_site(database_url=None):
    ours, theirs = multiprocessing.Pipe()
    (provider := multiprocessing.Process(target=provide, args=(theirs,), daemon=True)).start()
    with tempfile.TemporaryDirectory() as folder, Site(Path(folder), SimpleNamespace(env=ours.recv())) as site:
        site.env |= {"RELEVO_TOKEN": TOKEN, "RELEVO_DATABASE_URL": database_url or ""}
        site.write("notes.txt", "A line.\n" * 50)
        yield site
    ours.send(None)
    provider.join()


async def follow(client, delays):
    """Each event's delay, from its transaction's start. Those from before the socket opened are replayed, not live."""
    run = await client.start()
    async with client.socket(run, "text=true") as socket:
        opened, numbers = time.time(), []
        async for message in socket:
            if "seq" in (event := json.loads(message)):
                numbers.append(event["seq"])
                last = event["type"]
                if event["time"] >= opened:
                    delays.append(time.time() - event["time"])
    assert last == "run-complete" and numbers == list(range(1, len(numbers) + 1))


async def live_runs(site, name, *, own_worker):
    if not own_worker:
        site.spawn("worker", "--slots", str(RUNS))
    _, link = spawn_server(site, *(["--slots", str(RUNS)] if own_worker else ["--no-worker"]))
    async with Client(link.rstrip("/")) as client, asyncio.TaskGroup() as group:
        delays = []
        for _ in range(RUNS):
            group.create_task(follow(client, delays))
            await asyncio.sleep(MODEL_SECONDS / RUNS)
    cuts = statistics.quantiles(delays, n=100)
    figures = f"median {cuts[49] * 1000:.0f} ms, p99 {cuts[98] * 1000:.0f} ms, most {max(delays) * 1000:.0f} ms"
    print(f"{RUNS} live runs, {name}: {len(delays)} events, {figures}", flush=True)


def age(ledger, run):
    """Copy one finished run, as a ledger in long use holds them."""
    copies = [(os.urandom(6).hex(), n + 1000, run) for n in range(OLD_RUNS)]
    with closing(sqlite3.connect(ledger)) as database, database:
        database.executemany(
            "INSERT INTO runs (id, session, workspace, created, status, ended, state)"
            " SELECT ?1, ?1, workspace, created - ?2, status, ended - ?2, state FROM runs WHERE id = ?3",
            copies,
        )
        database.executemany("INSERT INTO requests SELECT ?1, ?2, body FROM requests WHERE run = ?3", copies)
        database.executemany(
            "INSERT INTO tasks (run, name, position, priority, status, claim, state, spec)"
            " SELECT ?1, name, 0, 0, status, ?2, state, spec FROM tasks WHERE run = ?3",
            copies,
        )


async def large_ledger(site):
    age(site.home / "ledger.sqlite", (await site.run(max_turns=1)).run_id)
    _, link = spawn_server(site, "--no-worker")
    async with Client(link.rstrip("/")) as client:
        await client.start("", plan=[{"name": f"t{n}", "command": "true"} for n in range(WIDE_TASKS)])
        for path in ("/metrics", "/metrics", "/overview", "/runs?brief=true&limit=50", "/runs?status=failed"):
            began = time.perf_counter()
            (await client.get(path)).raise_for_status()
            print(f"{OLD_RUNS:,} runs and one of {WIDE_TASKS:,} tasks, {path}: {time.perf_counter() - began:.3f} s")


def main():
    with postgres_server() as postgres:
        for store in ("SQLite", "PostgreSQL"):
            for own_worker in (True, False):
                with new_site(postgres.database() if store == "PostgreSQL" else None) as site:
                    name = f"{store}, {'its own' if own_worker else 'another'} worker"
                    asyncio.run(live_runs(site, name, own_worker=own_worker))
    with new_site() as site:
        asyncio.run(large_ledger(site))


if __name__ == "__main__":
    main()
