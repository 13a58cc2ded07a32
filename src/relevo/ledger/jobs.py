"""What PGQueuer's jobs mean to the ledger.

A run with a task to claim has one waiting job: its offer. The commit that picks that job turns it into one claim,
and makes the run's next offer. The job then stays in flight until its claim ends, and never names another.
"""

from contextlib import suppress

from relevo.domain.errors import NotFoundError
from relevo.domain.results import WorkerInfo
from relevo.domain.runs import Claim
from relevo.ledger import claims
from relevo.ledger.store import Tx
from relevo.ledger.views import shown_state


async def claim(tx: Tx, run_id: str, job: int, worker: WorkerInfo) -> Claim | None:
    """Claim the run's next task, if the job is its offer. An older or a redelivered job claims nothing."""
    with suppress(NotFoundError):  # gc has removed the run
        async with claims.to_claim_from(tx, run_id) as run:
            if run and run.row.job == job:
                run.row.job = None
                for claimed in await claims.claim_from(run, worker, 1):
                    (await run.task(claimed.task)).state.job = job
                    return claimed
    return None


async def holder(tx: Tx, run: str, job: int) -> str | None:
    """The worker whose claim the job names, while that claim lasts."""
    rows = await tx.all("SELECT worker, state FROM tasks WHERE worker IS NOT NULL AND run = $1", run)
    return next((worker for worker, state in rows if shown_state(state).job == job), None)


async def sweep(tx: Tx) -> None:
    """Offer again each run whose job is gone, and drop the jobs of ended runs, which no worker may ever ask for."""
    for (run_id,) in await tx.all(
        "SELECT id FROM runs WHERE queue IS NOT NULL AND due IS NOT NULL"
        " AND NOT EXISTS (SELECT FROM pgqueuer WHERE pgqueuer.id = runs.offer) FOR UPDATE SKIP LOCKED"
    ):
        async with claims.to_claim_from(tx, run_id) as run:
            if run:
                run.row.job = None
    await tx.execute(
        "DELETE FROM pgqueuer WHERE id IN (SELECT id FROM pgqueuer WHERE NOT EXISTS"
        " (SELECT FROM runs WHERE runs.id = encode(payload, 'escape') AND ended IS NULL) FOR UPDATE SKIP LOCKED)"
    )
    await tx.execute("DELETE FROM pgqueuer_log")  # the ledger's events are the record
