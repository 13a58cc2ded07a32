"""The agent loop. All its state is in the transcript, so any worker can take it up at any point."""

from msgspec.structs import replace

from relevo.agent import compaction, hiding, last_call, quotes, stuck
from relevo.agent.delegation import Delegation, tool_spec
from relevo.agent.history import History
from relevo.agent.model_calls import call_model
from relevo.agent.sessions import inherit, undo_news
from relevo.agent.tool_calls import ToolCalls
from relevo.domain.budget import Quote
from relevo.domain.errors import LimitReached, ModelError, Stuck
from relevo.domain.messages import Reply, ToolResult, User
from relevo.domain.reasons import Limit
from relevo.domain.runs import Outcome
from relevo.domain.schemas import report_fault, unfenced
from relevo.task import briefing, situation, transcript
from relevo.task.budget import NotesWaiting
from relevo.task.job import Job

OVERFLOWS = 3
SHORTAGES = 3  # for one call: others may take what it had found room in


class Agent:
    """A method adds its messages after its last `await`, so that a cancelled task never stores half of them."""

    def __init__(self, job: Job) -> None:
        tools, specs = dict(job.tools), [tool.spec for tool in job.tools.values()]
        if delegates := job.is_root and job.allows("delegate"):
            specs.append(delegate := tool_spec(job))
        if "read_file" not in tools and transcript.hides_output(job.journal.entries):
            tools["read_file"] = hiding.reader()
            specs.append(tools["read_file"].spec)
        self.job, self.history = job, History(job, specs, briefing.system_prompt(job))
        self.delegation = Delegation(job, self.history)
        if delegates:
            tools["delegate"] = self.delegation.tool(delegate)
        self._tools, self.calls = tools, ToolCalls(job, self.history, tools)
        self._unquotable = () if job.spec.output_schema else tuple(tools)  # JSON that was asked for may name a tool

    async def run(self) -> Outcome:
        if not any(transcript.newest_first(self.history.entries)):
            await self._read_task()
        try:
            async with self.job.deadline.working():
                outcome = await self._work()
        except LimitReached as reached:
            outcome = await self._wrap_up(reached.limit)
        await self.job.journal.flush()  # the last reply is paid for, and checks may take long
        return replace(outcome, model=self.history.model)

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
                if not self.history.move_up(str(error)):
                    return Outcome("failed", error=str(error))
                self.history.add(User("Another model takes over here. Go on with the task.", "resume"))

    async def _read_task(self) -> None:
        job, history = self.job, self.history
        if job.is_root:
            await self.delegation.news(job.journal.notes)  # only to wait for them: the assignment has every report
            inherited = await inherit(job.journal, history.prefix)
            if transcript.hides_output(inherited.messages) and self._offer_reader():  # as the earlier run had
                inherited = await inherit(job.journal, history.prefix)
            affordable = await last_call.spare_bytes(job, history) - len(job.request.text.encode())
            task = await briefing.assignment(job, affordable)
            inherited.add_to(history)
        else:
            task = await briefing.assignment(job)
        attached = job.request.attached if job.is_root else None
        history.add(User(f"{task}\n\n{attached.text}", images=attached.images) if attached else User(task))
        for note in job.journal.take_notes():  # the assignment already says what the other kinds would
            if note.kind == "person":
                history.add(briefing.from_person(note))

    async def _read_notes(self) -> None:
        job, history = self.job, self.history
        messages = []
        for note in job.journal.notes:
            if note.kind == "person":
                messages.append(briefing.from_person(note))
            elif note.kind == "resume":
                go_on = f"You can go on now, with your tools, from where you stopped. {situation.grants(job)}"
                messages.append(User(go_on.strip(), "resume"))
            elif note.kind in ("retry", "conflict"):
                messages.append(User(note.text, "news"))
            elif note.kind == "reassigned":
                messages.append(await briefing.reassignment(job))
        if reports := await self.delegation.news(job.journal.notes):
            messages.append(User(f"These tasks went on. Give your whole answer again.\n\n{reports}", "news"))
        if job.is_root and any(note.kind in ("resume", "reports") for note in job.journal.notes):
            messages += await undo_news(job.journal, history.entries)
        kinds = {note.kind for note in job.journal.take_notes()}
        if "reassigned" in kinds:
            history.restart(replace(history.prefix, system=briefing.system_prompt(job)))
        if "retry" in kinds:
            history.move_up("the last attempt failed")
        for message in messages:
            history.add(message)

    def _judge(self) -> Outcome | None:
        """The outcome, if the transcript ends in one. A model that is going wrong is nudged."""
        messages = transcript.newest_first(self.history.entries)
        last, before, nudge = next(messages), next(messages, None), None
        if isinstance(last, ToolResult):
            nudge = stuck.nudge_for_calls(self.history.entries)
        elif isinstance(last, Reply) and isinstance(before, User) and before.limit:  # the reply to a last call
            return self._partial(before.limit)
        elif isinstance(last, Reply) and last.stop != "paused":
            nudge = stuck.nudge_for_answer(self.history.entries, self._fault_in, self._unquotable)
            if nudge is None:
                return Outcome("succeeded", self.job.as_report(last.text))
        if nudge:
            self.history.add(User(nudge, "nudge"))
        return None

    async def _next_reply(self) -> Reply:
        """When the budget is short, hide old tool output, then hold back less, and only then raise LimitReached."""
        job, history = self.job, self.history
        job.heed_limits(history.turns)
        if compaction.is_full(history):
            await compaction.compact(job, history, history.facts.context_window)
        hiding.hide_if_warned(job, history)
        overflows, shortages, quote = 0, 0, None
        while True:
            if history.prefix.shown_from and self._offer_reader():
                quote = None
            try:
                return await self._call(quote or quotes.usual(history, history.prompt))
            except ModelError as error:
                overflows, quote = overflows + 1, None
                if error.kind != "overflow" or overflows > OVERFLOWS:
                    raise
                await compaction.compact(job, history, history.prompt.likely)  # the window is smaller than we knew
            except LimitReached:
                shortages, room = shortages + 1, await job.journal.room()
                found = next((each for each in quotes.when_short(history) if quotes.fits(each[1], room)), None)
                if found is None or shortages > SHORTAGES:
                    raise
                prefix, quote = found
                if prefix != history.prefix:
                    hiding.hide(job, history, prefix)

    async def _call(self, quote: Quote) -> Reply:
        """Where writing to the cache costs extra, a subagent's first call lets a sibling's write their prompt."""
        job, history = self.job, self.history
        if history.turns or job.is_root or not history.facts.bills_cache_writes:
            return await call_model(job, history.prompt.conversation, quote)
        async with job.models.shared_prefixes.in_turn(history.prefix, history.facts.cache_seconds) as on_start:
            return await call_model(job, history.prompt.conversation, quote, on_start=on_start)

    def _offer_reader(self) -> bool:
        """Give an agent that has no `read_file` a way to its hidden output. Returns whether it had none."""
        if is_new := "read_file" not in self._tools:
            self._tools["read_file"] = hiding.reader()
            self.history.offer(self._tools["read_file"].spec)
        return is_new

    async def _wrap_up(self, limit: Limit) -> Outcome:
        """Answer the open calls without running them, and have the model report what it has."""
        job, history = self.job, self.history
        for call in transcript.open_calls(history.entries):
            if reports := await self.delegation.collect(call.id):
                history.add(ToolResult(call.id, reports))
            else:
                self.calls.close(call, f"Not done: you reached {limit}.")
        await self._read_notes()
        short = quotes.shortfall(history, limit, await job.journal.room())
        await last_call.make(job, history, limit)
        return replace(self._partial(limit), error=short)

    def _fault_in(self, report: str) -> str | None:
        schema, typed = self.job.spec.output_schema, self.job.output_fault
        if schema is None:
            return None
        return report_fault(report, schema) or (typed(unfenced(report)) if typed else None)

    def _partial(self, limit: Limit) -> Outcome:
        return Outcome("partial", transcript.last_words(self.history.entries), cause=limit)
