"""Where a text that was not found comes nearest to the file, and how it differs there."""

import heapq
import re
from collections import Counter
from itertools import takewhile

MOST_SHOWN = 20
MOST_COMPARED = 50_000
_WIDTH = 200
_NUMBERED = re.compile(r"(?m)^ *\d+\t")
_TOKEN = re.compile(r"\w+|[^\w\s]")


def near_miss(text: str, old: str) -> str:
    lines, old = text.replace("\r\n", "\n").split("\n"), old.replace("\r\n", "\n")
    if _NUMBERED.match(old) and _NUMBERED.sub("", old) in "\n".join(lines):
        return "Leave out the line numbers, and the tab after each."
    wanted = old.split("\n")
    if (first := _nearest(lines, wanted)) is None:
        return "Nothing in the file is like it. Read the file, and copy the text exactly."
    found = lines[first : first + len(wanted)]
    differing = next((place for place in range(len(found)) if not _fits(found[place], wanted, place)), len(found) - 1)
    start = max(min(differing - MOST_SHOWN // 2, len(found) - MOST_SHOWN), 0)
    shown = (f"{first + place + 1}\t{_cut(found[place])}" for place in range(start, len(found))[:MOST_SHOWN])
    how = _difference(found[differing], wanted[differing])
    return "\n".join([f"The nearest is this, where line {first + differing + 1} {how}:", *shown])


def _nearest(lines: list[str], wanted: list[str]) -> int | None:
    """The first line of the stretch that shares most words and signs with what is wanted, line for line."""
    have = [set(_TOKEN.findall(line[:2000].lower())) for line in lines[:MOST_COMPARED]]
    longest = heapq.nlargest(8, range(len(wanted)), key=lambda place: len(wanted[place].strip()))
    sought = {place: tokens for place in longest if (tokens := set(_TOKEN.findall(wanted[place].lower())))}
    scores = Counter[int]()
    for place, tokens in sought.items():
        for first, others in enumerate(have[place:]):
            if shared := len(tokens & others):
                scores[first] += 900 * shared // len(tokens) + 100 * shared // len(others)
    return next((first for first, score in scores.most_common(1) if score >= 400 * len(sought)), None)


def _fits(line: str, wanted: list[str], place: int) -> bool:
    """The text may start and end in the middle of a line."""
    if len(wanted) == 1:
        return wanted[0] in line
    if place == 0:
        return line.endswith(wanted[0])
    return line.startswith(wanted[place]) if place == len(wanted) - 1 else line == wanted[place]


def _difference(line: str, wanted: str) -> str:
    if not line.strip() or not wanted.strip():
        return "is not blank, as yours is" if line.strip() else "is blank, and yours differs"
    if line.strip() == wanted.strip() and _indent(line) != _indent(wanted):
        return f"is indented by {_indent(line)}, and yours by {_indent(wanted)}"
    if "".join(line.split()) == "".join(wanted.split()):
        return f"differs only in white space: it is {_cut(line)!r}"
    line, wanted = line[max(line.find(wanted.split()[0]), 0) :].lstrip(), wanted.lstrip()
    same = len(list(takewhile(bool, map(str.__eq__, line, wanted))))
    start = max(same - 15, 0)
    return f"has {line[start : start + 50]!r}, and yours {wanted[start : start + 50]!r}"


def _indent(line: str) -> str:
    space = line[: len(line) - len(line.lstrip())]
    counts = (space.count("\t"), "tab"), (len(space) - space.count("\t"), "space")
    return " and ".join(f"{count} {kind}{'s' * (count > 1)}" for count, kind in counts if count) or "nothing"


def _cut(line: str) -> str:
    return line if len(line) <= _WIDTH else line[:_WIDTH] + "…"
