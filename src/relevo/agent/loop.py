"""The agent loop. All its state is in the transcript, so any worker can take it up at any point."""

import asyncio

from msgspec.structs import replace

from relevo.agent import briefing, compaction, faults, last_call, transcript
from relevo.agent.calls import USEFUL_OUTPUT, NotesWaiting, call_model
from relevo.agent.delegation import Delegation, tool_spec
from relevo.agent.history import History
from relevo.agent.job import Job
from relevo.agent.sessions import Inherited, inherit
from relevo.agent.tool_calls import ToolCalls
from relevo.domain import stops
from relevo.domain.budget import Call, Quote
from relevo.domain.errors import LimitReached, ModelError, Stuck
from relevo.domain.messages import Reply, ToolResult, User
from relevo.domain.runs import Note, Outcome
from relevo.domain.schemas import report_fault, unfenced
from relevo.ledger import steps

OVERFLOWS = 3
SHORT_JOB_TURNS = 4  # until then there is little for a last call to report, and the job may well end by itself
SHORT_OUTPUT = 500


class Agent:
    def __init__(self, job: Job) -> None:
        tools, delegates = dict(job.tools), job.is_root and job.allows("delegate")
        specs = {name: tool.spec for name, tool in tools.items()} | ({"delegate": tool_spec(job)} if delegates else {})
        self.job, self.history = job, History(job, list(specs.values()), briefing.system_prompt(job))
        self.delegation = Delegation(job, self.history)
        self.calls = ToolCalls(job, self.history, tools | ({"delegate": self.delegation.tool} if delegates else {}))

    async def run(self) -> Outcome:
        if not any(transcript.newest_first(self.history.entries)):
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
            return self._partial(before.reason)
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
            raise LimitReached(stops.turns(job.max_turns))
        if job.deadline.work <= asyncio.get_running_loop().time():
            raise LimitReached(job.deadline.reason)
        if compaction.is_full(history):
            await compaction.compact(job, history, history.facts.context_window)
        overflows, thrifty = 0, False
        while True:
            try:
                return await call_model(job, history.draft.conversation, self._quote(thrifty))
            except ModelError as error:
                if error.kind != "overflow" or (overflows := overflows + 1) > OVERFLOWS:
                    raise
                await compaction.compact(job, history, history.draft.likely)  # the window is smaller than we knew
            except LimitReached:
                if history.preview(leaner := compaction.leaner(history)).bound * 2 <= history.draft.bound:
                    history.restart(leaner)
                elif thrifty or history.turns >= SHORT_JOB_TURNS:
                    raise
                else:
                    thrifty = True

    def _quote(self, thrifty: bool) -> Quote:
        history, facts = self.history, self.history.facts
        output = min(facts.max_output, max(256, (facts.context_window - history.draft.likely) * 3 // 4))
        call = Call.to(history.model, facts, history.draft.bound, output)
        if thrifty:
            return Quote(call, min(SHORT_OUTPUT, output), last_call.least_hold(history))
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
        return self._partial(reason)

    def _has_news(self) -> bool:
        """Whether a last call could say anything that has not been said."""
        for message in transcript.newest_first(self.history.entries):
            if isinstance(message, ToolResult) or (isinstance(message, User) and message.kind in ("news", "person")):
                return True
            if isinstance(message, User) and message.kind in ("task", "last-call"):
                return message.kind == "task" and self.job.is_root
        return False

    async def _open(self) -> None:
        job, history = self.job, self.history
        earlier, affordable = Inherited([], None, []), None
        if job.is_root:
            await self.delegation.news(job.journal.notes)  # only to wait for them: the assignment has every report
            earlier = await inherit(job)
            room = (await job.journal.store.read(steps.room, job.claim)).soon
            affordable = last_call.spare_bytes(history, room) - len(job.request.text.encode())
        task = User(await briefing.assignment(job, affordable))
        if earlier.reference:
            history.borrow(earlier.reference, earlier.messages)
        for message in [*([] if earlier.reference else earlier.messages), *earlier.ending, task]:
            history.add(message)
        for note in job.journal.take_notes():  # the assignment already says what the other kinds would
            if note.kind == "person":
                history.add(_from_person(note))

    async def _read_notes(self) -> None:
        job, history = self.job, self.history
        messages = []
        for note in job.journal.notes:
            if note.kind == "person":
                messages.append(_from_person(note))
            elif note.kind == "resume":
                messages.append(User("You can go on now, with your tools, from where you stopped.", "resume"))
            elif note.kind == "retry":
                messages.append(User(note.text, "news"))
            elif note.kind == "reassigned":
                messages.append(User(f"Your task has changed. It is now:\n\n{await briefing.assignment(job)}"))
        if reports := await self.delegation.news(job.journal.notes):
            messages.append(User(f"These tasks went on. Give your whole answer again.\n\n{reports}", "news"))
        kinds = {note.kind for note in job.journal.take_notes()}
        if "reassigned" in kinds:
            history.restart(replace(history.prefix, system=briefing.system_prompt(job)))
        if "retry" in kinds:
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

    def _partial(self, reason: str) -> Outcome:
        return self._outcome(Outcome("partial", transcript.last_words(self.history.entries), f"stopped at {reason}"))

    def _outcome(self, outcome: Outcome) -> Outcome:
        entries = self.history.entries
        evidence, tools_used = transcript.evidence(entries), transcript.tools_used(entries)
        return replace(outcome, model=self.history.model, evidence=evidence, tools_used=tools_used)


def _from_person(note: Note) -> User:
    return User(f"The user adds: {note.text}", "person")
