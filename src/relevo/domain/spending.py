"""Spending across runs: named budgets, their periods, and totals."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from typing import Literal

from msgspec import Struct

from relevo.domain.options import Count, Money
from relevo.domain.usage import Usage

Period = Literal["day", "week", "month", "total"]
Grouping = Literal["day", "model", "workspace", "budget"]


class NamedBudget(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    max_cost: Money | None = None
    max_tokens: Count | None = None
    period: Period = "total"

    def __post_init__(self) -> None:
        if self.max_cost is None and self.max_tokens is None:
            raise ValueError("has no limit: give max_cost or max_tokens")


class Spend(Struct, frozen=True):
    """`cost_usd` is for the tokens whose price is known, and None if there are no such tokens."""

    key: str | None
    cost_usd: float | None
    total_tokens: int
    unpriced_tokens: int


def added(parts: Iterable[Spend]) -> Spend:
    cost, tokens, unpriced = 0.0, 0, 0
    for part in parts:
        cost += part.cost_usd or 0
        tokens += part.total_tokens
        unpriced += part.unpriced_tokens
    return Spend(None, None if unpriced and unpriced == tokens else round(cost, 9), tokens, unpriced)


def spend_of(by_model: Iterable[Usage]) -> Spend:
    """Unlike a sum of usages, this keeps the known dollars where one model has no price."""
    return added(
        Spend(None, usage.cost_usd, usage.total_tokens, usage.total_tokens if usage.cost_usd is None else 0)
        for usage in by_model
    )


def start_of(day: date | None) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp() if day else 0


def day_of(time: float) -> date:
    return datetime.fromtimestamp(time, UTC).date()


def first_day(period: Period, time: float) -> date:
    """Of the period that `time` lies in. A week starts on Monday."""
    day = day_of(time)
    return {"day": day, "week": day - timedelta(day.weekday()), "month": day.replace(day=1), "total": date.min}[period]
