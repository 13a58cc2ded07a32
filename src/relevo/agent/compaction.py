"""Making room: hide old tool output first, summarise only if that is not enough, and keep the task word for word."""

from collections.abc import Sequence

from msgspec.structs import replace

from relevo.agent.history import History
from relevo.agent.model_calls import ask_aside
from relevo.domain.errors import Stuck
from relevo.domain.messages import Entry, Prefix, Reply, ToolResult, User
from relevo.domain.text import BYTES_PER_TOKEN, ends, line
from relevo.task import briefing, transcript
from relevo.task.job import Job

# Fractions of the context window.
FULL = 0.8
ROOMY = 0.6
RECENT = 0.2
WORTH_A_SUMMARY = 0.1


def is_full(history: History) -> bool:
    return history.prompt.likely > FULL * history.facts.context_window


async def compact(job: Job, history: History, window: int) -> None:
    entries, before = history.entries, history.prompt.likely
    room = int(window * min(BYTES_PER_TOKEN, history.prompt.conversation.size / before))

    def size(prefix: Prefix) -> int:
        return history.preview(prefix).conversation.size

    recent = _recent(entries, history.prefix, RECENT * room)
    prefix = replace(history.prefix, shown_from=max(recent, history.prefix.shown_from), clip=None)
    if size(prefix) > ROOMY * room and size(prefix) - size(replace(prefix, kept_from=recent)) > WORTH_A_SUMMARY * room:
        notes = await _summary(job, entries[prefix.kept_from : recent], prefix.summary, int(WORTH_A_SUMMARY * room))
        prefix = replace(prefix, kept_from=recent, summary=notes)
    clip = room // 4
    while size(prefix) > ROOMY * room and clip > 200:
        prefix, clip = replace(prefix, clip=clip), clip // 2
    if size(prefix) > room:
        raise Stuck(
            f"The task does not fit the context window of {history.model} ({window:,} tokens). Shorten it, choose"
            f' a larger model, or set context_window under [models."{history.model}"] in config.toml.'
        )
    if size(prefix) < history.prompt.conversation.size:
        history.restart(prefix)
        job.journal.event("compacted", before=before, after=history.prompt.likely)


def _recent(entries: Sequence[Entry], prefix: Prefix, size: float) -> int:
    """Where the latest turns that fit in `size` bytes begin. The last turn is always among them."""
    start = None
    for position in reversed(range(prefix.kept_from, len(entries))):
        entry = entries[position]
        if isinstance(entry, (User, ToolResult)):
            size -= transcript.weight(entry)
        elif isinstance(entry, Reply):
            size -= len(entry.text) + sum(len(call.arguments) + 100 for call in entry.calls)
            if size < 0 and start is not None:
                break
            start = position
    return prefix.kept_from if start is None else start


async def _summary(job: Job, old: Sequence[Entry], earlier: str, size: int) -> str:
    """Notes by the cheap model or, if it fails, a list of what was done."""
    chain = job.request.reading_chain
    fits = job.request.facts[chain[0]].context_window if chain else 0  # tokens, taken as bytes at each end
    task = f"The agent's task:\n{ends(job.spec.objective or job.request.text, 1500, 500)}"
    told = "\n\n".join(filter(None, (_told(entry, 2000) for entry in old)))
    text = ends(f"{task}\n\n{earlier}\n\n{told}", fits, fits)
    notes = await ask_aside(job, briefing.prompt("compact"), text, waits=True)  # a list would forget what was found
    if notes is None:
        notes = "\n".join([earlier, *filter(None, (line(_told(entry, 200), 300) for entry in old))]).strip()
    changed = [f"changed {name}" for name in transcript.changed_files(job.journal.entries)[: transcript.MOST_EVIDENCE]]
    return "\n".join([ends(notes, size // 2, size // 2), *changed])


def _told(entry: Entry, size: int) -> str:
    match entry:
        case User(kind="news"):
            return f"Message: {ends(entry.text, size * 2, size)}"
        case Reply():
            calls = (f"{call.name}({ends(call.arguments, size // 4, 0)})" for call in entry.calls)
            return " ".join(["Agent:", entry.text, *calls])
        case ToolResult():
            return f"Result: {ends(entry.text, size, size // 2)}"
    return ""
