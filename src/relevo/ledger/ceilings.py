"""The ceilings that runs share: a session's, and named budgets. They are locked after the run, by key."""

from datetime import date

from msgspec import Struct

from relevo.domain.budget import UNLIMITED, Amount, limit
from relevo.domain.reasons import Limit
from relevo.domain.spending import Period, first_day
from relevo.ledger.rows import RunState, reader, to_json
from relevo.ledger.store import SHARED_ROOM, Tx, placeholders

CROWDED = 0.5  # of what is left. While other runs hold back more than this, no further run begins to spend
NOISE = Amount(0.5, 1e-9)


class Drawn(Struct, frozen=True):
    spent: Amount = Amount()
    in_flight: Amount = Amount()
    held: Amount = Amount()

    @classmethod
    def by(cls, run: RunState) -> "Drawn":
        """A run that is not at work holds nothing back from the others, since it may rest for days."""
        return cls(Amount.spent(run.usage.values()), run.in_flight, run.held if run.counts.get("running") else Amount())

    def moved(self, before: "Drawn", after: "Drawn") -> "Drawn":
        in_flight = self.in_flight + after.in_flight - before.in_flight
        held = (self.held + after.held - before.held).within(UNLIMITED)
        return Drawn(self.spent + after.spent - before.spent, in_flight if in_flight.tokens else Amount(), held)


class Ceiling(Struct):
    name: Limit  # as a task that stops at it tells it
    limit: Amount = UNLIMITED
    period: Period = "total"
    since: date = date.min
    drawn: Drawn = Drawn()


_read = reader(Ceiling, "shared limit")


def of_session(session: str) -> str:
    return f"session {session}"


def of_budget(name: str) -> str:
    return f"budget {name}"


async def lock(tx: Tx, *keys: str) -> dict[str, Ceiling]:
    sql = f"SELECT key, body FROM ceilings WHERE key IN {placeholders(keys)} ORDER BY key FOR UPDATE"
    found = {key: _read(body) for key, body in await tx.all(sql, *keys)}
    for ceiling in found.values():
        if (since := first_day(ceiling.period, tx.now)) > ceiling.since:
            ceiling.since, ceiling.drawn = since, Drawn(Amount(), ceiling.drawn.in_flight, ceiling.drawn.held)
    return found


async def lock_or_make(tx: Tx, key: str, name: Limit) -> tuple[Ceiling, bool]:
    """The ceiling, and whether it is new."""
    sql = "INSERT INTO ceilings (key, body) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING 1"
    is_new = await tx.one(sql, key, to_json(Ceiling(name))) is not None
    return (await lock(tx, key))[key], is_new


async def save(tx: Tx, ceilings: dict[str, Ceiling]) -> None:
    rows = [(key, to_json(ceiling)) for key, ceiling in ceilings.items()]
    await tx.many("UPDATE ceilings SET body = $2 WHERE key = $1", rows)


async def move(tx: Tx, run: RunState, before: Drawn) -> None:
    """Carry what the run has drawn since `before` over to the ceilings that it shares."""
    if (after := Drawn.by(run)) == before:
        return
    ceilings = await lock(tx, *run.shared)
    for ceiling in ceilings.values():
        ceiling.drawn = ceiling.drawn.moved(before, after)
    await save(tx, ceilings)
    if after.in_flight.tokens < before.in_flight.tokens or after.held.within(before.held) != before.held:
        tx.topics.add(SHARED_ROOM)


async def apply_to(tx: Tx, run: RunState) -> None:
    """Work out the run's ceiling: its own limits, lowered to what each shared one leaves for it."""
    own, run.ceiling = Drawn.by(run), limit(run.limits.max_tokens, run.limits.max_cost)
    free, run.crowded, run.cost_bound_by, run.tokens_bound_by = run.ceiling, False, None, None
    for ceiling in (await lock(tx, *run.shared)).values() if run.shared else ():
        others, left = ceiling.drawn.moved(own, Drawn()), ceiling.limit - ceiling.drawn.spent
        total = left - others.held + own.spent
        if ceiling.limit.cost < UNLIMITED.cost and total.cost < run.ceiling.cost:
            run.ceiling, run.cost_bound_by = Amount(run.ceiling.tokens, total.cost), ceiling.name
        if ceiling.limit.tokens < UNLIMITED.tokens and total.tokens < run.ceiling.tokens:
            run.ceiling, run.tokens_bound_by = Amount(total.tokens, run.ceiling.cost), ceiling.name
        free = free.within(total - others.in_flight)
        run.crowded |= others.held.within((left * CROWDED).within(UNLIMITED) + NOISE) != others.held
    run.in_flight_elsewhere = (run.ceiling - free).within(UNLIMITED)
