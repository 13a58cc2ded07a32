"""The ledger decides what runs. A dispatcher only tells a worker where to look."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from relevo.domain.errors import NotFoundError
from relevo.domain.results import WorkerInfo
from relevo.domain.routes import Route
from relevo.domain.runs import Claim
from relevo.ledger import Store, claims
from relevo.ledger.store import WORK, T, wait_for

IDLE_SECONDS = 2
RUNS_AT_ONCE = 4  # agents that start together stay in step, and then all wait for one another at every turn


class Slots(Protocol):
    """A worker, as its dispatcher sees it."""

    store: Store
    info: WorkerInfo
    runs: set[str]  # its own, apart from those of its queues
    routes: frozenset[Route]  # what it can take from them
    taking: asyncio.Lock

    @property
    def free_slots(self) -> int: ...

    def begin(self, claimed: Sequence[Claim]) -> list[asyncio.Task[None]]: ...

    async def sweep(self) -> None: ...

    async def persist(self, step: Callable[[], Awaitable[T]]) -> T | None: ...


async def watch_ledger(worker: Slots) -> None:
    """The embedded dispatcher: look whenever a commit says that there is work, or a retry falls due."""
    store = worker.store
    while True:
        work, pause = store.changes.watch(WORK), float(IDLE_SECONDS)
        async with worker.taking:
            if worker.free_slots:
                due = await store.read(claims.due, frozenset(worker.runs), worker.routes, worker.free_slots)
                pause = min([pause, *(seconds for seconds, _ in due)])
                await _share_slots(worker, [run for seconds, run in due if seconds <= 0][: worker.free_slots])
        await wait_for(work, max(pause, 0.001))


async def _share_slots(worker: Slots, runs: list[str]) -> None:
    async def take(run: str, most: int) -> None:
        worker.begin(await worker.store.write(claims.claim, run, worker.info, most))

    for first in range(0, len(runs), RUNS_AT_ONCE):
        most = worker.free_slots // (len(runs) - first)
        takes = [take(run, most) for run in runs[first : first + RUNS_AT_ONCE] if most]
        for failure in await asyncio.gather(*takes, return_exceptions=True):
            if failure and not isinstance(failure, NotFoundError):
                raise failure
