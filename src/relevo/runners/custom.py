"""Writing a runner of your own: an async function from a `RunnerTask` to a report."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from pathlib import Path

from relevo.domain.errors import LimitReached
from relevo.domain.messages import Reply
from relevo.domain.runs import Outcome
from relevo.domain.usage import Tokens, Usage
from relevo.runners import Runner, messages
from relevo.runners.allowance import Allowance
from relevo.task import briefing
from relevo.task.job import Job


class RunnerTask:
    """One task. `prompt` holds all that it has been told so far, with why its last attempt failed."""

    def __init__(self, job: Job, allowance: Allowance) -> None:
        self.job, self._allowance = job, allowance
        self.system, self.prompt = job.journal.safe(briefing.system_prompt(job)), messages.all_told(job)
        self.folder: Path | None = job.workspace.root if job.workspace else None
        self.may_write = job.workspace is not None and not job.workspace.read_only
        self.model: str | None = None

    async def spent(self, model: str, input_tokens: int, output_tokens: int, cost_usd: float | None = None) -> None:
        """Charge a call that was made. Without a cost, `provider/name` is priced from the list."""
        if min(input_tokens, output_tokens, cost_usd or 0) < 0:
            raise ValueError("Usage cannot be negative.")
        tokens = Tokens(input_tokens, output_tokens)
        if cost_usd is None and "/" in model:
            cost_usd = (await self._allowance.facts(model)).cost(tokens)
        self.model = model
        self._allowance.charge(model, Usage.of(tokens, cost_usd))
        await self._allowance.renew()
        if cost_usd is None:
            self._allowance.refuse_unpriced(model)

    async def proceed(self) -> None:
        """Await this before each further call. It raises at a limit, which ends the task as partial."""
        await self._allowance.reserve()


def runner(function: Callable[[RunnerTask], Awaitable[str]]) -> Runner:
    """Make `function` a runner, with the budget, the time limit and the checks on a report that ours have."""

    async def run(job: Job) -> Outcome:
        if not await messages.read_news(job) and isinstance(last := job.journal.entries[-1], Reply):
            return _judged(job, last, ())  # a crash came after the report
        allowance = Allowance(job)
        task, who = RunnerTask(job, allowance), str(job.spec.agent)
        in_place = task.may_write and job.workspace and job.workspace.checkout is None
        writing = job.writing(task.folder, f"claim-{job.claim.number}") if in_place else nullcontext()
        try:
            async with allowance.held(), job.deadline.working(), writing:
                await allowance.reserve()  # after the lock, whose holder may be waiting for this block
                report = await function(task)
                job.journal.add(reply := Reply(task.model or who, report))
        except LimitReached as reached:
            return Outcome("partial", error=allowance.statement(who), cause=reached.limit, model=task.model)
        return _judged(job, reply, (allowance.statement(who),))

    return run


def _judged(job: Job, reply: Reply, evidence: tuple[str, ...]) -> Outcome:
    if fault := messages.fault_in(job, reply.text):
        return Outcome("failed", error=fault, feedback=messages.correction(fault), model=reply.model)
    return Outcome("succeeded", job.as_report(reply.text), model=reply.model, evidence=evidence)
