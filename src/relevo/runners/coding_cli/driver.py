"""Doing a task with a coding program, turn by turn. Any worker can take it up from the journal."""

import re
from contextlib import nullcontext

from msgspec.structs import replace

from relevo.agent.stuck import BAD_REPLIES
from relevo.domain.errors import LimitReached, UsageError
from relevo.domain.messages import Reply, User
from relevo.domain.runs import Outcome
from relevo.domain.text import line
from relevo.runners import messages
from relevo.runners.allowance import Allowance
from relevo.runners.coding_cli.meter import Meter
from relevo.runners.coding_cli.program import Program
from relevo.runners.coding_cli.turn import RunningTurn
from relevo.task import briefing
from relevo.task.job import Job

PASSING_RETRIES = 3  # in a row; few, because each program first tries again by itself
PASSING = re.compile(
    r"(error:|status:?|rejected) \(?(408|429|5\d\d)\b|overloaded|high demand|rate.limit|stream disconnected|timed out"
    r"|connection (error|failed|reset|closed|lost)|unable to connect",
    re.IGNORECASE,
)


class Driver:
    def __init__(self, job: Job, program: Program) -> None:
        self.job, self.program, self.allowance = job, program, Allowance(job)
        self.meter = Meter(job, program, self.allowance)
        self.progress, self.bad_reports, self.retries = self.meter.progress, 0, 0

    async def run(self) -> Outcome:
        for message in await messages.read_news(self.job):
            self._tell(message.text)
        async with self.allowance.held():
            await self.meter.end_turn()  # one that a crash cut short
            try:
                while (outcome := self._judge() or await self._take_turn()) is None:
                    pass
            except LimitReached as reached:
                statement = self.allowance.statement(self.program.title)
                outcome = Outcome("partial", self._last_words(), statement, cause=reached.limit)
            except UsageError as refusal:
                outcome = Outcome("failed", error=str(refusal))
        return replace(outcome, model=self.meter.model, evidence=(self.allowance.statement(self.program.title),))

    def _tell(self, text: str) -> None:
        self.progress.unheard, self.progress.report = f"{self.progress.unheard}\n\n{text}".strip(), None
        self.meter.save()

    def _judge(self) -> Outcome | None:
        """The outcome, if the last turn gave one. A report in the wrong form is sent back."""
        if (report := self.progress.report) is None:
            return None
        if (fault := messages.fault_in(self.job, report)) is None:
            return Outcome("succeeded", self.job.as_report(report))
        self.job.journal.add(User(nudge := messages.correction(fault), "nudge"))
        self._tell(nudge)
        self.bad_reports += 1
        if self.bad_reports < BAD_REPLIES:
            return None
        return Outcome("failed", error=f"{self.program.title} tried {BAD_REPLIES} times, and {fault}")

    async def _take_turn(self) -> Outcome | None:
        """Run the program until it ends or is stopped. Only a failure gives an outcome."""
        job, progress, workspace = self.job, self.progress, self.program.workspace
        job.heed_limits(progress.calls)
        await self.allowance.reserve()
        in_place, calls = not workspace.read_only and workspace.checkout is None, progress.calls
        async with job.writing(workspace.root, f"turn-{len(job.journal.entries)}") if in_place else nullcontext():
            running = RunningTurn(job, self.program, self.meter, self.allowance)
            done = await running.turn(self._prompt())
        if done is None or done.error is None or (done.capped and progress.calls > calls):
            return None
        if progress.session and self.program.no_session in done.error:  # as on another worker's machine
            progress.forget_session()
            job.journal.event("conversation-lost", agent=job.spec.agent)
            return None
        error = f"{self.program.title} failed: {line(job.journal.safe(done.error), 600)}"
        self.retries = 0 if running.worked and progress.calls > calls else self.retries
        if not done.final and PASSING.search(done.error) and self.retries < PASSING_RETRIES:
            await self._wait_out(error)
            return None
        return Outcome("failed", error=error, feedback=None if done.final else messages.GO_ON)

    async def _wait_out(self, error: str) -> None:
        """A provider's passing failure costs no attempt, so that a few of them in a night do not fail a task."""
        job = self.job
        seconds = min(job.settings.retry_seconds * 2**self.retries, job.deadline.seconds_left)
        self.retries += 1
        job.journal.event("model-retry", model=self.meter.model, reason=error, seconds=round(seconds, 2))
        await job.journal.rest(seconds)

    def _prompt(self) -> str:
        if self.progress.session:
            return self.progress.unheard or messages.GO_ON
        started = [messages.GO_ON] if self.progress.calls else []
        return "\n\n".join([briefing.system_prompt(self.job), "# Your task", messages.all_told(self.job), *started])

    def _last_words(self) -> str:
        said = (entry.text for entry in reversed(self.job.journal.entries) if isinstance(entry, Reply) and entry.text)
        return next(said, "").strip()
