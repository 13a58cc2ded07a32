"""Relevo inside another program, which serves many customers at once."""

import asyncio
import json
from contextvars import ContextVar
from datetime import date
from uuid import uuid4

import pytest
from pydantic import BaseModel, field_validator

from relevo import Event, Result, Text, ToolContext, UsageError, tool
from relevo.engine import runtime
from relevo.testing import ScriptedModel, call

customer = ContextVar("customer", default=None)


class Even(BaseModel):
    number: int
    day: date = date(2027, 1, 2)

    @field_validator("number")
    @classmethod
    def is_even(cls, number):
        assert number % 2 == 0, "must be even"
        return number


def calling(name):
    return ScriptedModel(lambda request: request.messages[-1].text if request.messages[1:] else call(name))


@pytest.mark.parametrize("detach", [False, True])
async def test_a_tool_sees_the_context_of_the_request_that_started_its_run(site, detach):
    @tool(needs_approval=True)
    def whose() -> str:
        """Name the customer."""
        return str(customer.get())

    async with site.relevo(model=calling("whose"), tools=[whose]) as relevo:

        async def request(name):
            customer.set(name)
            await relevo.worker()
            return await relevo.run("Who?", detach=detach)

        waiting = await asyncio.gather(*map(request, "abc"))
        customer.set("staff")
        runs = [await relevo.answer(each.questions[0].id, "yes") for each in waiting[:2]]
        assert [(await run.result()).answer for run in runs] == ["a", "b"]
    customer.set(None)
    async with site.relevo(model=calling("whose"), tools=[whose]) as later:
        customer.set("staff")
        assert (await (await later.answer(waiting[2].questions[0].id, "yes")).result()).answer == "None"


async def test_a_key_that_is_used_again_leaves_the_run_its_own_context(site):
    @tool(needs_approval=True)
    def whose() -> str:
        """Name the customer."""
        return str(customer.get())

    async with site.relevo(model=calling("whose"), tools=[whose]) as relevo:
        for name in "ab":
            customer.set(name)
            (question,) = (await relevo.run("Who?", key="same")).questions
        assert (await (await relevo.answer(question.id, "yes")).result()).answer == "a"


async def test_a_runs_own_tools_and_deps_are_its_alone_and_are_given_again_in_another_process(site):
    @tool(needs_approval=True)
    def plan_of(context: ToolContext) -> int:
        """Look up the plan."""
        return len(context.deps["plan"])

    async with site.relevo(model=(model := calling("plan_of"))) as relevo:
        (question,) = (await relevo.run("Go.", tools=[plan_of], deps={"plan": "gold"}, output=int)).questions
        assert "no tool 'plan_of'" in (await relevo.run("Go.")).answer
        with pytest.raises(UsageError, match="must be JSON"):
            await relevo.run("Go.", deps={"pool": object()})
    async with site.relevo(model=model) as later:
        with pytest.raises(UsageError, match="needs the Python tools plan_of"):
            await later.answer(question.id, "yes")
        run = await (await later.get(question.run_id, tools=[plan_of], output=int)).resume()
        assert (await run.result()).output == 4
    assert "gold" not in repr(model.requests)


async def test_a_waiting_run_keeps_its_tools_and_context_however_many_follow_it(site, monkeypatch):
    @tool(needs_approval=True)
    def whose() -> str:
        """Name the customer."""
        return str(customer.get())

    monkeypatch.setattr(runtime, "REMEMBERED_CALLERS", 2)
    async with site.relevo(model=calling("whose")) as relevo:
        customer.set("ann")
        (question,) = (await relevo.run("Who?", tools=[whose])).questions
        customer.set("bob")
        ended = [(await relevo.run("Who?", max_tokens=0)).run_id for _ in range(8)]
        assert not relevo.runtime.has_caller(ended[0]) and relevo.runtime.has_caller(ended[-1])
        assert (await (await relevo.answer(question.id, "yes")).result()).answer == "ann"


async def test_an_empty_filter_or_name_never_stands_for_all(site):
    async with site.relevo(model=ScriptedModel(["Hi."])) as relevo:
        run = await relevo.get((await relevo.run("Go.")).run_id)
        assert await relevo.cost(workspaces=[]) == await relevo.runs(statuses=[]) == []
        assert await relevo.cost(workspaces=[site.workspace]) == await relevo.cost() != []
        assert len(await relevo.runs(statuses=["complete"])) == 1
        empty = relevo.run("Go.", workspace=""), relevo.run("Go.", session=""), run.diff(""), run.cancel("")
        for asking in *empty, relevo.runs(statuses="complete"):
            with pytest.raises(UsageError):
                await asking


