"""Running totals across all runs."""

import asyncio
from collections import Counter
from collections.abc import Mapping

from relevo.api.client import Relevo
from relevo.ledger import overview

PAGE = 500
SLACK_SECONDS = 120  # a run's end is dated when its transaction starts, which is before others can see it


class Totals:
    """Sums over every run in the ledger. The first update reads them all, and later ones only what may have changed."""

    def __init__(self, relevo: Relevo) -> None:
        self.setbacks = Counter[str]()  # by type of event
        self.usage: dict[str, Counter[str]] = {}  # by model, then by field of `Usage`
        self._store = relevo.runtime.store
        self._counted: dict[str, overview.Tally] = {}
        self._read_at: float | None = None
        self._updating = asyncio.Lock()

    async def update(self) -> None:
        async with self._updating:
            began = await self._store.read(overview.now)
            if self._read_at is None:
                after = ""
                while page := await self._store.read(overview.tallies, after, PAGE):
                    self._count(page)
                    after = next(reversed(page))
                    await asyncio.sleep(0)
            else:
                self._count(await self._store.read(overview.recent_tallies, self._read_at - SLACK_SECONDS))
            self._read_at = began

    def _count(self, tallies: Mapping[str, overview.Tally]) -> None:
        for run, tally in tallies.items():
            if (earlier := self._counted.get(run)) != tally:
                self._counted[run] = tally
                self._add(tally, 1)
                if earlier:
                    self._add(earlier, -1)

    def _add(self, tally: overview.Tally, sign: int) -> None:
        for kind, count in tally.setbacks.items():
            self.setbacks[kind] += sign * count
        for model, usage in tally.usage.items():
            sums = self.usage.setdefault(model, Counter())
            for field in usage.__struct_fields__:
                if (value := getattr(usage, field)) is not None:
                    sums[field] += sign * value
