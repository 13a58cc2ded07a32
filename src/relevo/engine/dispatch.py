"""The ledger decides what runs. A dispatcher only tells a worker where to look."""

from typing import TYPE_CHECKING

from relevo.ledger import claims
from relevo.ledger.store import WORK, wait_for

if TYPE_CHECKING:
    from relevo.engine.worker import Worker

IDLE_SECONDS = 2


async def watch_ledger(worker: "Worker") -> None:
    """The embedded dispatcher: look whenever a commit says that there is work, or a retry falls due."""
    store = worker.store
    while True:
        work, pause = store.changes.watch(WORK), float(IDLE_SECONDS)
        if worker.free_slots:
            due = await store.read(claims.due, worker.runs, worker.info.queues, worker.free_slots)
            pause = min([pause, *(seconds for seconds, _ in due)])
            await worker.take([run for seconds, run in due if seconds <= 0])
        await wait_for(work, max(pause, 0.001))
