"""Globs over paths, as regular expressions."""

import fnmatch
import re

_TOKEN = re.compile(r"\*\*/|\*\*|(\[[^]]+])|.", re.DOTALL)
_NO_LEADING_DOT = r"(?!(?<![^/])\.)"


def compile_glob(pattern: str, *, dots: bool, braces: bool) -> re.Pattern[str]:
    """`dots` lets a wildcard match a name's leading dot, and `braces` reads {a,b} as a choice. Raises re.error."""
    guard = "" if dots else _NO_LEADING_DOT
    wildcards = {"**/": f"(?:{guard}[^/]+/)*", "**": f"(?:{guard}.)*", "*": f"{guard}[^/]*", "?": f"{guard}[^/]"}
    if braces and "{" in pattern:
        wildcards |= {"{": "(?:", ",": "|", "}": ")"}

    def translated(token: re.Match[str]) -> str:
        literal = re.escape(token[0])
        if token[1]:  # a set of characters, or itself: file names such as [id].ts are common
            return f"(?:{guard}(?!/){fnmatch.translate(token[0])[:-2]}|{literal})"
        return wildcards.get(token[0], literal)

    return re.compile(_TOKEN.sub(translated, pattern), re.DOTALL)
