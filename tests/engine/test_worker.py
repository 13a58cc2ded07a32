"""Workers in this process, on each store."""

import asyncio
import secrets
import threading
import time

import pytest
from support.provider import Answer, call
from support.site import eventually, named, task

from relevo import Outcome, tool
from relevo.domain.errors import LedgerError


async def test_a_worker_takes_only_its_queues_and_no_more_than_its_slots(fleet, provider):
    provider.latency = 0.05
    provider.on("Do this part.", "Done.")
    plan = [task(f"t{n}") for n in range(6)]
    async with fleet.relevo() as relevo:
        await relevo.worker(slots=2, queues=["gpu"])
        elsewhere = await relevo.start(plan=plan, detach=True)
        result = await relevo.run(plan=plan, detach=True, queue="gpu", concurrency=6)
        assert (result.status, (await elsewhere.show()).status) == ("complete", "queued")
    assert provider.peak <= 2 and len(provider.requests) == 6


async def test_cancel_reaches_a_model_call_on_a_worker(fleet, provider):
    provider.on("[job]", Answer("Late.", delay=100))
    async with fleet.relevo() as client, fleet.relevo() as relevo:
        worker = await relevo.worker(slots=1)
        run = await client.start(plan=[task("job")], detach=True)
        await eventually(lambda: provider.requests)
        await run.cancel()
        await eventually(lambda: worker.free_slots)
        usage = (await run.result()).usage
    assert usage.total_tokens == usage.unconfirmed_tokens >= provider.billed


async def test_work_that_blocks_the_event_loop_keeps_its_lease(fleet):
    async def block(job):
        time.sleep(2.5)
        return Outcome("succeeded", "Done.")

    fleet.env["RELEVO_LEASE_SECONDS"] = "1.5"
    rival = fleet.spawn("worker", "--queue", "other")
    assert "serves other" in await asyncio.to_thread(rival.stderr.readline)
    async with fleet.relevo(runners={"block": block}) as relevo:
        result = await relevo.run(plan=[task("job", agent="block")])
    assert (result.status, named(result)["job"].attempts) == ("complete", 1)


@pytest.mark.parametrize("error", [ZeroDivisionError, asyncio.CancelledError])
async def test_a_broken_runner_fails_its_task_and_not_the_worker(fleet, provider, error):
    async def broken(job):
        raise error

    provider.on("[next]", "Done.")
    async with fleet.relevo(runners={"broken": broken}) as relevo:
        await relevo.worker(slots=1)
        result = await relevo.run(plan=[task("job", agent="broken"), task("next")], detach=True)
    assert [each.status for each in result.tasks] == ["failed", "succeeded"]


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
@pytest.mark.parametrize("detach", [True, False])
async def test_a_reply_that_arrives_while_the_database_is_down_is_kept(fleet, provider, postgres, caplog, detach):
    down = threading.Event()
    provider.on("[job]", lambda request: down.wait(30) and "Paid for.")
    async with fleet.relevo() as relevo:
        await relevo.worker()
        run = await relevo.start(plan=[task("job")], detach=detach)
        await eventually(lambda: provider.requests)
        if detach:
            relevo.runtime.store.patience = 0  # a queue's worker needs none
        postgres.stop()
        try:
            down.set()
            await eventually(lambda: "Trying again" in caplog.text and not provider.active)
            await asyncio.sleep(0.2)
        finally:
            postgres.start()
        result = await run.result()
    assert (result.answer, result.usage.total_tokens, len(provider.requests)) == ("Paid for.", provider.billed, 1)


async def test_a_full_disk_stops_a_foreground_run_with_its_cause_and_resume_finishes_it(site, provider):
    full = threading.Event()
    provider.on("[job]", lambda request: full.wait(30) and secrets.token_hex(2000))
    async with site.relevo() as relevo:
        run = await relevo.start(plan=[task("job")])
        await eventually(lambda: provider.requests)
        await relevo.runtime.store.write(lambda tx: tx.execute("PRAGMA max_page_count = 1"))
        full.set()
        with pytest.raises(LedgerError, match=f"disk is full. Free some disk space.*relevo resume {run.id}"):
            await run.result()
    async with site.relevo() as relevo:
        result = await (await (await relevo.get("last")).resume()).result()
    assert result.status == "complete" and result.usage.total_tokens >= provider.billed


async def test_a_worker_without_the_runs_own_tools_does_not_do_without(site, provider):
    @tool(read_only=True)
    def stock() -> str:
        return "7"

    provider.on("[root]", "Done.")
    async with site.relevo(tools=[stock]) as client, site.relevo() as relevo:
        await relevo.worker()
        result = await client.run("[root] Count.", detach=True)
    assert (result.status, provider.requests) == ("failed", []) and "stock" in result.error


async def test_cancel_does_not_wait_for_a_claim_that_is_held_up(site, provider):
    provider.on("[job]", Answer("Late.", delay=100))
    async with site.relevo() as relevo:
        worker = await relevo.worker(slots=1)
        run = await relevo.start(plan=[task("job")], detach=True)
        await eventually(lambda: provider.requests)
        async with worker.taking:  # as when a frozen process has the next run locked
            await run.cancel()
            await eventually(lambda: worker.free_slots)


async def test_a_drain_does_not_wait_for_a_rate_limit(site, provider):
    site.configure("[rate_limits.openai]\nrequests_per_minute = 1")
    provider.on("[job]", call("read_file", path=str(site.write("a.txt", "Read once."))), "Done.")
    async with site.relevo() as relevo:
        worker = await relevo.worker()
        run = await relevo.start(plan=[task("job")], detach=True)
        async with asyncio.timeout(30):
            while "Read once." not in str(await run.transcript("job")):
                await asyncio.sleep(0.05)
            await worker.let_go()
        result = await run.show()
    assert (named(result)["job"].status, len(provider.requests)) == ("ready", 1)
    assert result.usage.total_tokens == provider.billed
