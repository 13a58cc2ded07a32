"""A transaction on PostgreSQL."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Self

from relevo.ledger.store import Row, storable
from relevo.ledger.stores.postgres_connection import SCHEMA, Connection
from relevo.ledger.stores.postgres_pooler import SharedSession

LONG_SECONDS = 3600


class Transaction:
    def __init__(self, connection: Connection, clock: Callable[[], float], since: float) -> None:
        self.driver, self.now, self.since = connection.driver, clock(), since
        self.topics: set[str] = set()
        self._connection, self._clock = connection, clock
        self._seconds: float | None = None  # for one statement, in place of the connection's limit

    @classmethod
    async def begin(cls, connection: Connection, *, writes: bool, clock: Callable[[], float] | None = None) -> Self:
        """The server's clock is read once and carried on here, so that it costs nothing to read it again."""
        await connection.driver.execute("BEGIN" if writes else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        ((now, since, _, session, schema),) = await connection.driver.fetch(
            "SELECT date_part('epoch', clock_timestamp()), date_part('epoch', pg_postmaster_start_time()),"
            " pg_advisory_xact_lock($1), pg_backend_pid(), current_setting('search_path')",
            connection.id,
        )
        if (session, schema) != (connection.session, SCHEMA):  # or the work would go into another schema
            raise SharedSession
        if clock:
            return cls(connection, clock, 0)
        offset = now - time.monotonic()
        return cls(connection, lambda: offset + time.monotonic(), since)

    async def execute(self, sql: str, *values: object) -> None:
        await self.driver.execute(sql, *storable(values), timeout=self._seconds)
        self._after(sql)

    async def many(self, sql: str, rows: Iterable[Row]) -> None:
        if rows := list(map(storable, rows)):
            await self.driver.executemany(sql, rows, timeout=self._seconds)

    async def all(self, sql: str, *values: object) -> Sequence[Row]:
        rows = await self.driver.fetch(sql, *storable(values), timeout=self._seconds)
        self._after(sql)
        return list(map(tuple, rows))

    async def one(self, sql: str, *values: object) -> Row | None:
        rows = await self.all(sql, *values)
        return rows[0] if rows else None

    async def define(self, sql: str) -> None:
        await self.execute(re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', sql))

    async def has_table(self, name: str) -> bool:
        return await self._connection.has_table(name)

    async def serialize(self, key: str) -> None:
        await self.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", f"relevo {key}")
        self.now = self._clock()

    async def shut_out(self, *tables: str) -> None:
        await self.execute(f"LOCK TABLE {', '.join(tables)} IN EXCLUSIVE MODE")
        self.now = self._clock()

    async def take_long(self) -> None:
        self._seconds = LONG_SECONDS
        await self.execute(
            f"SET LOCAL idle_in_transaction_session_timeout = '{LONG_SECONDS}s';"
            " SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0; SET LOCAL enable_seqscan = on;"
            " SET LOCAL application_name = 'relevo migration'"  # which `end_stalled` spares
        )

    async def offer(self, queue: str, place: str, run: str, seconds: float) -> int | None:
        from relevo.ledger.stores import postgres_queue

        return await postgres_queue.offer(self.driver, queue, place, run, seconds)

    def _after(self, sql: str) -> None:
        if "FOR UPDATE" in sql:  # it may have waited
            self.now = self._clock()
