"""What only PostgreSQL has: a server that can go away, and PGQueuer's jobs."""

import asyncio

import pytest
from msgspec.structs import replace
from support.ledger import LEASE, RUN, request, spec, worker

from relevo.domain.errors import LedgerError
from relevo.domain.routes import Route
from relevo.domain.spending import NamedBudget
from relevo.ledger import claims, jobs, open_store, runs, workers
from relevo.ledger.stores import postgres_connection, postgres_queue
from relevo.ledger.stores.postgres_connection import Connection
from relevo.ledger.stores.postgres_transaction import Transaction

pytestmark = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)


async def waiting_jobs(ledger):
    sql = "SELECT entrypoint, execute_after > now() FROM pgqueuer WHERE payload IS NOT NULL ORDER BY id"
    return await ledger.read(lambda tx: tx.all(sql))


async def take(ledger, queue="default", most=8):
    """Use up the queue's due jobs, as a manager would. Returns their claims."""
    sql = (
        "DELETE FROM pgqueuer WHERE id = (SELECT MIN(id) FROM pgqueuer WHERE entrypoint = $1 AND execute_after < now())"
        " RETURNING id"
    )

    async def one(tx):
        job = await tx.one(sql, f"queue {queue}")
        return job and [await jobs.claim(tx, RUN, job[0], worker(queue=queue))]

    claimed = []
    while len(claimed) < most and (found := await ledger.write(one)):
        claimed += filter(None, found)
    return claimed


async def test_a_detached_run_has_one_job_while_it_has_a_task_and_a_slot(ledger):
    await ledger.create(spec("x"), run="b1")
    await ledger.create(spec("a"), spec("b"), spec("c"), detach=True, concurrency=2)
    assert await waiting_jobs(ledger) == [("queue default", False)]
    assert await take(ledger, "gpu") == []
    (first,), (_,) = await take(ledger, most=1), await take(ledger)
    assert await waiting_jobs(ledger) == []
    await ledger.finish(first)
    assert [claim.task for claim in await take(ledger)] == ["c"]


async def test_a_retry_is_a_delayed_job_that_holds_up_nothing_sooner(ledger):
    await ledger.create(spec("flaky"), spec("a"), spec("b", "a"), detach=True)
    flaky, other = await take(ledger)
    await ledger.finish(flaky, "failed", feedback="No.")
    assert await waiting_jobs(ledger) == [("queue default", True)]
    await ledger.finish(other)
    assert [claim.task for claim in await take(ledger)] == ["b"]


async def test_a_stale_job_does_nothing(ledger):
    await ledger.create(spec("a"), detach=True)
    await ledger.write(runs.reopen, RUN, request(queue="gpu"), detach=True)
    assert await take(ledger) == []
    assert await waiting_jobs(ledger) == [("queue gpu", False)]
    assert len(await take(ledger, "gpu")) == 1


async def test_a_job_names_one_claim(ledger):
    await ledger.create(spec("a"), spec("b"), detach=True)
    claim = await ledger.write(jobs.claim, RUN, 1, worker())
    assert await ledger.write(jobs.claim, RUN, 1, worker("other")) is None
    assert await ledger.read(jobs.holder, RUN, 1) == "w"
    await ledger.write(claims.hand_back, RUN, claim.task, claim.number)
    await ledger.claim()
    assert await ledger.read(jobs.holder, RUN, 1) is None


async def test_the_sweep_offers_again_what_lost_its_job(ledger):
    await ledger.create(spec("a"), detach=True)
    await ledger.write(lambda tx: tx.execute("TRUNCATE pgqueuer"))
    await ledger.write(jobs.sweep)
    assert [claim.task for claim in await take(ledger)] == ["a"]


async def test_the_sweep_drops_the_jobs_of_ended_runs(ledger):
    await ledger.create(spec("a"), detach=True)
    await ledger.create(spec("a"), run="b1", detach=True, queue="gpu")
    await ledger.write(runs.cancel, "b1")
    await ledger.write(jobs.sweep)
    assert await waiting_jobs(ledger) == [("queue default", False)]


async def test_all_tables_are_in_a_schema_of_their_own_whatever_the_environment_says(
    tmp_path, postgres, database_url, monkeypatch
):
    monkeypatch.setenv("PREFIX", "/usr/local")
    monkeypatch.setenv("PGQUEUER_SCHEMA", "theirs")
    postgres_queue.builders.cache_clear()
    postgres.sql("CREATE TABLE tasks (mine TEXT)", database_url)
    await (await open_store(tmp_path, database_url)).close()
    sql = "SELECT schemaname, relname FROM pg_stat_user_tables WHERE schemaname != 'relevo'"
    assert postgres.sql(sql, database_url) == "public|tasks"


