"""Writing to the terminal. Text from models, tools and files stays text."""

import re
import sys

import msgspec

from relevo.domain.text import clean

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], clean(text).replace("\r\n", "\n"))


def say(text: str) -> None:
    print(harmless(text), flush=True)


def warn(text: str) -> None:
    print(harmless(text), file=sys.stderr, flush=True)


def say_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.flush()
