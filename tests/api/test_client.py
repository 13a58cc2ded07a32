import asyncio
import threading
from dataclasses import dataclass

import msgspec
import pydantic
import pytest
from support.provider import Answer, call
from support.site import eventually

from relevo import Relevo, UsageError, Watcher, tool


class Stock(pydantic.BaseModel):
    count: int

    @pydantic.field_validator("count")
    @classmethod
    def even(cls, count):
        if count % 2:
            raise ValueError("they come in pairs")
        return count


@dataclass
class Plain:
    count: int


class Fast(msgspec.Struct):
    count: int


async def test_without_a_workspace_there_are_no_file_or_command_tools(site, provider):
    @tool(read_only=True)
    async def lookup(sku: str) -> dict:
        """Return the stock of one product."""
        return {"sku": sku, "count": 4}

    provider.on("", call("lookup", sku="A1"), "Four.")
    async with Relevo(env=site.env, tools=[lookup]) as relevo:
        assert (await relevo.run("How many?")).answer == "Four."
    assert not {"write_file", "edit_file", "list_files", "search", "shell"} & set(provider.requests[0].tools)
    assert provider.requests[1].results == ['{"sku":"A1","count":4}']


async def test_a_tool_named_as_a_built_in_replaces_it(site, provider):
    provider.on("", call("shell", command="ls"), "Done.")
    await site.run(tools=[tool(lambda command: f"mine ran {command}", name="shell")])
    assert provider.requests[1].results == ["mine ran ls"]


@pytest.mark.parametrize(
    ("output", "value"),
    [(Stock, Stock(count=4)), (Plain, Plain(4)), (Fast, Fast(4)), ({"type": "object"}, {"count": 4})],
)
async def test_output_is_a_validated_value(site, provider, output, value):
    provider.on("", "Four!", '{"count": 4}')
    assert (await site.run(output=output)).output == value


async def test_a_types_own_validator_is_heard_by_the_model(site, provider):
    provider.on("", '{"count": 3}', '{"count": 4}')
    assert (await site.run(output=Stock)).output.count == 4 and "come in pairs" in provider.requests[1].text


async def test_events_come_as_they_happen_with_no_hole(site, provider):
    pieces = []

    class Reader(Watcher):
        def text(self, run, task, piece):
            pieces.append(piece)

    provider.on("", call("list_files"), "All done.")
    async with site.relevo(watcher=Reader()) as relevo:
        run = await relevo.start("Look.")
        events = [event async for event in run.events()]
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert events[-1].type == "run-complete" and "".join(pieces) == "All done."


def test_a_program_with_no_event_loop_can_run(site, provider):
    provider.on("", "Done.")
    relevo = site.relevo()
    assert [relevo.run_sync("Go.").answer for _ in range(2)] == ["Done."] * 2


async def test_cancelling_the_call_pauses_the_run(site, provider):
    provider.on("", lambda request: Answer("Done.", delay=60 if request.number == 0 else 0))
    async with site.relevo() as relevo:
        running = asyncio.create_task(relevo.run("Go."))
        await eventually(lambda: provider.requests)
        running.cancel()
        await asyncio.wait([running])
        run = await relevo.get("last")
        paused = await run.show()
        assert paused.status == "paused" and paused.usage.total_tokens >= provider.billed
        assert (await (await run.resume()).result()).answer == "Done."


async def test_a_pause_keeps_the_call_in_flight_and_starts_nothing(site, provider):
    paused = threading.Event()
    provider.on("", lambda request: paused.wait(10) and call("write_file", path="a", content="x"), "Done.")
    async with site.relevo() as relevo:
        run = await relevo.start("Go.")
        await eventually(lambda: provider.requests)
        asyncio.get_running_loop().call_later(0.1, paused.set)
        await run.pause()
        assert ((await run.result()).usage.total_tokens, site.read("a")) == (provider.billed, None)
        result = await (await run.resume()).result()
    assert (result.status, len(provider.requests), site.read("a")) == ("complete", 2, "x")


async def test_a_key_gives_the_same_run_only_to_the_same_request(site, provider):
    provider.on("", "Once.")
    first, second = [await site.run("Go.", key="nightly") for _ in range(2)]
    assert (second.run_id, second.answer, len(provider.requests)) == (first.run_id, "Once.", 1)
    with pytest.raises(UsageError, match="different request"):
        await site.run("Stop.", key="nightly")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"text": " "}, "nothing to do"),
        ({"text": "x" * 4_000_001}, "4,000,000"),
        ({"model": "nowhere/x"}, "nowhere"),
        ({"model": "groq/x"}, "GROQ_API_KEY"),
        ({"workspace": "no-such-folder"}, "no-such-folder"),
        ({"max_token": 5}, "max_tokens"),
        ({"flow": "nope"}, "nope"),
        ({"agent": "nope"}, "nope"),
        ({"tools": [print]}, "@tool"),
    ],
)
async def test_bad_input_is_refused_before_anything_is_stored(site, provider, options, named):
    with pytest.raises(UsageError, match=named):
        await site.run(**options)
    async with site.relevo() as relevo:
        assert (await relevo.runs(), provider.requests) == ([], [])
