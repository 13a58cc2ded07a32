"""What was spent, by day, workspace, budget and model. `gc` leaves these totals as they are.

A run keeps its own until it has no task running, so that a turn writes no row that other runs write.
"""

from collections import defaultdict
from collections.abc import Collection
from datetime import date
from typing import NamedTuple

from relevo.domain.spending import Grouping, Spend, day_of
from relevo.domain.usage import Usage
from relevo.ledger.rows import RunState, or_else, read_run_state
from relevo.ledger.store import Tx, placeholders


class Total(NamedTuple):
    day: str
    workspace: str
    budget: str
    model: str
    cost: float
    tokens: int
    unpriced: int


def note(run: RunState, now: float, model: str, usage: Usage) -> None:
    models = run.untotalled.setdefault(day_of(now).isoformat(), {})
    cost, tokens, unpriced = models.get(model, (0, 0, 0))
    unpriced += usage.total_tokens if usage.cost_usd is None else 0
    models[model] = cost + (usage.cost_usd or 0), tokens + usage.total_tokens, unpriced


async def hand_in(tx: Tx, run_id: str, run: RunState) -> None:
    ((workspace,),) = await tx.all("SELECT workspace FROM runs WHERE id = $1", run_id)
    await _add(tx, _kept_by(run, workspace))
    run.untotalled = {}


async def add_call(tx: Tx, workspace: str, model: str, usage: Usage) -> None:
    """Count a call that belongs to no run."""
    unpriced = usage.total_tokens if usage.cost_usd is None else 0
    day = day_of(tx.now).isoformat()
    await _add(tx, [Total(day, workspace, "", model, usage.cost_usd or 0, usage.total_tokens, unpriced)])


async def _add(tx: Tx, totals: list[Total]) -> None:
    await tx.many(
        "INSERT INTO totals (day, workspace, budget, model, cost, tokens, unpriced) VALUES ($1, $2, $3, $4, $5, $6, $7)"
        " ON CONFLICT (day, workspace, budget, model) DO UPDATE"
        " SET cost = totals.cost + $5, tokens = totals.tokens + $6, unpriced = totals.unpriced + $7",
        totals,
    )


async def spend(
    tx: Tx, by: Grouping, since: date, workspaces: Collection[str] | None = None, budget: str | None = None
) -> list[Spend]:
    """Days in order, and anything else with the dearest first."""
    column = Total._fields[Total._fields.index(by)]
    sql = f"SELECT {column}, SUM(cost), SUM(tokens), SUM(unpriced) FROM totals WHERE day >= $1"
    sql += " AND budget = COALESCE($2, budget)" + (
        f" AND workspace IN {placeholders(workspaces, 3)}" if workspaces else ""
    )
    rows = list(await tx.all(f"{sql} GROUP BY {column}", since.isoformat(), budget, *workspaces or ()))
    for workspace, body in await tx.all("SELECT workspace, state FROM runs WHERE ended IS NULL"):
        state = or_else(read_run_state, body, None)
        if state and budget in (None, state.budget) and (not workspaces or workspace in workspaces):
            kept = [each for each in _kept_by(state, workspace) if each.day >= since.isoformat()]
            rows += [(getattr(each, column), each.cost, each.tokens, each.unpriced) for each in kept]
    sums = defaultdict[str, list[float]](lambda: [0, 0, 0])
    for key, *figures in rows:
        sums[key] = [total + float(figure) for total, figure in zip(sums[key], figures, strict=True)]
    order = sorted(sums, key=lambda key: (key,) if by == "day" else (-sums[key][0], -sums[key][1], key))
    return [_spend(key, *sums[key]) for key in order]


def _spend(key: str, cost: float, tokens: float, unpriced: float) -> Spend:
    return Spend(key or None, None if unpriced and unpriced == tokens else round(cost, 9), int(tokens), int(unpriced))


def _kept_by(run: RunState, workspace: str | None) -> list[Total]:
    return sorted(
        Total(day, workspace or "", run.budget or "", model, *figures)
        for day, models in run.untotalled.items()
        for model, figures in models.items()
    )
