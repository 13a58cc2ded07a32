"""An agent with two tools of your own, a typed answer, and an approval asked in the terminal."""

import asyncio

from pydantic import BaseModel

from relevo import Relevo, ToolContext, tool

STOCK = {"A-1": 2, "B-7": 40}
ORDERS: dict[str, tuple[str, int]] = {}


class Restocked(BaseModel):
    ordered: list[str]


@tool(read_only=True)
async def stock() -> dict[str, int]:
    """Return how many of each product are in stock."""
    return STOCK


@tool(needs_approval=True)
async def order(sku: str, count: int, context: ToolContext) -> str:
    """Order more of one product."""
    ORDERS[context.idempotency_key] = sku, count
    return "Ordered."


async def main() -> None:
    async with Relevo(tools=[stock, order]) as relevo:
        run = await relevo.start("Bring every product up to 10 in stock.", output=Restocked, max_tokens=50_000)
        while (result := await run.result()).status == "waiting":
            question = result.questions[0]
            await relevo.answer(question.id, input(f"{question.text}\n(yes or no) "))
    print(result.status, result.output, list(ORDERS.values()))


if __name__ == "__main__":
    asyncio.run(main())
