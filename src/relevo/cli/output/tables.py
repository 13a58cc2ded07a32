"""Tables in plain text. In a terminal, the last column is cut to the width of the screen."""

import time
from collections.abc import Iterable, Sequence
from unicodedata import combining, east_asian_width

from relevo.cli.output import wording
from relevo.cli.output.printing import harmless
from relevo.cli.startup import stdout_width
from relevo.domain.plan import ROOT
from relevo.domain.results import Event, Result, TaskResult
from relevo.domain.text import line
from relevo.domain.usage import Usage

_FIGURES = {"#", "SEQ", "TRIES", "CALLS", "TOKENS", "INPUT", "CACHED", "OUTPUT", "COST", "UNPRICED"}  # set to the right
_NARROWEST = 12


def table(heads: Sequence[str], rows: Iterable[Sequence[object]], *, cut: bool = True) -> str:
    """Columns that hold nothing are left out. Without `cut`, the last is shown whole."""
    cells = [[harmless(line(str(cell), 1000)) for cell in row] for row in rows]
    kept = [at for at in range(len(heads)) if any(row[at] for row in cells)]
    cells.insert(0, list(heads))
    widths = {at: max(_width(row[at]) for row in cells) for at in kept}
    screen = stdout_width() if cut else None
    room = max(_NARROWEST, screen - sum(widths[at] + 2 for at in kept[:-1])) if screen else 1000

    def laid(text: str, at: int) -> str:
        gap = " " * (widths[at] - _width(text))
        return gap + text if heads[at] in _FIGURES else _fit(text, room) if at == kept[-1] else text + gap

    return "\n".join("  ".join(laid(row[at], at) for at in kept).rstrip() for row in cells)


def _news(task: TaskResult) -> str:
    return line(str(task.wait or task.error or task.summary))


def task_table(result: Result) -> str:
    rows: list[Sequence[object]] = [
        (task.name, task.role or "", task.status, task.attempts, *_spent(task.usage), _news(task))
        for task in result.tasks
    ]
    if own := root_usage(result):
        rows.insert(0, (ROOT, "", "", "", *_spent(own), ""))
    return table(("TASK", "ROLE", "STATUS", "TRIES", "TOKENS", "COST", "REPORT"), rows)


def event_table(events: Iterable[Event]) -> str:
    rows = [(each.seq, clock(each.time), each.task or "", each.type, event_details(each)) for each in events]
    return table(("SEQ", "TIME", "TASK", "EVENT", "DETAIL"), rows)


def event_details(event: Event) -> str:
    worker = f"worker {event.worker}" if event.type in ("claimed", "lease-expired", "handed-back") else ""
    return ", ".join(filter(None, [wording.details(event), worker]))


def model_table(result: Result) -> str:
    rows = [
        (
            model,
            *(f"{figure:,}" for figure in (use.model_calls, use.input_tokens, use.cached_tokens, use.output_tokens)),
            wording.money(use.cost_usd),
        )
        for model, use in result.usage_by_model.items()
    ]
    return table(("MODEL", "CALLS", "INPUT", "CACHED", "OUTPUT", "COST"), rows)


def run_table(results: Iterable[Result]) -> str:
    rows = [
        (run.run_id, clock(run.created, "%b %d %H:%M"), run.status, *_spent(run.usage), _request(run))
        for run in results
    ]
    return table(("RUN", "STARTED", "STATUS", "TOKENS", "COST", "REQUEST"), rows)


def dead_table(results: Iterable[Result]) -> str:
    rows: list[Sequence[object]] = []
    for run in results:
        rows += [(run.run_id, task.name, task.attempts, task.error) for task in run.tasks if task.status == "failed"]
        if run.status == "failed":
            rows.append((run.run_id, ROOT, "", run.error))
    return table(("RUN", "TASK", "TRIES", "CAUSE"), rows, cut=False)


def root_usage(result: Result) -> Usage | None:
    """The run's usage less its tasks', if the root made calls."""
    whole, tasks = result.usage, sum((task.usage for task in result.tasks), Usage())
    calls = whole.model_calls - tasks.model_calls
    cost = None if whole.cost_usd is None else max(0, whole.cost_usd - (tasks.cost_usd or 0))
    tokens = whole.total_tokens - tasks.total_tokens
    return Usage(total_tokens=tokens, cost_usd=cost, model_calls=calls) if calls else None


def clock(seconds: float, form: str = "%H:%M:%S") -> str:
    return time.strftime(form, time.localtime(seconds))


def _request(run: Result) -> str:
    return line(run.request, 120) or f"(a plan of {wording.count(len(run.tasks), 'task')})"


def _spent(usage: Usage) -> tuple[str, str]:
    if not usage.model_calls:
        return "", ""
    return f"{usage.total_tokens:,}", "" if usage.cost_usd is None else wording.money(usage.cost_usd)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if combining(each) else 2 if east_asian_width(each) in "WF" else 1 for each in text)


def _fit(text: str, room: int) -> str:
    if _width(text) <= room:
        return text
    text = text[:room]
    while _width(text) >= room:
        text = text[:-1]
    return text + "…"


def facts(named: dict[str, object]) -> str:
    width = max(map(len, named)) + 2
    return "\n".join(f"{name:<{width}}{value}" for name, value in named.items() if value)
