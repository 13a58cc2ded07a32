import random
from contextlib import suppress

import pytest
from support.ledger import RUN, request, spec

from relevo.domain.budget import Amount
from relevo.domain.errors import LeaseLost, NotFoundError, UsageError
from relevo.domain.lifecycle import RUN_ENDED, TASK_ENDED
from relevo.domain.overview import Wanted
from relevo.domain.reasons import Limit
from relevo.ledger import claims, delegation, questions, runs, search


async def test_a_failure_blocks_all_that_depends_on_it_and_retry_reopens_only_that(ledger):
    await ledger.create(spec("a"), spec("b", "a"), spec("c", "b", "free"), spec("free"))
    await ledger.work(a="failed")
    assert await ledger.statuses() == {"a": "failed", "b": "blocked", "c": "blocked", "free": "succeeded"}
    assert [result.status for result in await ledger.read(search.results, Wanted(dead=True), 5)] == ["partial"]
    await ledger.write(runs.reopen, RUN)
    assert await ledger.work() == []
    await ledger.write(runs.reopen, RUN, retry=True)
    assert await ledger.work() == ["a", "b", "c", "root"]
    assert (await ledger.result()).status == "complete" and await ledger.read(
        search.results, Wanted(dead=True), 5
    ) == []


async def test_retrying_one_task_leaves_what_another_failure_blocks(ledger):
    await ledger.create(spec("a"), spec("b"), spec("both", "a", "b"), spec("one", "a"))
    await ledger.work(a="failed", b="failed")
    await ledger.write(runs.reopen, RUN, retry=True, task="a")
    assert await ledger.work() == ["a", "one", "root"]
    assert (await ledger.statuses())["both"] == "blocked"
    with pytest.raises(UsageError, match="is succeeded"):
        await ledger.write(runs.reopen, RUN, retry=True, task="a")
    with pytest.raises(NotFoundError):
        await ledger.write(runs.reopen, "ffff")


async def test_a_task_retried_while_the_root_finishes_is_not_cancelled(ledger):
    await ledger.create(spec("a"))
    await ledger.finish((await ledger.claim())[0], "failed")
    (root,) = await ledger.claim()
    await ledger.write(runs.reopen, RUN, retry=True)
    await ledger.finish(root)
    assert await ledger.work() == ["a", "root"]
    assert (await ledger.result()).status == "complete"


async def test_a_blocked_critical_task_aborts_the_run_and_retry_continues_it(ledger):
    await ledger.create(spec("a"), spec("vital", "a", critical=True), spec("bystander"))
    first, bystander = await ledger.claim()
    await ledger.finish(first, "failed")
    result = await ledger.result()
    assert (result.status, result.error) == (
        "aborted",
        "The critical task vital is blocked: it depends on a, which failed",
    )
    with pytest.raises(LeaseLost):
        await ledger.finish(bystander)
    await ledger.write(runs.reopen, RUN, retry=True)
    assert await ledger.work() == ["a", "vital", "bystander", "root"]


@pytest.mark.parametrize(("second", "status"), [("succeeded", "partial"), ("failed", "aborted")])
async def test_a_partial_task_aborts_nothing_but_hides_no_later_failure(ledger, second, status):
    await ledger.create(spec("a"), spec("b"), spec("between", "a", "b"), spec("vital", "between", critical=True))
    await ledger.work(a="partial", b=second)
    assert ((await ledger.result()).status, (await ledger.statuses())["vital"]) == (status, "blocked")


async def test_delegating_after_a_partial_task_aborts_nothing(ledger):
    await ledger.create(spec("a"))
    await ledger.finish((await ledger.claim())[0], "partial")
    (root,) = await ledger.claim()
    await ledger.write(delegation.delegate, root, "call", [spec("vital", "a", critical=True)], Amount(), Amount())
    assert ((await ledger.result()).status, (await ledger.statuses())["vital"]) == ("running", "blocked")


async def test_a_waiting_root_holds_no_slot_and_wakes_after_its_last_task(ledger):
    await ledger.create(concurrency=1)
    (root,) = await ledger.claim()
    for _ in range(2):
        await ledger.write(delegation.delegate, root, "call", [spec("a"), spec("b")], Amount(), Amount())
    await ledger.write(claims.suspend, root)
    assert await ledger.work() == ["a", "b", "root"]


