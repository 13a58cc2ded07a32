import math

import pytest
from support.provider import NO_TOOLS_TEXT, Answer, call
from support.site import delegate, named, task

from relevo import UsageError, tool

PRICED = '[models."openai/scripted"]\ninput_price = 2.0\noutput_price = 10.0\ncontext_window = 200000'


@tool(read_only=True)
async def page(number: int) -> str:
    return f"Page {number}. " + "Words to read. " * 130


def reads(pages, report="Read it all."):
    return [*(call("page", number=n) for n in range(pages)), report]


def cost(requests):
    return sum(2 * each.input_tokens + 10 * each.output_tokens for each in requests) / 1e6


async def test_cost_is_kept_by_run_task_and_model(site, provider):
    site.configure(PRICED + '\n[models."openai/cheap"]\ninput_price = 0.2\noutput_price = 1.0')
    provider.on("[root]", delegate(task("a")), Answer("Done.", model="scripted-2027-01-01"))
    provider.on("[a]", "A report.")
    result = await site.run(subagent_model="openai/cheap")
    root, cheap = cost(provider.of("[root]")), cost(provider.of("[a]")) / 10
    assert result.usage.cost_usd == pytest.approx(root + cheap) and result.limits.max_cost == 5
    assert result.tasks[0].usage.cost_usd == pytest.approx(cheap)
    assert {model: usage.cost_usd for model, usage in result.usage_by_model.items()} == pytest.approx(
        {"openai/scripted": root, "openai/cheap": cheap}
    )


async def test_an_unknown_price_is_not_zero_and_the_token_limit_holds(site, provider):
    provider.on("[root]", "Done.")
    result = await site.run()
    assert (result.usage.cost_usd, result.limits.max_cost, result.limits.max_tokens) == (None, None, 2_000_000)
    with pytest.raises(UsageError, match="input_price"):
        await site.run(max_cost=1)


@pytest.mark.parametrize("name", ["max_cost", "max_tokens", "max_turns", "timeout", "concurrency"])
@pytest.mark.parametrize("value", [-7, math.nan, True])
async def test_a_bad_limit_is_refused_by_name(site, provider, name, value):
    with pytest.raises(UsageError, match=name.replace("_", ".")):
        await site.run(**{name: value})
    assert not provider.requests


async def test_a_free_model_runs_with_no_money(site, provider):
    site.configure('[models."openai/scripted"]\ninput_price = 0\noutput_price = 0')
    provider.on("[root]", *reads(2))
    result = await site.run(tools=[page], max_cost=0)
    assert (result.status, result.usage.cost_usd) == ("complete", 0)


async def test_a_limit_of_nothing_spends_nothing_and_says_so(site, provider):
    result = await site.run(max_tokens=0)
    assert (result.status, provider.requests) == ("partial", []) and "limit of 0 tokens" in result.answer


@pytest.mark.parametrize("answer", [Answer("Done.", no_usage=True), Answer("Done.", drop=True)])
async def test_a_call_whose_usage_never_came_is_charged_its_reservation(site, provider, answer):
    provider.on("[root]", lambda request: answer if request.number == 0 else "Done.")
    usage = (await site.run()).usage
    first = provider.requests[0]
    assert usage.unconfirmed_tokens >= first.input_tokens + first.max_output
    assert usage.total_tokens == usage.unconfirmed_tokens + provider.billed - first.billed


@pytest.mark.parametrize("limit", [{"max_tokens": 60_000}, {"max_cost": 0.15}, {"max_turns": 5}])
async def test_a_limit_ends_in_a_last_call_and_more_continues_the_transcript(site, provider, limit):
    site.configure(PRICED)
    provider.on("[root]", lambda request: reads(40)[len(request.results)])
    async with site.relevo(tools=[page]) as relevo:
        run = await relevo.start("[root]", **limit)
        result = await run.result()
        assert (result.status, result.answer, result.gaps[0].task) == ("partial", NO_TOOLS_TEXT, "root")
        ((name, amount),) = limit.items()
        used = {"max_tokens": provider.billed, "max_cost": cost(provider.requests), "max_turns": 5}[name]
        assert amount * 0.6 < used <= amount and not provider.requests[-1].tools

        paid = len(provider.requests)
        assert (await (await run.resume()).result()).answer == NO_TOOLS_TEXT
        assert len(provider.requests) == paid, "the same limit paid for a second last call"
        result = await (await run.resume(**{name: amount * 100})).result()
    assert (result.status, result.answer, result.gaps) == ("complete", "Read it all.", ())
    assert len(provider.requests) == 42 and result.usage.total_tokens == provider.billed


async def test_one_greedy_subagent_leaves_enough_for_the_others_and_the_root(site, provider):
    provider.on("[root]", delegate(task("greedy"), *(task(f"t{n}") for n in range(4))), "The answer.")
    provider.on("[greedy]", *reads(200))
    provider.on("", *reads(2))
    result = await site.run(tools=[page], max_tokens=150_000, concurrency=1)
    assert [each.status for each in result.tasks] == ["partial", *["succeeded"] * 4]
    assert (result.answer, named(result)["greedy"].error) == ("The answer.", "stopped at its share of the budget")
    assert named(result)["greedy"].summary == NO_TOOLS_TEXT


async def test_a_tasks_own_limit_holds(site, provider):
    provider.on("[root]", delegate(task("a", max_tokens=20_000)), "Done.")
    provider.on("[a]", *reads(50))
    (a,) = (await site.run(tools=[page])).tasks
    assert a.status == "partial" and 8_000 < a.usage.total_tokens <= 20_000