@pytest.mark.parametrize("committed", [True, False])
async def test_a_commit_whose_answer_is_lost_happens_exactly_once(ledger, monkeypatch, committed):
    async def lose_once(self, *arguments):
        monkeypatch.undo()
        if committed:
            await self.commit(*arguments)
        raise ConnectionResetError

    await ledger.create()
    monkeypatch.setattr(Connection, "commit", lose_once)
    await ledger.write(runs.tell, RUN, "Once.")
    monkeypatch.setattr(Connection, "commit", lose_once)
    (claim,) = await ledger.claim()
    assert (claim.number, [note.text for note in claim.notes]) == (1, ["Once."])


async def test_a_deadlock_is_tried_again(ledger):
    both = asyncio.Barrier(2)

    async def cross(tx, order, first):
        await tx.execute("SET LOCAL deadlock_timeout = 20")
        await runs.tell(tx, order[0], "Hello.")
        if next(first, False):
            await both.wait()
        await runs.tell(tx, order[1], "Hello.")

    ids = [await ledger.create(run=run) for run in (RUN, "b1")]
    await asyncio.gather(*(ledger.write(cross, order, iter([True])) for order in (ids, ids[::-1])))
    assert len(await ledger.events("told")) == 2


async def test_a_sessions_first_limit_waits_for_a_busy_run_with_no_deadlock(ledger):
    on_budget = replace(request(budget="team"), budget=NamedBudget(max_tokens=1000))
    await ledger.write(runs.create, RUN, on_budget)
    await ledger.write(runs.create, "b1", on_budget, session=RUN)
    tries, has_run = [], asyncio.Event()

    async def turn(tx):
        tries.append("turn")
        await tx.execute("SELECT 1 FROM runs WHERE id = 'b1' FOR UPDATE")
        has_run.set()
        while len(tries) < 3 and not await tx.one("SELECT 1 FROM pg_locks WHERE NOT granted"):
            await asyncio.sleep(0.01)
        await runs.tell(tx, "b1", "Hello.")

    async def limit(tx):
        tries.append("limit")
        await runs.create(tx, "c1", request(session_max_tokens=1000), session=RUN)

    busy = asyncio.create_task(ledger.write(turn))
    await has_run.wait()
    await asyncio.gather(busy, ledger.write(limit))
    assert tries == ["turn", "limit"]


async def test_a_frozen_transaction_does_not_keep_its_run_locked(ledger, database_url, monkeypatch):
    await ledger.create()
    monkeypatch.setitem(postgres_connection._SESSION, "idle_in_transaction_session_timeout", "200ms")
    frozen = await Connection.open(database_url)
    await runs.cancel(await Transaction.begin(frozen, writes=True), RUN)
    assert len(await ledger.claim()) == 1
    frozen.driver.terminate()


async def test_so_too_one_frozen_inside_a_statement(tmp_path, ledger, database_url, monkeypatch):
    await ledger.create()
    monkeypatch.setattr(postgres_connection, "STALL_SECONDS", 0.1)
    monkeypatch.setattr(postgres_connection, "_SESSION", postgres_connection._SESSION | {"lock_timeout": "200ms"})
    monkeypatch.setitem(postgres_connection._SESSION, "idle_in_transaction_session_timeout", "0")
    frozen, store = await Connection.open(database_url), await open_store(tmp_path, database_url)
    await runs.cancel(await Transaction.begin(frozen, writes=True), RUN)
    await frozen.driver.prepare("SELECT 1")
    await asyncio.wait_for(store.write(runs.pause, RUN), 20)
    assert (await ledger.result()).status == "paused"
    frozen.driver.terminate()
    await store.close()


async def test_an_outage_is_named_loses_no_write_and_starts_every_lease_again(ledger, other, postgres):
    await ledger.create(spec("a"), spec("b"))
    first, _ = await ledger.claim()
    await other.store.changes.watch("anything").wait()
    missed = other.store.changes.watch("anything")
    other.store.patience = 0
    postgres.stop()
    try:
        finishing = asyncio.create_task(ledger.finish(first))
        with pytest.raises(LedgerError, match=f"{postgres.port}/test_.*refused. Check that its server is running"):
            await other.read(claims.due, (), [Route("default")], 1)
        ledger.now += LEASE * 10
    finally:
        postgres.start()
    await other.write(claims.expire, RUN, "w", False)
    await finishing
    await missed.wait()
    assert await other.statuses() == {"a": "succeeded", "b": "running"}
    ledger.now += LEASE + 1
    assert await other.read(workers.leases) == {"w": False}
