"""A follow-up continues the root's transcript from the session's previous run."""

from msgspec.structs import replace

from relevo.agent import transcript
from relevo.agent.job import Job
from relevo.agent.tool_calls import UNKNOWN
from relevo.domain.messages import Entry, Message, Reply, ToolResult, User
from relevo.domain.plan import ROOT
from relevo.ledger import steps, views


async def earlier_conversation(job: Job, previous: str) -> list[Message]:
    """What the previous run's root was last shown, ending in that run's answer. A copy, so that runs expire alone."""
    store = job.journal.store
    entries: list[Entry] = await store.read(steps.transcript, previous, ROOT)
    result = await store.read(views.result, previous)
    entries += [ToolResult(call.id, UNKNOWN, "error") for call in transcript.open_calls(entries)]
    found = transcript.last_prefix(entries)
    messages = list(transcript.shown(entries, found[0], len(entries))) if found else []
    messages = messages or [User(result.request or "Run the plan.")]
    if not (isinstance(last := messages[-1], Reply) and last.text == result.answer):
        messages.append(Reply("", f"[This request ended as {result.status}.]\n{result.answer}"))
    # Earlier requests are history now: only the new one must outlive compaction.
    return [replace(each, kind="news") if isinstance(each, User) else each for each in messages]
