"""Spending across runs: named budgets, their periods, and totals."""

from datetime import UTC, date, datetime, timedelta
from typing import Literal

from msgspec import Struct

from relevo.domain.options import Count, Money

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


def day_of(time: float) -> date:
    return datetime.fromtimestamp(time, UTC).date()


def first_day(period: Period, time: float) -> date:
    """Of the period that `time` lies in. A week starts on Monday."""
    day = day_of(time)
    return {"day": day, "week": day - timedelta(day.weekday()), "month": day.replace(day=1), "total": date.min}[period]
