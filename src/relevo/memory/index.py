"""One workspace's vectors in Qdrant. A point names a passage by its run's version and its position in that run."""

import hashlib
import shutil
import uuid
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from qdrant_client import QdrantClient, models

from relevo.domain.errors import RelevoError
from relevo.domain.secrets import Secrets
from relevo.domain.text import line
from relevo.domain.threads import in_own_thread, in_thread
from relevo.memory.embeddings import Vector
from relevo.workspace.filelock import file_lock

T = TypeVar("T")
PREFIX = "relevo-"
SERVER_SECONDS = 20
PAGE = 10_000

warnings.filterwarnings("ignore", "Local mode is not recommended")  # it would land in the middle of a run's output


class Point(NamedTuple):
    run: str
    version: str
    position: int
    task: str
    left: int  # the run's passages after this one


class Qdrant:
    """A server, or a folder. A folder admits one client at a time, so each use opens it under a lock."""

    def __init__(self, place: str | Path, env: Mapping[str, str]) -> None:
        self.place, self._env = place, env

    async def use(self, work: Callable[[QdrantClient], T]) -> T:
        if isinstance(self.place, str):
            return await in_own_thread(self._use, work)
        return await self._locked(self.place, lambda: self._use(work))

    async def drop(self, prefix: str) -> None:
        if isinstance(folder := self.place, str):
            await self.use(lambda client: _drop(client, prefix))
        else:  # without opening it, since it may be damaged
            await self._locked(folder, lambda: shutil.rmtree(folder / "qdrant", ignore_errors=True))

    async def forget(self, runs: Sequence[str]) -> None:
        def work(client: QdrantClient) -> None:
            for name in _collections(client, PREFIX):
                client.delete(name, models.Filter(must=[_among("run", runs)]))

        await self.use(work)

    async def _locked(self, folder: Path, work: Callable[[], T]) -> T:
        try:
            for each in folder.parent, folder:
                each.mkdir(mode=0o700, exist_ok=True)
            async with file_lock(folder):
                return await in_thread(work)
        except OSError as error:
            raise RelevoError(f"Memory cannot use {folder} ({error.strerror}). Check RELEVO_HOME.") from None

    def _use(self, work: Callable[[QdrantClient], T]) -> T:
        try:
            with closing(self._open()) as client:
                return work(client)
        except Exception as error:  # noqa: BLE001 - the client passes on what HTTP, SQLite, pickle and NumPy raise
            cause = line(Secrets(self._env).mask(str(error))) or type(error).__name__
            if isinstance(self.place, Path):
                raise RelevoError(
                    f"The memory index failed ({cause}). Make it again: relevo recall --rebuild"
                ) from None
            host = urlsplit(self.place).netloc.rpartition("@")[2]
            raise RelevoError(f"Qdrant at {host} failed ({cause}). Start it, or check memory.store.") from None

    def _open(self) -> QdrantClient:
        if isinstance(self.place, Path):
            return QdrantClient(path=str(self.place / "qdrant"))
        key = self._env.get("QDRANT_API_KEY") or None
        return QdrantClient(url=self.place, api_key=key, timeout=SERVER_SECONDS, check_compatibility=False)


class Index:
    """Each embedding model has a collection of its own, which replaces the last model's."""

    def __init__(self, store: str, home: Path, env: Mapping[str, str], workspace: str | None, model: str) -> None:
        scope = _digest(workspace or "")
        self._qdrant = Qdrant(home / "memory" / scope if store == "embedded" else store, env)
        self._prefix = f"{PREFIX}{scope}-"
        self._name = self._prefix + _digest(model)

    async def progress(self) -> dict[str, Point]:
        """For each version of a run, the last of its passages that is in the index."""

        def work(client: QdrantClient) -> list[Point]:
            points, offset, more = [], None, client.collection_exists(self._name)
            while more:
                page, offset = client.scroll(
                    self._name, models.Filter(must=[_among("mark", ["last"])]), PAGE, offset=offset
                )
                points += [_point(each.payload) for each in page]
                more = offset is not None
            return points

        return {point.version: point for point in sorted(await self._qdrant.use(work))}

    async def add(self, points: Sequence[Point], vectors: Sequence[Vector]) -> None:
        """Points come in order. Only the last of each run is marked, so a crash leaves no hole behind a mark."""
        last = {point.version: point for point in points}
        records = [
            models.PointStruct(
                id=str(uuid.uuid5(uuid.NAMESPACE_OID, f"{point.version} {point.position}")),
                vector=vector,
                payload=point._asdict()
                | {"report": f"{point.run} {point.task}", "mark": "last" if last[point.version] is point else ""},
            )
            for point, vector in zip(points, vectors, strict=True)
        ]

        def work(client: QdrantClient) -> None:
            if not client.collection_exists(self._name):
                self._create(client, len(vectors[0]))
            client.upsert(self._name, records)

        await self._qdrant.use(work)

    async def nearest(
        self, vector: Vector, limit: int, wanted: Collection[str], others: Collection[str]
    ) -> list[tuple[Point, float]]:
        """The best passage of each of the nearest reports, among some versions of runs and not the others."""

        def work(client: QdrantClient) -> list[tuple[Point, float]]:
            if len(wanted) < len(others):  # the shorter list is quicker to match
                only = models.Filter(must=[_among("version", wanted)])
            else:
                only = models.Filter(must_not=[_among("version", others)] if others else None)
            found = client.query_points_groups(
                self._name, "report", query=vector, query_filter=only, limit=limit, group_size=1
            )
            return [(_point(group.hits[0].payload), group.hits[0].score) for group in found.groups]

        return await self._qdrant.use(work)

    async def clear(self) -> None:
        await self._qdrant.drop(self._prefix)

    def _create(self, client: QdrantClient, size: int) -> None:
        _drop(client, self._prefix, but=self._name)
        client.create_collection(self._name, models.VectorParams(size=size, distance=models.Distance.COSINE))
        if isinstance(self._qdrant.place, str):  # a server may refuse to filter on a field that has no index
            for field in "run", "version", "report", "mark":
                client.create_payload_index(self._name, field, models.PayloadSchemaType.KEYWORD)


def _collections(client: QdrantClient, prefix: str) -> list[str]:
    return [each.name for each in client.get_collections().collections if each.name.startswith(prefix)]


def _drop(client: QdrantClient, prefix: str, but: str = "") -> None:
    for name in set(_collections(client, prefix)) - {but}:
        client.delete_collection(name)


def _among(field: str, values: Collection[str]) -> models.FieldCondition:
    return models.FieldCondition(key=field, match=models.MatchAny(any=list(values)))


def _point(payload: models.Payload | None) -> Point:
    return Point(*((payload or {})[field] for field in Point._fields))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]
