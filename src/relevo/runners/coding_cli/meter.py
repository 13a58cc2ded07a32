"""Charging for what a coding program reports, and remembering where its conversation stands."""

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from relevo.domain.messages import Memo
from relevo.domain.usage import Tokens, Usage
from relevo.runners.allowance import Allowance
from relevo.runners.coding_cli.program import Calling, Program, Total
from relevo.task.job import Job

NOTHING = Tokens(0, 0)
# We do not see a program's requests, so a call that never reported is charged at an estimate.
OWN_PROMPT_TOKENS, UNREPORTED_OUTPUT = 15_000, 2000


class Progress(Struct):
    """Kept in a memo, in the same commit as the charges that it counts."""

    session: str | None = None
    charged: Tokens = NOTHING  # in that session
    billed: float = 0  # likewise
    context: int = OWN_PROMPT_TOKENS  # the most that its next call is expected to read
    calls: int = 0
    model: str = "default"
    open_call: Tokens | None = None  # what is known of a call under way, which may be nothing
    unheard: str = ""  # sent, or about to be, with no sign yet that the program has it
    report: str | None = None  # of its last turn, if that ended well

    def forget_session(self) -> None:
        self.session, self.charged, self.billed, self.context = None, NOTHING, 0, OWN_PROMPT_TOKENS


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

    def hears(self, text: str) -> None:
        self.progress.context += len(text.encode())

    async def begin(self, call: Calling) -> None:
        progress = self.progress
        if call.tokens:
            await self.close_call()
        progress.model, progress.open_call = call.model, call.tokens or progress.open_call or NOTHING
        await self.require_price()

    async def require_price(self) -> None:
        if not self._program.bills and not (await self._allowance.facts(self._listed_as)).prices:
            self._allowance.refuse_unpriced(self._listed_as)

    async def charge(self, tokens: Tokens) -> None:
        progress, cost = self.progress, await self._cost(tokens)
        progress.charged = Tokens(*map(sum, zip(astuple(progress.charged), astuple(tokens), strict=True)))
        progress.calls, progress.open_call, progress.context = progress.calls + 1, None, tokens.input + tokens.output
        progress.billed += cost or 0
        self._add(Usage.of(tokens, cost))

    async def close_call(self) -> None:
        """The program has gone on from the open call, so what it reported of it is all that there is."""
        if (known := self.progress.open_call) and known != NOTHING:
            await self.charge(known)
        self.progress.open_call = None

    async def settle(self, bill: Total) -> None:
        """Bring the turn's charges to the program's own figure."""
        await self.close_call()
        progress = self.progress
        if not self._turn.model_calls and (bill.tokens != NOTHING or bill.cost):  # it reported no single call
            await self.charge(bill.tokens)
        turn = self._turn
        unseen = Tokens(max(0, bill.tokens.input - turn.input_tokens), max(0, bill.tokens.output - turn.output_tokens))
        if bill.cost is None:
            cost = await self._cost(unseen) or 0
        else:
            earlier, self._unpriced = progress.billed - (turn.cost_usd or 0), False
            own = bill.cost - earlier if bill.cumulative and bill.cost > earlier + 1e-9 else bill.cost
            cost = round(own - (turn.cost_usd or 0), 9)
        if bill.tokens.input < turn.input_tokens:  # its bill leaves out a call that broke off
            cost = max(0, cost)
        if cost or unseen != NOTHING:
            progress.billed += cost
            self._add(replace(Usage.of(unseen, cost), model_calls=0))

    async def end_turn(self) -> None:
        """A call that is still open was cut off, and the provider may bill it all the same."""
        progress = self.progress
        if known := progress.open_call:
            tokens = replace(known, input=known.input or progress.context, output=known.output + UNREPORTED_OUTPUT)
            cost, progress.open_call = await self._cost(tokens), None
            self._add(Usage.of(tokens, cost, tokens.input - known.input + UNREPORTED_OUTPUT))
        if self._unpriced:
            self._add(Usage(cost_usd=None))
        self._turn, self._unpriced = Usage(), False
        self.save()

    @property
    def _listed_as(self) -> str:
        return f"{self._program.provider}/{self.progress.model}"

    async def _cost(self, tokens: Tokens) -> float | None:
        cost = (await self._allowance.facts(self._listed_as)).cost(tokens)
        if cost is None and self._program.bills:  # its own cap holds meanwhile, and its bill comes at the end
            cost, self._unpriced = 0, True
        return cost

    def _add(self, usage: Usage) -> None:
        self._turn += usage
        self._allowance.charge(self.model, usage)
        self.save()
