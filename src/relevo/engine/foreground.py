"""The runs that this process works on by itself."""

import asyncio
from contextlib import suppress

from relevo.domain.errors import LedgerError, NotFoundError, RelevoError
from relevo.engine.runtime import Runtime
from relevo.engine.worker import CLOSING_SECONDS, Worker
from relevo.ledger import runs

SLOTS = 10_000  # each run's own concurrency is the real limit


class Foreground:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._worker: Worker | None = None  # made on first use: looking at runs needs none
        self._stranded: dict[str, RelevoError | None] = {}  # the runs of a worker that crashed

    async def work_on(self, run: str) -> None:
        if (old := self._worker) and old.crashed.is_set():
            self._worker = None
            self._stranded |= dict.fromkeys(old.runs, old.failure)
            await old.close()
        self._stranded.pop(run, None)
        if self._worker is None:
            self._worker = Worker(self.runtime, SLOTS)
            await self._worker.start()
        self._worker.adopt(run)

    def retire(self, run: str) -> None:
        """The run needs no work for now."""
        if self._worker:
            self._worker.runs.discard(run)

    def check(self, run: str) -> None:
        """Raise what stopped this process from working on the run, if anything did."""
        worker = self._worker
        if failure := worker.failure if worker and run in worker.runs else self._stranded.get(run):
            raise type(failure)(f"{failure} Then go on with: relevo resume {run}")

    async def pause(self, run: str, *, cut: bool) -> None:
        steps = [self._worker.let_go(run, cut=cut)] if self._worker else []
        await asyncio.gather(*steps, self.runtime.store.write(runs.pause, run))

    async def close(self, *, cut: bool) -> None:
        """Pause what is still at work, so that it is plain that nothing will go on with it."""
        if self._worker is None:
            return
        try:
            with suppress(LedgerError, NotFoundError, TimeoutError):
                async with asyncio.timeout(CLOSING_SECONDS if cut else None):
                    await asyncio.gather(*(self.pause(run, cut=cut) for run in list(self._worker.runs)))
        finally:
            await self._worker.close()
