"""Reading a transcript: what the model is shown of it, and what the engine saw happen."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from relevo.domain.leaks import has_written_call
from relevo.domain.messages import Entry, Message, Observation, Prefix, Reply, ToolCall, ToolResult, User
from relevo.domain.text import ends, line

RESULT = "artifact:result/"  # and a call's id: its output
PLACEHOLDER_BYTES = 180  # about what a hidden result takes in a request
MOST_EVIDENCE = 60
_NEVER_HIDDEN = ("delegate", "ask_human")  # their results are what the agent works from


def shown(entries: Sequence[Entry], prefix: Prefix, start: int) -> Iterator[Message]:
    """What is left of the entries before position `start`, where `prefix` begins."""
    for entry in entries[: prefix.kept_from]:
        if isinstance(entry, User) and entry.kind in ("task", "person"):
            yield entry
    if prefix.summary:
        yield User(f"Notes on your work so far, whose older turns were removed:\n\n{prefix.summary}", "news")
    precious: set[str] = set()
    for position in range(prefix.kept_from, start):
        match entry := entries[position]:
            case User():
                yield entry
            case Reply():
                precious = never_hidden(entry)
                yield replace(entry, tokens=None, raw=None)  # both belong to the prefix that they were made under
            case ToolResult() if position < prefix.shown_from and entry.call_id not in precious:
                yield hidden(entry) if is_worth_hiding(entry) else entry
            case ToolResult():
                yield clipped(entry, prefix.clip)


def never_hidden(reply: Reply) -> set[str]:
    return {call.id for call in reply.calls if call.name in _NEVER_HIDDEN}


def is_worth_hiding(result: ToolResult) -> bool:
    return not result.is_hidden and weight(result) > PLACEHOLDER_BYTES


def hidden(result: ToolResult) -> ToolResult:
    text = f"[Output hidden. Get it with read_file: {RESULT}{result.call_id}]"
    return replace(result, text=text, images=(), remark="", is_hidden=True)


def hides_output(entries: Sequence[Entry]) -> bool:
    """Whether a prefix does, or a follow-up has inherited placeholders."""
    prefixes = (entry.shown_from for entry in entries if isinstance(entry, Prefix))
    return any(prefixes) or any(entry.is_hidden for entry in entries if isinstance(entry, ToolResult))


def output_of(entries: Sequence[Entry], call_id: str) -> str | None:
    results = (entry for entry in reversed(entries) if isinstance(entry, ToolResult))
    found = next((each for each in results if each.call_id == call_id and not each.is_hidden), None)
    if found is None:
        return None
    return "\n".join([found.text, *(f"[See its image with read_file: {each.address}]" for each in found.images)])


def clipped(result: ToolResult, size: int | None) -> ToolResult:
    if size is None:
        return result
    text = ends(result.text, size * 2 // 3, size // 3)
    if sum(image.weight for image in result.images) > size:
        return replace(result, text=f"{text}\n[Its images are hidden to save room.]", images=())
    return replace(result, text=text)


def weight(message: User | ToolResult) -> int:
    """About how much of a window it takes, in bytes of text."""
    return len(message.text) + sum(image.weight for image in message.images)


def last_prefix(entries: Sequence[Entry]) -> tuple[Prefix, int] | None:
    for position in reversed(range(len(entries))):
        if isinstance(entry := entries[position], Prefix):
            return entry, position
    return None


def newest_first(entries: Sequence[Entry]) -> Iterator[Message]:
    return (entry for entry in reversed(entries) if isinstance(entry, (User, Reply, ToolResult)))


def last_words(entries: Sequence[Entry]) -> str:
    """The latest try at an answer to the task in hand, even one that was cut off."""
    for message in newest_first(entries):
        if isinstance(message, User) and message.kind == "task":
            break
        is_answer = isinstance(message, Reply) and not message.calls and message.text.strip()
        if is_answer and not has_written_call(message.text):
            return message.text.strip()
    return ""


def open_calls(entries: Sequence[Entry]) -> list[ToolCall]:
    """The calls of the last reply that have no result."""
    answered = set()
    for message in newest_first(entries):
        if isinstance(message, ToolResult):
            answered.add(message.call_id)
        else:
            return [call for call in message.calls if call.id not in answered] if isinstance(message, Reply) else []
    return []


def changed_files(entries: Sequence[Entry]) -> list[str]:
    """The files that the task's tools said that they changed."""
    return list(dict.fromkeys(each.subject for each in _observed(entries) if each.kind == "changed"))


def evidence(entries: Sequence[Entry], *, with_changes: bool = True) -> tuple[str, ...]:
    """Changes, then commands with how they last ended, then reads."""
    seen = {
        (each.kind, each.subject): each.detail for each in _observed(entries) if with_changes or each.kind != "changed"
    }
    lines = [
        f"ran `{_first_line(subject)}`: {detail}" if kind == "ran" else f"{kind} {subject}"
        for (kind, subject), detail in sorted(seen.items(), key=lambda item: item[0][0])
    ]
    if len(lines) > MOST_EVIDENCE:
        lines[MOST_EVIDENCE:] = [f"and {len(lines) - MOST_EVIDENCE} more"]
    return tuple(lines)


def _first_line(command: str) -> str:
    """A script in full would crowd out the commands after it."""
    first, _, rest = command.strip().partition("\n")
    return line(first) + (" …" if rest else "")


def _observed(entries: Sequence[Entry]) -> Iterator[Observation]:
    return (each for entry in entries if isinstance(entry, ToolResult) for each in entry.observed)


def tools_used(entries: Sequence[Entry]) -> tuple[str, ...]:
    ran = {entry.call_id for entry in entries if isinstance(entry, ToolResult) and entry.status != "invalid"}
    calls = (call for entry in entries if isinstance(entry, Reply) for call in entry.calls)
    return tuple(dict.fromkeys(call.name for call in calls if call.id in ran))
