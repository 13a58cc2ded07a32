"""Showing that a worker is alive: a lease for everyone, and a file lock that lets this machine see a death at once."""

import asyncio
import fcntl
import logging
import os
import threading
from collections.abc import Callable

from relevo.domain.errors import LedgerError, RelevoError
from relevo.domain.results import WorkerInfo
from relevo.domain.threads import in_own_thread
from relevo.ledger import open_store, workers
from relevo.settings import Settings

BEATS_PER_LEASE = 5


class Heartbeat:
    def __init__(self, settings: Settings, worker: WorkerInfo, on_fault: Callable[[Exception], object]) -> None:
        self._settings, self._worker, self._on_fault = settings, worker, on_fault
        lock = workers.lock_file(settings.home, worker.id)
        try:
            settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.parent.mkdir(mode=0o700, exist_ok=True)
            self._lock = os.open(lock, os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        except OSError as error:
            raise LedgerError(
                f"{lock.parent} cannot be written: {error.strerror}. Check the disk, or set RELEVO_HOME."
            ) from None
        self._leaving = threading.Event()
        # Its own thread and connection, so that no work, however long it blocks, can cost the worker its lease.
        self._heart = threading.Thread(target=self._beat_until_left, name="relevo-heartbeat", daemon=True)
        self._heart.start()

    def has_died(self, worker: str) -> bool:
        """Whether that worker ran on this machine and its process is gone."""
        return workers.lives_here(self._settings.home, worker) is False

    def forget(self, worker: str) -> None:
        workers.lock_file(self._settings.home, worker).unlink(missing_ok=True)

    async def leave(self) -> None:
        self._leaving.set()
        await in_own_thread(self._heart.join, 2)
        os.close(self._lock)

    def _beat_until_left(self) -> None:
        pause = self._worker.lease_seconds / BEATS_PER_LEASE
        while not self._leaving.wait(pause):
            try:
                asyncio.run(self._beat())
            except RelevoError as error:
                logging.getLogger("relevo").warning("A heartbeat was missed. %s", error)
                pause = min(pause, 1)
            except Exception as fault:  # noqa: BLE001 - the worker must not go on without a lease
                self._on_fault(fault)
                return

    async def _beat(self) -> None:
        store = await open_store(self._settings.home, self._settings.database_url)
        try:
            while not self._leaving.is_set():
                await store.write(workers.beat, self._worker)
                self._leaving.wait(self._worker.lease_seconds / BEATS_PER_LEASE)  # this loop has nothing else to do
        finally:
            await store.close()
