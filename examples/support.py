"""A support desk in a FastAPI service: uvicorn support:app

Each customer has a budget for the month, sees only their own orders, and gets a refund only once staff approve it.
"""

from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from relevo import NotFoundError, Relevo, ToolContext, UsageError, tool

ORDERS = {"c1": {7: "delivered"}, "c2": {8: "shipped"}}
INSTRUCTIONS = "You are a shop's support desk. Look up an order before you speak of it. Ask the customer in your reply."


class Reply(BaseModel):
    text: str
    solved: bool


class Message(BaseModel):
    text: str
    session: str | None = None  # from an earlier reply. Another customer's is refused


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

    @app.exception_handler(UsageError)
    async def refused(request: Request, error: UsageError):
        return JSONResponse({"detail": str(error)}, 404 if isinstance(error, NotFoundError) else 400)

    @app.post("/customers/{customer}/messages")
    async def ask(customer: str, message: Message, request: Request):
        own = {"deps": {"customer": customer}, "budget": f"customer-{customer}"}
        return shown(await request.state.relevo.run(message.text, session=message.session, output=Reply, **own))

    @app.post("/approvals/{question}")
    async def decide(question: str, message: Message, request: Request):
        """For staff: `yes` approves, and any other text refuses with that reason, or answers a question."""
        run = await request.state.relevo.answer(question, message.text, output=Reply)
        return shown(await run.result())

    return app


def shown(result):
    approvals = [
        {"id": each.id, "text": each.text, "tool": each.tool, "arguments": each.arguments} for each in result.questions
    ]
    return {"status": result.status, "session": result.session_id, "reply": result.output, "approvals": approvals}


app = make_app()
