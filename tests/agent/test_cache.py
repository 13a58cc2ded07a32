"""The provider's prompt cache: kept warm through waits, written once for like tasks, and kept across a follow-up."""

import asyncio
import json
import time

import pytest
from support import programs
from support.caching_provider import MODEL, CachingProvider
from support.provider import Answer, Provider, call
from support.site import delegate, eventually, named, task, wait_until

from relevo import tool
from relevo.domain.usage import ModelFacts, Price, Tokens
from relevo.models import shared_prefixes
from relevo.task.keep_warm import renewals_that_pay

LONG = "[root] " + "Some background. " * 2000


@pytest.fixture
def provider():
    with CachingProvider() as scripted:
        yield scripted


@pytest.fixture
def brief_cache(site):
    site.configure(f'[models."anthropic/{MODEL}"]\ncache_seconds = 2')


def renewals(provider, marker="[root]"):
    return [bill for bill in provider.bills if bill.is_renewal and bill.marker == marker]


def until_renewed(provider, times=1):
    @tool(read_only=True)
    async def wait() -> str:
        await eventually(lambda: len(renewals(provider)) >= times)
        return "Waited."

    return wait


@tool
async def nap() -> str:
    await asyncio.sleep(2)
    return "Slept."


async def test_a_long_call_of_a_tool_keeps_the_cache_warm_and_the_books_right(site, provider, brief_cache):
    provider.on("[root]", call("wait"), "Done.")
    result = await site.run(LONG, tools=[until_renewed(provider, 2)])
    first, renewal, *_ = provider.bills
    assert (renewal.read, renewal.output, "stream" in renewal.body) == (first.input, 0, False)
    assert (result.usage.cost_usd, result.usage.unconfirmed_tokens) == (pytest.approx(provider.dollars), 0)


async def test_a_waiting_root_is_kept_warm_and_holds_no_slot(fleet, provider, brief_cache):
    provider.on("[root]", delegate(task("slow")), "Done.")
    provider.on("[slow]", call("wait"), "A report.")
    result = await fleet.run(LONG, tools=[until_renewed(provider)], concurrency=1)
    assert renewals(provider) and (result.status, result.usage.cost_usd) == (
        "complete",
        pytest.approx(provider.dollars),
    )


async def test_a_writer_is_kept_warm_while_its_patch_is_checked(site, provider, brief_cache):
    programs.commit_all(site)
    provider.on("[job]", call("write_file", path="a.txt", content="a"), "Written.")
    result = await site.run("", plan=[task("job", "developer", check="sleep 3")])
    last_request = provider.of("[job]")[-1].body["messages"]
    assert any(bill.body["messages"] == last_request for bill in renewals(provider, "[job]"))
    assert (result.status, result.usage.cost_usd) == ("complete", pytest.approx(provider.dollars))


@pytest.mark.parametrize("limit", [{"max_cost": 0.25}, {"max_tokens": 10**6}], ids=["reserved by another", "tokens"])
async def test_no_renewal_waits_for_the_budget_or_uses_up_tokens(site, provider, brief_cache, limit):
    provider.on("[root]", delegate(task("slow")), "Done.")
    provider.on("[slow]", Answer("A report.", delay=2.2))
    assert (await site.run(LONG, **limit)).status == "complete" and not renewals(provider)


async def test_renewals_end_once_one_finds_the_cache_gone(site, provider, brief_cache):
    provider.lifetime = 0
    provider.on("[root]", call("nap"), "Done.")
    longer = tool(lambda: time.sleep(3.6), name="nap")
    result = await site.run(LONG, tools=[longer])
    assert len(renewals(provider)) == 1 and result.usage.cost_usd == pytest.approx(provider.dollars)


async def test_a_cache_that_has_lapsed_is_not_renewed(site, provider, brief_cache):
    provider.on("[root]", Answer(calls=call("nap").calls, delay=2.1), "Done.")
    await site.run(LONG, tools=[nap])
    assert not renewals(provider)


