"""The ledger on SQLite.

A commit waits for the disk, so unless that has been quick it goes to a thread. Writes that arrive meanwhile
share the next one.
"""

import asyncio
import logging
import random
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Concatenate, Self

from msgspec import Struct

from relevo.domain.errors import LedgerError
from relevo.domain.threads import in_thread
from relevo.ledger.store import PATIENCE_SECONDS, Changes, P, T, Tx, outlasts_outages
from relevo.ledger.stores.sqlite_connection import Connection, Transaction, error_code, was_interrupted

POLL_SECONDS, IDLE_POLL_SECONDS = 0.02, 0.05
QUICK_SECONDS = 0.0005  # a commit that takes less is not worth two changes of thread
QUICK_ROWS = 1000  # a commit of more is slow on any disk
CROWD, GATHERING_SECONDS = 32, 0.001  # among so many tasks, a step waits so long for others to share its commit
RETRY_SECONDS = 0.5
READERS = 8  # a read that gives the loop a turn keeps its connection
log = logging.getLogger("relevo")

_PASSING = ("SQLITE_FULL", "SQLITE_BUSY", "SQLITE_IOERR")


class _Write(Struct):
    work: Callable[[Tx], Awaitable[Any]]
    done: asyncio.Future[Any]
    outlasts_outages: bool


class SqliteStore:
    is_away = False  # a file is there for all of a process, or for none of it

    def __init__(self, path: Path) -> None:
        self.changes = Changes(self._start_polling)
        self.clock: Callable[[], float] = time.time
        self.tasks_at_work = 0
        self._path = path
        self._threads = ThreadPoolExecutor(READERS + 1, "relevo-ledger")
        self._writer = Connection(path, self._threads, timeout=0)
        self._idle_readers = [self._open_reader()]
        self._reading = asyncio.Semaphore(READERS)
        self._closing = asyncio.Lock()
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
        done = self.start_write(work, *args, **kwargs)
        self._start_writing()
        return await done

    def start_write(
        self, work: Callable[Concatenate[Tx, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queue(_Write(lambda tx: work(tx, *args, **kwargs), done, outlasts_outages.get()))
        return done

    async def read(self, work: Callable[Concatenate[Tx, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
        async with self._reading:
            with _explained(self._path):
                reader = self._idle_readers.pop() if self._idle_readers else self._open_reader()
                try:
                    reader.driver.execute("BEGIN")
                    reader.begin_turn()
                    return await work(Transaction(reader, self.clock(), self._failed), *args, **kwargs)
                finally:
                    self._idle_readers.append(reader)
                    reader.long.clear()
                    reader.driver.rollback()

    async def tidy(self) -> None:
        def shrink() -> None:
            with _explained(self._path), closing(sqlite3.connect(self._path, timeout=5)) as own:
                free, every = (own.execute(f"PRAGMA {what}_count").fetchone()[0] for what in ("freelist", "page"))
                if free > every / 2:  # it copies all that stays; a smaller gap is simply used again
                    own.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")

        await in_thread(shrink)

    async def close(self) -> None:
        if self._polling:
            self._polling.cancel()
        async with self._closing, AsyncExitStack() as stack:
            for _ in range(READERS):  # which waits for the reads that are under way
                await stack.enter_async_context(self._reading)
            self._start_writing()
            while self._writing:
                await self._writing
            self._threads.shutdown()
            for connection in *self._idle_readers, self._writer:
                connection.driver.close()

    def _open_reader(self) -> Connection:
        return Connection(self._path, self._threads, timeout=5)

    def _queue(self, write: _Write) -> None:
        self._queued.append(write)
        if self.tasks_at_work < CROWD:
            self._start_writing()
        elif len(self._queued) == 1:
            asyncio.get_running_loop().call_later(GATHERING_SECONDS, self._start_writing)

    def _start_writing(self) -> None:
        if self._queued and self._writing is None:
            self._writing = asyncio.create_task(self._write_queued())

    def _queue_again(self, write: _Write) -> None:
        if not write.done.cancelled():
            self._queue(write)

    async def _write_queued(self) -> None:
        while self._queued:
            await self._write_together(self._queued)
            self._writer.long.clear()
        self._writing = None

    async def _write_together(self, batch: list[_Write]) -> None:
        """If SQLite refuses the batch, each write is tried alone, so that only one at fault fails."""
        try:
            await self._when_free("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            return self._fail(batch, error)
        finally:
            if batch is self._queued:  # it grew while it waited
                self._queued = []
        try:
            await self._commit(batch)
        except sqlite3.Error as error:
            with suppress(sqlite3.Error):  # the first error says more
                self._writer.driver.rollback()
            if len(batch) == 1 and not was_interrupted(error):
                return self._fail(batch, error)
            for write in batch:
                await self._write_together([write])

    def _fail(self, batch: list[_Write], error: sqlite3.Error) -> None:
        self._failed = self.clock()
        for write in batch:
            if write.outlasts_outages and error_code(error).startswith(_PASSING):
                log.warning("%s Trying again.", _explain(self._path, error))
                asyncio.get_running_loop().call_later(RETRY_SECONDS, self._queue_again, write)
            else:
                _settle(write.done, None, _explain(self._path, error))

    async def _commit(self, batch: list[_Write]) -> None:
        topics: set[str] = set()
        results: list[tuple[Any, Exception | None]] = []
        driver = self._writer.driver
        changed_before = driver.total_changes
        self._writer.begin_turn()
        for write in batch:
            tx = Transaction(self._writer, self.clock(), self._failed)
            if is_shared := len(batch) > 1:
                driver.execute("SAVEPOINT one")
            try:
                results.append((await write.work(tx), None))
                topics |= tx.topics
            except sqlite3.Error:
                raise
            except Exception as error:  # noqa: BLE001 - handed to the caller, without undoing the rest of the batch
                driver.execute("ROLLBACK TO one" if is_shared else "ROLLBACK")
                results.append((None, error))
            if is_shared:
                driver.execute("RELEASE one")
        if self._disk_is_quick and driver.total_changes - changed_before < QUICK_ROWS:
            self._sync()
        else:
            await asyncio.get_running_loop().run_in_executor(self._threads, self._sync)
        for write, (value, failure) in zip(batch, results, strict=True):
            _settle(write.done, value, failure)
        self.changes.announce(topics)

    def _sync(self) -> None:
        began = time.monotonic()
        self._writer.driver.commit()
        self._disk_is_quick = time.monotonic() - began < QUICK_SECONDS

    async def _when_free(self, sql: str) -> None:
        began = time.monotonic()
        while True:
            try:
                self._writer.driver.execute(sql).fetchall()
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
                version = self._writer.driver.execute("PRAGMA data_version").fetchall()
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


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise _explain(path, error) from error


def _explain(path: Path, error: Exception) -> LedgerError:
    fixes = {
        "SQLITE_FULL": "Free some disk space",
        "SQLITE_BUSY": "Continue or end the stopped process that is writing to it",
    }
    fix = fixes.get(error_code(error), "Check the disk and the file, or set RELEVO_HOME")
    explained = LedgerError(f"The ledger {path} cannot be used: {error}. {fix}.")
    explained.__cause__ = error
    return explained
