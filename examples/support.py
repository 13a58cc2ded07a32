"""A support desk in a FastAPI service: uvicorn support:app

Each customer has a budget for the month, sees only their own orders, and gets a refund only once staff approve it.
"""

from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from pydantic import BaseModel

from relevo import Relevo, ToolContext, tool

ORDERS = {"c1": {7: "delivered"}, "c2": {8: "shipped"}}
INSTRUCTIONS = "You are a shop's support desk. Look up an order before you speak of it. Ask the customer in your reply."


class Reply(BaseModel):
    text: str
    solved: bool


class Message(BaseModel):
    text: str


@tool(read_only=True)
async def orders(context: ToolContext) -> dict[int, str]:
    """List the customer's orders, with the state of each."""
    return ORDERS.get(context.deps["customer"], {})


@tool(needs_approval=True)
async def refund(order: int, context: ToolContext) -> str:
    """Refund one of the customer's orders."""
    own = ORDERS.get(context.deps["customer"], {})
    if order not in own:
        return "The customer has no such order."
    own[order] = "refunded"
    return "Refunded."


def make_app(**options) -> FastAPI:
    """Put your own sign-in in front of it: it believes the customer in the path, and anyone can approve."""

    @asynccontextmanager
    async def lifespan(app):
        budgets = {"customer-*": {"max_cost": 2, "period": "month"}}
        async with Relevo(
            tools=[orders, refund], budgets=budgets, instructions=INSTRUCTIONS, max_tasks=0, **options
        ) as relevo:
            yield {"relevo": relevo}

    app = FastAPI(lifespan=lifespan)

    @app.post("/customers/{customer}/messages")
    async def ask(customer: str, message: Message, request: Request):
        relevo, deps = request.state.relevo, {"customer": customer}
        return shown(await relevo.run(message.text, output=Reply, deps=deps, budget=f"customer-{customer}"))

    @app.post("/approvals/{question}")
    async def approve(question: str, request: Request):
        run = await request.state.relevo.answer(question, "yes", output=Reply)
        return shown(await run.result())

    return app


def shown(result):
    approvals = [
        {"id": each.id, "text": each.text, "tool": each.tool, "arguments": each.arguments} for each in result.questions
    ]
    return {"status": result.status, "reply": result.output, "approvals": approvals}


app = make_app()
