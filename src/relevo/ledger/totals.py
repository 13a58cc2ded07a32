"""What was spent and suffered, by day, workspace, budget and model. `gc` leaves these totals as they are.

A run keeps its own until it has no task running, so that a turn writes no row that other runs write.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import date
from operator import add
from typing import NamedTuple

from relevo.domain.spending import Grouping, Spend, day_of
from relevo.domain.usage import Usage
from relevo.ledger.rows import RunState, Tally, or_else, read_run_state
from relevo.ledger.store import Tx, placeholders

# By the type of their event. They are counted under no model.
SETBACKS = {
    "lease-expired": Tally(lease_expiries=1),
    "retry": Tally(task_retries=1),
    "model-retry": Tally(model_retries=1),
}


class Key(NamedTuple):
    day: str
    workspace: str
    budget: str
    model: str


_COLUMNS = Key._fields + Tally._fields
_ADD = (
    f"INSERT INTO totals ({', '.join(_COLUMNS)}) VALUES {placeholders(_COLUMNS)} ON CONFLICT ({', '.join(Key._fields)})"
    f" DO UPDATE SET {', '.join(f'{name} = totals.{name} + excluded.{name}' for name in Tally._fields)}"
)


def tally_of(usage: Usage) -> Tally:
    cost, tokens = usage.cost_usd, usage.total_tokens
    kinds = usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.unconfirmed_tokens
    return Tally(cost or 0, tokens, tokens if cost is None else 0, usage.model_calls, *kinds)


def plus(tally: Tally, figures: Iterable[float]) -> Tally:
    return Tally(*map(add, tally, figures))


def note(run: RunState, now: float, model: str, tally: Tally) -> None:
    models = run.untotalled.setdefault(day_of(now).isoformat(), {})
    models[model] = plus(models[model], tally) if model in models else tally


async def hand_in(tx: Tx, run_id: str, run: RunState) -> None:
    ((workspace,),) = await tx.all("SELECT workspace FROM runs WHERE id = $1", run_id)
    await add_all(tx, _kept_by(run, workspace))
    run.untotalled = {}


async def add_call(tx: Tx, workspace: str, model: str, usage: Usage) -> None:
    """Count a call that belongs to no run."""
    await add_all(tx, {Key(day_of(tx.now).isoformat(), workspace, "", model): tally_of(usage)})


async def add_all(tx: Tx, tallies: dict[Key, Tally]) -> None:
    await tx.many(_ADD, sorted(key + tally for key, tally in tallies.items()))


async def sums(
    tx: Tx, by: Grouping, since: date = date.min, workspaces: Collection[str] | None = None, budget: str | None = None
) -> dict[str, Tally]:
    column, first = Key._fields[Key._fields.index(by)], since.isoformat()
    sql = f"SELECT {column}, {', '.join(f'SUM({name})' for name in Tally._fields)} FROM totals"
    sql += " WHERE day >= $1 AND budget = COALESCE($2, budget)"
    sql += f" AND workspace IN {placeholders(workspaces, 3)}" if workspaces else ""
    found = defaultdict[str, Tally](Tally)
    for name, cost, *counts in await tx.all(f"{sql} GROUP BY {column}", first, budget, *workspaces or ()):
        found[name] = Tally(cost, *map(int, counts))
    for workspace, body in await tx.all("SELECT workspace, state FROM runs WHERE ended IS NULL"):
        state = or_else(read_run_state, body, None)
        if state and budget in (None, state.budget) and (not workspaces or workspace in workspaces):
            for key, tally in _kept_by(state, workspace).items():
                if key.day >= first:
                    found[getattr(key, by)] = plus(found[getattr(key, by)], tally)
    return dict(found)


async def spend(
    tx: Tx, by: Grouping, since: date, workspaces: Collection[str] | None = None, budget: str | None = None
) -> list[Spend]:
    """Days in order, and anything else with the dearest first."""
    found = await sums(tx, by, since, workspaces, budget)
    order = sorted(found, key=lambda key: (key,) if by == "day" else (-found[key].cost, -found[key].tokens, key))
    return [spend_in(key, found[key]) for key in order if found[key].model_calls or found[key].tokens]


def spend_in(key: str, tally: Tally) -> Spend:
    is_unknown = tally.unpriced and tally.unpriced == tally.tokens
    return Spend(key or None, None if is_unknown else round(float(tally.cost), 9), tally.tokens, tally.unpriced)


def _kept_by(run: RunState, workspace: str | None) -> dict[Key, Tally]:
    return {
        Key(day, workspace or "", run.budget or "", model): tally
        for day, models in run.untotalled.items()
        for model, tally in models.items()
    }
