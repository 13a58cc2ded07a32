"""Keeping the root's last call while tasks run that it did not just delegate: a plan file's, or reopened ones."""

from relevo.domain.budget import Amount
from relevo.domain.plan import ROOT
from relevo.ledger.delegation import MOST_FOR_REPORTS
from relevo.ledger.locked import locked
from relevo.ledger.steps import room_of
from relevo.ledger.store import Tx


async def hold_for_root(tx: Tx, run_id: str, last_call: Amount, report: Amount) -> None:
    async with locked(tx, run_id) as run:
        root, awaited = await run.task(ROOT), run.state.unfinished - 1
        if root.status == "waiting" and awaited and root.state.hold == Amount():
            left = room_of(run.state, root.state).now
            hold = last_call.within(left)
            run.hold(root, hold + (report * awaited).within((left - hold) * MOST_FOR_REPORTS))
