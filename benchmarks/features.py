"""Each feature through the CLI, Python and HTTP, on both stores, small and large: python -m benchmarks.features [NAME…]

A figure is the median of three. It is the whole wait, with the scripted provider's time and the CLI's start-up.
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

from support.postgres import postgres_server
from support.provider import Answer, Provider, call
from support.repos import commit
from support.server import TOKEN, Client, spawn_server
from support.site import Site, task

REPEATS = 3
TEXT = "[root] Do the job."
COPIES = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {}) "
COPY_ID = "'0' || n || 'f'"
COPY_RUN = (
    f"INSERT INTO sessions (id) SELECT {COPY_ID} FROM numbers",
    "INSERT INTO runs (id, session, workspace, created, status, ended, state)"
    f" SELECT {COPY_ID}, {COPY_ID}, workspace, n, status, n, state FROM numbers, runs WHERE id = $1",
    f"INSERT INTO requests SELECT {COPY_ID}, fingerprint, body FROM numbers, requests WHERE run = $1",
    "INSERT INTO tasks (run, name, position, priority, status, claim, state, spec, outcome)"
    f" SELECT {COPY_ID}, name, 0, 0, status, claim, state, spec, outcome FROM numbers, tasks WHERE run = $1",
    f"INSERT INTO events SELECT {COPY_ID}, seq, body FROM numbers, events WHERE run = $1",
    f"INSERT INTO messages SELECT {COPY_ID}, task, position, body FROM numbers, messages WHERE run = $1",
)


class Ways:
    """The three ways in, to one ledger and one workspace."""

    def __init__(self, site, provider, relevo):
        self.site, self.provider, self.relevo = site, provider, relevo

    async def cli(self, *arguments, status=0):
        await asyncio.to_thread(self.site.cli, *map(str, arguments), status=status)

    @asynccontextmanager
    async def http(self):
        process, link = spawn_server(self.site, "--max-turns", "5000", "--max-tokens", "1000000000")
        async with Client(link.rstrip("/")) as client:
            yield client
        process.terminate()
        await asyncio.to_thread(process.wait)

    async def time_runs(self, text=TEXT, plan=None):
        """A whole run, from asking to its result."""

        async def python():
            assert (await self.relevo.run(text, plan=plan)).status == "complete"

        flags = ["--plan", self.site.write("plan.json", repr({"tasks": plan}).replace("'", '"'))] if plan else []
        times = [await timed(lambda: self.cli("run", text, *flags)), await timed(python)]
        async with self.http() as client:
            body = {"task": text} | ({"plan": plan} if plan else {})
            return [*times, await timed(lambda: ended(client, client.do("/sessions", 202, **body)))]

    async def time_reads(self, arguments, python, path):
        async with self.http() as client:
            return [
                await timed(lambda: self.cli(*arguments)),
                await timed(python),
                await timed(lambda: client.json(path)),
            ]

    async def old_runs(self, size):
        self.provider.on("", "Done.")
        run = (await self.relevo.run(TEXT)).run_id
        for statement in COPY_RUN:
            values = [run] if "$1" in statement else []
            await self.relevo.runtime.store.write(
                lambda tx, *all: tx.execute(*all), COPIES.format(size) + statement, *values
            )
        if "RELEVO_DATABASE_URL" in self.site.env:  # as autovacuum would have, while they came in
            await self.relevo.runtime.store.write(lambda tx: tx.execute("ANALYZE"))
        return run


async def timed(action, repeats=REPEATS):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        await action()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


async def ended(client, posting, status="complete"):
    result = await posting
    async with client.socket(result["run_id"], f"after={result['last_event']}&text=true") as socket:
        async for _ in socket:
            pass
    assert (await client.json(f"/runs/{result['run_id']}"))["status"] == status


async def listing(ways, size):
    """`list`, among {size:,} runs"""
    await ways.old_runs(size)
    return await ways.time_reads(["list"], ways.relevo.runs, "/runs")


async def showing(ways, size):
    """`show`, among {size:,} runs"""
    run = await ways.relevo.get(await ways.old_runs(size))
    return await ways.time_reads(["show", run.id[:9]], run.show, f"/runs/{run.id}")


async def collecting(ways, size):
    """`gc` of {size:,} runs"""
    times = []
    for collect in (lambda: ways.cli("gc"), ways.relevo.gc):
        await ways.old_runs(size)
        times.append(await timed(collect, 1))
        assert len(await ways.relevo.runs()) == len(times)
    return [*times, None]


async def resuming(ways, size):
    """`resume` after {size:,} turns, for two more"""
    ways.site.write("notes.txt", "".join(f"Line {n} of the notes.\n" for n in range(size * 2 + 100)))
    ways.provider.on("The agent's task:", "Notes so far.")
    ways.provider.on("", lambda request: call("read_file", path="notes.txt", offset=request.number + 1, limit=40))
    run = await ways.relevo.start(TEXT, max_turns=size, max_tokens=10**9)
    assert (await run.result()).usage.model_calls > size
    turns = count(size + 2, 2)

    async def python():
        await (await run.resume(max_turns=next(turns))).result()

    times = [await timed(lambda: ways.cli("resume", run.id, "--max-turns", next(turns), status=3)), await timed(python)]
    async with ways.http() as client:
        path = f"/runs/{run.id}/resume"
        return [*times, await timed(lambda: ended(client, client.do(path, max_turns=next(turns)), "partial"))]


async def searching(ways, size):
    """a run with one `search` of {size:,} files"""
    lines = "".join(f"def handler_{n}(request):\n    return respond(request, {n})\n" for n in range(20))
    commit(ways.site, {f"src/p{n % 200}/m{n}.py": f"{lines}# module {n}\n" for n in range(size)})
    ways.provider.on("", call("search", pattern="module 77$"), lambda request: request.results[0])
    return await ways.time_runs()


async def streaming(ways, size):
    """a run with a reply of {size:,} chunks"""
    chunks = [{"choices": [{"delta": {"content": f"word {n} "}}]} for n in range(size)]
    end = {
        "choices": [{"delta": {}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 9, "completion_tokens": size},
    }
    ways.provider.on("", Answer(events=[*chunks, end]))
    return await ways.time_runs()


async def narrowing(ways, size):
    """a run among {size:,} flows"""
    for n in range(size):
        flow = f"when: {{keywords: [word{n}]}}\nsteps:\n  - {{instructions: Rule {n}., tools: [read_file, search]}}\n"
        ways.site.write(f".relevo/flows/flow{n}.yaml", flow)
    ways.provider.on("", "Done.")
    return await ways.time_runs(f"{TEXT} word1")


async def planning(ways, size):
    """a plan of {size:,} one-call tasks"""
    ways.provider.on("", "Done.")
    return await ways.time_runs("", [task(f"t{n}") for n in range(size)])


SIZES = {
    listing: (100, 100_000),
    showing: (100, 100_000),
    collecting: (1000, 100_000),
    resuming: (20, 2000),
    searching: (500, 50_000),
    streaming: (50, 500),
    narrowing: (2, 200),
    planning: (10, 1000),
}


async def measure(feature, size, database_url):
    with tempfile.TemporaryDirectory() as folder, Provider() as provider, Site(Path(folder), provider) as site:
        site.env |= {"RELEVO_TOKEN": TOKEN} | ({"RELEVO_DATABASE_URL": database_url} if database_url else {})
        async with site.relevo() as relevo:
            return await feature(Ways(site, provider, relevo), size)


def main():
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}. Milliseconds on SQLite / on PostgreSQL.\n")
    print("| feature | CLI | Python | HTTP |\n| --- | --- | --- | --- |")
    with postgres_server(durable=True) as postgres:
        for feature, sizes in SIZES.items():
            for size in sizes if feature.__name__ in sys.argv or len(sys.argv) == 1 else ():
                stores = [asyncio.run(measure(feature, size, url)) for url in (None, postgres.database())]
                cells = [" / ".join(_shown(each) for each in pair if each) for pair in zip(*stores, strict=True)]
                print(f"| {feature.__doc__.format(size=size)} | {' | '.join(cells)} |", flush=True)


def _shown(seconds):
    return f"{seconds * 1000:,.{int(seconds < 0.01)}f}"


if __name__ == "__main__":
    main()
