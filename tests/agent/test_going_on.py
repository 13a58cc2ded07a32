"""What the root is told when a run goes on, or a session does."""

import asyncio
import time

import pytest
from pydantic import BaseModel, field_validator
from support.provider import Answer, call
from support.site import delegate, task

from relevo import tool
from relevo.domain.outages import moment


@pytest.mark.parametrize("planned", [False, True])
async def test_a_task_retried_while_the_root_works_reaches_its_answer(site, provider, planned):
    reached, retried = asyncio.Event(), asyncio.Event()

    @tool(read_only=True)
    async def think() -> str:
        reached.set()
        await retried.wait()
        return "Thought."

    def answer(request):
        return "Found." if "The finding." in request.text else "Missing."

    provider.on("[root]", *([] if planned else [delegate(task("a"))]), call("think"), answer)
    provider.on("[a]", lambda request: Answer("The finding.", delay=0.1) if reached.is_set() else Answer(status=400))
    async with site.relevo(tools=[think]) as relevo:
        run = await relevo.start("[root]", plan=[task("a")] if planned else None)
        await reached.wait()
        await run.retry("a")
        retried.set()
        result = await run.result()
    assert (result.status, result.answer) == ("complete", "Found.")


async def test_a_run_with_no_root_agent_does_not_erase_the_conversation(site, provider):
    provider.on("[a]", "A report.")
    provider.on("", "Noted.")
    async with site.relevo() as relevo:
        session = (await relevo.run("The bird is a heron.")).session_id
        await relevo.run(plan=[task("a")], session=session)
        await relevo.run("Which bird?", session=session)
    said = [text for _, text in provider.requests[-1].history]
    assert said[:2] == ["The bird is a heron.", "Noted."] and "A report." in said[3] and said[4] == "Which bird?"


async def test_an_earlier_limit_forbids_no_tools_in_a_follow_up(site, provider):
    provider.on("", call("list_files"), "So far.")
    async with site.relevo() as relevo:
        session = (await relevo.run("Look.", max_turns=1)).session_id
        await relevo.run("Look again.", session=session)
    assert ["Use no more tools" in each.text for each in provider.requests] == [False, True, False]


class Even(BaseModel):
    number: int

    @field_validator("number")
    @classmethod
    def even(cls, number):
        assert number % 2 == 0, "it must be even"
        return number


async def test_a_types_own_rules_hold_on_resume_and_never_raise_from_a_result(site, provider):
    provider.on("", '{"number": 1}', '{"number": 2}')
    async with site.relevo() as relevo:
        stopped = await relevo.run("Pick.", output=Even, max_tokens=0)
        unchecked = await relevo.run("Pick.", output=Even.model_json_schema())
    async with site.relevo() as relevo:
        run = await relevo.get(stopped.run_id, output=Even)
        assert (await (await run.resume(max_tokens=10**5)).result()).output == Even(number=2)
        result = await (await relevo.get(unchecked.run_id, output=Even)).show()
    assert (result.status, result.output) == ("partial", None) and "must be even" in result.gaps[0].reason


async def test_a_wait_that_would_outlast_the_run_ends_it_at_once_and_retry_goes_on(site, provider):
    spent = Answer(status=429, headers={"Retry-After": "86400"})
    provider.on("", lambda request: "Done." if request.number else spent)
    async with site.relevo() as relevo:
        run = await relevo.start("Ask.")
        result = await run.result()
        assert result.status == "partial" and moment(time.time() + 86400)[:10] in result.gaps[0].reason
        assert (await (await run.retry()).result()).answer == "Done."
