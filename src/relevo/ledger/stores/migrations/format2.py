"""Format 1 kept in words why a task stopped. This is the one place that reads them, to give each row its types."""

import json
import re
import zlib
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

from relevo.domain.budget import Amount, limit
from relevo.domain.reasons import Cause, Limit, LimitName
from relevo.domain.spending import day_of
from relevo.domain.usage import Usage
from relevo.ledger import totals
from relevo.ledger.rows import Tally, decompressed, packed, to_json
from relevo.ledger.search import words_of
from relevo.ledger.store import Tx

Body = dict[str, Any]
PAGE = 2000
DAMAGE = ValueError, LookupError, TypeError, AttributeError, zlib.error  # such a row stays as it is

_LIMITS: dict[LimitName, str] = {
    "cost": r"the limit of \$([\d.e+-]+)",
    "unpriced-tokens": r"the limit of ([\d,]+) tokens of unknown price",
    "tokens": r"the limit of ([\d,]+) tokens",
    "turns": r"the limit of ([\d,]+) turns",
    "time": r"the time limit of ([\d.e+-]+) s",
    "session": r"the session's limit()",
    "share": r"its share of the budget()",
    "own-tokens": r"its limit of ([\d,]+) tokens",
    "own-time": r"its time limit of ([\d.e+-]+) s",
}
_FAILURES: dict[Cause, str] = {
    "check": "the check `",
    "conflict": "its patch conflicts with ",
    "lost": "its worker was lost ",
}


async def upgrade(tx: Tx) -> None:
    await _type_reasons(tx)
    await _add_up_totals(tx)
    await _share_sessions(tx)
    await _list_words(tx)


async def _list_words(tx: Tx) -> None:
    """A plan's task names are left out, since they would have to be read for every run."""
    sql, after = "SELECT id, workspace, created, body FROM runs JOIN requests ON run = id WHERE id > $1", ""
    while rows := await tx.all(f"{sql} ORDER BY id LIMIT {PAGE}", after):
        listed = []
        for run, workspace, created, body in rows:
            request = _object(body)
            words = words_of(run, request.get("options", {}).get("branch"), request.get("text", ""), ())
            listed.append((run, workspace, created, words))
        await tx.many("INSERT INTO run_words (run, workspace, created, words) VALUES ($1, $2, $3, $4)", listed)
        after = rows[-1][0]


async def _add_up_totals(tx: Tx) -> None:
    """A run's spending and setbacks count on the day that it was started."""
    sums, after = defaultdict[totals.Key, Tally](Tally), ""
    while rows := await tx.all(
        f"SELECT id, workspace, created, state FROM runs WHERE id > $1 ORDER BY id LIMIT {PAGE}", after
    ):
        for _, workspace, created, body in rows:
            state = _object(body)
            tallies = [(model, totals.tally_of(Usage(**usage))) for model, usage in state.get("usage", {}).items()]
            tallies += [("", totals.SETBACKS[type]) for type in Counter[str](state.get("setbacks")).elements()]
            for model, tally in tallies:
                key = totals.Key(day_of(created).isoformat(), workspace or "", "", model)
                sums[key] = totals.plus(sums[key], tally)
        after = rows[-1][0]
    await totals.add_all(tx, sums)


async def _share_sessions(tx: Tx) -> None:
    """Format 1 divided a session's limit among its runs as they started."""
    sql = "SELECT id, max_tokens, max_cost FROM sessions WHERE max_tokens IS NOT NULL OR max_cost IS NOT NULL"
    for session, tokens, cost in await tx.all(sql):
        key, spent, in_flight, held = f"session {session}", Amount(), Amount(), Amount()
        for run, body in await tx.all("SELECT id, state FROM runs WHERE session = $1", session):
            if state := _object(body):
                for usage in state.get("usage", {}).values():
                    spent += Amount(usage["total_tokens"], usage["cost_usd"] or 0)
                in_flight += Amount(*state.get("in_flight", ()))
                held += Amount(*state.get("held", ())) if state.get("counts", {}).get("running") else Amount()
                await tx.execute("UPDATE runs SET state = $2 WHERE id = $1", run, to_json(state | {"shared": [key]}))
        drawn = {"spent": spent, "in_flight": in_flight, "held": held}
        ceiling = {"name": Limit("session"), "limit": limit(tokens, cost), "drawn": drawn}
        await tx.execute("INSERT INTO ceilings (key, body) VALUES ($1, $2)", key, to_json(ceiling))


