"""Writing a runner of your own: an async function from a `RunnerTask` to a report."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from relevo.domain.budget import Amount, Call, Quote
from relevo.domain.errors import LimitReached
from relevo.domain.messages import Entry, Memo, Reply, Started
from relevo.domain.runs import Outcome
from relevo.domain.usage import Tokens, Usage
from relevo.runners import Runner, messages
from relevo.runners.prices import facts_of, refuse_unpriced
from relevo.task import briefing
from relevo.task.budget import reserved
from relevo.task.job import Job


class RunnerTask:
    """One task. `prompt` holds all that it has been told so far, with why its last attempt failed."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.system, self.prompt = job.journal.safe(briefing.system_prompt(job)), messages.all_told(job)
        self.folder: Path | None = job.workspace.root if job.workspace else None
        self.may_write = job.workspace is not None and not job.workspace.read_only
        self.model: str | None = None
        self._is_priced = True

    async def spent(self, model: str, input_tokens: int, output_tokens: int, cost_usd: float | None = None) -> None:
        """Charge a call that was made. Without a cost, `provider/name` is priced from the list."""
        if min(input_tokens, output_tokens, cost_usd or 0) < 0:
            raise ValueError("Usage cannot be negative.")
        tokens = Tokens(input_tokens, output_tokens)
        if cost_usd is None and "/" in model:
            cost_usd = (await facts_of(self.job, model)).cost(tokens)
        self.model = model
        self.job.journal.charge(model, Usage.of(tokens, cost_usd))
        await self.job.journal.flush()
        if cost_usd is None:
            refuse_unpriced(self.job, model)
        self._is_priced = cost_usd is not None

    async def proceed(self) -> None:
        """Await this before each further call. It raises at a limit, which ends the task as partial."""
        smallest = Call(str(self.job.spec.agent), 1000, 1, (1e-6, 1e-6) if self._is_priced else None)
        async with reserved(self.job.journal, Quote(smallest, 1, Amount())) as reservation:
            reservation.refused()  # it only asks whether there is room: the runner tells of its call afterwards
        await self.job.journal.flush()


def runner(function: Callable[[RunnerTask], Awaitable[str]]) -> Runner:
    """Make `function` a runner, with the budget, the time limit and the checks on a report that ours have."""

    async def run(job: Job) -> Outcome:
        if not await messages.read_news(job) and isinstance(last := _last_message(job), Reply):
            return _judged(job, last, ())  # a crash came after the report
        task, who = RunnerTask(job), str(job.spec.agent)
        statement = f"usage is as {who} reported it"
        try:
            async with job.deadline.working():
                await task.proceed()
                report = await function(task)
                job.journal.add(reply := Reply(task.model or who, report))
        except LimitReached as reached:
            return Outcome("partial", error=statement, cause=reached.limit, model=task.model)
        return _judged(job, reply, (statement,))

    return run


def _last_message(job: Job) -> Entry:
    return next(entry for entry in reversed(job.journal.entries) if not isinstance(entry, (Memo, Started)))


def _judged(job: Job, reply: Reply, evidence: tuple[str, ...]) -> Outcome:
    if fault := messages.fault_in(job, reply.text):
        return Outcome("failed", error=fault, feedback=messages.correction(fault), model=reply.model)
    return Outcome("succeeded", job.as_report(reply.text), model=reply.model, evidence=evidence)
