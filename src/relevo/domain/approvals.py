"""How an answer to an approval is read, and which calls it covers."""

import re
from typing import Literal

_YES = frozenset({"y", "yes", "ok", "okay", "allow", "allowed", "approve", "approved"})
_MORE_THAN_ONE_PROGRAM = re.compile(r"[;&|<>`$(){}\n\r\\]")
_CODE_FOLLOWS = re.compile(r"-[a-z]?[ce]|--eval")
_PROGRAM_FOLLOWS = "-m", "exec", "run"


def meaning(answer: str) -> Literal["yes", "always", "no"]:
    word = answer.strip().rstrip(".!").lower()
    return "always" if word == "always" else "yes" if word in _YES else "no"


def plain_words(command: object) -> list[str] | None:
    """The words of a command that runs one program, with no help from the shell."""
    return command.split() if isinstance(command, str) and not _MORE_THAN_ONE_PROGRAM.search(command) else None


def leading_words(command: object) -> list[str]:
    """The program and its verb, such as `pip install`. Where those say too little, the whole command."""
    if not isinstance(command, str):
        return []
    words = plain_words(command)
    if not words or "=" in words[0] or any(map(_CODE_FOLLOWS.fullmatch, words[1:2])):
        return [command]
    return words[: 3 if words[1:2] and words[1] in _PROGRAM_FOLLOWS else 2]
