"""Delivery on PGQueuer. A job says "this run has a task to claim"; the ledger decides which, and whether.

A job is enqueued in the commit that makes a task claimable, and is dequeued and acknowledged in the commit that
claims it. A run remembers its latest job, so an older one does nothing.
"""

import uuid
from contextlib import suppress
from datetime import timedelta

from pgqueuer import Queries
from pgqueuer.domain.types import QueueEntrypoint, QueueManagerId
from pgqueuer.ports.repository import EntrypointExecutionParameter

from relevo.domain.errors import NotFoundError
from relevo.domain.results import WorkerInfo
from relevo.domain.runs import Claim
from relevo.ledger import claims
from relevo.ledger.store import Tx
from relevo.ledger.stores import postgres_queue
from relevo.ledger.stores.postgres_transaction import Transaction

SWEEP = QueueEntrypoint("sweep")
SWEEP_SECONDS = 5
_MANAGER = QueueManagerId(uuid.uuid4())


async def upgrade(tx: Tx) -> None:
    """Bring the queue's tables up to the installed release of PGQueuer."""
    await tx.serialize("install")
    for statement in (await _queries(tx).plan_upgrade()).statements:
        await tx.execute(statement)


async def take(tx: Tx, worker: WorkerInfo, most: int) -> tuple[list[Claim], float]:
    """Act on the next job of the worker's queues. Returns the claims, and the seconds until it should look again."""
    queries, entrypoints = _queries(tx), [SWEEP, *map(postgres_queue.entrypoint, worker.queues)]
    unlimited = dict.fromkeys(entrypoints, EntrypointExecutionParameter(concurrency_limit=0))
    found = await queries.dequeue(1, unlimited, _MANAGER, None, timedelta(seconds=worker.lease_seconds))
    if not found:
        wait = await queries.next_deferred_eta(entrypoints) or await _schedule_sweep(tx)
        return [], wait.total_seconds()
    (job,) = found
    await queries.log_jobs([(job, "successful", None)])
    if job.payload is None:
        await _sweep(tx)
        return [], 0
    with suppress(NotFoundError):  # gc has removed the run
        async with claims.to_claim_from(tx, job.payload.decode()) as run:
            if run and run.row.job == job.id:
                run.row.job = None
                return await claims.claim_from(run, worker, most), 0
    return [], 0


async def _sweep(tx: Tx) -> None:
    """Offer again each run that has a task to claim and no job. PGQueuer hands this to one worker of the fleet."""
    for (run_id,) in await tx.all(
        "SELECT id FROM runs WHERE queue IS NOT NULL AND due IS NOT NULL"
        " AND NOT EXISTS (SELECT FROM pgqueuer WHERE pgqueuer.id = runs.offer) FOR UPDATE SKIP LOCKED"
    ):
        async with claims.to_claim_from(tx, run_id) as run:
            if run:
                run.row.job = None
    await tx.execute("DELETE FROM pgqueuer_log")  # the ledger's events are the record
    await _schedule_sweep(tx)


async def _schedule_sweep(tx: Tx) -> timedelta:
    wait = timedelta(seconds=SWEEP_SECONDS)
    await _queries(tx).enqueue(SWEEP, None, priority=1, execute_after=wait, dedupe_key=SWEEP, on_conflict="skip")
    return wait


def _queries(tx: Tx) -> Queries:
    assert isinstance(tx, Transaction)
    return postgres_queue.queries(tx.driver)