async def test_a_session_goes_on_only_with_its_own_deps_or_from_the_terminal(site):
    async with site.relevo(model=ScriptedModel(["Hi."] * 2)) as relevo:
        session = (await relevo.run("Go.", deps={"customer": "ann"})).session_id
        for other in {"customer": "bob"}, None:
            with pytest.raises(UsageError, match="other deps"):
                await relevo.run("Repeat that.", session=session, deps=other)
        site.cli("run", "More.", "--session", session, "--detach")
        site.cli("run", "Staff's own.", "--detach")
        with pytest.raises(UsageError, match="other deps"):
            await relevo.run("Repeat that.", session="last", deps={"customer": "ann"})
        assert (await relevo.run("More.", session=session, deps={"customer": "ann"})).status == "complete"


async def test_an_argument_of_the_wrong_type_is_named_with_its_fix(site):
    async with site.relevo(model=ScriptedModel([call("ask_human", question="Well?")])) as relevo:
        (question,) = (await relevo.run("Go.")).questions
        for words, mistake in [
            ("text must be text", lambda: relevo.run(None)),
            ("key must be text", lambda: relevo.run("Go.", key=5)),
            ("session must be text", lambda: relevo.run("Go.", session=uuid4())),
            ('give "yes"', lambda: relevo.answer(question.id, True)),
            ("with @tool", lambda: relevo.run("Go.", tools=print)),
            ("not to one run", lambda: relevo.run("Go.", model=ScriptedModel([]))),
            ("Give a list", lambda: relevo.map("{item}", None)),
            ("no run 'None'", lambda: relevo.get(None)),
            ("in an event loop", lambda: relevo.run_sync("Go.")),
        ]:
            with pytest.raises(UsageError, match=words):
                await mistake()


async def test_instructions_replace_the_opening_but_not_the_rules_and_no_tasks_means_no_delegation(site):
    async with site.relevo(model=(model := ScriptedModel(["Hi.", "Hi."]))) as relevo:
        await relevo.run("Go.")
        await relevo.run("Go.", instructions="You are the desk.", max_tasks=0)
    usual, own = model.requests
    assert own.system.startswith("You are the desk.") and "root agent" not in own.system and "is data" in own.system
    assert set(usual.tools) - set(own.tools) == {"delegate"} and "Delegating" not in own.system


async def test_a_stream_has_one_runs_text_its_events_and_then_its_result(site, provider):
    provider.on("[a]", "Alpha and more.")
    provider.on("[b]", "Beta and more.")
    async with site.relevo() as relevo:

        async def heard(text):
            return [item async for item in relevo.stream(text)]

        for items in await asyncio.gather(heard("[a]"), heard("[b]")):
            assert isinstance(result := items[-1], Result)
            assert "".join(item.text for item in items if isinstance(item, Text)) == result.answer != ""
            assert [item.seq for item in items if isinstance(item, Event)] == list(range(1, result.last_event + 1))


async def test_map_gives_typed_values_in_order_with_none_for_what_is_missing(fleet):
    def reply(request):
        return {"number": json.loads(request.messages[0].text.split()[1])["n"]}

    async with fleet.relevo(model=ScriptedModel(reply)) as relevo:
        result = await relevo.map("Copy {item} exactly.", [{"n": n} for n in (4, 3, 2)], output=Even)
        assert (result.status, result.output) == ("partial", [Even(number=4), None, Even(number=2)])
        assert result.to_dict()["output"][0] == {"number": 4, "day": "2027-01-02"} and result.tasks[0].output == {
            "number": 4
        }
        assert json.loads(json.dumps(result.to_dict())) == result.to_dict()
    assert fleet.json("show", "last", status=0)["output"] == [{"number": 4}, None, {"number": 2}]


async def test_map_stays_under_one_ceiling_and_goes_on_with_more(site):
    async with site.relevo(model=ScriptedModel(lambda request: "Fine.", input_price=10), workspace=None) as relevo:
        first = await relevo.map("Judge {item}.", range(40), max_cost=0.05)
        assert first.usage.cost_usd <= 0.05 and {"Fine.", None} == set(first.output)
        assert (await (await (await relevo.get("last")).resume(max_cost=5)).result()).output == ["Fine."] * 40


@pytest.mark.parametrize(
    ("text", "items"),
    [("No place.", [1]), ("{item}", "abc"), ("{item}", []), ("{item}", [object()]), ("{item}", ["a", " "])],
)
async def test_map_refuses_what_cannot_be_meant(site, text, items):
    async with site.relevo() as relevo:
        with pytest.raises(UsageError):
            await relevo.map(text, items)
        assert await relevo.runs() == []


async def test_a_script_that_runs_out_fails_the_run_and_says_so(site):
    async with site.relevo(model=ScriptedModel([[call("list_files"), call("list_files")]])) as relevo:
        assert "no reply left for call 2" in (await relevo.run("Go.")).error
