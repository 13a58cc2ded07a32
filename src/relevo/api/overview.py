"""Looking across runs: lists by workspace, the fleet, running totals and live text."""

import asyncio
from collections import Counter
from collections.abc import Collection, Mapping

from relevo.api.client import Relevo
from relevo.domain.errors import NotFoundError
from relevo.domain.overview import Queue, Serving, SessionScope, Standing
from relevo.domain.results import Question, Result, RunStatus
from relevo.domain.runs import Request
from relevo.domain.text import clean
from relevo.domain.watcher import Watcher
from relevo.ledger import overview, views
from relevo.ledger.questions import find
from relevo.models.providers import locate

PAGE = 500
SLACK_SECONDS = 120  # a run's end is dated when its transaction starts, which is before others can see it


async def standing(relevo: Relevo, run: str) -> Standing:
    return await relevo.runtime.store.read(overview.standing, run)


async def request(relevo: Relevo, run: str) -> Request:
    return await relevo.runtime.store.read(views.request, run)


async def session(relevo: Relevo, given: str) -> SessionScope:
    return await relevo.runtime.store.read(overview.session, given)


async def runs(
    relevo: Relevo,
    workspaces: Collection[str],
    *,
    limit: int,
    before: str | None = None,
    dead: bool = False,
    statuses: Collection[RunStatus] = (),
    brief: bool = False,
) -> list[Result]:
    """These workspaces' runs, newest first, from just after the run whose id is `before`."""
    store, found = relevo.runtime.store, []
    for run in await store.read(overview.page, workspaces, limit, before, dead, statuses):
        try:
            found.append(await (store.read(overview.brief, run) if brief else store.read(views.result, run)))
        except NotFoundError:
            continue  # removed since the page was read
        await asyncio.sleep(0)  # SQLite reads never yield by themselves
    return found


async def questions(relevo: Relevo, workspaces: Collection[str]) -> list[Question]:
    return await relevo.runtime.store.read(overview.questions, workspaces)


async def question(relevo: Relevo, given: str) -> Question:
    return await relevo.runtime.store.read(find, clean(given))


async def fleet(relevo: Relevo) -> tuple[list[Serving], list[Queue]]:
    return await relevo.runtime.store.read(overview.fleet)


def uses_litellm(relevo: Relevo, model: str) -> bool:
    return locate(model, relevo.env).wire == "litellm"


async def relay_text(relevo: Relevo, watcher: Watcher) -> None:
    """Pass the text that other processes stream to `watcher`, until cancelled. With no Redis there is none."""
    if url := relevo.settings.redis_url:
        from relevo.telemetry.live_text import relay

        await relay(url, watcher)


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
