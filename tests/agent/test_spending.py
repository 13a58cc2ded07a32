"""How much of a limit can be spent, on a provider with a cache."""

import re

import pytest
from support.caching_provider import CachingProvider
from support.provider import NO_TOOLS_TEXT, Answer, call
from support.site import delegate, named, task

from relevo import tool


@pytest.fixture
def provider():
    with CachingProvider() as scripted:
        yield scripted


@tool(read_only=True)
async def page(number: int) -> str:
    return f"Page {number}\n" + "a line of source code, fifty bytes long, or so.  \n" * 100


def reading(request):
    return Answer("I will look at the next part. " * 13, call("page", number=request.number).calls)


@pytest.mark.parametrize(("limit", "least"), [(1, 0.85), (0.25, 0.7)])
async def test_one_agent_spends_most_of_its_limit_and_says_why_not_all(site, provider, limit, least):
    provider.on("[root]", reading)
    result = await site.run(tools=[page], max_cost=limit)
    assert result.answer == NO_TOOLS_TEXT and least * limit <= provider.dollars <= limit
    left, needed = re.search(r"\$([\d.]+) was left, .* could cost \$([\d.]+)", result.gaps[0].reason).groups()
    assert float(left) == pytest.approx(limit - provider.dollars + provider.bills[-1].dollars, rel=0.01)
    assert float(left) < float(needed)


@pytest.mark.parametrize("limit", [0.08, 0.25, 1])
@pytest.mark.parametrize("agents", [0, 3])
async def test_the_ceiling_holds_when_every_call_misses_the_cache(site, provider, limit, agents):
    provider.lifetime = 0
    provider.on("[root]", delegate(*(task(f"t{n}") for n in range(agents))) if agents else reading, reading)
    provider.on("", reading)
    result = await site.run(tools=[page], max_cost=limit)
    assert result.answer == NO_TOOLS_TEXT and result.usage.cost_usd == pytest.approx(provider.dollars)
    assert provider.dollars <= limit


async def test_an_audit_by_four_finishes_under_a_quarter_more_than_it_costs(site, provider):
    provider.on("[root]", delegate(*(task(f"t{n}") for n in range(4))), "The audit.")
    provider.on("", *[reading] * 50, "A finding. " * 150)
    cost = (await site.run(tools=[page], max_cost=100)).usage.cost_usd
    assert 1.5 < cost < 2.5 and (await site.run(tools=[page], max_cost=1.25 * cost)).status == "complete"


async def test_an_agent_is_told_what_it_has_left_where_the_cache_holds(site, provider):
    provider.on("[root]", *[reading] * 25, "Done.")
    await site.run(tools=[page], max_cost=0.5, max_turns=28)
    told = {
        number: float(found[1])
        for number, result in enumerate(provider.requests[-1].results)
        if (found := re.match(r"\[Relevo: You have \$([\d.]+) left", result))
    }
    left = {number: 0.5 - sum(bill.dollars for bill in provider.bills[: number + 1]) for number in told}
    assert len(told) > 1 and 0 in told and told == pytest.approx(left, rel=0.01)
    assert "Turns left: 5" in provider.requests[23].results[-1]
    assert [bill.read for bill in provider.bills[1:]] == [bill.input for bill in provider.bills[:-1]]


async def test_more_money_lifts_the_roots_cap_but_not_a_roles_or_a_plans(site, provider):
    (site.home / "roles").mkdir()
    role = "---\ndescription: Reads little.\naccess: read\ntools: [read_file]\nmax_tokens: 15000\n---\nRead."
    (site.home / "roles/frugal.md").write_text(role)
    provider.on("[root]", delegate(task("capped", max_tokens=15_000), task("by-role", "frugal")), "Done.")
    provider.on("", *[reading] * 8, "Read.")
    async with site.relevo(tools=[page]) as relevo:
        run = await relevo.start("[root]", plan=[task("planned", max_tokens=15_000)], max_cost=2)
        assert {each.status for each in (await run.result()).tasks} == {"partial"}
        tasks = named(await (await run.resume(max_cost=4)).result())
    assert [tasks[name].status for name in ("capped", "by-role", "planned")] == ["succeeded", "partial", "partial"]
