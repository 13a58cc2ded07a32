"""Holding back the root's last call, with room for the reports that it waits for."""

from relevo.domain.budget import Amount
from relevo.domain.plan import ROOT
from relevo.ledger.run_lock import locked
from relevo.ledger.steps import room_of
from relevo.ledger.store import Tx

MOST_FOR_REPORTS = 0.15  # of what is left, so that a small budget still goes to the work


def root_hold(left: Amount, last_call: Amount, reports: Amount) -> Amount:
    hold = last_call.within(left)
    return hold + reports.within((left - hold) * MOST_FOR_REPORTS)


async def hold_for_root(tx: Tx, run_id: str, last_call: Amount, report: Amount) -> None:
    """For tasks that the root did not just delegate: a plan file's, or reopened ones."""
    async with locked(tx, run_id) as run:
        root, awaited = await run.task(ROOT), run.state.unfinished - 1
        if root.status == "waiting" and awaited and root.state.hold == Amount():
            run.hold(root, root_hold(room_of(run.state, root.state).now, last_call, report * awaited))
