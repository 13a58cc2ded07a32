import asyncio
import gc
import time
from contextlib import asynccontextmanager
from itertools import pairwise
from unittest.mock import patch

import pytest
from support.ledger import RUN, spec

from relevo.domain.errors import LedgerError
from relevo.ledger import runs, views
from relevo.ledger.stores import sqlite

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < $1)"


@asynccontextmanager
async def loop_keeps_turning():
    """Measured in processor time, which a busy machine does not stretch."""

    async def note_turns():
        while True:
            turns.append(time.process_time())
            await asyncio.sleep(0.001)

    turns = [time.process_time()]
    noting = asyncio.create_task(note_turns())
    gc.disable()  # its pauses grow with all that earlier tests have imported
    try:
        yield
    finally:
        turns.append(time.process_time())
        gc.enable()
        noting.cancel()
    assert max(after - before for before, after in pairwise(turns)) < (turns[-1] - turns[0]) / 2


async def test_cancelling_many_tasks_gives_the_loop_its_turns(ledger):
    await ledger.create(*(spec(f"t{number}") for number in range(8000)))
    async with loop_keeps_turning():
        await ledger.write(runs.cancel, RUN)
    assert set((await ledger.statuses()).values()) == {"cancelled"}


async def test_many_rows_give_the_loop_its_turns(ledger):
    async with loop_keeps_turning():
        rows = await ledger.read(lambda tx: tx.all(f"{NUMBERS} SELECT i FROM n", 300_000))
    assert rows == [(number,) for number in range(1, 300_001)]
    async with loop_keeps_turning():
        await ledger.write(lambda tx: tx.many("INSERT INTO sessions (id) VALUES ($1)", rows[:100_000]))
    assert await ledger.read(lambda tx: tx.one("SELECT COUNT(*) FROM sessions")) == (100_000,)


async def test_one_long_statement_gives_the_loop_its_turns_and_happens_once(ledger):
    async def write(tx):
        await tx.execute("INSERT INTO sessions (id) VALUES ('before')")
        await tx.execute(f"{NUMBERS} INSERT INTO sessions (id) SELECT COUNT(*) FROM n", 1_000_000)

    async with loop_keeps_turning():
        assert await ledger.read(lambda tx: tx.one(f"{NUMBERS} SELECT COUNT(*) FROM n", 1_000_000)) == (1_000_000,)
    async with loop_keeps_turning():
        await asyncio.gather(ledger.create(), ledger.write(write))
    found = await ledger.read(lambda tx: tx.all("SELECT id FROM sessions"))
    assert len(found) == 3 and {("before",), ("1000000",)} < set(found)


@pytest.mark.parametrize("column", ["i", "MAX(i)"])
async def test_a_long_read_keeps_its_snapshot_to_itself(ledger, column):
    await ledger.create()
    reading = asyncio.create_task(ledger.read(lambda tx: tx.all(f"{NUMBERS} SELECT {column} FROM runs, n", 2_000_000)))
    await asyncio.sleep(0)
    await ledger.write(runs.cancel, RUN)
    assert await ledger.read(views.status, RUN) == "cancelled"
    reading.cancel()
    await asyncio.wait([reading])
    assert await ledger.read(views.status, RUN) == "cancelled"


async def test_closing_waits_for_a_read(ledger):
    reading = asyncio.create_task(ledger.read(lambda tx: tx.one(f"{NUMBERS} SELECT MAX(i) FROM n", 300_000)))
    await asyncio.sleep(0)
    await ledger.store.close()
    assert await reading == (300_000,)


async def test_a_write_that_fills_the_disk_spares_those_that_fit(ledger):
    ((pages,),) = await ledger.read(lambda tx: tx.all("PRAGMA page_count"))
    await ledger.write(lambda tx: tx.execute(f"PRAGMA max_page_count = {pages + 50}"))
    large = ledger.create(spec("big", context="x" * 1_000_000), run="b1")
    first, failure, last = await asyncio.gather(ledger.create(), large, ledger.create(run="c1"), return_exceptions=True)
    assert isinstance(failure, LedgerError)
    assert (first, last) == (RUN, "c1")


async def test_among_many_tasks_steps_that_come_apart_share_a_commit_and_none_is_left_at_closing(ledger):
    store, added = ledger.store, "INSERT INTO sessions (id) VALUES ($1)"
    store.tasks_at_work, statements = 100, []
    store._writer.driver.set_trace_callback(statements.append)
    first = store.start_write(lambda tx: tx.execute(added, "first"))
    await first
    with patch.object(sqlite, "GATHERING_SECONDS", 60):
        second = store.start_write(lambda tx: tx.execute(added, "second"))
        await asyncio.sleep(0.01)
        third = store.start_write(lambda tx: tx.execute(added, "third"))
        await store.close()
    assert [second.result(), third.result()] == [None, None]
    assert statements.count("COMMIT") == 2


async def test_a_write_that_raises_leaves_nothing_whether_or_not_it_shares_its_commit(ledger):
    async def half(tx):
        await tx.execute("INSERT INTO sessions (id) VALUES ('half')")
        raise KeyError

    for others in [], [ledger.create()]:
        failure, *_ = await asyncio.gather(ledger.write(half), *others, return_exceptions=True)
        assert isinstance(failure, KeyError)
    assert await ledger.read(lambda tx: tx.all("SELECT id FROM sessions")) == [(RUN,)]
