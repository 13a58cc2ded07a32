"""Searching one workspace's results by meaning, after indexing those that are new."""

import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from relevo.domain.budget import Call
from relevo.domain.errors import NotFoundError, UsageError, needs_extra
from relevo.domain.lifecycle import TaskStatus
from relevo.domain.text import clean
from relevo.domain.threads import in_own_thread
from relevo.ledger import Store, views
from relevo.ledger.recall import ended_runs
from relevo.memory.embeddings import Embeddings, Vector
from relevo.memory.passages import Passage, passages
from relevo.models import Models
from relevo.settings import Settings

if TYPE_CHECKING:
    from relevo.memory.index import Index, Point

BATCH = 128  # passages indexed in one step
MOST_QUERY = 2000  # characters
MOST_HITS = 50
UNASKED_COST, UNASKED_TOKENS = 0.25, 1_000_000  # what indexing outside a run may take; the second, with no known price
Embed = Callable[[Embeddings, Sequence[str]], Awaitable[list[Vector]]]


class Reader(NamedTuple):
    """Who searches. It sees the workspace's runs that have one of these owners, or are in the session of `run`."""

    workspace: str | None
    owners: Sequence[str]
    run: str = ""


class Hit(Struct, frozen=True, kw_only=True):
    run_id: str
    date: str  # when the run ended, in local time
    task: str
    status: TaskStatus
    asked: str
    passage: str
    report: str  # the whole answer or report that the passage is from
    score: float

    @property
    def heading(self) -> str:
        unfinished = "" if self.status == "succeeded" else f" ({self.status})"
        return f"Run {self.run_id}, {self.date}, {self.task}{unfinished}: {self.asked}"


async def _embed(embeddings: Embeddings, texts: Sequence[str]) -> list[Vector]:
    return (await embeddings.embed(texts))[0]


async def load() -> None:
    """Import the index, which is slow, off the event loop."""
    if not (find_spec("qdrant_client") and find_spec("fastembed")):
        raise needs_extra("Memory", "memory")
    await in_own_thread(import_module, "relevo.memory.index")


class Memory:
    def __init__(self, store: Store, reader: Reader, index: "Index", embeddings: Embeddings, embed: Embed):
        self._store, self._reader, self._index = store, reader, index
        self._embeddings, self._embed = embeddings, embed

    @classmethod
    async def open(
        cls, store: Store, settings: Settings, env: Mapping[str, str], reader: Reader, embed: Embed = _embed
    ) -> "Memory":
        if settings.memory.store == "off":
            how = 'Set RELEVO_MEMORY=embedded, or store = "embedded" under [memory] in config.toml.'
            raise UsageError(" ".join(["Memory is off.", how, *settings.ignored_memory]))
        await load()
        from relevo.memory.index import Index

        embeddings = Embeddings(settings, env)
        index = Index(settings.memory.store, settings.home, env, reader.workspace, embeddings.model)
        return cls(store, reader, index, embeddings, embed)

    async def check_cost(self, settings: Settings, models: Models, max_cost: float | None, *, afresh: bool) -> None:
        """Refuse, before anything is sent or cleared, if indexing all that is behind could cost too much."""
        if max_cost is not None and not max_cost >= 0:
            raise UsageError(f"The cost limit is {max_cost}. Give a number of USD, from 0 up.")
        if self._embeddings.is_free:
            return
        model, progress, size = self._embeddings.model, {} if afresh else await self._index.progress(), 0
        for version, (run, _) in (await self._runs()).items():
            if version not in progress or progress[version].left:
                first = progress[version].position + 1 if version in progress else 0
                size += sum(len(passage.embedded.encode()) for passage in (await self._passages(run))[first:])
        facts = await models.facts(model, settings.models.get(model))
        if not facts.prices and (size > UNASKED_TOKENS or max_cost is not None):
            raise UsageError(
                f"{model} has no known price, so what it costs to index {size:,} bytes cannot be limited. "
                f'Set input_price and output_price under [models."{model}"] in config.toml.'
            )
        most = Call.to(model, facts, size, 0).amount.cost  # a token is at least a byte
        if most > (UNASKED_COST if max_cost is None else max_cost):
            usd = f"{math.ceil(most * 100) / 100:.2f}"
            raise UsageError(f"Indexing with {model} may cost up to ${usd}. To allow that, give --max-cost {usd}.")

    async def clear(self) -> None:
        await self._index.clear()

    async def catch_up(self, most: int = BATCH) -> int:
        """Index up to `most` passages, the newest runs first. Returns how many runs are still not wholly indexed."""
        from relevo.memory.index import Point

        runs, progress = await self._runs(), await self._index.progress()
        behind = [version for version in runs if version not in progress or progress[version].left]
        points: list[Point] = []
        texts: list[str] = []
        finished = 0
        for version in behind:
            if len(points) == most:
                break
            run, first = runs[version][0], progress[version].position + 1 if version in progress else 0
            found = await self._passages(run)
            for position, passage in list(enumerate(found))[first : first + most - len(points)]:
                points.append(Point(run, version, position, passage.task, len(found) - position - 1))
                texts.append(passage.embedded)
            finished += not (points and points[-1].left)
        if points:
            await self._index.add(points, await self._embed(self._embeddings, texts))
        return len(behind) - finished

    async def search(self, text: str, limit: int) -> list[Hit]:
        runs, indexed = await self._runs(), await self._index.progress()
        if not runs.keys() & indexed.keys():
            return []
        (vector,) = await self._embed(self._embeddings, [clean(text)[:MOST_QUERY]])
        nearest = await self._index.nearest(vector, limit, runs.keys(), indexed.keys() - runs.keys())
        hits = [
            await self._hit(point, runs[point.version][1], score) for point, score in nearest if point.version in runs
        ]
        return [hit for hit in hits if hit]

    async def _hit(self, point: "Point", ended: float, score: float) -> Hit | None:
        for passage in (await self._passages(point.run))[point.position : point.position + 1]:
            return Hit(
                run_id=point.run,
                date=time.strftime("%Y-%m-%d", time.localtime(ended)),
                task=passage.task,
                status=passage.status,
                asked=passage.asked,
                passage=passage.text,
                report=passage.whole,
                score=round(score, 3),
            )
        return None

    async def _runs(self) -> dict[str, tuple[str, float]]:
        """The ended runs by their versions: one that went on and ended again is indexed again."""
        ended = await self._store.read(ended_runs, *self._reader)
        return {f"{run} {when!r}": (run, when) for run, when in ended.items()}

    async def _passages(self, run: str) -> list[Passage]:
        with suppress(NotFoundError):  # `gc` may have just removed it
            parts = await self._store.read(views.parts, run)
            return passages((await self._store.read(views.request, run)).text, parts)
        return []
