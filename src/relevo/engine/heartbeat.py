"""Showing that a worker is alive: a lease for everyone, and a lock file for the others on this machine.

The file's lock shows a death at once. It also holds the lease, on a clock that stands still in a suspend.
A byte is added to it at each takeover, which ends the programs of a worker that is frozen.
"""

import asyncio
import fcntl
import logging
import os
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from relevo.domain.errors import LedgerError, RelevoError
from relevo.domain.results import WorkerInfo
from relevo.domain.threads import in_own_thread
from relevo.ledger import Store, open_store, workers
from relevo.settings import Settings

BEATS_PER_LEASE = 5
LATE_BEATS = 1.75
LOOK_SECONDS = 0.5  # so that a beat soon follows a sleep
_LOCAL_LEASE = struct.Struct("dd")  # from when and until when


class Heartbeat:
    """Beats go the way that the worker's writes go, so one that has lost its store loses its tasks too.

    A thread stands in while they are late, so that no work, however long it blocks, can cost the worker its lease.
    """

    def __init__(
        self, settings: Settings, store: Store, worker: WorkerInfo, on_fault: Callable[[Exception], object]
    ) -> None:
        self._settings, self._store, self.worker, self._on_fault = settings, store, worker, on_fault
        self._pause = worker.lease_seconds / BEATS_PER_LEASE
        self.file = lock = workers.lock_file(settings.home, worker.id)
        try:
            settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.parent.mkdir(mode=0o700, exist_ok=True)
            self._lock = os.open(lock, os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        except OSError as error:
            raise LedgerError(
                f"{lock.parent} cannot be written: {error.strerror}. Check the disk, or set RELEVO_HOME."
            ) from None
        self._folder, self._dead = lock.parent, set[str]()
        self._kept = time.monotonic()  # when `keep` last beat
        self._leaving, self._writing = threading.Event(), threading.Lock()
        self._renew_here(self._kept)
        self._stand_in = threading.Thread(target=self._stand_by, name="relevo-heartbeat", daemon=True)
        self._stand_in.start()

    async def keep(self) -> None:
        """Renew the lease until cancelled."""
        while True:
            wall = time.time()
            while max(time.monotonic() - self._kept, time.time() - wall) < self._pause:
                await asyncio.sleep(min(LOOK_SECONDS, self._pause / 4))
            await self._beat(self._store)
            self._kept = time.monotonic()

    def has_died(self, worker: str) -> bool:
        """Whether that worker ran on this machine and its process is gone."""
        return workers.lives_here(self._settings.home, worker) is False

    def sees_new_death(self) -> bool:
        """Whether a worker of this machine has died since this was last asked."""
        known, self._dead = self._dead, {lock.name for lock in self._folder.glob("*") if self.has_died(lock.name)}
        return not self._dead <= known

    def has_only_slept(self, worker: str) -> bool:
        """Whether that worker's lease would hold, had this machine not slept."""
        try:
            began, ends = _LOCAL_LEASE.unpack_from(workers.lock_file(self._settings.home, worker).read_bytes())
        except (OSError, struct.error):
            return False
        return bool(began <= time.monotonic() < ends)

    def end_programs_of(self, worker: str) -> None:
        """Its commands would otherwise go on writing beside those of the worker that took its tasks."""
        with suppress(OSError), workers.lock_file(self._settings.home, worker).open("r+b") as file:  # if it is here
            file.seek(0, os.SEEK_END)
            file.write(b".")

    def forget(self, worker: str) -> None:
        workers.lock_file(self._settings.home, worker).unlink(missing_ok=True)

    async def leave(self) -> None:
        with self._writing:
            self._leaving.set()
        await in_own_thread(self._stand_in.join, 2)
        os.close(self._lock)

    async def _beat(self, store: Store) -> None:
        began = time.monotonic()
        await store.write(workers.beat, self.worker)
        self._renew_here(began)

    def _renew_here(self, began: float) -> None:
        with self._writing, suppress(OSError):  # the ledger reports a full disk
            if not self._leaving.is_set():  # after which the descriptor may be another file's
                os.pwrite(self._lock, _LOCAL_LEASE.pack(began, began + self.worker.lease_seconds), 0)

    @property
    def _needs_stand_in(self) -> bool:
        is_late = time.monotonic() - self._kept > self._pause * LATE_BEATS
        return is_late and not self._store.is_away and not self._leaving.is_set()

    def _stand_by(self) -> None:
        while not self._leaving.wait(min(1, self._pause / 4)):
            try:
                if self._needs_stand_in:
                    asyncio.run(self._beat_on_own_connection())
            except RelevoError as error:
                logging.getLogger("relevo").warning("A heartbeat was missed. %s", error)
            except Exception as fault:  # noqa: BLE001 - the worker must not go on without a lease
                self._on_fault(fault)
                return

    async def _beat_on_own_connection(self) -> None:
        store = await open_store(self._settings.home, self._settings.database_url)
        try:
            while self._needs_stand_in:
                await self._beat(store)
                self._leaving.wait(self._pause)  # this loop has nothing else to do
        finally:
            await store.close()
