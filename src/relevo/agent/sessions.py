"""A follow-up continues the root's transcript from the session's previous run."""

from relevo.agent import transcript
from relevo.agent.job import Job
from relevo.agent.tool_calls import UNKNOWN
from relevo.domain.messages import Entry, Message, Reply, ToolResult, User
from relevo.domain.plan import ROOT
from relevo.ledger import sessions, steps, views


async def earlier_conversation(job: Job, previous: str) -> list[Message]:
    """What the previous run's root was last shown, ending in that run's answer. A copy, so that runs expire alone."""
    store = job.journal.store
    entries: list[Entry] = await store.read(steps.transcript, previous, ROOT)
    result = await store.read(views.result, previous)
    entries += [ToolResult(call.id, UNKNOWN, "error") for call in transcript.open_calls(entries)]
    found = transcript.last_prefix(entries)
    messages = list(transcript.shown(entries, found[0], len(entries))) if found else []
    if not messages:  # no root agent ran, so the conversation is still with the run before
        before = await store.read(sessions.previous_run, previous)
        messages = [
            *(await earlier_conversation(job, before) if before else ()),
            User(result.request or "Run the plan."),
        ]
    if not (isinstance(last := messages[-1], Reply) and last.text.strip() == result.answer and not last.calls):
        messages.append(Reply("", f"[This request ended as {result.status}.]\n{result.answer}"))
    return [_as_history(each) if isinstance(each, User) else each for each in messages]


def _as_history(message: User) -> User:
    """Only the new request must outlive compaction, and an old limit no longer forbids tools."""
    return User(f"[This request reached {message.reason}.]" if message.kind == "last-call" else message.text, "news")
