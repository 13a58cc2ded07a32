"""The arithmetic of reserving before a call. The ledger applies it under the run's lock."""

import math
from collections.abc import Iterable

from msgspec import Struct

from relevo.domain.usage import ModelFacts, Tokens, Usage


class Amount(Struct, frozen=True, array_like=True):
    tokens: float = 0
    cost: float = 0

    @classmethod
    def spent(cls, usages: Iterable[Usage]) -> "Amount":
        tokens, cost = 0, 0.0
        for usage in usages:
            tokens, cost = tokens + usage.total_tokens, cost + (usage.cost_usd or 0)
        return cls(tokens, cost)

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.tokens + other.tokens, self.cost + other.cost)

    def __sub__(self, other: "Amount") -> "Amount":
        return Amount(self.tokens - other.tokens, self.cost - other.cost)

    def __mul__(self, factor: float) -> "Amount":
        return Amount(self.tokens * factor, self.cost * factor)

    @property
    def finite(self) -> "Amount":
        """Nothing need be held of what has no limit, and adding it would round the other hold-backs away."""
        return Amount(*(part if part < UNLIMITED.tokens / 1e6 else 0 for part in (self.tokens, self.cost)))

    def within(self, other: "Amount") -> "Amount":
        """As much of this amount as `other` has room for."""
        return Amount(max(0, min(self.tokens, other.tokens)), max(0, min(self.cost, other.cost)))


UNLIMITED = Amount(1e18, 1e18)  # finite, because JSON has no infinity


def limit(tokens: int | None, cost: float | None) -> Amount:
    return Amount(UNLIMITED.tokens if tokens is None else tokens, UNLIMITED.cost if cost is None else cost)


class Call(Struct, frozen=True, array_like=True):
    """The most that one model call can use."""

    model: str
    input: int
    output: int
    rates: tuple[float, float] | None  # USD for each input and output token; None where the price is unknown

    @classmethod
    def to(cls, model: str, facts: ModelFacts, input: int, output: int) -> "Call":
        return cls(model, input, output, facts.dearest(input) if facts.prices else None)

    @property
    def amount(self) -> Amount:
        reading, writing = self.rates or (0, 0)
        return Amount(self.input + self.output, self.input * reading + self.output * writing)

    def shrunk_to(self, room: Amount) -> "Call":
        """This call with as much of its output cap as `room` pays for, which may be none."""
        reading, writing = self.rates or (0, 0)
        output = min(self.output, room.tokens - self.input)
        if reading or writing:
            money = room.cost - self.input * reading
            output = 0 if money < 0 else min(output, money / writing if writing else output)
        return Call(self.model, self.input, max(0, math.floor(output)), self.rates)

    def unconfirmed(self, reported: Tokens | None = None) -> Usage:
        """The charge when the usage never arrived: the reservation, less what the provider did report."""
        known = reported or Tokens(0, 0)
        charged = Call(self.model, known.input or self.input, max(known.output, self.output), self.rates)
        cost = charged.amount.cost if self.rates else None
        doubtful = charged.input + charged.output - known.input - known.output
        return Usage.of(Tokens(charged.input, charged.output), cost, doubtful)


class Quote(Struct, frozen=True):
    """A call that an agent wants to make, and what it wants held back for its last one."""

    call: Call
    floor: int  # the smallest output cap worth paying for
    hold: Amount | None  # None leaves the hold-back as it is


class Room(Struct, frozen=True):
    """What a task may still commit: of the run's budget, and of its own share."""

    run: Amount
    share: Amount
    in_flight: Amount  # the run's open reservations, which will give most of it back
    own_in_flight: Amount  # the task's part of those

    @property
    def now(self) -> Amount:
        return (self.run - self.in_flight).within(self.share - self.own_in_flight)

    @property
    def soon(self) -> Amount:
        return self.run.within(self.share)
