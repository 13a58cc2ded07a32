"""Writing to the terminal. Text from models, tools and files stays text."""

import re
import sys

import msgspec

from relevo.domain.text import clean

_UNSEEN = "\x7f-\x9f\u202a-\u202e\u2066-\u2069"  # controls that JSON lets through, and marks that reorder text
_CONTROL = re.compile(f"[\x00-\x08\x0b-\x1f{_UNSEEN}]")


def harmless(text: str) -> str:
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], clean(text).replace("\r\n", "\n"))


def exact(text: str) -> str:
    """For a call to approve: in ASCII, so that nothing can hide, change places or pass for another letter."""
    return harmless(text).encode("ascii", "backslashreplace").decode()


def say(text: str) -> None:
    print(harmless(text), flush=True)


def warn(text: str) -> None:
    print(harmless(text), file=sys.stderr, flush=True)


def say_json(value: object) -> None:
    text = re.sub(f"[{_UNSEEN}]", lambda found: f"\\u{ord(found[0]):04x}", msgspec.json.encode(value).decode())
    sys.stdout.buffer.write(text.encode() + b"\n")
    sys.stdout.flush()
