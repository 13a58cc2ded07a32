"""The store as a PGQueuer `Driver`, so that PGQueuer shares its few connections and outlasts outages as it does."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any, Self

from pgqueuer import AsyncpgDriver
from pgqueuer.models import TableChangedEvent
from pgqueuer.types import Channel

from relevo.domain.errors import LedgerError
from relevo.ledger.store import JOBS, T
from relevo.ledger.stores.postgres import PostgresStore

RETRY_SECONDS = 1


class StoreDriver:
    def __init__(self, store: PostgresStore) -> None:
        self.shutdown = asyncio.Event()
        self._store = store
        self._listeners: dict[str, Callable[[str], None]] = {}
        self._is_told = False

    @property
    def tm(self) -> Any:
        raise NotImplementedError("Only a driver's own tasks need one, and this has none.")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """The connections are the store's."""

    async def fetch(self, query: str, *args: object) -> list[dict[str, object]]:
        return await self._run(lambda driver: driver.fetch(query, *args))

    async def execute(self, query: str, *args: object) -> str:
        return await self._run(lambda driver: driver.execute(query, *args))

    async def add_listener(self, channel: str, callback: Callable[[str], None]) -> None:
        self._listeners[channel] = callback

    async def notify(self, channel: str, payload: str) -> None:
        """Only the manager's test of its listener comes here. The store tests its own, and tells no other worker."""
        if listener := self._listeners.get(channel):
            listener(payload)

    def looking(self) -> None:
        """The manager is about to look for a job, so it has caught up with all that it was told."""
        self._is_told = False

    async def relay(self) -> None:
        """Tell the manager of new jobs, once for each look: it would make four queries for every notice."""
        while True:
            await self._store.changes.watch(JOBS).wait()
            if not self._is_told:
                self._is_told = True
                for channel, listener in self._listeners.items():
                    listener(_new_job(channel))

    async def _run(self, statement: Callable[[AsyncpgDriver], Awaitable[T]]) -> T:
        """An error would stop the manager until all its jobs had ended."""
        while True:
            try:
                return await self._store.statement(lambda connection: statement(AsyncpgDriver(connection)))
            except LedgerError as error:
                if self.shutdown.is_set():
                    raise
                logging.getLogger("relevo").warning("%s Trying again.", error)
            await asyncio.sleep(RETRY_SECONDS)


def _new_job(channel: str) -> str:
    now = datetime.now(UTC)
    return TableChangedEvent(
        channel=Channel(channel), sent_at=now, type="table_changed_event", operation="insert", table="pgqueuer"
    ).model_dump_json()
