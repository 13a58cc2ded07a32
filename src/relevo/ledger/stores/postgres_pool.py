"""A process's connections to PostgreSQL: as few as it needs, and none that has gone silent."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import asyncpg

from relevo.ledger.store import wait_for
from relevo.ledger.stores.postgres_connection import FAILURES, Connection

CONNECTIONS = 4
IDLE_SECONDS = 2  # after which all but one are given back
SHARING_SECONDS = 0.05  # opening a second connection takes about as long
FULL_SECONDS = 2  # for which a server that had no connection to spare is not asked again
SILENT_SECONDS = 2  # after which a transaction is asked after
LOOK_SECONDS = 1


class Silent(TimeoutError):
    """The connection is open, but nothing comes through it."""


class Pool:
    def __init__(self, url: str, first: Connection) -> None:
        self._url = url
        self._idle = [(first, time.monotonic())]  # with since when; the newest is used first, so the others grow old
        self._lent: dict[Connection, float] = {}
        self._silent: set[Connection] = set()
        self._turns, self._users = asyncio.Semaphore(CONNECTIONS), 0
        self._returned = asyncio.Event()
        self._full_until = 0.0
        self._keeping = asyncio.create_task(self._keep())

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        async with self._turns:
            self._users += 1
            try:
                async with self._lending(await self._take()) as connection:
                    yield connection
            finally:
                self._users -= 1

    def drop_idle(self) -> None:
        while self._idle:
            self._idle.pop()[0].driver.terminate()

    async def close(self) -> None:
        self._keeping.cancel()
        await asyncio.wait([self._keeping])
        self.drop_idle()

    async def _take(self) -> Connection:
        if not self._idle and self._lent and self._users == 2:  # as when an idle worker's looks coincide
            await wait_for(self._returned, SHARING_SECONDS)
        while not self._idle:
            if self._lent and time.monotonic() < self._full_until:
                await wait_for(self._returned, FULL_SECONDS)
                continue
            try:
                return await Connection.open(self._url)
            except asyncpg.TooManyConnectionsError:
                if not (self._lent or self._idle):
                    raise
                self._full_until = time.monotonic() + FULL_SECONDS  # those that it has will do
        return self._idle.pop()[0]

    @asynccontextmanager
    async def _lending(self, connection: Connection) -> AsyncIterator[Connection]:
        self._lent[connection], is_sound = time.monotonic(), False
        try:
            yield connection
            is_sound = True
        except FAILURES:
            if connection in self._silent:
                raise Silent from None
            raise
        except Exception:  # the work's own verdict, such as a lost lease
            with suppress(*FAILURES):
                await connection.driver.execute("ROLLBACK")
                is_sound = True
            raise
        finally:
            del self._lent[connection]
            self._silent.discard(connection)
            if is_sound:
                self._idle.append((connection, time.monotonic()))
            else:
                connection.driver.terminate()
            self._returned.set()
            self._returned = asyncio.Event()

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            now = time.monotonic()
            while len(self._idle) + len(self._lent) > 1 and self._idle and now - self._idle[0][1] > IDLE_SECONDS:
                self._idle.pop(0)[0].driver.terminate()
            if slow := {each: since for each, since in self._lent.items() if now - since > SILENT_SECONDS}:
                for each in await self._silent_among(list(slow)):
                    if self._lent.get(each) == slow[each]:
                        self._silent.add(each)
                        each.driver.terminate()

    async def _silent_among(self, slow: list[Connection]) -> list[Connection]:
        """A long statement is as quiet as a dead link, so a new connection asks the server which it is."""
        try:
            async with asyncio.timeout(SILENT_SECONDS * 1.5):
                witness = await Connection.open(self._url)
                try:
                    busy = await witness.busy_sessions(SILENT_SECONDS)
                finally:
                    witness.driver.terminate()
        except OSError:
            return slow
        except FAILURES:  # the server is there, but cannot say
            return []
        return [each for each in slow if each.session not in busy]
