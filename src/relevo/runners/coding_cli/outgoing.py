"""A program's request on its way out: masked, measured, and given the output cap that the budget pays for.

A program sends its whole history with each call, so each message is read once, and is only looked up after that.
"""

import json
import re
import zlib
from collections import Counter
from typing import Any

import msgspec
from msgspec import Raw, Struct

from relevo.domain.secrets import Secrets
from relevo.domain.usage import Tokens
from relevo.models.encoding import Json, dump
from relevo.runners.coding_cli.progress import Counted
from relevo.task.budget import FRAMING

HISTORIES = ("messages", "input")
PREAMBLES = ("system", "instructions", "tools")
DEARER = ("service_tier", "speed")  # left out: they raise the price above the listed one
REACH_NOBODY = ("request_user_input", "request_user_input_async", "send_message_to_user_async")  # Codex's own asking
IMAGE_TOKENS = 5000  # the most for one, however few its bytes
LEAST_THINKING = 1024

_CACHE_MARK = re.compile(rb',\s*"cache_control":\s*\{[^{}]*\}')  # it moves to the newest message with each call
_HOUR = re.compile(rb'"ttl":\s*"1h"')
_IMAGE = re.compile(rb'"type":\s*"(?:input_)?image"')
_DOCUMENT = re.compile(rb'"(?:application/pdf|input_file)"')


class Part(Struct, frozen=True):
    """A message, or the system prompt or tools."""

    masked: bytes | None  # None if it goes as it came
    digest: int
    most_tokens: int  # no token is shorter than a byte
    has_document: bool  # whose pages may be more tokens than bytes
    caches_for_an_hour: bool


class Outgoing:
    def __init__(self, body: bytes, secrets: Secrets, known: dict[bytes, Part], last: Counted) -> None:
        """`known` holds the parts of earlier requests. Raises ValueError for what is no request."""
        self._secrets, self._known, self._parts = secrets, known, list[Part]()
        self._fields: Json = {}
        for name, raw in msgspec.json.decode(body, type=dict[str, Raw]).items():
            if name in HISTORIES:
                self._fields[name] = [self._read(each) for each in msgspec.json.decode(raw, type=list[Raw])]
            elif name in PREAMBLES:
                self._fields[name] = self._read(raw)
            elif name not in DEARER:
                self._fields[name] = _masked(msgspec.json.decode(raw), secrets)
        self.model = str(self._fields.get("model") or "")
        self.streams = self._fields.get("stream") is True
        self._thinking: Json = self._fields.get("thinking") or {}
        new = self._uncounted(last if last.model == self.model else Counted())
        self.has_new_document = any(part.has_document for part in new)
        self.bound = self._bound(last.tokens if len(new) < len(self._parts) else Tokens(0, 0), new)

    @property
    def asked_output(self) -> int | None:
        return self._fields.get("max_tokens") or self._fields.get("max_output_tokens")

    @property
    def least_output(self) -> int:
        return LEAST_THINKING + 1 if "budget_tokens" in self._thinking else 1

    @property
    def caches_for_an_hour(self) -> bool:
        return any(part.caches_for_an_hour for part in self._parts)

    def counted(self, tokens: Tokens) -> Counted:
        return Counted(self.model, tokens, tuple(part.digest for part in self._parts))

    def body(self, cap_field: str | None = None, cap: int = 0) -> bytes:
        fields = self._fields | ({cap_field: cap} if cap_field else {})
        if cap_field and self._thinking.get("budget_tokens", 0) >= cap:
            fields["thinking"] = self._thinking | {"budget_tokens": max(LEAST_THINKING, cap // 2)}
        return msgspec.json.encode(fields)

    @property
    def envelope(self) -> Json:
        """Its fields that say who calls, and how."""
        names = ("model", "stream", "store", "metadata", "client_metadata")
        return {name: value for name, value in self._fields.items() if name in names}

    def for_counting(self) -> bytes:
        names = ("model", "thinking", *HISTORIES, *PREAMBLES)
        return msgspec.json.encode({name: value for name, value in self._fields.items() if name in names})

    def _uncounted(self, last: Counted) -> list[Part]:
        counted, new = Counter(last.digests), []
        for part in self._parts:
            counted[part.digest] -= 1
            if counted[part.digest] < 0:
                new.append(part)
        return new

    def _bound(self, last: Tokens, new: list[Part]) -> int:
        """The most input tokens that it can be charged: the last count, and a token for each byte that is new."""
        bound = last.input + last.output + sum(part.most_tokens for part in new)
        if not any(part.has_document for part in self._parts):
            bound = min(bound, sum(part.most_tokens for part in self._parts))  # less, once it has compacted
        return bound + FRAMING

    def _read(self, raw: Raw) -> Raw:
        data = bytes(raw)
        if (part := self._known.get(data)) is None:
            part = self._known[data] = _part(data, self._secrets)
        self._parts.append(part)
        return Raw(part.masked) if part.masked else raw


def _part(data: bytes, secrets: Secrets) -> Part:
    value = json.loads(data)
    masked = dump(safe) if (safe := _masked(value, secrets)) != value else None
    sent = masked or data
    unmarked = _CACHE_MARK.sub(b"", sent)
    most_tokens = len(sent) + IMAGE_TOKENS * len(_IMAGE.findall(sent))
    digest = len(unmarked) << 32 | zlib.crc32(unmarked)
    return Part(masked, digest, most_tokens, bool(_DOCUMENT.search(sent)), bool(_HOUR.search(sent)))


def _masked(value: Any, secrets: Secrets) -> Any:
    match value:
        case str():
            return secrets.mask(value)
        case list():
            return [_masked(each, secrets) for each in value if not _reaches_nobody(each)]
        case {"type": "thinking" | "redacted_thinking" | "base64"}:  # signed or binary: a mask would only break it
            return value
        case dict():
            return {key: each if key == "encrypted_content" else _masked(each, secrets) for key, each in value.items()}
    return value


def _reaches_nobody(value: object) -> bool:
    return isinstance(value, dict) and value.get("type") == "function" and value.get("name") in REACH_NOBODY
