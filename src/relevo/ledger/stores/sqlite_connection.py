"""One connection to SQLite, and the transactions on it.

Most statements take microseconds and run on the event loop, where they need not fight for the interpreter's lock.
A long transaction gives the loop its turns between statements and rows. A long statement is interrupted, and run
again in a thread.
"""

import asyncio
import sqlite3
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import cache
from itertools import islice
from pathlib import Path

from relevo.domain.threads import to_the_end
from relevo.ledger.store import Row, storable

TURN_SECONDS = 0.01  # how long a transaction may keep the event loop
ROWS_AT_ONCE = 200
LONG_STEPS = 50_000  # of SQLite's virtual machine: a few milliseconds


class Connection:
    def __init__(self, path: Path, threads: Executor, timeout: float) -> None:
        self.driver = sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)
        self.driver.set_progress_handler(self._is_long, LONG_STEPS)
        self.long: set[str] = set()  # statements that go to a thread
        self._threads = threads
        self._reports: int | None = None  # of progress, by a statement that may be interrupted
        self._turn_ends = 0.0

    def begin_turn(self) -> None:
        self._turn_ends = time.monotonic() + TURN_SECONDS

    async def share_loop(self) -> None:
        if time.monotonic() > self._turn_ends:
            await asyncio.sleep(0)
            self.begin_turn()

    async def start(self, sql: str, values: Row) -> sqlite3.Cursor:
        """Run a statement as far as its first row. Interrupting one that writes undoes the whole transaction."""
        if time.monotonic() > self._turn_ends:  # asked here first, since that is far quicker than the call
            await self.share_loop()
        if sql not in self.long:
            self._reports = 0
            try:
                return self.driver.execute(sql, values)
            except sqlite3.OperationalError as error:
                if not was_interrupted(error):
                    raise
                self.long.add(sql)
                if not self.driver.in_transaction:
                    raise
            finally:
                self._reports = None
        cursor = self.driver.cursor()
        try:
            return await to_the_end(asyncio.wrap_future(self._threads.submit(cursor.execute, sql, values)))
        except asyncio.CancelledError:
            cursor.close()  # or it would keep its snapshot
            raise

    def _is_long(self) -> bool:
        """Steps add up over a statement's uses, so the first report can come at any time."""
        if self._reports is None:
            return False
        self._reports += 1
        return self._reports > 1


class Transaction:
    def __init__(self, connection: Connection, now: float, since: float) -> None:
        self._connection, self.now, self.since = connection, now, since
        self.topics: set[str] = set()

    async def execute(self, sql: str, *values: object) -> None:
        await self._connection.start(_dialect(sql), storable(values))

    async def many(self, sql: str, rows: Iterable[Row]) -> None:
        left = map(storable, rows)
        while some := list(islice(left, ROWS_AT_ONCE)):
            await self._connection.share_loop()
            self._connection.driver.executemany(_dialect(sql), some)

    async def all(self, sql: str, *values: object) -> Sequence[Row]:
        cursor = await self._connection.start(_dialect(sql), storable(values))
        rows = some = cursor.fetchmany(ROWS_AT_ONCE)
        if len(some) == ROWS_AT_ONCE:
            with closing(cursor):
                while some := cursor.fetchmany(ROWS_AT_ONCE):
                    rows += some
                    await self._connection.share_loop()
        return rows

    async def one(self, sql: str, *values: object) -> Row | None:
        rows = (await self._connection.start(_dialect(sql), storable(values))).fetchall()
        return rows[0] if rows else None

    async def define(self, sql: str) -> None:
        self._connection.long.add(_dialect(sql))  # or each long one would start the migration again
        await self.execute(sql)

    async def has_table(self, name: str) -> bool:
        return await self.one("SELECT 1 FROM sqlite_master WHERE name = $1", name) is not None

    async def serialize(self, key: str) -> None:
        """SQLite has one writer at a time."""

    async def shut_out(self, *tables: str) -> None:
        """A write already holds the whole file."""

    async def take_long(self) -> None:
        """Nothing here has a time limit."""

    async def offer(self, queue: str, place: str, run: str, seconds: float) -> int | None:
        """Workers watch the ledger itself."""
        return None


def error_code(error: BaseException | None) -> str:
    return getattr(error, "sqlite_errorname", "")


def was_interrupted(error: BaseException) -> bool:
    return error_code(error) == "SQLITE_INTERRUPT"


@cache
def _dialect(sql: str) -> str:
    return sql.replace("$", "?").replace(" FOR UPDATE", "")  # a write already holds the whole file
