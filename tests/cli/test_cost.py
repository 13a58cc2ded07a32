import asyncio

import pytest
from support.provider import Answer

from relevo import UsageError

PRICED = '[models."openai/scripted"]\ninput_price = 3\noutput_price = 15\n'


def test_a_spent_budget_stops_runs_until_it_is_raised_and_gc_keeps_the_totals(site, provider):
    settings = site.home / "config.toml"
    settings.write_text(f"{PRICED}[budgets.team]\nmax_cost = 0.001")
    provider.on("", "Done.")
    stopped = site.cli("run", "Go.", "--budget", "team", status=3)
    assert "the limit of the budget team" in stopped.stdout and "Raise the budget" in stopped.stderr
    settings.write_text(f"{PRICED}[budgets.team]\nmax_cost = 1")
    usage = site.json("resume", "last")["usage"]
    site.cli("gc", "--older-than", "0")
    (row,) = site.json("cost", "--by", "budget")
    assert (row["key"], row["cost_usd"], row["total_tokens"]) == (
        "team",
        pytest.approx(usage["cost_usd"]),
        provider.billed,
    )
    assert (
        "openai/scripted" in site.cli("cost", "--by", "model").stdout
        and site.json("cost", "--since", "2999-01-01") == []
    )
    assert "YYYY-MM-DD" in site.cli("cost", "--since", "01/02/2027", status=2).stderr


async def test_many_runs_share_a_small_budget_and_each_name_of_a_pattern_has_its_own(fleet, provider):
    fleet.configure(PRICED)
    provider.on("[long]", Answer("Long.", fill_output=True))
    provider.on("", Answer("Hello.", delay=0.05))
    async with fleet.relevo(workspace=None, budgets={"customer-*": {"max_cost": 0.3}}) as relevo:
        results = await asyncio.gather(*(relevo.run("Hi.", budget="customer-ann") for _ in range(25)))
        assert {result.status for result in results} == {"complete"}
        results = await asyncio.gather(*(relevo.run("[long]", budget="customer-bob") for _ in range(6)))
        assert {result.status for result in results} == {"complete", "partial"}
        bob, ann = await relevo.cost("budget")
        assert (bob.key, ann.key) == ("customer-bob", "customer-ann") and 0.2 < bob.cost_usd <= 0.3
        with pytest.raises(UsageError, match=r"no budget named 'team'.*customer-\*"):
            await relevo.run("Hi.", budget="team")


async def test_going_on_where_a_budget_is_not_defined_does_not_bring_back_its_old_limit(site, provider):
    provider.on("", "Done.")
    runs = []
    for most in (1_000_000, 0):
        async with site.relevo(budgets={"team": {"max_tokens": most}}) as relevo:
            runs.append(await relevo.start("Go.", budget="team", detach=True))
    async with site.relevo() as relevo:
        result = await (await (await relevo.get(runs[0].id)).resume()).result()
    assert (result.status, result.gaps[0].limit, provider.billed) == ("partial", "budget", 0)


async def test_a_budget_in_dollars_needs_prices_and_a_budget_needs_a_limit(site):
    with pytest.raises(UsageError, match=r"budgets\.team has no limit"):
        site.relevo(budgets={"team": {"period": "day"}})
    site.configure("[budgets.team]\nmax_cost = 1")
    with pytest.raises(UsageError, match="needs the price"):
        await site.run(budget="team")
