"""The ledger on PostgreSQL. A transaction outlives its connection: it is tried until it has happened, exactly once."""

import asyncio
import logging
import random
import secrets
import ssl
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Concatenate, Self
from urllib.parse import urlsplit

import asyncpg

from relevo.domain.errors import LedgerError, UsageError
from relevo.ledger.store import JOBS, PATIENCE_SECONDS, Changes, P, T, Tx, outlasts_outages, wait_for
from relevo.ledger.stores.postgres_connection import (
    CONNECT_SECONDS,
    FAILURES,
    JOBS_CHANNEL,
    SCHEMA,
    TOPICS_CHANNEL,
    Connection,
    explain,
    is_passing,
)
from relevo.ledger.stores.postgres_pool import Pool, Silent
from relevo.ledger.stores.postgres_transaction import Transaction
from relevo.ledger.stores.postgres_url import BadOption

FIRST_BACKOFF_SECONDS = 0.01
MOST_BACKOFF_SECONDS = 1  # well inside a lease
PING_SECONDS = 5
log = logging.getLogger("relevo")


class PostgresStore:
    def __init__(self, url: str, first: Connection) -> None:
        self.changes = Changes(self._start_listening)
        self.tasks_at_work = 0
        self.clock: Callable[[], float] | None = None  # in place of the server's
        self.patience: float = PATIENCE_SECONDS
        self._url, self._name = url, secrets.token_hex(8)
        self._pool = Pool(url, first)
        self._stop_listening = asyncio.Event()
        self._running: set[asyncio.Task[Any]] = set()
        self._listening: asyncio.Task[None] | None = None
        self._failing: float | None = None  # since when
        self._back = 0.0  # when it last came back, by its own clock
        self._closed = False

    @classmethod
    async def open(cls, url: str) -> Self:
        """Fails at once: a command that is only starting has nothing to wait for."""
        try:
            parts = urlsplit(url)
            if "@" in parts.path + parts.fragment or parts.netloc.count("@") > 1 or _cut_in_password(url):
                raise ValueError  # the driver would take part of the password for the host, and show it
            first = await Connection.open(url, first=True)
            try:
                await _prepare(first)
            except BaseException:
                first.driver.terminate()
                raise
        except BadOption as error:
            raise UsageError(f"RELEVO_DATABASE_URL cannot be used: {error}.") from None
        except ssl.SSLCertVerificationError as error:  # which is a ValueError too
            raise UsageError(explain(url, error)) from None
        except (ValueError, OverflowError, IndexError):
            form = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any of @ / ? # in the password percent-encoded"
            raise UsageError(f"RELEVO_DATABASE_URL cannot be read. Write it as {form}.") from None
        except FAILURES as error:
            raise (LedgerError if is_passing(error) else UsageError)(explain(url, error)) from None
        return cls(url, first)

    @property
    def is_away(self) -> bool:
        return self._failing is not None

    async def write(self, work: Callable[Concatenate[Tx, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.shield(self.start_write(work, *args, **kwargs))

    def start_write(
        self, work: Callable[Concatenate[Tx, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        return self._start(self._transact(lambda tx: work(tx, *args, **kwargs), writes=True))

    async def read(self, work: Callable[Concatenate[Tx, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.shield(self._start(self._transact(lambda tx: work(tx, *args, **kwargs), writes=False)))

    async def statement(self, work: Callable[["asyncpg.Connection[Any]"], Awaitable[T]]) -> T:
        """Run one statement, with no transaction around it. Unlike a write, it may happen twice."""
        return await asyncio.shield(self._start(self._alone(work)))

    async def tidy(self) -> None:
        """The server's autovacuum sees to it."""

    async def close(self) -> None:
        self._closed = True
        if self._running:
            await asyncio.wait(self._running, timeout=CONNECT_SECONDS)
        left = [task for task in (*self._running, self._listening) if task]
        for task in left:
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)
        await self._pool.close()

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # its caller may be gone
        return task

    async def _alone(self, work: Callable[["asyncpg.Connection[Any]"], Awaitable[T]]) -> T:
        pause = FIRST_BACKOFF_SECONDS
        while True:
            try:
                async with self._pool.connection() as connection:
                    return await work(connection.driver)
            except FAILURES as error:
                self._bear(error, pause)
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, MOST_BACKOFF_SECONDS)

    async def _transact(self, work: Callable[[Tx], Awaitable[T]], writes: bool) -> T:
        unconfirmed: tuple[Connection, T] | None = None
        pause, blocked = FIRST_BACKOFF_SECONDS, False
        while True:
            try:
                async with self._pool.connection() as connection:
                    if blocked:
                        await connection.end_stalled()
                    if unconfirmed and await connection.confirm(unconfirmed[0]):
                        self.changes.announce_all()
                        return unconfirmed[1]
                    tx = await Transaction.begin(connection, writes=writes, clock=self.clock)
                    tx.since = max(tx.since, tx.now if self._failing else self._back)
                    value = await work(tx)
                    if writes:
                        connection.commits += 1
                        unconfirmed = connection, value
                        await connection.commit(tx.topics, self._name)
                    else:
                        await tx.execute("COMMIT")
                if self._failing:
                    self._failing, self._back = None, tx.now
                self.changes.announce(tx.topics)
                return value
            except FAILURES as error:
                self._bear(error, pause)
                blocked = isinstance(error, asyncpg.LockNotAvailableError)
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, MOST_BACKOFF_SECONDS)

    def _bear(self, error: BaseException, pause: float) -> None:
        """Return if the transaction should be tried again."""
        if self._closed or not is_passing(error):
            raise LedgerError(explain(self._url, error)) from None
        if isinstance(error, (asyncpg.LockNotAvailableError, asyncpg.TransactionRollbackError)):
            return  # the server is well
        self._pool.drop_idle()
        is_outage = pause > FIRST_BACKOFF_SECONDS or isinstance(error, Silent)  # one broken connection is none
        if self._failing is None and is_outage:
            self._stop_listening.set()  # that connection is as silent, or its place is better used for work
            self._failing = time.monotonic()
            log.warning("%s Trying again.", explain(self._url, error))
        if self._failing and time.monotonic() - self._failing > self.patience and not outlasts_outages.get():
            raise LedgerError(explain(self._url, error)) from None

    def _start_listening(self) -> None:
        if self._listening is None and not self._closed:
            self._listening = asyncio.create_task(self._listen())

    async def _listen(self) -> None:
        while True:
            if not self.is_away:
                with suppress(*FAILURES):  # the next read or write reports it
                    await self._listen_on((await Connection.open(self._url)).driver)
            await asyncio.sleep(MOST_BACKOFF_SECONDS * random.uniform(0.25, 0.5))

    async def _listen_on(self, driver: "asyncpg.Connection[Any]") -> None:
        lost = self._stop_listening = asyncio.Event()
        try:
            driver.add_termination_listener(lambda _: lost.set())
            for channel in (TOPICS_CHANNEL, JOBS_CHANNEL):
                await driver.add_listener(channel, self._hear)
            self.changes.announce_all()  # whatever was said while nobody listened
            while not (lost.is_set() or self.is_away):
                await driver.execute("SELECT 1", timeout=CONNECT_SECONDS)
                await wait_for(lost, PING_SECONDS)
        finally:
            driver.terminate()

    def _hear(self, _driver: object, _pid: int, channel: str, payload: object) -> None:
        text = str(payload)
        if channel == JOBS_CHANNEL:
            self.changes.announce([JOBS] if '"insert"' in text else [])
        elif not text.startswith(self._name):
            self.changes.announce([bytes.fromhex(text[len(self._name) :]).decode()])


def _cut_in_password(url: str) -> bool:
    """Whether a `?` came before the `@` that ends the password."""
    parts = urlsplit(url)
    return "@" in parts.query and "@" not in parts.netloc and not parts.path


async def _prepare(connection: Connection) -> None:
    """A usual start opens no transaction, which the server would end if a busy machine left it idle."""
    if not await connection.has_table("receipts"):
        await _install(connection)
    await connection.driver.execute(
        f"DELETE FROM {SCHEMA}.receipts WHERE connection IN (SELECT connection FROM {SCHEMA}.receipts"
        " WHERE written < now() - interval '7 days' FOR UPDATE SKIP LOCKED)"
    )


async def _install(connection: Connection) -> None:
    """What must be there before the first migration can commit. Any number of processes may try at once."""
    from relevo.ledger.stores import postgres_queue  # slow, so before the transaction

    await connection.driver.execute(f"SET idle_in_transaction_session_timeout = '{PATIENCE_SECONDS}s'")
    tx = await Transaction.begin(connection, writes=True)
    await tx.execute("SET LOCAL lock_timeout = 0")
    await tx.serialize("install")
    if not await tx.has_table("receipts"):
        if not await tx.one("SELECT 1 FROM pg_namespace WHERE nspname = $1", SCHEMA):
            await tx.execute(f"CREATE SCHEMA {SCHEMA}")
        await tx.execute("CREATE TABLE receipts (connection BIGINT PRIMARY KEY, commits BIGINT, written TIMESTAMPTZ)")
        await postgres_queue.queries(tx.driver).install(create_schema=False)
    await tx.execute("COMMIT")
    await connection.configure()
