"""A follow-up continues the root's transcript from the session's previous run."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from relevo.agent.history import History
from relevo.agent.tool_calls import UNKNOWN
from relevo.domain.messages import Earlier, Entry, Memo, Message, Prefix, Reply, ToolResult, User, as_history
from relevo.domain.results import Result
from relevo.domain.text import line
from relevo.task import transcript
from relevo.task.journal import Journal
from relevo.workspace.files import shown

_UNDONE = "undone"  # the memo of what the root was last told is undone


class Inherited(NamedTuple):
    messages: list[Message]  # what the session's root was last shown
    reference: Earlier | None  # to those messages, unless compaction made them anew
    ending: list[Message]  # what brings them to the previous run's answer

    def add_to(self, history: History) -> None:
        if self.reference:
            history.borrow(self.reference, self.messages)
        else:
            for message in self.messages:
                history.add(message)
        for message in self.ending:
            history.add(message)


async def inherit(journal: Journal, own: Prefix) -> Inherited:
    run = journal.claim.follows
    since: list[Message] = []  # the runs that had no root agent
    while run:
        entries, reference, result, run = await journal.earlier_run(run)
        if found := any(transcript.newest_first(entries)) and transcript.last_prefix(entries):
            prefix, start = found
            before = list(transcript.shown(entries, prefix, start))
            compacted = prefix.shown_from or prefix.kept_from or prefix.clip
            if _goes_on_unchanged(prefix, entries[start:], own) and (compacted or not before):
                reference, after = replace(reference, intact=True), list(transcript.newest_first(entries[start:]))
                messages = [as_history(message, intact=True) for message in [*before, *reversed(after)]]
            else:
                messages = [as_history(message) for message in transcript.shown(entries, prefix, len(entries))]
            ending: list[Message] = [ToolResult(call.id, UNKNOWN, "error") for call in transcript.open_calls(entries)]
            if not _is_answer(messages[-1], result):
                ending.append(_answer(result))
            since += await undo_news(journal, entries)
            return Inherited(messages, None if compacted else reference, ending + since)
        since[:0] = User(result.request or "Run the plan.", "news"), _answer(result)
    return Inherited([], None, since + await undo_news(journal, []) if since else [])


async def undo_news(journal: Journal, entries: Sequence[Entry]) -> list[User]:
    """What the user has undone or put back since the root's transcript `entries` was written."""
    memos = [entry.value for entry in entries if isinstance(entry, Memo) and entry.key == _UNDONE]
    told = {(run, path) for run, path in json.loads(memos[-1])} if memos else set()
    now = {(run, shown(path)) for run, path in await journal.undone()}
    if now or told:
        journal.add(Memo(_UNDONE, json.dumps(sorted(now))))
    news = {
        "The user undid your earlier edits to these files, so read them again before you rely on them": now - told,
        "The user put back your edits to these files": told - now,
    }
    return [
        User(f"{words}: {line(', '.join(sorted({path for _, path in steps})), 2000)}", "news")
        for words, steps in news.items()
        if steps
    ]


def _goes_on_unchanged(prefix: Prefix, entries: Sequence[Entry], own: Prefix) -> bool:
    """Signed thinking is bound to the model, the prompt, the tools and every message before it."""
    reworded = any(isinstance(entry, User) and entry.kind == "last-call" for entry in entries)
    return not reworded and (prefix.model, prefix.system, prefix.tools) == (own.model, own.system, own.tools)


def _is_answer(message: Message, result: Result) -> bool:
    return isinstance(message, Reply) and not message.calls and message.text.strip() == result.answer


def _answer(result: Result) -> Reply:
    return Reply("", f"[This request ended as {result.status}.]\n{result.answer}")
