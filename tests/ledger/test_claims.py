import asyncio

import pytest
from support.ledger import LEASE, RUN, spec, worker

from relevo.domain.errors import LeaseLost
from relevo.domain.routes import Route
from relevo.ledger import artifacts, claims, runs, steps, workers


async def test_tasks_start_by_priority_and_then_in_the_plans_order(ledger):
    await ledger.create(spec("b"), spec("a"), spec("urgent", priority=5), spec("late", "a", priority=9))
    assert await ledger.work() == ["urgent", "b", "a", "late", "root"]
    assert (await ledger.result()).status == "complete"


async def test_racing_workers_never_share_a_task_or_pass_the_concurrency(ledger, other):
    await ledger.create(*(spec(f"t{n}") for n in range(20)), concurrency=5)
    batches = await asyncio.gather(*(each.claim(1, by=f"w{n}") for n in range(6) for each in (ledger, other)))
    assert sorted(claim.task for batch in batches for claim in batch) == ["t0", "t1", "t2", "t3", "t4"]


async def test_dependencies_that_finish_at_once_release_their_dependent_once(ledger, other):
    names = [f"t{n}" for n in range(8)]
    await ledger.create(*map(spec, names), spec("last", *names), concurrency=8)
    await asyncio.gather(*((ledger, other)[n % 2].finish(claim) for n, claim in enumerate(await ledger.claim())))
    assert await ledger.work() == ["last", "root"]
    events = await ledger.events()
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert sum((event.task, event.type) == ("last", "ready") for event in events) == 1


async def test_a_task_is_taken_over_only_after_its_lease_and_then_refuses_the_old_claim(ledger):
    await ledger.create(spec("job"))
    (old,) = await ledger.claim()
    ledger.now += LEASE - 1
    await ledger.write(claims.expire, RUN, "w", False)
    assert await ledger.claim(by="next") == []
    ledger.now += 2
    assert (await ledger.read(workers.leases))["w"] is False
    await ledger.write(claims.expire, RUN, "w", False)
    (new,) = await ledger.claim(by="next")
    assert (new.task, new.attempt) == ("job", 2)
    before = await ledger.events()
    for late in (
        lambda: ledger.finish(old),
        lambda: ledger.reserve(old, 10),
        lambda: ledger.write(claims.suspend, old),
        lambda: ledger.write(steps.record, old, steps.Step()),
        lambda: ledger.write(artifacts.save, old, "artifact:x", "x"),
    ):
        with pytest.raises(LeaseLost):
            await late()
    await ledger.write(claims.hand_back, RUN, "job", old.number)
    assert await ledger.events() == before


async def test_a_heartbeat_keeps_the_task_and_a_known_death_does_not_wait_for_the_lease(ledger):
    await ledger.create(spec("job"))
    await ledger.claim()
    ledger.now += LEASE * 10
    await ledger.write(workers.beat, worker())
    await ledger.write(claims.expire, RUN, "w", False)
    assert await ledger.statuses() == {"job": "running"}
    await ledger.write(claims.expire, RUN, "w", True)
    assert await ledger.statuses() == {"job": "ready"}


async def test_three_lost_leases_with_no_progress_fail_the_task(ledger):
    await ledger.create(spec("poison"), spec("after", "poison"))
    for _ in range(3):
        await ledger.claim()
        await ledger.write(claims.expire, RUN, "w", True)
    assert await ledger.statuses() == {"poison": "failed", "after": "blocked"}


async def test_handing_back_costs_no_attempt(ledger):
    await ledger.create(spec("job"))
    for _ in range(5):
        (claim,) = await ledger.claim()
        await ledger.write(claims.hand_back, RUN, "job", claim.number)
    assert (claim.attempt, (await ledger.state()).slots) == (1, 0)


async def test_a_retry_waits_for_its_backoff_and_stops_at_max_attempts(ledger):
    await ledger.create(spec("flaky", max_attempts=2), detach=True)
    await ledger.finish((await ledger.claim())[0], "failed", error="no", feedback="It said no.")
    ((seconds, _),) = await ledger.read(claims.due, (), [Route("default")], 5)
    assert 10 <= seconds <= 12.5 and await ledger.claim() == []
    ledger.now += 13
    (again,) = await ledger.claim()
    assert (again.attempt, again.notes[0].text) == (2, "It said no.")
    await ledger.finish(again, "failed", error="no", feedback="Again.")
    assert await ledger.statuses() == {"flaky": "failed"}


async def test_a_task_that_left_its_slot_frees_it_once(ledger):
    await ledger.create(spec("a"), spec("b"), spec("c"), concurrency=1)
    (first,) = await ledger.claim()
    await ledger.write(claims.leave_slot, first)
    assert [claim.task for claim in await ledger.claim()] == ["b"]
    await ledger.finish(first)
    assert await ledger.claim() == []


async def test_a_message_during_the_last_call_brings_one_more_claim_even_if_nothing_reads_it(ledger):
    await ledger.create(spec("job"))
    (claim,) = await ledger.claim()
    await ledger.write(runs.tell, RUN, "One more thing.", "job")
    await ledger.finish(claim)
    (claim,) = await ledger.claim()
    assert (claim.task, claim.notes[0].text) == ("job", "One more thing.")
    await ledger.finish(claim)
    assert await ledger.statuses() == {"job": "succeeded"}


async def test_the_runs_clock_counts_only_time_with_a_live_worker(ledger):
    await ledger.create(spec("a"), spec("b"), spec("c"), timeout=1000)
    ledger.now += 5000
    await ledger.claim()
    ledger.now += 40
    await ledger.write(workers.beat, worker())
    await ledger.write(runs.cancel, RUN, "b")
    ledger.now += 20
    await ledger.write(workers.beat, worker())
    ledger.now += 5000
    await ledger.write(claims.expire, RUN, "w", False)
    ledger.now += 5000
    assert [claim.run_seconds for claim in await ledger.claim()] == [940, 940]


async def test_a_queue_shows_only_its_own_runs_and_a_served_run_goes_to_the_back(ledger):
    for run, options in (("a1", {}), ("a2", {}), ("a3", {"queue": "gpu"})):
        await ledger.create(spec("x"), spec("y"), run=run, detach=True, **options)
        ledger.now += 1
    await ledger.create(spec("x"), run="a4")
    await ledger.claim(1)
    assert [run for _, run in await ledger.read(claims.due, (), [Route("default")], 9)] == ["a2", "a1"]
    assert (await ledger.result("a2")).notice is None
    assert "relevo worker --queue gpu" in (await ledger.result("a3")).notice
