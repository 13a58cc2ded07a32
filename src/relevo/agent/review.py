"""`--review`: a second agent, which can only read, checks a subagent's claims. It advises, and blocks nothing."""

import dataclasses
import zlib

import msgspec
from msgspec.structs import replace

from relevo.agent.loop import Agent
from relevo.domain.budget import Quote
from relevo.domain.errors import LedgerError, ProviderDown, RelevoError
from relevo.domain.flows import Narrowing
from relevo.domain.messages import Entry, Memo, Reply
from relevo.domain.plan import TaskSpec
from relevo.domain.roles import Role
from relevo.domain.runs import Outcome
from relevo.domain.text import line, start
from relevo.domain.usage import Usage
from relevo.ledger.steps import Answer
from relevo.task.briefing import prompt
from relevo.task.job import Job
from relevo.task.journal import Journal
from relevo.task.outages import wait_out
from relevo.tools.files import list_files, read_file, search
from relevo.tools.tool import Tool

TURNS = 5  # and then a last call, with no tools
MOST_SHOWN = 12_000  # bytes of the report, and of the diff
_read_entry = msgspec.json.Decoder(Entry).decode


async def review(job: Job, outcome: Outcome) -> str:
    """The reviewer's notes, or why there are none."""
    if not job.request.reading_chain:
        return "Not reviewed: this run has no model to review with. Give one with --subagent-model."
    job.journal.event("reviewing")
    try:
        verdict = await Agent(await _reviewer(job, outcome)).run()
    except ProviderDown as down:
        verdict = await wait_out(job, down)
    except LedgerError:
        raise
    except RelevoError as error:
        verdict = Outcome("failed", error=str(error))
    job.journal.event("reviewed", status=verdict.status, notes=line(verdict.report or str(verdict.reason or "")))
    if verdict.status == "succeeded":
        return verdict.report
    if verdict.report:
        return f"An unfinished review ({verdict.reason}): {verdict.report}"
    return f"Not reviewed: {line(str(verdict.reason) or 'no notes came', 300)}"


async def _reviewer(job: Job, outcome: Outcome) -> Job:
    """The same claim, budget and deadline, with another role and a transcript of its own."""
    replies = sum(isinstance(entry, Reply) for entry in job.journal.entries)  # more work may end in the same words
    request, spec = job.request, TaskSpec(name=job.claim.task, objective=await _claims(job, outcome))
    return dataclasses.replace(
        job,
        request=replace(request, options=replace(request.options, unattended=True), narrowing=Narrowing()),
        journal=_ReviewJournal(job.journal, spec, f"review {replies} {zlib.crc32(outcome.report.encode())}"),
        role=Role(name="review", prompt=prompt("review"), max_turns=TURNS),
        tools=_reading_tools(job),
    )


def _reading_tools(job: Job) -> dict[str, Tool]:
    usual = (read_file, list_files, search) if job.workspace else ()
    tools = (job.tools.get(each.name, each) for each in usual)  # the user may have replaced one
    return {each.name: each for each in tools if each.read_only and job.allows(each.name)}


async def _claims(job: Job, outcome: Outcome) -> str:
    journal, spec = job.journal, job.spec
    size = min(MOST_SHOWN, job.request.facts[job.request.reading_chain[0]].context_window // 2)

    async def shown(text: str) -> str:
        if (first := start(whole := journal.safe(text), size)) == whole:
            return whole
        return f"{first}\n[It goes on. Read all of it with read_file: {await journal.save('claims', whole)}]"

    sections = {
        "The task that the agent was given": spec.objective,
        "Its context": spec.context,
        "Its boundaries": spec.boundaries,
        "Its report": outcome.report,
        "What the engine saw": "\n".join(outcome.evidence) or "It read, changed and ran nothing.",
        "Its diff": outcome.patch and await journal.read(outcome.patch),
    }
    return "\n\n".join([f"# {title}\n\n{await shown(text)}" for title, text in sections.items() if text])


class _ReviewJournal(Journal):
    """A transcript kept in memos of the task's own: it outlives a crash, and the task's model never sees it."""

    def __init__(self, task: Journal, spec: TaskSpec, key: str) -> None:
        super().__init__(task._store, replace(task.claim, spec=spec), task.secrets)
        self._task, self._key = task, key
        self.stopping, self.notes = task.stopping, ()
        self.entries = [_read_entry(each.value) for each in task.entries if isinstance(each, Memo) and each.key == key]

    def add(self, entry: Entry) -> Entry:
        self.entries.append(entry := self._masked(entry))
        self._task.add(Memo(self._key, msgspec.json.encode(entry).decode()))
        return entry

    def event(self, type: str, **detail: object) -> None:
        self._task.event(type, **detail, review=True)

    def charge(self, model: str, usage: Usage) -> None:
        self._task.charge(model, usage)

    def settle(self, reservation: str) -> None:
        self._task.settle(reservation)

    async def flush(self) -> None:
        await self._task.flush()

    async def reserve(self, reservation: str, quote: Quote, *, heed_notes: bool = False) -> Answer:
        return await self._task.reserve(reservation, quote)  # what a person tells the task is for the task
