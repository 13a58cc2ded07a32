import asyncio
import enum
import json
import subprocess
import sys
import threading
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from relevo.domain.errors import ToolError, UsageError
from relevo.domain.threads import in_thread
from relevo.tools.context import ToolContext
from relevo.tools.tool import tool


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Point:
    x: int


class Address(BaseModel):
    city: str = Field(min_length=2)


class Order(BaseModel):
    to: Address


@tool
def stock(sku: Annotated[str, "The product."], count: int = 1, shop: str | None = None) -> dict:
    """Return the stock."""
    return {"sku": sku, "count": count, "thread": threading.current_thread().name}


@tool(read_only=True, name="ship")
async def send(
    order: Order,
    colour: Colour,
    points: list[Point],
    file: Path,
    speed: Literal["slow", "fast"],
    size: Annotated[int, Field(ge=1, description="Boxes.")],
    tries: int = Field(3, le=5),
):
    return [order, colour, points[0], file.name, speed, size, tries]


SHIPMENT = {
    "order": {"to": {"city": "Oslo"}},
    "colour": "red",
    "points": [{"x": 1}],
    "file": "a/b",
    "speed": "fast",
    "size": 2,
}


def test_a_function_becomes_a_writer_with_a_tight_schema_and_stays_callable():
    assert (stock.name, stock.spec.description, stock.read_only) == ("stock", "Return the stock.", False)
    assert stock.spec.parameters == {
        "type": "object",
        "properties": {
            "sku": {"type": "string", "description": "The product."},
            "count": {"type": "integer"},
            "shop": {"type": "string"},
        },
        "required": ["sku"],
    }
    assert stock("a", count=2)["count"] == 2


async def test_a_sync_function_runs_in_a_thread_and_its_value_becomes_json(agent):
    result = json.loads(await stock.run(stock.parse('{"sku": "a", "count": null}'), agent.context))
    assert result["count"] == 1 and result["thread"] != threading.current_thread().name


async def test_models_enums_and_dataclasses_arrive_as_themselves(agent):
    jsonschema.validate(SHIPMENT, send.spec.parameters)
    assert (send.name, send.read_only) == ("ship", True)
    assert send.spec.parameters["properties"]["size"]["description"] == "Boxes."
    arguments = send.parse(json.dumps(SHIPMENT))
    assert arguments["order"] == Order(to=Address(city="Oslo")) and arguments["points"] == [Point(1)]
    assert json.loads(await send.run(arguments, agent.context)) == [
        SHIPMENT["order"],
        "red",
        {"x": 1},
        "b",
        "fast",
        2,
        3,
    ]


@pytest.mark.parametrize("change", [{"order": {"to": {"city": "x"}}}, {"colour": "blue"}, {"size": 0}, {"tries": 6}])
def test_the_rules_of_each_type_are_applied(change):
    with pytest.raises(ToolError, match=f"Bad argument `{next(iter(change))}`"):
        send.parse(json.dumps(SHIPMENT | change))


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ('{"sku": "a', "not valid JSON"),
        ('{"sku": "a", "count": NaN}', "not valid JSON"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
        ('["a"]', "one JSON object"),
        ("", "Missing argument: sku"),
        ('{"sku": 1}', "`sku`: Expected `str`"),
        ('{"sku": null}', "`sku`: Expected `str`"),
        ('{"sku": "a", "count": true}', "`count`: Expected `int`"),
        ('{"sku": "a", "colour": 1}', "Unknown argument: colour. This tool takes: sku, count, shop"),
    ],
)
def test_bad_arguments_are_explained(arguments, reason):
    with pytest.raises(ToolError, match=reason):
        stock.parse(arguments)


def test_nul_and_half_a_surrogate_pair_become_text():
    assert stock.parse(r'{"sku": "a\ud800b\u0000\ud83d\ude00"}') == {"sku": "a�b␀😀"}


async def test_slow_tools_hold_up_neither_other_tools_nor_relevos_own_threads(agent):
    def blocks():
        release.wait(30)

    def yields():
        yield release.wait(30)

    async def hands_off():
        await asyncio.to_thread(release.wait, 30)

    release = threading.Event()
    slow = [tool(function).run({}, agent.context) for function in (blocks, yields, hands_off) * 40]
    running = asyncio.gather(*slow)
    try:
        async with asyncio.timeout(10):
            await asyncio.sleep(0)
            assert '"sku":"a"' in await stock.run({"sku": "a"}, agent.context)
            assert await in_thread(str, 1) == "1"
    finally:
        release.set()
    assert set(await running) == {"null", "[true]"}


async def test_a_blocking_tool_sees_the_callers_context_variables(agent):
    (user := ContextVar("user")).set("ada")
    assert await tool(lambda: user.get().upper(), name="who").run({}, agent.context) == "ADA"


async def test_a_blocking_tool_that_raises_stop_iteration_fails(agent):
    with pytest.raises(RuntimeError, match="StopIteration"):
        await asyncio.wait_for(tool(lambda: next(iter([])), name="first").run({}, agent.context), 10)


def test_a_process_exits_though_a_tool_never_ends():
    program = """
import asyncio, threading
from relevo.tools.tool import tool

async def main():
    began = threading.Event()
    call = asyncio.create_task(tool(lambda: began.set() or threading.Event().wait(), name="hang").run({}, None))
    await asyncio.to_thread(began.wait)

asyncio.run(main())
"""
    assert subprocess.run([sys.executable, "-c", program], env={}, timeout=30, check=False).returncode == 0


async def test_the_context_is_injected_and_hidden_from_the_model(agent):
    @tool
    async def pay(ctx: ToolContext) -> str:
        return ctx.idempotency_key

    assert pay.spec.parameters["properties"] == {}
    assert await pay.run(pay.parse(""), agent.context) == "run/root/call"
    with pytest.raises(ToolError, match="Unknown argument"):
        pay.parse('{"ctx": 1}')


async def test_approval_shows_the_exact_call(agent):
    careful = tool(stock.function, needs_approval=True)
    assert await stock.approval({"sku": "a"}, agent.context) is None
    assert str(await careful.approval({"sku": "a\n\x1b[2J"}, agent.context)).startswith(
        r'stock(sku="a\n\u001b[2J") needs approval'
    )


def test_a_writer_locks_the_workspace_if_there_is_one(agent):
    assert stock.lock({}, agent.context) == agent.root
    agent.context.workspace = None
    assert stock.lock({}, agent.context) is None


def test_a_function_that_cannot_be_a_tool_is_refused_at_once():
    def spread(*values: int): ...
    def opaque(thread: threading.Thread): ...

    for function, reason in [(spread, "named parameters"), (opaque, "no JSON form"), (lambda: 1, "Pass name=")]:
        with pytest.raises(UsageError, match=reason):
            tool(function)
