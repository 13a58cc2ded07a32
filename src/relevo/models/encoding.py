"""Turning whatever a model once wrote into something that every provider accepts back."""

import json
import re
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

import msgspec

from relevo.domain.messages import Reply, ToolCall
from relevo.domain.text import clean

Json = dict[str, Any]
NO_TEXT = "(empty)"  # providers refuse blank messages

_PLAIN_ID, _ODD_IN_NAME = re.compile(r"[\w-]{1,40}", re.ASCII), re.compile(r"[^\w-]", re.ASCII)
_ODD_ESCAPES = re.compile(r"\\\\|((?:\\u(?:0000|[dD][89a-fA-F][0-9a-fA-F]{2}))+)")


def clean_json(text: str) -> str:
    """`clean` for JSON, whole or half-written, where NUL and surrogates may also hide in escapes."""
    if "\\u" in text:
        text = _ODD_ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"') if found[1] else found[0], text)
    return clean(text)


def dump(value: object) -> bytes:
    try:
        data = msgspec.json.encode(value)
    except UnicodeEncodeError:  # half a surrogate pair
        return clean_json(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()
    return clean_json(data.decode()).encode() if b"\\u0000" in data else data


def load(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # the standard parser lets half a surrogate pair through to `clean`
        return json.loads(text)


def filled(text: str) -> str:
    return text if text and not text.isspace() else NO_TEXT


def is_object(text: str) -> bool:
    try:
        return isinstance(msgspec.json.decode(text), dict)
    except (ValueError, RecursionError):
        return False


def call_id(given: str) -> str:
    """The same id if every wire takes it, or else one derived from it."""
    if _PLAIN_ID.fullmatch(given):
        return given
    return "call_" + sha256(clean(given).encode()).hexdigest()[:24]


def valid(call: ToolCall) -> ToolCall:
    name, arguments = _ODD_IN_NAME.sub("_", call.name[:64]), clean_json(call.arguments)
    return ToolCall(call_id(call.id), name or "unnamed", arguments if is_object(arguments) else "{}")


def arrange(reply: Reply, layout: list[Json]) -> Iterator[tuple[str | ToolCall | None, Json]]:
    """The reply's text and calls in the order that they came, among the blocks kept verbatim (given as None).

    A layout's slots are `{"keep": block}`, `{"text": fields, "size": characters}` and `{"call": fields}`. It holds
    no text or call of its own, because those may have been masked or renamed since.
    """
    text, calls = reply.text, [valid(call) for call in reply.calls]
    texts_left, ends_well = sum("text" in slot for slot in layout), False
    for slot in layout:
        if "keep" in slot:
            ends_well = False
            yield None, slot["keep"]
        elif "text" in slot:
            texts_left -= 1
            size = slot["size"] if texts_left else len(text)
            part, text = text[:size], text[size:]
            if part.strip():
                ends_well = True
                yield part, slot["text"]
        elif calls:
            ends_well = True
            yield calls.pop(0), slot["call"]
    if text.strip() or not (ends_well or calls):  # a message may be neither empty nor end in reasoning
        yield filled(text), {}
    for call in calls:
        yield call, {}
