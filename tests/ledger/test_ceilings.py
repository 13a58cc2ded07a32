import asyncio
from datetime import date

import pytest
from msgspec.structs import replace
from support.ledger import RUN, request

from relevo.domain.budget import Amount
from relevo.domain.reasons import Limit
from relevo.domain.spending import NamedBudget, Spend, first_day
from relevo.domain.usage import Tokens, Usage
from relevo.ledger import ceilings, claims, questions, runs, steps, totals
from relevo.ledger.path_locks import Lock

DAY = 86_400


async def begin(ledger, run, **terms):
    await ledger.write(runs.create, run, replace(request(budget="team"), budget=NamedBudget(**terms)))
    return (await ledger.claim(run=run))[0]


async def pay(ledger, claim, tokens, cost=0.0):
    await ledger.write(
        steps.record, claim, steps.Step(charges=[("m", Usage.of(Tokens(tokens, 0), cost))], settled=["call"])
    )


async def test_racing_runs_stay_under_a_budget_and_wait_for_each_other(ledger, other):
    held = [await begin(ledger, f"a{n}", max_tokens=3500) for n in range(8)]
    answers = await asyncio.gather(*((ledger, other)[n % 2].reserve(claim, 1000) for n, claim in enumerate(held)))
    assert sum(each.call is not None for each in answers) == 3 and not any(each.exhausted for each in answers)
    for claim, answer in zip(held, answers, strict=True):
        if answer.call:
            await pay(ledger, claim, 800)
    assert (await ledger.reserve(held[0], 1100)).call
    assert (await ledger.reserve(held[1], 1200)).exhausted == Limit("budget", of="team")


async def test_a_new_period_starts_afresh_and_another_period_counts_again(ledger):
    first = await begin(ledger, "a1", max_tokens=1000, period="day")
    await pay(ledger, first, 900)
    assert (await ledger.reserve(first, 500)).exhausted
    ledger.now += DAY
    assert (await ledger.reserve(first, 500)).call
    await pay(ledger, first, 50)
    assert (await ledger.reserve(await begin(ledger, "a2", max_tokens=1000, period="total"), 100)).exhausted


async def test_what_others_hold_back_delays_a_new_run_only_while_they_work(ledger):
    first, second = [await begin(ledger, run, max_tokens=1000) for run in ("a1", "a2")]
    await ledger.reserve(first, 100, hold=Amount(800, 0))
    await pay(ledger, first, 10)
    answer = await ledger.reserve(second, 500)
    assert (answer.call, answer.exhausted) == (None, None)
    await ledger.write(questions.ask, first, "call", "Which?", ())
    await ledger.write(claims.suspend, first)
    assert (await ledger.reserve(second, 500)).call


async def test_a_task_with_a_lock_does_not_wait_for_the_run_that_waits_for_that_lock(ledger):
    first, second = [await begin(ledger, run, max_tokens=1000) for run in ("a1", "a2")]
    assert await ledger.write(steps.begin, second, steps.Step(), Lock("/project"), None)
    await ledger.reserve(first, 100, hold=Amount(800, 0))
    await pay(ledger, first, 10)
    assert not await ledger.write(steps.begin, first, steps.Step(), Lock("/project"), None)
    assert (await ledger.reserve(second, 100)).call


async def test_a_killed_runs_call_is_charged_to_the_budget(ledger):
    await ledger.reserve(await begin(ledger, "a1", max_tokens=1000), 600)
    await ledger.write(claims.expire, "a1", "w", True)
    assert (await ledger.reserve(await begin(ledger, "a2", max_tokens=1000), 600)).exhausted


async def test_a_sessions_new_limit_covers_its_runs_that_are_at_work(ledger):
    await ledger.create()
    (first,) = await ledger.claim()
    await ledger.reserve(first, 800)
    (second,) = await ledger.claim(run=await ledger.create(run="b1", session=RUN, session_max_tokens=1000))
    assert (await ledger.reserve(second, 400)).call is None
    await pay(ledger, first, 100)
    assert (await ledger.reserve(second, 400)).call
    assert (await ledger.reserve(first, 1000)).exhausted == Limit("session")


async def test_a_new_run_locks_its_budget_before_its_session_as_a_turn_does(ledger, monkeypatch):
    asked = replace(request(budget="team", session_max_tokens=1000), budget=NamedBudget(max_tokens=1000))
    await ledger.write(runs.create, RUN, asked)
    lock, order = ceilings.lock, []

    async def noted(tx, *keys):
        order.extend(sorted(keys))
        return await lock(tx, *keys)

    monkeypatch.setattr(ceilings, "lock", noted)
    await ledger.write(runs.create, "b1", asked, session=RUN)
    assert list(dict.fromkeys(order)) == ["budget team", f"session {RUN}"]


async def test_totals_hold_runs_at_work_and_each_day_apart(ledger):
    claim = await begin(ledger, "a1", max_cost=9)
    await pay(ledger, claim, 100, 0.5)
    ledger.now += DAY
    await pay(ledger, claim, 30, None)
    days = [Spend("1970-01-01", 0.5, 100, 0), Spend("1970-01-02", None, 30, 30)]
    assert await ledger.read(totals.spend, "day", date.min) == days
    await ledger.finish(claim)
    assert await ledger.read(totals.spend, "day", date(1970, 1, 2)) == days[1:]
    assert await ledger.read(totals.spend, "budget", date.min) == [Spend("team", 0.5, 130, 30)]
    assert await ledger.read(totals.spend, "model", date.min, ["/elsewhere"]) == []


@pytest.mark.parametrize(("period", "first"), [("day", "2027-01-02"), ("week", "2026-12-28"), ("month", "2027-01-01")])
def test_periods_are_in_utc(period, first):
    assert first_day(period, 1_798_934_399).isoformat() == first
