"""Charging for what a coding program reports, and remembering where its conversation stands."""

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from relevo.agent.job import Job
from relevo.domain.messages import Memo
from relevo.domain.usage import Tokens, Usage
from relevo.runners.allowance import Allowance
from relevo.runners.program import Calling, Program, Total

NOTHING = Tokens(0, 0)


class Progress(Struct):
    """Kept in a memo, in the same commit as the charges that it counts."""

    session: str | None = None
    charged: Tokens = NOTHING  # in that session
    calls: int = 0
    model: str = "default"
    open_call: Tokens | None = None
    unheard: str = ""  # sent, or about to be, with no sign yet that the program has it
    report: str | None = None  # of its last turn, if that ended well


class Meter:
    def __init__(self, job: Job, program: Program, allowance: Allowance) -> None:
        self._job, self._program, self._allowance = job, program, allowance
        self._key = f"progress of {job.spec.agent}"
        self.progress = msgspec.json.decode(job.journal.memo(self._key) or "{}", type=Progress)
        self._turn, self._unpriced = Usage(), False

    @property
    def model(self) -> str:
        """Named for the program, so that its usage is never taken for ours."""
        return f"{self._job.spec.agent}/{self.progress.model}"

    def save(self) -> None:
        journal = self._job.journal
        if (value := journal.safe(msgspec.json.encode(self.progress).decode())) != journal.memo(self._key):
            journal.add(Memo(self._key, value))

    async def begin(self, call: Calling) -> None:
        await self._close_call()
        self.progress.model, self.progress.open_call = call.model, call.tokens
        await self.require_price()

    async def require_price(self) -> None:
        if not self._program.bills and not (await self._allowance.facts(self._listed_as)).prices:
            self._allowance.refuse_unpriced(self._listed_as)

    async def charge(self, tokens: Tokens) -> None:
        progress = self.progress
        cost = (await self._allowance.facts(self._listed_as)).cost(tokens)
        if cost is None and self._program.bills:  # its own cap holds meanwhile, and its bill comes at the end
            cost, self._unpriced = 0, True
        progress.charged = Tokens(*map(sum, zip(astuple(progress.charged), astuple(tokens), strict=True)))
        progress.calls, progress.open_call = progress.calls + 1, None
        self._add(Usage.of(tokens, cost))

    async def settle(self, bill: Total) -> None:
        """Bring the turn's charges to the program's own figure."""
        await self._close_call()
        turn, self._unpriced = self._turn, False
        unseen = Tokens(max(0, bill.tokens.input - turn.input_tokens), max(0, bill.tokens.output - turn.output_tokens))
        cost = round(bill.cost - (turn.cost_usd or 0), 9)
        if bill.tokens.input < turn.input_tokens:  # its bill leaves out a call that broke off
            cost = max(0, cost)
        if cost or unseen != NOTHING:
            self._add(replace(Usage.of(unseen, cost), model_calls=0))

    async def end_turn(self) -> None:
        await self._close_call()
        if self._unpriced:
            self._add(Usage(cost_usd=None))
        self._turn, self._unpriced = Usage(), False
        self.save()

    @property
    def _listed_as(self) -> str:
        return f"{self._program.provider}/{self.progress.model}"

    async def _close_call(self) -> None:
        if self.progress.open_call:
            await self.charge(self.progress.open_call)

    def _add(self, usage: Usage) -> None:
        self._turn += usage
        self._allowance.charge(self.model, usage)
        self.save()