def _object(body: str) -> Body:
    try:
        return dict(json.loads(body))
    except (ValueError, TypeError):  # a damaged row stays as it is
        return {}


async def _type_reasons(tx: Tx) -> None:
    after = ("", "")
    sql = (
        "SELECT run, name, status, retry_at, state FROM tasks WHERE (run, name) > ($1, $2)"
        f""" AND (status != 'succeeded' OR state LIKE '%"reason":%') ORDER BY run, name LIMIT {PAGE}"""
    )
    while rows := await tx.all(sql, *after):
        states = []
        for row in rows:
            with suppress(*DAMAGE):
                states.append((row[0], row[1], to_json(await _state(tx, *row))))
        await tx.many("UPDATE tasks SET state = $3 WHERE run = $1 AND name = $2", states)
        after = rows[-1][0], rows[-1][1]
    for id, body in await tx.all("SELECT id, body FROM questions WHERE answer IS NULL"):
        with suppress(*DAMAGE):
            await tx.execute("UPDATE questions SET body = $2 WHERE id = $1", id, to_json(_question(json.loads(body))))


async def _state(tx: Tx, run: str, name: str, status: str, retry_at: float | None, body: str) -> Body:
    state: Body = json.loads(body)
    if call := state.pop("call", None):
        state["reservations"] = {"call": call}
    if (words := state.pop("reason", None)) is not None:
        state["reason"] = _reason(status, words)
    if status == "waiting":
        asks = await tx.one("SELECT 1 FROM questions WHERE run = $1 AND task = $2 AND answer IS NULL", run, name)
        state["waits_for"] = "a time" if retry_at is not None else "a person" if asks else "tasks"
    if status != "succeeded" and state.get("messages"):
        await _type_last_calls(tx, run, name)
    return state


def _reason(status: str, words: str) -> Body:
    """It is worded again exactly as it was."""
    if status == "blocked":
        return {"cause": "blocked", "text": words}
    if status == "cancelled":
        return {"cause": "cancelled" if words == "it was cancelled" else "run-ended", "text": words}
    stop, _, rest = words.partition("; ")
    if status == "partial" and stop.startswith("stopped at ") and (found := _limit(stop.removeprefix("stopped at "))):
        return {"cause": found, "text": rest}
    return {
        "cause": next((cause for cause, start in _FAILURES.items() if words.startswith(start)), "error"),
        "text": words,
    }


def _limit(words: str) -> Limit | None:
    for name, pattern in _LIMITS.items():
        if found := re.fullmatch(pattern, words):
            return Limit(name, float(found[1].replace(",", "") or 0))
    return None


async def _type_last_calls(tx: Tx, run: str, task: str) -> None:
    """A task that was killed just after its last call learns from that message which limit it had reached."""
    key = "WHERE run = $1 AND task = $2"
    for position, body in await tx.all(
        f"SELECT position, body FROM messages {key} ORDER BY position DESC LIMIT 3", run, task
    ):
        entries = json.loads(decompressed(body))
        if last_calls := [entry for entry in entries if entry.get("kind") == "last-call"]:
            for entry in last_calls:
                entry["limit"] = _limit(entry.get("reason", ""))
            await tx.execute(
                f"UPDATE messages SET body = $4 {key} AND position = $3", run, task, position, packed(entries)
            )


def _question(question: Body) -> Body:
    call, said, why = question["text"].rpartition(" needs approval: ")
    if question["kind"] != "approval" or not said:
        return question
    tool = "shell" if call.startswith("`") else call.partition("(")[0]
    return question | {"tool": tool, "call": call, "why": why.removesuffix(".")}
