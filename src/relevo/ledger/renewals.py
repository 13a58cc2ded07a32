"""Reservations for the calls that keep a task's prompt cached. They need no claim, since the task may be waiting."""

from relevo.domain.budget import UNLIMITED, Call
from relevo.domain.lifecycle import RUN_ACTIVE, TASK_ENDED
from relevo.domain.runs import Claim
from relevo.domain.usage import Usage
from relevo.ledger import budget
from relevo.ledger.rows import Renewal
from relevo.ledger.run_lock import locked
from relevo.ledger.store import Tx

CALL_SECONDS = 30
ABANDONED_SECONDS = 2 * CALL_SECONDS  # then its process is taken to be gone, and it is charged in full


async def reserve(tx: Tx, claim: Claim, call: Call) -> bool:
    """Whether the call is reserved. It never waits, and never takes what is held back for a last call."""
    async with locked(tx, claim.run) as run:
        task = await run.task(claim.task)
        state = task.state
        if run.row.status not in RUN_ACTIVE or run.state.halted or task.name in run.state.renewals:
            return False
        if task.status in TASK_ENDED or task.claim != claim.number or state.waits_for == "a person" or state.wait:
            return False
        room = budget.room_of(run.state, state)
        if room.soon.tokens < UNLIMITED.tokens / 2:  # cached tokens count in full, so it would only use them up
            return False
        if call.amount.cost > (room.now - state.hold).cost:
            return False
        run.state.renewals[task.name] = Renewal(call, claim.worker, tx.now + ABANDONED_SECONDS)
        run.state.in_flight += call.amount
        return True


async def settle(tx: Tx, claim: Claim, usage: Usage | None) -> None:
    async with locked(tx, claim.run) as run:
        if (renewal := run.state.renewals.get(claim.task)) and renewal.worker == claim.worker:
            await run.end_renewal(claim.task, usage)