async def test_a_plans_tasks_finish_what_they_start(site, provider):
    provider.on("", *reads(8))
    result = await site.run(
        "", plan=[task(f"t{n}") for n in range(20)], tools=[page], max_tokens=100_000, concurrency=1
    )
    statuses = [each.status for each in result.tasks]
    assert statuses[:3] == ["succeeded"] * 3 and statuses[-10:] == ["partial"] * 10 and provider.billed <= 100_000


async def test_long_reports_are_clipped_so_that_the_roots_last_call_fits(site, provider):
    provider.on("[root]", delegate(*(task(f"t{n}") for n in range(6))), "The answer.")
    provider.on("", *reads(3, "A finding. " * 500))
    result = await site.run(tools=[page], max_tokens=70_000)
    assert result.answer == "The answer." and provider.billed <= 70_000
    assert all(f"## t{n}" in provider.requests[-1].results[0] for n in range(6))


async def test_huge_last_output_is_hidden_so_that_the_last_call_fits(site, provider):
    dump = tool(lambda: "many words " * 4000, name="dump", read_only=True)
    provider.on("[root]", call("dump"), "What I could see.")
    result = await site.run(tools=[dump], max_tokens=16_000)
    assert (result.status, result.answer) == ("partial", "What I could see.") and provider.billed <= 16_000


async def test_a_sessions_ceiling_covers_all_its_runs(site, provider):
    provider.on("", lambda request: call("page", number=request.number))
    async with site.relevo(tools=[page]) as relevo:
        first = await relevo.run("Read.", session_max_tokens=60_000, max_turns=4)
        runs = [await relevo.start("Read on.", session=first.session_id, max_turns=200) for _ in range(2)]
        results = [await run.result() for run in runs]
        session = await relevo.session(first.session_id)
    assert 40_000 < session.usage.total_tokens == provider.billed <= 60_000
    assert [each.gaps[0].reason.partition(";")[0] for each in results] == ["stopped at the session's limit"] * 2


@pytest.mark.parametrize("pages", [0, 1])
async def test_a_short_job_completes_within_a_small_limit(site, provider, pages):
    provider.on("[root]", *reads(pages))
    result = await site.run(tools=[page], max_tokens=10_000)
    assert (result.status, result.answer) == ("complete", "Read it all.")


async def test_short_tasks_complete_within_small_shares(site, provider):
    provider.on("[root]", delegate(*(task(f"t{n}") for n in range(6))), "The answer.")
    provider.on("", "A report.")
    assert (await site.run(max_tokens=32_000)).status == "complete"


@pytest.mark.parametrize("bytes_per_token", [1, 4])
async def test_a_long_job_uses_most_of_a_small_limit_and_still_answers(site, provider, bytes_per_token):
    provider.bytes_per_token = bytes_per_token
    provider.on("[root]", *reads(30))
    limit = 40_000 // bytes_per_token
    result = await site.run(tools=[page], max_tokens=limit)
    assert result.answer == NO_TOOLS_TEXT and limit * 0.6 < provider.billed <= limit


async def test_an_answer_cut_off_by_the_limit_is_kept(site, provider):
    provider.on("[root]", "A long answer. " * 5000)
    result = await site.run(max_tokens=10_000)
    assert result.status == "partial" and result.answer.startswith("A long answer.") and provider.billed <= 10_000


@pytest.mark.parametrize("planned", [False, True])
async def test_the_roots_last_call_is_held_back_from_planned_and_reopened_tasks(site, provider, planned):
    tasks = [task(f"t{n}") for n in range(3)]
    provider.on("[root]", *([] if planned else [delegate(*tasks)]), lambda request: f"Answer {request.number}.")
    provider.on("", lambda request: call("page", number=request.number))
    async with site.relevo(tools=[page]) as relevo:
        run = await relevo.start(
            "[root]" + " Some background." * 1500, plan=tasks if planned else None, max_tokens=80_000
        )
        first = (await run.result()).answer, f"Answer {len(provider.requests) - 1}."
        second = (await (await run.resume(max_tokens=160_000)).result()).answer, f"Answer {len(provider.requests) - 1}."
    assert first[0] == first[1] and second[0] == second[1] and provider.billed <= 160_000


async def test_a_cost_limit_is_not_escaped_by_a_model_with_no_price(site, provider):
    site.configure(PRICED)
    provider.on("", *reads(5))
    async with site.relevo(tools=[page]) as relevo:
        run = await relevo.start("Read.", max_cost=1, max_tokens=10**6, max_turns=1)
        await run.result()
        with pytest.raises(UsageError, match="price of openai/other"):
            await run.resume(model="openai/other", max_turns=9)
        session = (await relevo.run("Read.", session_max_cost=1)).session_id
        with pytest.raises(UsageError, match="price of openai/other"):
            await relevo.run("Read on.", session=session, model="openai/other")


async def test_resuming_with_the_same_limits_pays_for_nothing(site, provider):
    provider.on("[root]", delegate(task("a"), task("b")), "Half an answer.")
    provider.on("", *reads(200))
    async with site.relevo(tools=[page]) as relevo:
        run = await relevo.start("[root]", max_turns=3)
        first, paid = await run.result(), len(provider.requests)
        assert await (await run.resume()).result() == first and len(provider.requests) == paid
