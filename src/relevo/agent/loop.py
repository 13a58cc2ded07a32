"""The agent loop. All its state is in the transcript, so any worker can take it up at any point."""

import asyncio

from msgspec.structs import replace

from relevo.agent import last_call, stuck
from relevo.agent.delegation import Delegation, tool_spec
from relevo.agent.history import History
from relevo.agent.inbox import Inbox
from relevo.agent.model_calls import NotesWaiting
from relevo.agent.next_reply import next_reply
from relevo.agent.tool_calls import ToolCalls
from relevo.domain.errors import LimitReached, ModelError, Stuck
from relevo.domain.messages import Reply, ToolResult, User
from relevo.domain.runs import Outcome
from relevo.domain.schemas import report_fault, unfenced
from relevo.task import briefing, transcript
from relevo.task.job import Job


class Agent:
    def __init__(self, job: Job) -> None:
        tools, specs = dict(job.tools), [tool.spec for tool in job.tools.values()]
        if delegates := job.is_root and job.allows("delegate"):
            specs.append(tool_spec(job))
        self.job, self.history = job, History(job, specs, briefing.system_prompt(job))
        self.delegation = Delegation(job, self.history)
        if delegates:
            tools["delegate"] = self.delegation.tool
        self.inbox = Inbox(job, self.history, self.delegation)
        self.calls = ToolCalls(job, self.history, tools)

    async def run(self) -> Outcome:
        if not any(transcript.newest_first(self.history.entries)):
            await self.inbox.read_task()
        try:
            async with asyncio.timeout_at(self.job.deadline.work):
                outcome = await self._work()
        except TimeoutError:
            outcome = await self._wrap_up(self.job.deadline.reason)
        except LimitReached as limit:
            outcome = await self._wrap_up(str(limit))
        await self.job.journal.flush()  # the last reply is paid for, and checks may take long
        return outcome

    async def _work(self) -> Outcome:
        while True:
            await self.calls.run_open()
            await self.inbox.read_notes()
            try:
                if outcome := self._judge():
                    return outcome
                self.history.add(await next_reply(self.job, self.history))
            except NotesWaiting:
                continue
            except (Stuck, ModelError) as error:
                if not self.history.move_up(str(error)):
                    return self._outcome(Outcome("failed", error=str(error)))
                self.history.add(User("Another model takes over here. Go on with the task.", "resume"))

    def _judge(self) -> Outcome | None:
        """The outcome, if the transcript ends in one. A model that is going wrong is nudged."""
        messages = transcript.newest_first(self.history.entries)
        last, before, nudge = next(messages), next(messages, None), None
        if isinstance(last, ToolResult):
            nudge = stuck.nudge_for_calls(self.history.entries)
        elif isinstance(last, Reply) and isinstance(before, User) and before.kind == "last-call":
            return self._partial(before.reason)
        elif isinstance(last, Reply) and last.stop != "paused":
            nudge = stuck.nudge_for_answer(self.history.entries, self._fault_in)
            if nudge is None:
                return self._outcome(Outcome("succeeded", self.job.as_report(last.text)))
        if nudge:
            self.history.add(User(nudge, "nudge"))
        return None

    async def _wrap_up(self, reason: str) -> Outcome:
        """At a limit: answer the open calls without running them, and have the model report what it has."""
        job, history = self.job, self.history
        for call in transcript.open_calls(history.entries):
            if reports := await self.delegation.collect(call.id):
                history.add(ToolResult(call.id, reports))
            else:
                self.calls.close(call, f"Not done: you reached {reason}.")
        await self.inbox.read_notes()
        await last_call.make(job, history, reason)
        return self._partial(reason)

    def _fault_in(self, report: str) -> str | None:
        schema, typed = self.job.spec.output_schema, self.job.output_fault
        if schema is None:
            return None
        return report_fault(report, schema) or (typed(unfenced(report)) if typed else None)

    def _partial(self, reason: str) -> Outcome:
        return self._outcome(Outcome("partial", transcript.last_words(self.history.entries), f"stopped at {reason}"))

    def _outcome(self, outcome: Outcome) -> Outcome:
        entries = self.history.entries
        evidence, tools_used = transcript.evidence(entries), transcript.tools_used(entries)
        return replace(outcome, model=self.history.model, evidence=evidence, tools_used=tools_used)
