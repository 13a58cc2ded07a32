"""How an answer to an approval is read, and which calls it covers."""

import re
from typing import Literal

_YES = frozenset({"y", "yes", "ok", "okay", "allow", "allowed", "approve", "approved"})
_MORE_THAN_ONE_PROGRAM = re.compile(r"[;&|<>`$(){}\n\r\\]")
_CODE_FOLLOWS = re.compile(r"-[a-z]?[ce]|--eval")
_RUNS_ANOTHER = frozenset({"command", "env", "eval", "exec", "nice", "nohup", "sudo", "time", "timeout", "xargs"})
_INTERPRETER = re.compile(r"(?:ba|da|z)?sh|python[\d.]*|node|perl|ruby")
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
    if not words or _could_be_any_program(words):
        return [command]
    return words[: 3 if words[1:2] and words[1] in _PROGRAM_FOLLOWS else 2]


def _could_be_any_program(words: list[str]) -> bool:
    """As with `timeout 60` or `bash -x`, whose first two words do not say what is run."""
    program, second = words[0].rpartition("/")[2], "".join(words[1:2])
    if "=" in words[0] or program in _RUNS_ANOTHER or _CODE_FOLLOWS.fullmatch(second):
        return True
    return bool(_INTERPRETER.fullmatch(program)) and second.startswith("-") and second != "-m"
