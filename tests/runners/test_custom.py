import asyncio

import pytest
from support.site import named, task

from relevo.runners.custom import runner


async def run_with(site, function, plan, **options):
    async with site.relevo(runners={"mine": runner(function)}) as relevo:
        return await relevo.run("", plan=plan, agent="mine", **options)


async def test_a_runner_gets_its_prompt_and_folder_and_hears_of_a_failed_check(site):
    async def mine(assignment):
        await assignment.spent("mine", 100, 20, cost_usd=0.5)
        (assignment.folder / "out.txt").write_text("right" if "exited 1" in assignment.prompt else "wrong")
        return f"{assignment.may_write} {assignment.prompt[:5]}"

    result = await run_with(site, mine, [task("job", "developer", check="grep right out.txt")])
    assert (result.status, result.answer, site.read("out.txt")) == ("complete", "True [job]", "right")
    assert (result.usage.total_tokens, result.usage.cost_usd) == (240, 1.0)


async def test_greedy_runners_together_pass_the_limit_by_no_more_than_their_last_calls(site):
    async def mine(assignment):
        while True:
            await assignment.proceed()
            await assignment.spent("mine", 10, 10, cost_usd=0.07)

    result = await run_with(site, mine, [task(f"t{n}") for n in range(10)], max_cost=1)
    assert {each.status for each in result.tasks} == {"partial"} and 0.99 < result.usage.cost_usd < 1 + 3 * 0.07


async def test_a_task_that_needs_more_than_an_even_part_gets_what_the_others_left(site):
    async def mine(assignment):
        for _ in range(8 if "[big]" in assignment.prompt else 0):
            await assignment.proceed()
            await assignment.spent("mine", 10, 10, cost_usd=0.1)
        await asyncio.sleep(0.1)
        return "Done."

    result = await run_with(site, mine, [task("big"), task("a"), task("b")], max_cost=1)
    assert result.status == "complete" and named(result)["big"].usage.cost_usd == pytest.approx(0.8)


async def test_writers_in_place_do_not_wait_for_each_other_for_ever(site):
    async def mine(assignment):
        for _ in range(8 if "[big]" in assignment.prompt else 0):
            await assignment.proceed()
            await assignment.spent("mine", 10, 10, cost_usd=0.1)
        return "Done."

    plan = [task(name, "developer") for name in ("big", "a", "b")]
    assert (await run_with(site, mine, plan, max_cost=1, timeout=30)).status == "complete"


async def test_a_runner_is_held_to_its_time_and_to_a_report(site):
    async def mine(assignment):
        await asyncio.sleep(100 if "[slow]" in assignment.prompt else 0)
        return " "

    tasks = named(await run_with(site, mine, [task("slow", timeout=0.2), task("blank")]))
    assert (tasks["slow"].status, tasks["blank"].status, tasks["blank"].attempts) == ("partial", "failed", 3)
