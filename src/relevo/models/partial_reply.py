"""A reply in the making. Each wire says how its events add to one."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from relevo.domain.messages import Reply, Stop, ToolCall
from relevo.domain.text import clean
from relevo.domain.usage import FlexTokens, Tokens
from relevo.models import failures
from relevo.models.encoding import Json, clean_json, load
from relevo.models.providers import Endpoint

UNSEEN_SECONDS = 3600  # about what the longest reply takes


class PartialCall(Struct):
    id: str = ""
    name: str = ""
    arguments: list[str] = []


class PartialReply(ABC):
    def __init__(self, endpoint: Endpoint, on_text: Callable[[str], None] | None) -> None:
        self.endpoint, self._on_text = endpoint, on_text
        self.calls: list[PartialCall] = []
        self.stop: Stop | None = None  # until it is set, the reply is not whole
        self.tokens: Tokens | None = None
        self.cap: int | None = None  # the output cap of the request
        self.is_streamed = True
        self.is_flex = False  # the provider says that this tier served it
        self.queue_seconds: float = 0  # how long it may take to begin, if that is longer than a stream may be silent
        self.on_start: Callable[[], None] | None = None
        self._text: list[str] = []
        self._unshown = ""
        self._unseen_ends = 0.0

    @abstractmethod
    def read(self, event: Json) -> None: ...

    @abstractmethod
    def kept(self) -> Any:
        """What must go back to the provider and cannot be rebuilt from the text and calls, if anything."""

    def take(self, data: str) -> None:
        try:
            event = load(data)
            if event.get("error") or event.get("type") == "error":
                self.fail(event)
            self.read(event)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            raise failures.broken(self.endpoint, f"an event makes no sense: {data}") from None
        if self._unshown:
            held = 1 if "\ud800" <= self._unshown[-1] <= "\udbff" else 0  # its other half may be in the next event
            self._show(len(self._unshown) - held)
        if self.is_flex and type(self.tokens) is Tokens:
            self.tokens = FlexTokens(*msgspec.structs.astuple(self.tokens))
        if self.on_start and self.has_begun:
            self.on_start()

    @property
    def has_begun(self) -> bool:
        return bool(self._text or self.calls or self.tokens)

    def done(self) -> None:
        """The stream's own end. Snowflake gives no finish reason, but only a whole reply has its usage too."""
        if self.stop is None and self.tokens and self.tokens.output and self.endpoint.wire == "chat":
            self.stop = "cut" if self.cap and self.tokens.output >= self.cap else "end"

    @property
    def is_writing_unseen(self) -> bool:
        """Hidden thinking, and a call's argument until it is whole, send nothing but keep-alives."""
        return time.monotonic() < self._unseen_ends

    def open_part(self, *, is_unseen: bool) -> None:
        self._unseen_ends = time.monotonic() + UNSEEN_SECONDS if is_unseen else 0

    def close_part(self) -> None:
        self._unseen_ends = 0

    def say(self, text: str | None) -> None:
        self._unshown += text or ""

    def count(self, read: int | None, written: int | None, cached: int | None, stored: int | None) -> None:
        counts = Tokens(*[max(0, int(count or 0)) for count in (read, written, cached, stored)])
        self.tokens = counts if counts.input else self.tokens  # no request is empty: zeros mean "not counted"

    def fail(self, error: object) -> None:
        raise failures.stream_error(self.endpoint, error, started=self.has_begun)

    def reply(self) -> Reply:
        if self.stop is None:
            raise failures.broken(self.endpoint, "the stream ended with no finish reason")
        self._show(len(self._unshown))
        calls = tuple(
            ToolCall(clean(call.id), clean(call.name), clean_json("".join(call.arguments)).strip() or "{}")
            for call in self.calls
        )
        kept = (blocks := self.kept()) and _intact(blocks)
        raw = {self.endpoint.wire: kept} if kept else None
        return Reply(self.endpoint.model, "".join(self._text), calls, self.stop, self.tokens, raw)

    def begin_call(self, given_id: object, name: object) -> PartialCall:
        self.calls.append(PartialCall(str(given_id or ""), str(name or "")))
        return self.calls[-1]

    def _show(self, size: int) -> None:
        if size:
            self._text.append(clean(self._unshown[:size]))
            self._unshown = self._unshown[size:]
            if self._on_text:
                self._on_text(self._text[-1])


def as_text(arguments: object) -> str:
    """Some servers send a call's arguments as an object, where the wire has a string."""
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False) if arguments else ""


def _intact(kept: Any) -> Any:
    """Signed blocks cannot be cleaned, so those that would need it are let go."""
    text = json.dumps(kept)
    try:
        return None if "\\u0000" in text else msgspec.json.decode(text)
    except ValueError:
        return None
