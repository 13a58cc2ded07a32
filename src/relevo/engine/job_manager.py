"""A queue's worker on PostgreSQL. PGQueuer's manager hands it jobs and holds them, and its scheduler runs the sweep."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial

from pgqueuer import Job, Queries, QueueManager, RetryRequested, SchedulerManager
from pgqueuer.models import Schedule
from pgqueuer.queries import EntrypointExecutionParameter
from pgqueuer.types import Channel, QueueEntrypoint, QueueManagerId

from relevo.domain.runs import Claim
from relevo.engine.dispatch import IDLE_SECONDS, Slots
from relevo.ledger import jobs, routes
from relevo.ledger.store import JOBS, Tx, outlasts_outages, wait_for
from relevo.ledger.stores import postgres_queue
from relevo.ledger.stores.postgres import PostgresStore
from relevo.ledger.stores.postgres_connection import JOBS_CHANNEL
from relevo.ledger.stores.postgres_driver import StoreDriver
from relevo.ledger.stores.postgres_transaction import Transaction

SWEEP_SCHEDULE = "* * * * * */2"  # the seconds come last
STOPPING_SECONDS = 0.5


class _Repository(Queries):
    """The manager's queries, with our own way to pick a job."""

    pick: Callable[[], Awaitable[list[Job]]]

    async def dequeue(
        self,
        batch_size: int,
        entrypoints: dict[QueueEntrypoint, EntrypointExecutionParameter],
        queue_manager_id: QueueManagerId,
        global_concurrency_limit: int | None,
        heartbeat_timeout: timedelta,
    ) -> list[Job]:
        return await self.pick()


class JobManager:
    def __init__(self, worker: Slots) -> None:
        assert isinstance(worker.store, PostgresStore)
        self._worker, self._store = worker, worker.store
        self._lease = timedelta(seconds=worker.info.lease_seconds)
        self._driver = StoreDriver(worker.store)
        repository = _Repository(self._driver, *postgres_queue.builders())
        repository.pick = self._pick
        self._manager, self._scheduler = QueueManager(repository, Channel(JOBS_CHANNEL)), SchedulerManager(repository)
        self._manager.shutdown = self._scheduler.shutdown = self._stopping = self._driver.shutdown
        self._scheduler.schedule("sweep", SWEEP_SCHEDULE)(self._sweep)
        self._begun: dict[int, asyncio.Task[None]] = {}  # by job, until the manager dispatches it

    async def run(self) -> None:
        """Serve until cancelled."""
        outlasts_outages.set(True)
        await self._store.write(_upgrade)
        serving = self._manager.run(
            dequeue_timeout=timedelta(seconds=IDLE_SECONDS),
            heartbeat_timeout=self._lease,
            log_aggregation_interval=timedelta(0),
        )
        relay = asyncio.create_task(self._driver.relay())
        parts = [asyncio.create_task(serving), asyncio.create_task(self._scheduler.run()), relay]
        try:
            ended, _ = await asyncio.wait(parts, return_when=asyncio.FIRST_COMPLETED)
            ended.pop().result()
        finally:
            self._stopping.set()
            self._store.changes.announce([JOBS])
            relay.cancel()
            # They acknowledge their last jobs. If the server is away, each of their tries must be cut.
            while left := (await asyncio.wait(parts, timeout=STOPPING_SECONDS))[1]:
                for part in left:
                    part.cancel()
            await asyncio.gather(*parts, return_exceptions=True)

    async def _pick(self) -> list[Job]:
        """The next job, once a slot is free. The manager's own cap cannot be 1, and counts tasks that only check."""
        while not self._stopping.is_set():
            freed = self._store.changes.watch(JOBS)
            if self._worker.free_slots:
                return await self._worker.persist(self._take) or []
            await wait_for(freed, IDLE_SECONDS)
        return []

    async def _take(self) -> list[Job]:
        async with self._worker.taking:
            self._driver.looking()
            if not self._worker.free_slots:
                return []
            picked, claim = await self._store.write(self._dequeue, self._serve_routes())
            if claim:
                (self._begun[picked[0].id],) = self._worker.begin([claim])
            return picked

    async def _dequeue(self, tx: Tx, entrypoints: set[QueueEntrypoint]) -> tuple[list[Job], Claim | None]:
        """In one commit with its claim, so that a worker which dies in between holds up no run."""
        unlimited = dict.fromkeys(entrypoints, EntrypointExecutionParameter(concurrency_limit=0))
        picked = await _queries(tx).dequeue(1, unlimited, self._manager.queue_manager_id, None, self._lease)
        return picked, await jobs.claim(tx, _run_of(picked[0]), picked[0].id, self._worker.info) if picked else None

    def _serve_routes(self) -> set[QueueEntrypoint]:
        wanted = {postgres_queue.entrypoint(route.queue, routes.stored(route.place)) for route in self._worker.routes}
        known = self._manager.entrypoint_registry
        for name in wanted - known.keys():
            self._manager.entrypoint(name)(self._hold)
        if not self._manager.job_context:  # or one may be about to start
            for name in known.keys() - wanted:
                del known[name]
        return wanted

    async def _hold(self, job: Job) -> None:
        """Keep the job in flight while its claim lasts. The manager sends its heartbeats, and acknowledges it."""
        if work := self._begun.pop(job.id, None):
            await asyncio.wait([work])
        elif await self._worker.persist(partial(self._is_still_held, job)):
            raise RetryRequested(self._lease, "its worker lives")

    async def _is_still_held(self, job: Job) -> bool:
        """A job is redelivered when its heartbeats are late. Only the lease says whether its worker is gone."""
        if not await self._store.read(jobs.holder, _run_of(job), job.id):
            return False
        await self._worker.sweep()
        return await self._store.read(jobs.holder, _run_of(job), job.id) is not None

    async def _sweep(self, _: Schedule) -> None:
        await self._worker.persist(self._worker.sweep)
        await self._worker.persist(partial(self._store.write, jobs.sweep))


async def _upgrade(tx: Tx) -> None:
    """Bring the queue's tables up to the installed release of PGQueuer."""
    await tx.serialize("install")
    for statement in (await _queries(tx).plan_upgrade()).statements:
        await tx.execute(statement)


def _queries(tx: Tx) -> Queries:
    assert isinstance(tx, Transaction)
    return postgres_queue.queries(tx.driver)


def _run_of(job: Job) -> str:
    return (job.payload or b"").decode()
