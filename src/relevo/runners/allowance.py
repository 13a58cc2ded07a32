"""The budget of a runner that makes its own model calls, and tells us of them afterwards."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from relevo.domain.budget import Amount
from relevo.domain.errors import LeaseLost, LimitReached, UsageError
from relevo.domain.usage import ModelFacts, Usage
from relevo.ledger import allowances
from relevo.ledger.store import wait_for
from relevo.task.job import Job


class Allowance:
    def __init__(self, job: Job) -> None:
        self._job, self._journal = job, job.journal
        self.left = Amount()  # below zero, it is the excess

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """What is left of the block goes back to the run afterwards."""
        try:
            yield
        finally:
            with suppress(LeaseLost):  # the next claim takes the block over
                await self._journal.release_allowance()

    async def reserve(self) -> None:
        """Have a block in hand, waiting while only other tasks' blocks are in the way."""
        while True:
            self._journal.heed_stop()
            changed = self._journal.next_event()
            block = await self._take()
            if block.amount:
                return
            if block.exhausted or not self._job.deadline.seconds_left:
                raise LimitReached(block.exhausted or self._job.deadline.limit)
            await wait_for(changed, 0.5)

    def charge(self, model: str, usage: Usage) -> None:
        self._journal.charge(model, usage)
        self.left -= Amount.spent([usage])

    async def renew(self) -> bool:
        """Commit the charges, and say whether the runner may go on."""
        return (await self._take()).amount is not None

    async def facts(self, model: str) -> ModelFacts:
        return await self._job.models.facts(model, self._job.settings.models.get(model))

    def refuse_unpriced(self, model: str) -> None:
        """Call it when tokens have no price: a cost limit that the user set would not hold."""
        if self._job.request.cost_given:
            raise UsageError(
                f"The cost limit cannot be held, because the price of {model} is unknown. Set input_price and"
                f' output_price (USD per million tokens) under [models."{model}"] in config.toml, or use --max-tokens.'
            )

    def statement(self, reporter: str) -> str:
        """Whose figure the usage is, and how far it passed the block."""
        tokens, cost = -self.left.tokens, -self.left.cost
        over = [text for text, excess in ((f"{tokens:,.0f} tokens", tokens), (f"${cost:.4f}", cost)) if excess > 0]
        excess = f", and passed its share by {' and '.join(over)}" if over else ""
        return f"usage is as {reporter} reported it{excess}"

    async def _take(self) -> allowances.Block:
        block = await self._journal.take_allowance(self.left)
        self.left = block.amount or self.left
        return block
