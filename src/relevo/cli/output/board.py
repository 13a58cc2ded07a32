"""A run as it goes, kept up from its events at a cost that does not grow with its size."""

import time
from collections.abc import Sequence
from typing import get_args

from msgspec import Struct

from relevo.api import Run
from relevo.cli.output import wording
from relevo.domain.lifecycle import TASK_ENDED, TRANSITIONS, TaskStatus
from relevo.domain.plan import ROOT
from relevo.domain.results import Event, Question, Result
from relevo.domain.usage import Tokens, Usage


class Row(Struct):
    name: str
    role: str = ""
    status: str = "pending"
    doing: str = ""
    until: float | None = None  # of its wait for a provider
    attempt: int = 0
    usage: Usage = Usage()


class Board:
    def __init__(self, run: Run, result: Result, flows: Sequence[str] = ()) -> None:
        self.flows = flows  # a request can trigger a flow that its author never saw
        self.run, self.result, self.seq = run, result, result.last_event
        self.usage, self.questions = result.usage, list[Question](result.questions)
        self.root = Row(ROOT, status="running", doing="working")
        self.rows: dict[str, Row] = {}
        self.by_status: dict[str, dict[str, Row]] = {status: {} for status in get_args(TaskStatus)}
        self.uses_models = bool(result.model) or any(task.agent for task in result.tasks)
        self.told_until = 0.0  # of the last wait for a provider that was printed
        self._until: float | None = None
        self._began = time.monotonic()
        for task in result.tasks:
            until = task.wait.until if task.wait else None
            doing = wording.waiting(task.wait.until, task.wait.reason) if task.wait else task.error or ""
            self._add(Row(task.name, task.role or "", task.status, doing, until, task.attempts, task.usage))

    @classmethod
    async def of(cls, run: Run) -> "Board":
        request = await run.request()
        return cls(run, await run.show(), wording.flows(request.narrowing))

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def ended(self) -> int:
        return sum(len(self.by_status[status]) for status in TASK_ENDED)

    async def see(self, event: Event) -> None:
        if event.task is None:
            self.seq = event.seq
            return
        if event.task != ROOT and event.task not in self.rows:  # events do not say what a new task's role is
            for task in (await self.run.show()).tasks:
                if task.name not in self.rows:
                    self._add(Row(task.name, task.role or ""))
        if event.type == "asked":
            self.questions = list((await self.run.show()).questions)
        self.seq = event.seq  # only now: a reader that is cancelled above sees the event again
        row, detail = self.root if event.task == ROOT else self.rows[event.task], event.detail
        if move := TRANSITIONS.get(event.type):
            self._move(row, move.target)
            row.until = detail.get("until")
        if (doing := _doing(event)) is not None:
            row.doing = doing
        if move and row.until and row.until != self._until:
            self._put_off(row, event.time)
        row.attempt = detail.get("attempt", row.attempt)
        if event.type == "model-call":
            used = Usage.of(Tokens(detail["input_tokens"], detail["output_tokens"]), detail.get("cost_usd"))
            row.usage, self.usage = row.usage + used, self.usage + used
        elif event.type == "answered":
            self.questions = [each for each in self.questions if each.id != detail["question"]]
        elif move and move.target in TASK_ENDED:
            self.questions = [each for each in self.questions if each.task != row.name]

    def _put_off(self, prober: Row, now: float) -> None:
        """Only the task that probed reports the next try. Those whose time has passed wait with it."""
        self._until = prober.until
        for row in (self.root, *self.by_status["waiting"].values()):
            if row.until and row.until <= now:
                row.until, row.doing = prober.until, prober.doing

    def _add(self, row: Row) -> None:
        self.rows[row.name] = self.by_status[row.status][row.name] = row

    def _move(self, row: Row, status: str) -> None:
        if row is not self.root:
            del self.by_status[row.status][row.name]
            self.by_status[status][row.name] = row
        row.status = status


def _doing(event: Event) -> str | None:
    """What the task is doing after this event, if that has changed."""
    detail = event.detail
    match event.type:
        case "claimed" | "tool-result" | "checked" | "compacted":
            return "working"
        case "tool":
            return f"{detail['tool']} {detail.get('subject', '')}"
        case "checking":
            return f"checking: {detail.get('check', '')}"
        case "model-retry" | "retry":
            return f"trying again: {detail.get('reason', '')}"
        case "payer":
            return "a subscription pays" if detail["payer"] == "subscription" else "an API key pays"
        case "model-changed":
            return f"changing to {detail['model']}: {detail['reason']}"
        case "waiting" if "until" in detail:
            return wording.waiting(detail["until"], detail["reason"])
        case "waiting" if detail.get("on") == "a merge":
            return "waiting to merge"
        case "waiting":
            return "waiting for you" if detail.get("on") == "a person" else "waiting for its tasks"
        case "file-skipped":
            return str(detail["reason"])
        case "server-left-out":
            return f"going on without {detail['server']}: {detail['reason']}"
        case "reviewing":
            return "being reviewed"
        case "queued-to-merge":
            return "waiting to merge"
        case "baseline-failed":
            return str(detail["reason"])
        case "merged":
            return "merged"
        case "conflict":
            return "its patch conflicts"
        case "lease-expired":
            return "its worker was lost"
    return str(detail.get("reason", "")) if event.type in TRANSITIONS else None
