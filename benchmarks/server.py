"""How soon events reach the WebSockets of 100 live runs."""

import asyncio
import json
import multiprocessing
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from support.postgres import postgres_server
from support.provider import Provider, call
from support.server import TOKEN, Client, spawn_server
from support.site import Site

RUNS, TURNS, MODEL_SECONDS = 100, 10, 1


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


def main():
    with postgres_server() as postgres:
        for store in ("SQLite", "PostgreSQL"):
            for own_worker in (True, False):
                with new_site(postgres.database() if store == "PostgreSQL" else None) as site:
                    name = f"{store}, {'its own' if own_worker else 'another'} worker"
                    asyncio.run(live_runs(site, name, own_worker=own_worker))


if __name__ == "__main__":
    main()
