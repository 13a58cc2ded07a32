"""The entries of a transcript. They are stored as they are, so a field's name is part of the ledger's format."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from relevo.domain.reading import Seen, Span
from relevo.domain.reasons import Limit
from relevo.domain.usage import Tokens

Stop = Literal["end", "cut", "paused", "refused"]


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str  # as the model wrote them, so not always JSON


class Image(Struct, frozen=True):
    """Its bytes are an artifact, so they are stored once however many messages show it."""

    address: str
    media_type: str
    width: int
    height: int
    has_text: bool = False  # it is a page whose text is given too

    @property
    def weight(self) -> int:
        """About how many bytes of text would take as much of a window."""
        return self.width * self.height // 200


class Attachment(Struct, frozen=True, omit_defaults=True):
    """A file as a model is shown it."""

    text: str
    images: tuple[Image, ...] = ()


class Observation(Struct, frozen=True, array_like=True):
    """Something the engine saw a tool do. `detail` is a file's digest, or how a command ended."""

    kind: Literal["read", "changed", "ran"]
    subject: str
    detail: str = ""


def note_files(seen: dict[str, Seen], observed: Iterable[Observation], shown: Span | None) -> None:
    for each in observed:
        if each.kind != "ran":
            seen[each.subject] = seen.get(each.subject, Seen()).after(each.detail, shown)


class _Entry(Struct, frozen=True, tag=str.lower, omit_defaults=True):
    pass


class User(_Entry, frozen=True):
    """`task` and `person` messages outlive every compaction, word for word."""

    text: str
    kind: Literal["task", "person", "news", "resume", "nudge", "last-call"] = "task"
    # For a last call, the limit that was reached, in words and as a value:
    reason: str = ""
    limit: Limit | None = None
    images: tuple[Image, ...] = ()


class Reply(_Entry, frozen=True):
    model: str
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    stop: Stop = "end"
    tokens: Tokens | None = None
    raw: Any = None  # the provider's own blocks, such as signed thinking, to send back verbatim


class ToolResult(_Entry, frozen=True):
    """`invalid` means that the call was malformed or not allowed, and nothing ran."""

    call_id: str
    text: str
    status: Literal["ok", "error", "invalid"] = "ok"
    observed: tuple[Observation, ...] = ()
    shown: Span | None = None  # the part of the observed file that the agent now knows
    images: tuple[Image, ...] = ()
    remark: str = ""  # ours, which the model reads before the text
    is_hidden: bool = False  # the text only says where the output is
    exit_code: int | None = None  # of its command, where a coding program must be given that


class Started(_Entry, frozen=True):
    """A writing call is about to run. Found without a result, its outcome is unknown."""

    call_id: str


class Prefix(_Entry, frozen=True):
    """Starts a new byte-stable prefix: at the beginning, on a change of model or tools, and at each compaction.

    Entries before position `kept_from` give way to `summary`, and tool output before `shown_from` is hidden.
    The rest of the tool output that came before this entry is cut to `clip` bytes.
    """

    model: str
    system: str
    tools: str  # a digest of the tools on offer
    shown_from: int = 0
    kept_from: int = 0
    summary: str = ""
    clip: int | None = None


class Memo(_Entry, frozen=True):
    """Something that the task must not lose in a crash, such as a paid summary. No model sees it."""

    key: str
    value: str


class Earlier(_Entry, frozen=True):
    """Stored in place of a session's conversation so far: the first `steps` steps of that run's root."""

    run: str
    steps: int
    intact: bool = False  # they are sent as they were then, so their signed thinking still holds


Message = User | Reply | ToolResult
Entry = User | Reply | ToolResult | Started | Prefix | Memo


def as_history(message: Message, *, intact: bool = False) -> Message:
    """A message of an earlier run. Only the new request must outlive compaction, and an old limit forbids nothing."""
    if isinstance(message, User):
        text = f"[This request reached {message.reason}.]" if message.kind == "last-call" else message.text
        return User(text, "news", images=message.images)
    if isinstance(message, Reply):
        return Reply(message.model, message.text, message.calls, message.stop, raw=message.raw if intact else None)
    return message
