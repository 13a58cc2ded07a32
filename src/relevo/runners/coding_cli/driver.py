"""Doing a task with a coding program, turn by turn. Any worker can take it up from the journal."""

from contextlib import nullcontext

from msgspec.structs import replace

from relevo.agent.stuck import BAD_REPLIES
from relevo.domain.errors import AccountRefused, LimitReached, ProviderDown, UsageError
from relevo.domain.messages import Reply, User
from relevo.domain.runs import Outcome
from relevo.domain.text import line
from relevo.runners import messages
from relevo.runners.coding_cli import follow_ups
from relevo.runners.coding_cli.program import Done, Program
from relevo.runners.coding_cli.progress import Progress
from relevo.runners.coding_cli.turn import RunningTurn
from relevo.task import briefing
from relevo.task.job import Job

PASSING_RETRIES = 3  # in a row; few, because each program first tries again by itself
PROBE_SECONDS = 60  # for the one task that tries a provider which was down
PAYERS = {
    True: "a subscription paid for {}: the cost is what its calls would cost at list prices",
    False: "an API key paid for {}",
}


class Driver:
    def __init__(self, job: Job, program: Program) -> None:
        self.job, self.program = job, program
        self.progress, self.bad_reports, self.retries = Progress.read(job, job.journal.entries), 0, 0

    async def run(self) -> Outcome:
        job, progress = self.job, self.progress
        if not any(isinstance(entry, User) for entry in job.journal.entries):
            await follow_ups.take_over(job, progress)
        for message in await messages.read_news(job):
            progress.tell(message.text)
        progress.save(job)
        try:
            while (outcome := self._judge() or await self._take_turn()) is None:
                pass
        except LimitReached as reached:
            outcome = Outcome("partial", self._last_words(), self.program.limit_note, cause=reached.limit)
        except UsageError as refusal:
            outcome = Outcome("failed", error=str(refusal))
        return replace(outcome, model=progress.model_in(job), evidence=self._who_paid())

    def _judge(self) -> Outcome | None:
        """The outcome, if the last turn gave one. A report in the wrong form is sent back."""
        if (report := self.progress.report) is None:
            return None
        if (fault := messages.fault_in(self.job, report)) is None:
            return Outcome("succeeded", self.job.as_report(report))
        self.job.journal.add(User(nudge := messages.correction(fault), "nudge"))
        self.progress.tell(nudge)
        self.progress.save(self.job)
        self.bad_reports += 1
        if self.bad_reports < BAD_REPLIES:
            return None
        return Outcome("failed", error=f"{self.program.title} tried {BAD_REPLIES} times, and {fault}")

    async def _take_turn(self) -> Outcome | None:
        """Run the program until it ends or is stopped. Only a failure gives an outcome."""
        job, workspace = self.job, self.program.workspace
        job.heed_limits(self.progress.calls)
        running = RunningTurn(self.program, self.progress, is_probe=await self._is_probe())
        in_place = not workspace.read_only and workspace.checkout is None
        async with job.writing(workspace.root, f"turn-{len(job.journal.entries)}") if in_place else nullcontext():
            await running.tools.catch_up()
            done = await running.turn(await self._prompt())
        self.retries = 0 if running.gateway.replies else self.retries
        return None if done is None or done.error is None else await self._after_failure(done)

    async def _is_probe(self) -> bool:
        """Whether its provider was down and this task is the one to try it. The others wait on."""
        journal, account = self.job.journal, self.program.account
        outage = (await journal.standing(account)).outage
        if outage and not await journal.take_probe(account, PROBE_SECONDS):
            raise ProviderDown(account, outage.reason, is_news=False)
        return outage is not None

    async def _after_failure(self, done: Done) -> Outcome | None:
        job, program = self.job, self.program
        error = f"{program.title} failed: {line(job.journal.safe(done.error or ''), 600)}"
        match done.trouble:
            case "no-session" if self.progress.session:  # as on another worker's machine
                self.progress.session = None
                job.journal.event("conversation-lost", agent=job.spec.agent)
            case "cut":  # the next reservation says whether it may go on
                pass
            case "account":
                raise AccountRefused(error)
            case "busy" | "passing" if done.resets is None and self.retries < PASSING_RETRIES:
                seconds = min(job.settings.retry_seconds * 2**self.retries, job.deadline.seconds_left)
                self.retries += 1
                job.journal.event("model-retry", model=self.progress.model_in(job), reason=error, seconds=seconds)
                await job.journal.rest(seconds)
            case "busy":
                raise ProviderDown(program.account, error, done.resets)
            case "passing":  # it waits alone, or a request that always fails would hold up every other task
                raise ProviderDown(f"{program.account} for {job.claim.run}/{job.claim.task}", error)
            case _:
                return Outcome("failed", error=error, feedback=None if done.trouble == "final" else messages.GO_ON)
        return None

    async def _prompt(self) -> str:
        job, progress = self.job, self.progress
        if progress.session:
            return progress.unheard or messages.GO_ON
        opening = [briefing.system_prompt(job), self.program.tools_note, *await follow_ups.retold(job)]
        started = [messages.GO_ON] if progress.calls else []
        return "\n\n".join([*opening, "# Your task", messages.all_told(job), *started])

    def _who_paid(self) -> tuple[str, ...]:
        if self.program.unroutable(self.program.workspace.env):
            return (f"{self.program.title} ran unmetered, so its cost is unknown",)
        by_subscription = self.progress.by_subscription
        return () if by_subscription is None else (PAYERS[by_subscription].format(self.program.title),)

    def _last_words(self) -> str:
        said = (entry.text for entry in reversed(self.job.journal.entries) if isinstance(entry, Reply) and entry.text)
        return next(said, "").strip()
