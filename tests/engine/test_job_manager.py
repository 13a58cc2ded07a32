"""PGQueuer holds a job while its claim lasts, and the ledger's lease decides what a redelivery means."""

import asyncio
import signal
import threading

import pytest
from support.provider import Answer
from support.site import eventually, named, task

from relevo.engine import job_manager
from relevo.ledger import jobs

pytestmark = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)


@pytest.fixture
def sql(postgres, database_url):
    return lambda statement: postgres.sql(statement, database_url)


@pytest.fixture
def no_sweeps(monkeypatch):
    monkeypatch.setattr(job_manager, "SWEEP_SCHEDULE", "0 0 29 2 *")


async def test_one_slot_holds_one_job_in_flight_until_its_claim_ends(fleet, provider, sql, no_sweeps):
    go = threading.Event()
    provider.on("", lambda _: go.wait(30) and "Done.")
    async with fleet.relevo() as relevo:
        await relevo.worker(slots=1)
        run = await relevo.start(plan=[task("a"), task("b"), task("c")], detach=True)
        await eventually(lambda: provider.requests)
        assert sql("SELECT status FROM relevo.pgqueuer ORDER BY id").split() == ["picked", "queued"]
        go.set()
        assert (await run.result()).status == "complete"
    assert (provider.peak, sql("SELECT count(*) FROM relevo.pgqueuer")) == (1, "0")


async def test_a_redelivered_job_whose_worker_lives_takes_nothing_over(fleet, provider, sql, no_sweeps):
    go = threading.Event()
    provider.on("", lambda _: go.wait(30) and "Done.")
    async with fleet.relevo() as first, fleet.relevo() as second:
        await first.worker(slots=1)
        run = await first.start(plan=[task("job")], detach=True)
        await eventually(lambda: provider.requests)
        sql("UPDATE relevo.pgqueuer SET heartbeat = now() - interval '1 hour'")
        await second.worker()
        await eventually(lambda: sql("SELECT attempts FROM relevo.pgqueuer") == "1")
        go.set()
        assert (named(await run.result())["job"].attempts, len(provider.requests)) == (1, 1)
    assert sql("SELECT count(*) FROM relevo.pgqueuer") == "0"


async def test_redelivery_alone_replaces_a_frozen_worker(fleet, provider, no_sweeps):
    fleet.env["RELEVO_LEASE_SECONDS"] = "2"
    provider.on("", lambda _: Answer("Done.", delay=100 if len(provider.requests) == 1 else 0))
    async with fleet.relevo() as relevo:
        run = await relevo.start(plan=[task("job")], detach=True)
        frozen = fleet.spawn("worker")
        await eventually(lambda: provider.requests)
        await relevo.worker()
        frozen.send_signal(signal.SIGSTOP)
        assert named(await asyncio.wait_for(run.result(), 30))["job"].attempts == 2


async def test_the_scheduled_sweep_finds_a_run_that_lost_its_job(fleet, provider, sql):
    provider.on("", "Done.")
    async with fleet.relevo() as relevo:
        run = await relevo.start(plan=[task("job")], detach=True)
        sql("TRUNCATE relevo.pgqueuer")
        await relevo.worker()
        assert (await asyncio.wait_for(run.result(), 30)).status == "complete"


@pytest.mark.parametrize("broken", ["claim", "sweep"])
async def test_pgqueuer_swallows_no_fault_of_ours(fleet, monkeypatch, broken):
    monkeypatch.setattr(jobs, broken, None)
    async with fleet.relevo() as relevo:
        await relevo.start(plan=[{"name": "job", "command": "true"}], detach=True)
        worker = await relevo.worker()
        await asyncio.wait_for(worker.crashed.wait(), 30)
        assert "TypeError" in str(worker.failure)


async def test_a_worker_stops_while_its_database_is_down(fleet, postgres):
    worker = fleet.spawn("worker")
    assert "serves default" in await asyncio.to_thread(worker.stderr.readline)
    postgres.stop()
    try:
        assert "Trying again" in await asyncio.to_thread(worker.stderr.readline)
        worker.terminate()
        await asyncio.sleep(0.5)
        worker.terminate()
        assert await asyncio.to_thread(worker.wait, 30) == 0
    finally:
        postgres.start()
