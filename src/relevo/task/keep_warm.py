"""Keeping a task's prompt in the provider's cache while it runs a command, or waits for subagents, a check or a merge.

The timer lives in the process that made the last call, and holds no claim and no slot. If that process goes, the
cache lapses, which costs money and nothing else.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from msgspec import Struct

from relevo.domain.budget import Call
from relevo.domain.errors import LedgerError, ModelError, NotFoundError, UnreadableRow
from relevo.domain.runs import Claim
from relevo.domain.usage import ModelFacts, Tokens
from relevo.ledger import Store, renewals
from relevo.models.conversation import RENEWAL_OUTPUT
from relevo.task.budget import FRAMING, Reservation

RENEW_AT = 0.8  # of the cache's lifetime
SENT_BACK = 0.25  # the chance, as we take it, that an agent which has reported is called again


class Cached(Struct):
    """A request that the provider has in its cache."""

    model: str
    facts: ModelFacts
    tokens: int
    sent: float  # by the wall clock, which also runs while a laptop sleeps
    renewals_left: int
    renew: Callable[[], Awaitable[Tokens | None]]
    may_send: Callable[[], Awaitable[bool]]  # whether it is still of use, and the provider takes a call at once

    @property
    def has_lapsed(self) -> bool:
        return time.time() >= self.sent + self.facts.cache_seconds


def renewals_that_pay(facts: ModelFacts, tokens: Tokens, *, has_reported: bool) -> int:
    """As many as cost what a lapse would. So a wait never costs over twice what knowing its length would allow."""
    if not (facts.cache_seconds and facts.prices and (tokens.cache_read or tokens.cache_write)):
        return 0
    read = facts.cost(Tokens(tokens.input, 0, cache_read=tokens.input)) or 0
    written = facts.cost(Tokens(tokens.input, 0, cache_write=tokens.input)) or 0
    return int(round((written - read) / read, 6) * (SENT_BACK if has_reported else 1)) if read else 0


class KeepWarm:
    def __init__(self, store: Store, claim: Claim) -> None:
        self._store, self.claim = store, claim
        self._cached: Cached | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._renewing: asyncio.Task[None] | None = None

    def keep(self, cached: Cached | None) -> None:
        """Keep this request warm in place of the last, or none."""
        if self._timer:
            self._timer.cancel()
        self._cached, self._timer = cached, None
        if cached and cached.renewals_left > 0:
            seconds = cached.sent + cached.facts.cache_seconds * RENEW_AT - time.time()
            self._timer = asyncio.get_running_loop().call_later(seconds, self._begin, cached)

    async def stop(self, *, cut: bool = False) -> None:
        """Make no more renewals, and have one that is under way settled."""
        self.keep(None)
        if self._renewing and not self._renewing.done():
            if cut:
                self._renewing.cancel()
            await asyncio.wait([self._renewing])

    def _begin(self, cached: Cached) -> None:
        if self._renewing is None or self._renewing.done():
            self._renewing = asyncio.create_task(self._renew(cached))

    async def _renew(self, cached: Cached) -> None:
        call = Call.to(cached.model, cached.facts, cached.tokens + FRAMING, RENEWAL_OUTPUT)
        with suppress(LedgerError, NotFoundError, UnreadableRow):  # the task itself will meet those
            if cached.has_lapsed or not await cached.may_send():
                return
            reservation, claim = Reservation(call, None), self.claim
            try:
                is_reserved = await self._store.write(renewals.reserve, claim, call)
            except asyncio.CancelledError:  # the ledger may have made the reservation all the same
                await self._store.write(renewals.settle, claim, None)
                raise
            if not is_reserved:
                return
            try:
                was_read = cached is self._cached and not cached.has_lapsed and await _send(cached, reservation)
            finally:
                await self._store.write(renewals.settle, claim, reservation.usage)
            if was_read and cached is self._cached:
                self.keep(cached)


class WarmCaches:
    """Those of one process. Each is held by its task's claim, and between claims by its timer."""

    def __init__(self, store: Store) -> None:
        self._store, self._kept = store, WeakValueDictionary[tuple[str, str], KeepWarm]()

    def of(self, claim: Claim) -> KeepWarm:
        kept = self._kept.setdefault((claim.run, claim.task), KeepWarm(self._store, claim))
        if claim.number > kept.claim.number + 1:  # another worker has had the task since
            kept.keep(None)
        kept.claim = claim
        return kept

    async def close(self) -> None:
        for kept in list(self._kept.values()):
            await kept.stop(cut=True)


async def _send(cached: Cached, reservation: Reservation) -> bool:
    """Whether the prompt was still in the cache. If not, the provider keeps it for less time than we were told."""
    cached.sent, cached.renewals_left = time.time(), cached.renewals_left - 1
    reservation.broke_off(None)
    try:
        async with asyncio.timeout(renewals.CALL_SECONDS):
            tokens = await cached.renew()
    except ModelError as error:
        reservation.failed(error)
        return False
    except TimeoutError:
        return False
    if tokens:
        reservation.used(tokens, cached.facts)
    return tokens is not None and tokens.cache_read * 2 > tokens.input
