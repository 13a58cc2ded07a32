"""The tree of tasks, in at most a given number of lines."""

import time
from collections.abc import Mapping, Set
from itertools import chain, islice

from rich.cells import cell_len
from rich.text import Text

from relevo.cli.output import wording
from relevo.cli.output.board import Board, Row
from relevo.cli.terminal.paint import WIDEST, paint, text
from relevo.domain.text import line

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
MARKS = {
    "running": ("", "cyan"),
    "waiting": ("…", "yellow"),
    "failed": ("✗", "red"),
    "partial": ("◐", "yellow"),
    "ready": ("○", "dim"),
    "pending": ("○", "dim"),
    "blocked": ("⊘", "dim"),
    "cancelled": ("⊘", "dim"),
    "succeeded": ("✓", "green"),
}
_NOTABLE = ("running", "waiting", "failed", "partial")  # of many tasks, only these get a line
_IDLE = {"ready": "queued", "pending": "waiting for other tasks", "succeeded": "done"}


def tree(board: Board, calling: Mapping[str, str], hidden: Set[str], width: int, height: int, root: bool) -> list[str]:
    """`hidden` names the tasks that are printed above already."""
    room = height - root
    if crowded := len(board.rows) - len(hidden) > room:
        urgent = chain.from_iterable(board.by_status[status].values() for status in _NOTABLE)
        rows = list(islice(urgent, max(0, room - 1)))
    else:
        rows = [row for row in board.rows.values() if row.name not in hidden]
    width = min(width, WIDEST)
    names = min(max((cell_len(row.name) for row in rows), default=0), width // 3)
    roles = min(max((cell_len(row.role) for row in rows), default=0), 12) if width >= 70 else 0
    lines = [_line(Text(), board.root, calling, 0, 0, width)] if root else []
    for row in rows:
        branch = "" if not root else "└─ " if row is rows[-1] and not crowded else "├─ "
        lines.append(_line(Text.assemble((branch, "dim")), row, calling, names, roles, width))
    if crowded:
        counts = ", ".join(f"{len(found):,} {status}" for status in MARKS if (found := board.by_status[status]))
        lines.append(_cut(text(f"{'└─ ' * root}{board.ended:,} of {len(board.rows):,} ended: {counts}", "dim"), width))
    return [painted for each in lines for painted in paint(each, width)][:height]


def _line(start: Text, row: Row, calling: Mapping[str, str], names: int, roles: int, width: int) -> Text:
    mark, colour = MARKS[row.status]
    start.append(mark or SPINNER[int(time.monotonic() * 10) % len(SPINNER)], colour).append(" ")
    start.append(_cut(text(row.name, "bold"), names or cell_len(row.name), pad=True)).append("  ")
    if roles:
        start.append(_cut(text(row.role, "dim"), roles, pad=True)).append("  ")
    doing = calling.get(row.name) or row.doing or _IDLE.get(row.status, row.status)
    again = f"(try {row.attempt}) " if row.attempt > 1 else ""
    start.append(text(again + line(doing), colour if row.status in ("failed", "partial") else ""))
    if not (names and row.usage.model_calls):
        return _cut(start, width)
    cost = row.usage.cost_usd
    spent = f"  {row.usage.total_tokens:,} tokens" if cost is None else f"  {wording.money(cost)}"
    return _cut(start, width - len(spent) - 1, pad=True).append(spent, "dim")


def _cut(words: Text, width: int, *, pad: bool = False) -> Text:
    words.truncate(max(1, width), overflow="ellipsis", pad=pad)
    return words
