"""What any runner can say: wait for this provider, or stop the whole run."""

import asyncio
import time

from support.site import task

from relevo.domain.errors import AccountRefused, ProviderDown
from relevo.domain.outages import moment
from relevo.domain.runs import Outcome


async def test_a_wait_until_a_time_takes_no_slot_and_no_attempt(fleet):
    reset, called = time.time() + 2.5, []

    async def mine(job):
        called.append((job.claim.task, time.time()))
        if job.claim.task == "a" and time.time() < reset:
            raise ProviderDown("mine", "The plan's limit is reached", reset)
        return Outcome("succeeded", "Done.")

    async with fleet.relevo(runners={"mine": mine}) as relevo:
        run = await relevo.start("", plan=[task("a"), task("b")], agent="mine", concurrency=1)
        while (seen := await run.show()).tasks[1].status != "succeeded":
            await asyncio.sleep(0.02)
        result = await run.result()
    assert (seen.status, seen.tasks[0].status, seen.tasks[0].waits_for) == ("running", "waiting", "a time")
    assert seen.notice == f"Waiting until {moment(seen.tasks[0].wait.until)}: The plan's limit is reached."
    assert [name for name, _ in called] == ["a", "b", "a"] and reset <= called[-1][1] < reset + 2
    assert result.status == "complete" and [each.attempts for each in result.tasks] == [1, 1]
    assert result.seconds > 1.5, "the wait counts against the time limit"


async def test_a_reset_beyond_the_time_limit_ends_the_run_partial_and_names_it(fleet):
    reset, is_down = int(time.time()) + 7200.5, True

    async def mine(job):
        if is_down:
            raise ProviderDown("mine", "The day's quota is spent", reset)
        return Outcome("succeeded", "Done.")

    async with fleet.relevo(runners={"mine": mine}) as relevo:
        run = await relevo.start("", plan=[task("a"), task("b", depends_on=["a"])], agent="mine", timeout=3600)
        result = await run.result()
        assert (result.status, result.gaps[0].cause) == ("partial", "outage")
        assert moment(reset)[:-6] in result.gaps[0].reason
        is_down = False
        await run.resume()
        result = await run.result()
    assert result.status == "complete" and [each.attempts for each in result.tasks] == [1, 1]


async def test_a_refused_account_lets_running_work_end_starts_no_more_and_one_retry_continues(fleet):
    called, has_credit = [], False

    async def mine(job):
        called.append(job.claim.task)
        if job.claim.task == "t0":
            await asyncio.sleep(0.5)
        elif not has_credit:
            raise AccountRefused("No credit")
        return Outcome("succeeded", "Done.")

    async with fleet.relevo(runners={"mine": mine}) as relevo:
        run = await relevo.start("", plan=[task(f"t{n}") for n in range(6)], agent="mine", concurrency=2)
        result = await run.result()
        assert (result.status, result.error, result.tasks[0].status) == ("failed", "No credit", "succeeded")
        assert sorted(called) == ["t0", "t1"]
        has_credit = True
        await run.retry()
        result = await run.result()
    assert result.status == "complete" and [each.attempts for each in result.tasks] == [1] * 6
