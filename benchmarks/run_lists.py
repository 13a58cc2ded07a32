"""What lists, search, totals and `/metrics` cost on a ledger in long use, on both stores."""

import argparse
import asyncio
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

from support.postgres import postgres_server
from support.provider import Provider
from support.server import TOKEN, Client, spawn_server
from support.site import Site

TRIES, DAYS, MODELS, BUDGETS = 5, 365, 5, 10
LIST = "/runs?brief=true&limit=50"
PATHS = (
    LIST,
    f"{LIST}&status=failed&status=aborted&status=partial",
    f"{LIST}&search=invoice",
    f"{LIST}&search=nowhere",
    "/totals",
    "/cost?by=day",
    "/cost?by=model",
    "/metrics",
)
REQUEST = "find out why the invoice export drops the last row of each page, fix it, and add a test that shows it. " * 2


def aging(runs, workspace):
    """Copies of the one finished run, 30 s apart and one in a thousand failed, and a year of totals."""
    days = ", ".join(f"('{date.today() - timedelta(n + 1)}')" for n in range(DAYS))
    return f"""
        CREATE TABLE copies AS
          WITH RECURSIVE counted(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < {runs})
          SELECT n, CAST(100000000000 + n AS TEXT) AS copy, 30 * ({runs} - n + 100) AS age FROM counted;
        INSERT INTO runs (id, session, workspace, created, status, ended, tidied, state)
          SELECT copy, copy, workspace, created - age, CASE WHEN n % 1000 = 0 THEN 'failed' ELSE status END,
            ended - age, ended - age, state FROM copies, runs;
        INSERT INTO run_words SELECT copy, workspace, created - age, copy || ' ' || words FROM copies, run_words;
        INSERT INTO requests (run, fingerprint, body) SELECT copy, '', body FROM copies, requests;
        INSERT INTO tasks (run, name, position, priority, status, claim, state, spec)
          SELECT copy, name, 0, 0, status, 1, state, spec FROM copies, tasks;
        INSERT INTO totals WITH days(day) AS (VALUES {days})
          SELECT day, '{workspace}', 'budget-' || (n % {BUDGETS}), 'model-' || (n % {MODELS * BUDGETS} / {BUDGETS}),
            1, 1000, 0
          FROM days, (SELECT n FROM copies ORDER BY n LIMIT {MODELS * BUDGETS}) AS few;
        DROP TABLE copies;
    """


async def measure(site, name):
    _, link = spawn_server(site, "--no-worker")
    async with Client(link.rstrip("/")) as client:
        for path in PATHS:
            times = []
            for _ in range(TRIES):
                began = time.perf_counter()
                (await client.get(path, timeout=300)).raise_for_status()
                times.append(1000 * (time.perf_counter() - began))
            print(f"{name}, {path}: {statistics.median(times):,.0f} ms, at first {times[0]:,.0f} ms", flush=True)


def on_store(runs, postgres):
    with tempfile.TemporaryDirectory() as folder, Provider() as provider, Site(Path(folder), provider) as site:
        url = postgres.database() if postgres else ""
        site.env |= {"RELEVO_TOKEN": TOKEN, "RELEVO_DATABASE_URL": url}
        provider.on("[root]", "Done.")
        script = aging(runs, asyncio.run(site.run(f"[root] {REQUEST}")).workspace)
        if postgres:
            postgres.sql(script, url)
            postgres.sql("VACUUM ANALYZE", url)  # as autovacuum would have
        else:
            with closing(sqlite3.connect(site.home / "ledger.sqlite")) as database:
                database.executescript(f"PRAGMA synchronous = OFF; {script}")
        asyncio.run(measure(site, f"{runs:,} runs on {'PostgreSQL' if postgres else 'SQLite'}"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="?", type=int, default=100_000)
    runs = parser.parse_args().runs
    on_store(runs, None)
    with postgres_server() as postgres:
        on_store(runs, postgres)


if __name__ == "__main__":
    main()
