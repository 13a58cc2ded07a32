"""The ledger on SQLite.

Statements take microseconds and run on the event loop, where they need not fight for the interpreter's lock.
The commit waits for the disk, so unless that has been quick it goes to a thread. Writes that arrive meanwhile
share the next one.
"""

import asyncio
import logging
import random
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Concatenate, Self

from relevo.domain.errors import LedgerError
from relevo.ledger.store import PATIENCE_SECONDS, Changes, P, Row, T, Tx, outlasts_outages

POLL_SECONDS, IDLE_POLL_SECONDS = 0.02, 0.05
QUICK_SECONDS = 0.0005  # a commit that takes less is not worth two changes of thread
RETRY_SECONDS = 0.5
log = logging.getLogger("relevo")

_PASSING = ("SQLITE_FULL", "SQLITE_BUSY", "SQLITE_IOERR")
_Write = tuple[Callable[[Tx], Awaitable[Any]], asyncio.Future[Any]]


@cache
def _dialect(sql: str) -> str:
    return sql.replace("$", "?").replace(" FOR UPDATE", "")  # a write already holds the whole file


class _Transaction:
    def __init__(self, connection: sqlite3.Connection, now: float, since: float) -> None:
        self._connection, self.now, self.since = connection, now, since
        self.topics: set[str] = set()

    async def execute(self, sql: str, *values: object) -> None:
        self._connection.execute(_dialect(sql), values)

    async def many(self, sql: str, rows: Iterable[Row]) -> None:
        self._connection.executemany(_dialect(sql), rows)

    async def all(self, sql: str, *values: object) -> Sequence[Row]:
        return self._connection.execute(_dialect(sql), values).fetchall()

    async def one(self, sql: str, *values: object) -> Row | None:
        rows = await self.all(sql, *values)
        return rows[0] if rows else None

    async def define(self, sql: str) -> None:
        await self.execute(sql)

    async def has_table(self, name: str) -> bool:
        return await self.one("SELECT 1 FROM sqlite_master WHERE name = $1", name) is not None

    async def serialize(self, key: str) -> None:
        """SQLite has one writer at a time."""

    async def offer(self, queue: str, run: str, seconds: float) -> int | None:
        """Workers watch the ledger itself."""
        return None


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self.changes = Changes(self._start_polling)
        self.clock: Callable[[], float] = time.time
        self._path = path
        self._writer, self._reader = (
            sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False) for timeout in (0, 5)
        )
        self._disk = ThreadPoolExecutor(1, "relevo-ledger")
        self._disk_is_quick = False
        self._queued: list[_Write] = []
        self._writing: asyncio.Task[None] | None = None
        self._polling: asyncio.Task[None] | None = None
        self._failed = 0.0  # when a write last did, or was held up

    @classmethod
    async def open(cls, path: Path) -> Self:
        with _explained(path):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():  # closing any handle on an open database would drop this process's locks on it
                path.touch(mode=0o600)
            store = cls(path)
            try:
                for pragma in (
                    "page_size = 2048",  # a commit writes each page that it touches, whole
                    "journal_mode = WAL",
                    "synchronous = FULL",
                    "fullfsync = ON",
                ):
                    await store._when_free(f"PRAGMA {pragma}")
            except BaseException:
                await store.close()
                raise
        return store

    async def write(self, work: Callable[Concatenate[Tx, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
        while True:
            done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
            self._queued.append((lambda tx: work(tx, *args, **kwargs), done))
            if self._writing is None:
                self._writing = asyncio.create_task(self._write_queued())
            try:
                return await done
            except LedgerError as error:
                if not (outlasts_outages.get() and _code(error.__cause__).startswith(_PASSING)):
                    raise
                log.warning("%s Trying again.", error)
            await asyncio.sleep(RETRY_SECONDS)

    async def read(self, work: Callable[Concatenate[Tx, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
        with _explained(self._path):
            self._reader.execute("BEGIN")
            try:
                return await work(_Transaction(self._reader, self.clock(), self._failed), *args, **kwargs)
            finally:
                self._reader.rollback()

    async def tidy(self) -> None:
        def shrink() -> None:
            with _explained(self._path), closing(sqlite3.connect(self._path, timeout=5)) as own:
                free, every = (own.execute(f"PRAGMA {what}_count").fetchone()[0] for what in ("freelist", "page"))
                if free > every / 2:  # it copies all that stays; a smaller gap is simply used again
                    own.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")

        await asyncio.to_thread(shrink)

    async def close(self) -> None:
        if self._polling:
            self._polling.cancel()
        if self._writing:
            await self._writing
        self._disk.shutdown()
        self._reader.close()
        self._writer.close()

    async def _write_queued(self) -> None:
        while self._queued:
            batch = self._queued
            try:
                with _explained(self._path):
                    await self._when_free("BEGIN IMMEDIATE")
                    self._queued = []
                    await self._commit(batch)
            except LedgerError as error:
                self._failed = self.clock()
                with suppress(sqlite3.Error):  # the first error says more
                    self._writer.rollback()
                if self._queued is batch:
                    self._queued = []
                for _, done in batch:
                    _settle(done, None, error)
        self._writing = None

    async def _commit(self, batch: list[_Write]) -> None:
        topics: set[str] = set()
        results: list[tuple[Any, Exception | None]] = []
        for work, _ in batch:
            tx = _Transaction(self._writer, self.clock(), self._failed)
            self._writer.execute("SAVEPOINT one")
            try:
                results.append((await work(tx), None))
                topics |= tx.topics
            except sqlite3.Error:
                raise
            except Exception as error:  # noqa: BLE001 - handed to the caller, without undoing the rest of the batch
                self._writer.execute("ROLLBACK TO one")
                results.append((None, error))
            self._writer.execute("RELEASE one")
        if self._disk_is_quick:
            self._sync()
        else:
            await asyncio.get_running_loop().run_in_executor(self._disk, self._sync)
        for (_, done), (value, failure) in zip(batch, results, strict=True):
            _settle(done, value, failure)
        self.changes.announce(topics)

    def _sync(self) -> None:
        began = time.monotonic()
        self._writer.commit()
        self._disk_is_quick = time.monotonic() - began < QUICK_SECONDS

    async def _when_free(self, sql: str) -> None:
        began = time.monotonic()
        while True:
            try:
                self._writer.execute(sql).fetchall()
                return
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() - began > PATIENCE_SECONDS:
                    raise
            if time.monotonic() - began > RETRY_SECONDS:
                self._failed = self.clock()  # heartbeats are held up too
            await asyncio.sleep(random.uniform(0.001, 0.004))

    def _start_polling(self) -> None:
        self._polling = self._polling or asyncio.create_task(self._poll())

    async def _poll(self) -> None:
        """Notice other processes' commits: they alone move the writer's `data_version`."""
        seen, pause = None, POLL_SECONDS
        while True:
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, IDLE_POLL_SECONDS)
            if self._writing is not None:
                continue
            try:
                version = self._writer.execute("PRAGMA data_version").fetchall()
            except sqlite3.Error:
                continue  # the next read or write reports it
            if version != seen:
                seen, pause = version, POLL_SECONDS
                self.changes.announce_all()


def _settle(done: asyncio.Future[Any], value: object, error: Exception | None) -> None:
    if done.done():
        return
    if error:
        done.set_exception(error)
    else:
        done.set_result(value)


def _code(error: BaseException | None) -> str:
    return getattr(error, "sqlite_errorname", "")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        fixes = {
            "SQLITE_FULL": "Free some disk space",
            "SQLITE_BUSY": "Continue or end the stopped process that is writing to it",
        }
        fix = fixes.get(_code(error), "Check the disk and the file, or set RELEVO_HOME")
        raise LedgerError(f"The ledger {path} cannot be used: {error}. {fix}.") from error
