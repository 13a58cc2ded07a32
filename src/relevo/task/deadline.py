"""How long one claim may work."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec import Struct

from relevo.domain.errors import LimitReached
from relevo.domain.plan import ROOT
from relevo.domain.reasons import Limit
from relevo.domain.runs import Claim, Request

LAST_CALL_FRACTION = 0.15
LAST_CALL_SECONDS = 120


class Deadline(Struct, frozen=True):
    """Times on the event loop's clock. Between `work` and `end` there is room for a last call."""

    work: float
    end: float
    limit: Limit
    of_run: "Deadline | None" = None  # where this one is the task's own

    @classmethod
    def of(cls, claim: Claim, request: Request) -> "Deadline":
        now, timeout = asyncio.get_running_loop().time(), request.options.timeout
        end = now + claim.run_seconds
        if claim.task != ROOT and request.has_root_agent:
            end -= _held_back(timeout)  # the root's own last call comes after every subagent's
        run = cls(end - _held_back(timeout), end, Limit("time", timeout))
        if claim.task_seconds is None or claim.spec.timeout is None:
            return run
        end = now + claim.task_seconds
        own = cls(end - _held_back(claim.spec.timeout), end, Limit("own-time", claim.spec.timeout), run)
        return own if own.end < run.end else run

    @property
    def seconds_left(self) -> float:
        return max(0, self.end - asyncio.get_running_loop().time())

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Cut the work at its time, with LimitReached. A TimeoutError of the work's own passes as it is."""
        try:
            async with asyncio.timeout_at(self.work) as clock:
                yield
        except TimeoutError:
            if clock.expired():
                raise LimitReached(self.limit) from None
            raise


def _held_back(seconds: float) -> float:
    return min(seconds * LAST_CALL_FRACTION, LAST_CALL_SECONDS)
