"""The root hands out tasks."""

from collections.abc import Sequence

from relevo.domain.budget import Amount
from relevo.domain.plan import TaskSpec
from relevo.domain.runs import Claim
from relevo.ledger import budget, graph
from relevo.ledger.run_lock import fenced
from relevo.ledger.store import Tx


async def delegate(
    tx: Tx, claim: Claim, batch: str, specs: Sequence[TaskSpec], last_call: Amount, reports: Amount
) -> None:
    """Add the tasks, or retry those whose names are taken, and hold back the root's last call with their reports."""
    async with fenced(tx, claim) as (run, root):
        known = {name for (name,) in await tx.all("SELECT name FROM tasks WHERE run = $1", run.id)}
        await graph.add(run, [spec for spec in specs if spec.name not in known], batch)
        for spec in specs:
            if spec.name in known:
                await graph.reassign(run, spec)
        given = [await run.task(spec.name) for spec in specs]
        tasks = {task.name: task for task in given + await graph.reopen(run, given)}

        for task in tasks.values():
            task.state.batch = batch
        budget.hold_for_delegation(run, root, tasks.values(), last_call, reports)
        await graph.release(run, tasks)
