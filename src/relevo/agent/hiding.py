"""Carrying less: old tool output is hidden once that pays, after a warning, and can be read again."""

from collections.abc import Sequence
from dataclasses import replace as with_fields

from msgspec.structs import replace

from relevo.agent.history import History
from relevo.domain.errors import ToolError
from relevo.domain.messages import Entry, Memo, Prefix, Reply, ToolResult
from relevo.domain.usage import Price
from relevo.task import transcript
from relevo.task.job import Job
from relevo.tools.context import ToolContext
from relevo.tools.files import read_file
from relevo.tools.tool import Tool

KEPT_TURNS = 10
LEAST_GAIN = 0.25  # of the prompt. Hiding also drops the model's earlier thinking, so it is not done for little
USUAL_PRICE = Price(1, 5, 0.1, 1)  # only its ratios count, where the price is unknown or nothing


def keeping(history: History, turns: int) -> Prefix:
    """The prefix that hides all tool output but that of the last `turns` turns. It costs no call."""
    prefix = history.prefix
    for position in reversed(range(max(prefix.shown_from, prefix.kept_from), len(history.entries))):
        turns -= isinstance(history.entries[position], Reply)
        if not turns:
            return replace(prefix, shown_from=position)
    return prefix


def warn(job: Job, history: History) -> bool:
    """Whether the agent is now to be told that its old output goes after its next reply."""
    if not _is_long(job, history) or job.journal.memo(_warned(history)) or not _pays(job, history):
        return False
    job.journal.add(Memo(_warned(history), str(len(history.entries))))
    return True


def hide_if_warned(job: Job, history: History) -> None:
    if not _is_long(job, history) or (warned := job.journal.memo(_warned(history))) is None:
        return
    if any(isinstance(entry, Reply) for entry in history.entries[int(warned) :]):
        hide(job, history, keeping(history, KEPT_TURNS))


def hide(job: Job, history: History, prefix: Prefix) -> None:
    before = history.prompt.likely
    history.restart(prefix)
    job.journal.event("compacted", before=before, after=history.prompt.likely)


def reader() -> Tool:
    """`read_file` for an agent that may read no files, so that it too can have its hidden output again."""

    async def read(path: str, context: ToolContext, **place: int) -> str:
        if not path.startswith("artifact:"):
            raise ToolError("You can read no files, only an address that starts with artifact:")
        return await read_file.run({"path": path, **place}, context)

    return with_fields(read_file, function=read)


def _is_long(job: Job, history: History) -> bool:
    return history.prompt.likely >= job.settings.hide_output_above


def _warned(history: History) -> str:
    return f"warned of hiding after {history.prefix.shown_from}"


def _pays(job: Job, history: History) -> bool:
    """What is left must be cached anew. A job is taken to go on for as many turns as it has had."""
    prompt, prefix = history.prompt, history.prefix
    old = history.entries[max(prefix.shown_from, prefix.kept_from) : keeping(history, KEPT_TURNS).shown_from]
    gain = _output_bytes(old) / prompt.bytes_per_token
    price = next((price for price in history.facts.prices if price.input), USUAL_PRICE)
    had = sum(isinstance(entry, Reply) for entry in history.entries)
    saved = gain * price.cache_read * min(had, job.max_turns - history.turns)
    return gain >= LEAST_GAIN * prompt.likely and saved > (prompt.likely - gain) * (
        price.cache_write - price.cache_read
    )


def _output_bytes(entries: Sequence[Entry]) -> int:
    size, precious = 0, set[str]()
    for entry in entries:
        if isinstance(entry, Reply):
            precious = transcript.never_hidden(entry)
        elif isinstance(entry, ToolResult) and entry.call_id not in precious and transcript.is_worth_hiding(entry):
            size += transcript.weight(entry) - transcript.PLACEHOLDER_BYTES
    return size