def test_a_renewal_that_a_crash_cuts_is_charged_in_full(site, provider, brief_cache):
    provider.renewal_delay = 60
    provider.on("[root]", call("shell", command="sleep 20"), "Done.")
    process = site.spawn("run", LONG)
    wait_until(lambda: renewals(provider))
    process.kill()
    process.wait()
    usage = site.json("resume", "last")["usage"]
    assert usage["unconfirmed_tokens"] > renewals(provider)[0].input and usage["cost_usd"] > provider.dollars


@pytest.mark.parametrize(
    ("read", "has_reported", "most"), [(0.1, False, 24), (0.1, True, 6), (0.2, False, 11), (2.5, False, 0)]
)
def test_renewals_cost_no_more_than_the_lapse_that_they_prevent(read, has_reported, most):
    facts = ModelFacts(prices=(Price(2, 10, read, 2.5),), cache_seconds=300)
    assert renewals_that_pay(facts, Tokens(50_000, 10, 40_000, 10_000), has_reported=has_reported) == most


async def test_like_tasks_write_their_prompt_once(site, provider):
    site.write("AGENTS.md", "- Keep functions short.\n" * 400)
    provider.on("", Answer("Done.", delay=0.5))
    await site.run("", plan=[task(f"t{n}") for n in range(5)], concurrency=5)
    assert [bill.read > 2000 for bill in provider.bills] == [False, *[True] * 4] and provider.peak > 1


async def test_siblings_wait_only_so_long_for_a_slow_first_call(site, provider, monkeypatch):
    monkeypatch.setattr(shared_prefixes, "MOST_SECONDS", 0.2)
    provider.on("", lambda request: Answer("Done.", delay=2 * (request.number == 0)))
    result = await site.run("", plan=[task("a"), task("b")])
    assert named(result)["b"].status == "succeeded" and provider.peak == 2


async def test_a_follow_up_reads_all_that_the_last_request_cached(site, provider):
    programs.commit_all(site)
    provider.on("[root]", call("write_file", path="a.txt", content="a"), Answer("Done.", thinking="Hm."), "Again.")
    first = await site.run(LONG, max_cost=2)
    await site.run("And now?", session=first.session_id)
    assert provider.bills[-1].read == provider.bills[-2].input


async def test_a_last_call_forbids_tools_and_marks_nothing(site, provider):
    provider.on("[root]", call("list_files"))
    await site.run(LONG, max_turns=1)
    last = provider.bills[-1].body
    assert last["tool_choice"] == {"type": "none"} and last["tools"] and "cache_control" not in json.dumps(last)


async def test_a_last_call_to_claude_through_openrouter_marks_nothing_either(site):
    with Provider() as openrouter:
        site.env |= {"OPENROUTER_BASE_URL": f"{openrouter.url}/v1", "OPENROUTER_API_KEY": "sk-or-dummy-81c7d2"}
        openrouter.on("[root]", call("list_files"))
        await site.run(model="openrouter/anthropic/claude-sonnet-5.6", max_turns=1)
    assert ["cache_control" in request.body for request in openrouter.requests] == [True, False]


@pytest.mark.parametrize("suite", [None, "sleep 2"])
async def test_a_writer_that_has_reported_is_kept_warm_only_for_a_check(site, provider, brief_cache, suite):
    """A slow commit message stands for a long wait to merge."""
    if suite:
        site.env["RELEVO_TEST_COMMAND"] = suite
    programs.commit_all(site)
    steps, message = [call("write_file", path="a.txt", content="a"), "Written."], Answer("Add a.txt", delay=2)
    provider.on("", lambda request: steps[request.turn] if request.tools else message)
    await site.run("", plan=[task("job", "developer")], branch="work")
    last_request = next(bill for bill in reversed(provider.bills) if "tools" in bill.body and bill.output).body
    assert any(
        bill.is_renewal and bill.body["messages"] == last_request["messages"] for bill in provider.bills
    ) == bool(suite)
