"""The agent loop. All its state is in the transcript, so any worker can take it up at any point."""

import asyncio

from msgspec.structs import replace

from relevo.agent import briefing, compaction, faults, last_call, transcript
from relevo.agent.calls import USEFUL_OUTPUT, NotesWaiting, call_model
from relevo.agent.delegation import Delegation
from relevo.agent.history import History
from relevo.agent.job import Job
from relevo.agent.sessions import earlier_conversation
from relevo.agent.tool_calls import ToolCalls
from relevo.domain.budget import Call, Quote
from relevo.domain.errors import LimitReached, ModelError, Stuck
from relevo.domain.messages import Reply, ToolResult, User
from relevo.domain.runs import Outcome
from relevo.domain.schemas import report_fault, unfenced
from relevo.ledger import views
from relevo.settings.tool_names import covers

OVERFLOWS = 3


class Agent:
    def __init__(self, job: Job) -> None:
        self.job, self.delegation, tools = job, Delegation(job), dict(job.tools)
        self.is_new = not any(transcript.newest_first(job.journal.entries))
        allowed = job.request.narrowing.tools
        if job.is_root and (allowed is None or any(covers(pattern, "delegate") for pattern in allowed)):
            tools["delegate"] = self.delegation.tool
        self.history = History(job, [tool.spec for tool in tools.values()], briefing.system_prompt(job))
        self.delegation.history = self.history
        self.calls = ToolCalls(job, self.history, tools)

    async def run(self) -> Outcome:
        if self.is_new:
            await self._open()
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
            await self._read_notes()
            try:
                if outcome := self._judge():
                    return outcome
                self.history.add(await self._next_reply())
            except NotesWaiting:
                continue
            except (Stuck, ModelError) as error:
                if not self._move_up(str(error)):
                    return self._outcome(Outcome("failed", error=str(error)))
                self.history.add(User("Another model takes over here. Go on with the task.", "resume"))

    def _judge(self) -> Outcome | None:
        """The outcome, if the transcript ends in one. A model that is going wrong is nudged."""
        messages = transcript.newest_first(self.history.entries)
        last, before, nudge = next(messages), next(messages, None), None
        if isinstance(last, ToolResult):
            nudge = faults.nudge_for_calls(self.history.entries)
        elif isinstance(last, Reply) and isinstance(before, User) and before.kind == "last-call":
            return self._partial(before.reason, last.text)
        elif isinstance(last, Reply) and last.stop != "paused":
            nudge = faults.nudge_for_answer(self.history.entries, self._fault_in)
            if nudge is None:
                report = unfenced(last.text) if self.job.spec.output_schema else last.text
                return self._outcome(Outcome("succeeded", report.strip()))
        if nudge:
            self.history.add(User(nudge, "nudge"))
        return None

    async def _next_reply(self) -> Reply:
        job, history = self.job, self.history
        if history.turns >= job.max_turns:
            raise LimitReached(f"the limit of {job.max_turns:,} turns")
        if job.deadline.work <= asyncio.get_running_loop().time():
            raise LimitReached(job.deadline.reason)
        if compaction.is_full(history):
            await compaction.compact(job, history, history.facts.context_window)
        overflows = 0
        while True:
            try:
                return await call_model(job, history.draft.conversation, self._quote())
            except ModelError as error:
                if error.kind != "overflow" or (overflows := overflows + 1) > OVERFLOWS:
                    raise
                await compaction.compact(job, history, history.draft.likely)  # the window is smaller than we knew
            except LimitReached:
                if history.preview(leaner := compaction.leaner(history)).bound * 2 > history.draft.bound:
                    raise
                history.restart(leaner)

    def _quote(self) -> Quote:
        history, facts = self.history, self.history.facts
        output = min(facts.max_output, max(256, (facts.context_window - history.draft.likely) * 3 // 4))
        call = Call.to(history.model, facts, history.draft.bound, output)
        return Quote(call, min(USEFUL_OUTPUT, output), last_call.hold(history))

    async def _wrap_up(self, reason: str) -> Outcome:
        job, history = self.job, self.history
        for call in transcript.open_calls(history.entries):
            if reports := await self.delegation.collect(call.id):
                history.add(ToolResult(call.id, reports))
            else:
                self.calls.close(call, f"Not done: you reached {reason}.")
        await self._read_notes()
        if self._has_news():
            await last_call.make(job, history, reason)
        last = next(transcript.newest_first(history.entries))
        return self._partial(reason, last.text if isinstance(last, Reply) else "")

    def _has_news(self) -> bool:
        """Whether a last call could say anything that has not been said."""
        for message in transcript.newest_first(self.history.entries):
            if isinstance(message, ToolResult) or (isinstance(message, User) and message.kind in ("news", "person")):
                return True
            if isinstance(message, User) and message.kind in ("task", "last-call"):
                return message.kind == "task" and self.job.is_root
        return False

    async def _open(self) -> None:
        job = self.job
        earlier = await earlier_conversation(job, job.claim.follows) if job.is_root and job.claim.follows else []
        for message in [*earlier, User(await briefing.assignment(job))]:
            self.history.add(message)

    async def _read_notes(self) -> None:
        job, history = self.job, self.history
        messages, climb = [], None
        for note in job.journal.notes:
            if note.kind == "person":
                messages.append(User(f"The user adds: {note.text}", "person"))
            elif note.kind == "resume":
                messages.append(User("You can go on now, with your tools, from where you stopped.", "resume"))
            elif note.kind == "retry":
                messages.append(User(climb := note.text, "news"))
            elif note.kind == "reassigned" and not self.is_new:
                messages.append(User(f"Your task has changed. It is now:\n\n{await briefing.assignment(job)}"))
            elif names := [name for name in note.tasks if name not in self.delegation.reported and not self.is_new]:
                reports = await self.delegation.reports(await job.journal.store.read(views.parts, job.claim.run, names))
                messages.append(User(f"These tasks went on. Give your whole answer again.\n\n{reports}", "news"))
        if any(note.kind == "reassigned" for note in job.journal.take_notes()):
            history.restart(replace(history.prefix, system=briefing.system_prompt(job)))
        if climb:
            self._move_up("the last attempt failed")
        for message in messages:
            history.add(message)

    def _move_up(self, reason: str) -> bool:
        """Change to the next model of the chain, if there is one."""
        history, chain = self.history, self.job.chain
        if (position := chain.index(history.model) + 1) == len(chain):
            return False
        self.job.journal.event("model-changed", model=chain[position], reason=reason)
        history.restart(replace(history.prefix, model=chain[position]))
        return True

    def _fault_in(self, report: str) -> str | None:
        schema, typed = self.job.spec.output_schema, self.job.output_fault
        if schema is None:
            return None
        return report_fault(report, schema) or (typed(unfenced(report)) if typed else None)

    def _partial(self, reason: str, report: str) -> Outcome:
        return self._outcome(Outcome("partial", report.strip(), f"stopped at {reason}"))

    def _outcome(self, outcome: Outcome) -> Outcome:
        entries = self.history.entries
        evidence, tools_used = transcript.evidence(entries), transcript.tools_used(entries)
        return replace(outcome, model=self.history.model, evidence=evidence, tools_used=tools_used)