async def test_a_task_waits_for_all_its_answers_and_each_question_takes_one(ledger):
    await ledger.create()
    (root,) = await ledger.claim()
    for call in ("one", "two", "one"):
        assert await ledger.write(questions.ask, root, call, f"{call}?", ()) is None
        ledger.now += 1
    await ledger.write(claims.suspend, root)
    one, two = (result := await ledger.result()).questions
    await ledger.write(questions.answer, one, "Yes.")
    assert result.status == "waiting" and await ledger.claim() == []
    with pytest.raises(UsageError, match="already answered"):
        await ledger.write(questions.answer, one, "No.")
    await ledger.write(questions.answer, two, "")
    (root,) = await ledger.claim()
    assert (root.attempt, await ledger.write(questions.ask, root, "one", "", ())) == (1, "Yes.")


async def test_a_paused_run_starts_nothing_until_it_is_resumed(ledger):
    await ledger.create(spec("a"), spec("b", "a"))
    (claim,) = await ledger.claim()
    await ledger.write(runs.pause, RUN)
    assert (await ledger.reserve(claim, 10)).paused
    await ledger.finish(claim)
    assert await ledger.work() == []
    await ledger.write(runs.reopen, RUN)
    assert await ledger.work() == ["b", "root"]


@pytest.mark.parametrize("seed", range(3))
async def test_any_order_of_events_keeps_the_sums_and_ends_the_run(ledger, seed):
    dice, names, held = random.Random(seed), [f"t{n}" for n in range(8)], []
    plan = [spec(name, *dice.sample(names[:n], min(n, 2)), critical=n == 5) for n, name in enumerate(names)]
    await ledger.create(*plan, max_tokens=10**6)

    moves = [
        lambda _: ledger.write(runs.reopen, RUN, request(max_tokens=10**6, concurrency=dice.randint(1, 4)), retry=True),
        lambda _: ledger.write(runs.cancel, RUN, dice.choice(names)),
        lambda _: ledger.write(claims.expire, RUN, "w", dice.random() < 0.5),
        lambda claim: ledger.reserve(claim, 100, hold=Amount(dice.random() * 50, 0)),
        lambda claim: ledger.write(claims.leave_slot, claim),
        lambda claim: ledger.finish(claim, dice.choice(["succeeded", "partial", "failed"])),
        lambda claim: ledger.finish(claim, "failed", feedback="Try again."),
    ]
    for _ in range(100):
        ledger.now += 7
        held += await ledger.claim(2)
        with suppress(LeaseLost):
            await dice.choice(moves)(dice.choice(held[-2:]))
    await ledger.write(claims.expire, RUN, "w", True)
    ledger.now += 100
    await ledger.work()
    state = await ledger.state()
    assert (await ledger.result()).status in RUN_ENDED and set((await ledger.statuses()).values()) <= TASK_ENDED
    assert (state.slots, state.unfinished, state.in_flight) == (0, 0, Amount())
    assert state.held.tokens == pytest.approx(0, abs=1e-6)


async def test_retrying_one_task_leaves_another_that_a_person_cancelled(ledger):
    await ledger.create(spec("deploy"), spec("flaky", critical=True), spec("rest"))
    await ledger.write(runs.cancel, RUN, "deploy")
    await ledger.work(flaky="failed")
    await ledger.write(runs.reopen, RUN, retry=True, task="flaky")
    assert await ledger.statuses() == {"deploy": "cancelled", "flaky": "ready", "rest": "ready"}


async def test_a_run_leaves_its_queue_only_if_it_had_ended_and_goes_on_in_the_foreground(ledger):
    await ledger.create(spec("a"), detach=True)
    await ledger.write(runs.reopen, RUN)
    await ledger.work(a="failed")
    await ledger.write(runs.reopen, RUN)
    assert (await ledger.result()).queue == "default"
    await ledger.write(runs.reopen, RUN, retry=True)
    assert (await ledger.result()).queue is None


async def test_resume_leaves_a_task_that_has_spent_its_own_tokens(ledger):
    await ledger.create(spec("own", max_tokens=900), spec("shared", max_tokens=5000))
    for claim, limit in zip(await ledger.claim(), (Limit("own-tokens", 900), Limit("tokens", 900)), strict=True):
        await ledger.finish(claim, "partial", cause=limit)
    await ledger.write(runs.reopen, RUN)
    assert await ledger.statuses() == {"own": "partial", "shared": "partial"}
    await ledger.write(runs.reopen, RUN, request(max_tokens=9000))
    assert await ledger.statuses() == {"own": "partial", "shared": "ready"}
