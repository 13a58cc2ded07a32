import asyncio

import pytest
from support.ledger import RUN, request, spec

from relevo.domain.budget import Amount
from relevo.domain.errors import UsageError
from relevo.domain.lifecycle import IllegalTransition
from relevo.domain.messages import Started, User
from relevo.domain.reasons import Limit
from relevo.domain.usage import Tokens, Usage
from relevo.ledger import claims, runs, steps, transcripts
from relevo.ledger.path_locks import Lock
from relevo.ledger.run_lock import locked
from relevo.ledger.steps import Answer, Step


def paid(tokens, *entries):
    return Step(entries=list(entries), charges=[("m", Usage.of(Tokens(tokens, 0), 0))], settled=["call"])


async def test_racing_reservations_stay_under_the_ceiling(ledger, other):
    await ledger.create(*(spec(f"t{n}") for n in range(8)), concurrency=8, max_tokens=3500)
    held = await ledger.claim()
    answers = await asyncio.gather(*((ledger, other)[n % 2].reserve(claim, 1000) for n, claim in enumerate(held)))
    assert sum(answer.call is not None for answer in answers) == 3
    assert answers.count(Answer()) == 5, "only calls in flight are in their way"


async def test_settling_gives_back_what_was_not_used_and_a_hold_back_is_not_waited_for(ledger):
    await ledger.create(spec("a"), spec("b"), max_tokens=2000)
    a, b = await ledger.claim()
    await ledger.reserve(a, 1000, hold=Amount(500, 0))
    assert await ledger.reserve(b, 1000) == Answer()
    await ledger.write(steps.record, a, paid(100))
    assert (await ledger.reserve(b, 1600)).exhausted == Limit("tokens", 2000)
    await ledger.finish(a)
    assert (await ledger.reserve(b, 1600)).call


@pytest.mark.parametrize("ending", [(claims.expire, RUN, "w", True), (runs.cancel, RUN)])
async def test_a_call_whose_usage_never_came_is_charged_its_reservation(ledger, ending):
    await ledger.create()
    await ledger.reserve((await ledger.claim())[0], 1000)
    await ledger.write(*ending)
    usage = (await ledger.result()).usage
    assert (usage.total_tokens, usage.unconfirmed_tokens, (await ledger.state()).in_flight) == (1000, 1000, Amount())


async def test_a_step_is_stored_as_it_was_given(ledger):
    await ledger.create()
    (root,) = await ledger.claim()
    said = User("$1 ' \\ \N{SYMBOL FOR NULL} \N{SNOWMAN}")
    await ledger.write(steps.begin, root, paid(70, said), Lock("/w"), Started("call"))
    assert await ledger.read(transcripts.read, RUN, "root") == [said, Started("call")]
    assert (await ledger.result()).usage.total_tokens == 70


async def test_a_folders_lock_covers_its_files_across_runs_and_ends_with_its_claim(ledger, other):
    held = [(await ledger.claim(run=await ledger.create(run=run)))[0] for run in ("a1", "a2")]

    def take(side, path, shared=False):
        return (ledger, other)[side].write(steps.begin, held[side], Step(), Lock(path, shared), None)

    taken = await asyncio.gather(take(0, "/w"), take(1, "/w/" + "deep/" * 800))
    assert sorted(taken) == [False, True]
    assert await take(0, "/shared", True) and await take(1, "/shared", True) and await take(1, "/work")
    await ledger.write(claims.suspend, held[taken.index(True)])
    assert await take(taken.index(False), "/w")


async def test_a_task_that_waits_for_a_lock_is_not_blamed_for_lost_workers(ledger):
    await ledger.create(spec("holder"), spec("next"))
    await ledger.write(steps.begin, (await ledger.claim(1, by="steady"))[0], Step(), Lock("/w"), None)
    for _ in range(4):
        assert not await ledger.write(steps.begin, (await ledger.claim())[0], Step(), Lock("/w"), None)
        await ledger.write(claims.expire, RUN, "w", True)
    assert (await ledger.statuses())["next"] == "ready"


async def test_lowering_a_runs_limit_does_not_return_what_it_spent_to_the_session(ledger):
    await ledger.create(session_max_tokens=1000)
    await ledger.write(steps.record, (await ledger.claim())[0], paid(700))
    await ledger.write(runs.reopen, RUN, request(max_tokens=100))
    assert (await ledger.state(await ledger.create(run="b1", session=RUN))).ceiling.tokens == 300


async def test_the_same_key_gives_one_run_and_refuses_another_request(ledger, other):
    made = await asyncio.gather(*((ledger, other)[n % 2].create(run=f"a{n}", key="nightly") for n in range(6)))
    assert len(set(made)) == 1
    with pytest.raises(UsageError, match="different request"):
        await ledger.write(runs.create, "b1", request(), key="nightly", fingerprint="other")


async def test_a_task_can_have_several_reservations_and_each_is_settled_by_its_id(ledger):
    await ledger.create(spec("job", max_tokens=2500))
    (claim,) = await ledger.claim()
    assert (await ledger.reserve(claim, 1000)).call and (await ledger.reserve(claim, 1000, name="other")).call
    assert await ledger.reserve(claim, 1000, name="third") == Answer(), "its own calls fill its share"
    await ledger.write(steps.record, claim, paid(100))
    await ledger.write(runs.cancel, RUN)
    usage = (await ledger.result()).usage
    assert (usage.total_tokens, usage.unconfirmed_tokens) == (1100, 1000)


async def test_events_never_run_backwards_in_time(ledger):
    await ledger.create()
    ledger.now -= 5
    await ledger.claim()
    assert {event.time for event in await ledger.events()} == {1000}


async def test_a_transition_that_is_not_in_the_table_is_refused_whole(ledger):
    async def skip_ahead(tx):
        async with locked(tx, RUN) as run:
            await run.move(await run.task("job"), "succeeded")

    await ledger.create(spec("job"))
    with pytest.raises(IllegalTransition):
        await ledger.write(skip_ahead)
    assert await ledger.statuses() == {"job": "ready"}
