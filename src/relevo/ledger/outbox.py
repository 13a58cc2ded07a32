"""Notices that have yet to be delivered. Each is written in the commit of its cause, and goes once all have had it."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from relevo.domain.lifecycle import RUN_ENDED
from relevo.domain.notices import Notice
from relevo.domain.results import Event, Question
from relevo.domain.text import line
from relevo.domain.usage import Usage
from relevo.ledger.rows import RunRow, reader, to_json
from relevo.ledger.store import NOTICES, Tx

MOST_TEXT = 1000
_PROGRESS = ("tool-result", "succeeded", "partial", "failed", "answered", "reopened", "merged", "checked")
_read_notice = reader(Notice, "notice")


class Waiting(NamedTuple):
    id: str
    run: str
    workspace: str | None
    audience: str
    seconds: float  # until it is due


class Taken(NamedTuple):
    notice: Notice
    tries: int
    reached: list[str]  # the digests of the targets that have had it


async def post_for(tx: Tx, run: RunRow, events: Sequence[Event]) -> None:
    """Write the notices that these events call for, and note whether the run got anywhere."""
    for event in events:
        if _is_progress(event):
            run.state.progressed, run.state.stalled = tx.now, False
        if event.type == "asked":
            await _post_question(tx, run, event)
        elif event.type == f"run-{run.status}" and run.status in RUN_ENDED:
            await post(tx, run, Notice(f"{run.id}-{event.seq}", "ended", run.id, run.status, _ending(run)))


async def post(tx: Tx, run: RunRow, notice: Notice) -> None:
    await tx.execute(
        "INSERT INTO notices (id, run, seq, audience, due, tries, reached, body)"
        " VALUES ($1, $2, $3, $4, $5, 0, '', $6) ON CONFLICT DO NOTHING",
        *(notice.id, run.id, run.state.seq, run.state.audience, tx.now, to_json(notice)),
    )
    tx.topics.add(NOTICES)


async def waiting(tx: Tx) -> list[Waiting]:
    sql = "SELECT n.id, n.run, r.workspace, n.audience, n.due FROM notices n JOIN runs r ON r.id = n.run ORDER BY n.seq"
    return [Waiting(row[0], row[1], row[2], row[3], row[4] - tx.now) for row in await tx.all(sql)]


async def take(tx: Tx, notice: str, seconds: float) -> Taken | None:
    """Have a notice to oneself for `seconds`. If its taker dies, it then falls due again."""
    sql = "UPDATE notices SET due = $3, tries = tries + 1 WHERE id = $1 AND due <= $2 RETURNING body, tries, reached"
    row = await tx.one(sql, notice, tx.now, tx.now + seconds)
    return Taken(_read_notice(row[0]), row[1], row[2].split()) if row else None


async def put_back(tx: Tx, notice: str, reached: Sequence[str], seconds: float) -> None:
    sql = "UPDATE notices SET reached = $2, due = $3 WHERE id = $1"
    await tx.execute(sql, notice, " ".join(reached), tx.now + seconds)


async def remove(tx: Tx, notice: str) -> None:
    await tx.execute("DELETE FROM notices WHERE id = $1", notice)


def plain(text: str) -> str:
    """On one line, so that it cannot pass for our own last line, and with nothing that steers a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line(text, MOST_TEXT))


def _is_progress(event: Event) -> bool:
    return event.type in _PROGRESS or (event.type == "model-call" and "unconfirmed_tokens" not in event.detail)


async def _post_question(tx: Tx, run: RunRow, event: Event) -> None:
    ((body,),) = await tx.all("SELECT body FROM questions WHERE id = $1", event.detail["question"])
    question = msgspec.json.decode(body, type=Question)
    # A call is approved where it is shown whole and exactly, which this text may not be.
    then = f"relevo show {run.id}" if question.kind == "approval" else f'relevo answer {question.id} "TEXT"'
    text = f"Run {run.id}: {plain(f'{question.task} asks: {question.text}')}\n{then}"
    await post(tx, run, Notice(f"{run.id}-{event.seq}", "asked", run.id, run.status, text, (question,)))


def _ending(run: RunRow) -> str:
    used = sum(run.state.usage.values(), Usage())
    spent = f"{used.total_tokens:,} tokens" if used.cost_usd is None else f"${used.cost_usd:,.2f}"
    why = f" {plain(run.state.error)}" if run.state.error else ""
    return f"Run {run.id} has ended: {run.status}, after {spent}.{why}\nrelevo show {run.id}"
