"""What every contestant is given: the same model, job and tools."""

import asyncio
import json
import os
import time
from functools import cache, wraps
from pathlib import Path

MODEL = "gpt-4.1"  # it has a listed price, and a window that 200 turns do not fill
STORE = Path(os.environ.get("BENCHMARK_STORE", "."))
MOST_TURNS = 1000


def prompt(agent, turns, *, tool="read_page", delay=0, together=1):
    """The provider reads its script from the prompt. A turn is one model call; all but the last call a tool."""
    return f"Do the job <{agent} {turns} {tool} {delay} {together}>."


def answer(results):
    return f"Done after {results} results."


@cache
def pages():
    return json.loads(Path(os.environ["BENCHMARK_PAGES"]).read_text())


def read_page(number: int) -> str:
    """Return one page of the manual."""
    return pages()[number]


def place_order(number: int) -> str:
    """Place an order with the supplier."""
    with (STORE / "orders.txt").open("a") as orders:
        orders.write(f"{number}\n")
    if "BENCHMARK_HANG" in os.environ:
        time.sleep(600)
    return "Placed."


def awaitable(tool):
    """The tool for an async contestant. Only the one that can hang pays for a thread."""

    @wraps(tool)
    async def call(number):
        return await asyncio.to_thread(tool, number) if tool is place_order else tool(number)

    return call
