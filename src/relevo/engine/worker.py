"""A worker claims tasks, runs them, and takes over from workers that have died."""

import asyncio
import logging
import os
import re
import secrets
import socket
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from relevo.agent.journal import Journal
from relevo.domain.errors import LeaseLost, LedgerError, NotFoundError, Pending, Stopping
from relevo.domain.results import WorkerInfo
from relevo.domain.runs import Claim, Outcome
from relevo.domain.secrets import Secrets
from relevo.engine.attempt import attempt
from relevo.engine.dispatch import watch_ledger
from relevo.engine.presence import Presence
from relevo.engine.runtime import Runtime
from relevo.ledger import claims, workers
from relevo.ledger.store import REVOKED, WORK, wait_for

SWEEP_SECONDS = 0.5
MOST_BACKOFF_SECONDS = 5
log = logging.getLogger("relevo")

Key = tuple[str, str, int]  # run, task, claim number


@dataclass
class _Held:
    journal: Journal
    work: asyncio.Task[Outcome]
    whole: asyncio.Task[None] | None = None  # the work, and then recording how it ended


class Worker:
    """With `queues` it serves them until stopped; without, it works only on the runs that are added to `runs`."""

    def __init__(self, runtime: Runtime, slots: int, queues: Sequence[str] = ()) -> None:
        host = re.sub(r"[^\w-]", "", socket.gethostname().partition(".")[0])[:20]
        name = f"{host}-{os.getpid()}-{secrets.token_hex(2)}"
        self.info = WorkerInfo(name, tuple(queues), slots, runtime.settings.lease_seconds)
        self.store, self.runs = runtime.store, set[str]()
        self.failure: LedgerError | None = None  # a worker with no queue has a caller to tell
        self._runtime, self._secrets = runtime, Secrets(runtime.env)
        self._presence = Presence(runtime.settings, self.info)
        self._held: dict[Key, _Held] = {}
        self._taking = asyncio.Lock()
        self._draining = False
        self._loops: list[asyncio.Task[None]] = []

    @property
    def free_slots(self) -> int:
        return 0 if self._draining else self.info.slots - len(self._held)

    async def start(self) -> None:
        if self.info.queues:
            await self.store.write(workers.beat, self.info)
        await self.sweep()
        self._loops = [asyncio.create_task(self._persist(loop)) for loop in (watch_ledger, Worker._supervise)]

    def adopt(self, run: str) -> None:
        self.runs.add(run)
        self.failure = None
        self.store.changes.announce([WORK])

    async def take(self, runs: Sequence[str]) -> None:
        """Claim what these runs have ready, as far as there are slots."""
        async with self._taking:
            runs = runs[: self.free_slots]
            most = self.free_slots // max(1, len(runs))
            for found in await asyncio.gather(*(self._claim(run, most) for run in runs), return_exceptions=True):
                if isinstance(found, BaseException) and not isinstance(found, NotFoundError):
                    raise found

    async def let_go(self, run: str | None = None, *, cut: bool = False) -> None:
        """Hand back one run's tasks, or all: once their calls in flight have finished or, with `cut`, at once."""
        self._draining |= run is None
        self.runs.discard(run or "")
        async with self._taking:
            held = [each for key, each in self._held.items() if run in (None, key[0])]
        for each in held:
            each.journal.stopping.set()
            if cut:
                each.work.cancel()
        if held:
            await asyncio.wait([each.whole for each in held if each.whole])

    async def close(self) -> None:
        await self.let_go(cut=True)
        for loop in self._loops:
            loop.cancel()
        await asyncio.gather(*self._loops, return_exceptions=True)
        await self._presence.leave()
        with suppress(LedgerError):  # the next sweep then finds this worker gone
            await self.store.write(workers.forget, self.info.id)
            self._presence.forget(self.info.id)

    async def sweep(self) -> None:
        """Take the tasks of every worker that is gone. Other runs' too, since they may hold a lock."""
        for worker, leased in (await self.store.read(workers.leases)).items():
            if worker == self.info.id or not ((dead := self._presence.has_died(worker)) or not leased):
                continue
            for run in {run for run, _, _ in await self.store.read(workers.held, worker)}:
                await self.store.write(claims.expire, run, worker, dead)
            await self.store.write(workers.forget, worker, unless_leased=not dead)
            if dead:
                self._presence.forget(worker)

    async def _claim(self, run: str, most: int) -> None:
        for claim in await self.store.write(claims.claim, run, self.info, most):
            journal = Journal(self.store, claim, self._secrets)
            held = self._held[_key(claim)] = _Held(journal, asyncio.create_task(self._attempt(journal)))
            held.whole = asyncio.create_task(self._see_through(held))

    async def _attempt(self, journal: Journal) -> Outcome:
        with self._runtime.watcher.span("task", journal.claim.task, journal.claim) as seen:
            try:
                outcome = await attempt(self._runtime, journal)
            except (Pending, Stopping, LeaseLost, LedgerError):
                raise
            except Exception as error:  # a fault of ours or of a user's runner must end one task, not the worker
                log.debug("Task %s failed unexpectedly", journal.claim.task, exc_info=True)
                outcome = Outcome("failed", error=f"{type(error).__name__}: {error}")
            seen["outcome"] = outcome = _safe(journal, outcome)
            return outcome

    async def _see_through(self, held: _Held) -> None:
        claim, store = held.journal.claim, self.store
        try:
            await asyncio.wait([held.work])
            stopped = Stopping() if held.work.cancelled() else held.work.exception()
            await held.journal.flush()
            if stopped is None:
                await store.write(claims.finish, claim, held.work.result(), self._runtime.settings.retry_seconds)
            elif isinstance(stopped, Pending):
                await store.write(claims.suspend, claim)
            elif isinstance(stopped, Stopping):
                await store.write(claims.hand_back, *_key(claim))
            else:
                raise stopped
            await self._runtime.watcher.changed(claim.run)
        except LeaseLost:
            log.info("Task %s of run %s was cancelled or taken over.", claim.task, claim.run)
        except LedgerError as error:
            self._report(error)
        finally:
            del self._held[_key(claim)]
            if self.free_slots == 1:
                store.changes.announce([WORK])

    async def _supervise(self) -> None:
        swept = time.monotonic()
        while True:
            revoked = self.store.changes.watch(REVOKED)
            await self._reconcile()
            if time.monotonic() - swept >= SWEEP_SECONDS:
                await self.sweep()
                swept = time.monotonic()
            await wait_for(revoked, SWEEP_SECONDS)

    async def _reconcile(self) -> None:
        """Stop the work that is no longer ours, and hand back the claims that an unreachable ledger left us with."""
        async with self._taking:
            in_hand = set(self._held)
            ours = await self.store.read(workers.held, self.info.id)
        for key in in_hand - ours:
            if (held := self._held.get(key)) and not held.work.cancelling():
                held.work.cancel()
        for key in ours - in_hand:
            await self.store.write(claims.hand_back, *key)

    async def _persist(self, loop: Callable[["Worker"], Awaitable[None]]) -> None:
        pause = 0.1
        while True:
            began = time.monotonic()
            try:
                await loop(self)
            except LedgerError as error:
                self._report(error)
            pause = 0.1 if time.monotonic() - began > 60 else min(pause * 2, MOST_BACKOFF_SECONDS)
            await asyncio.sleep(pause)

    def _report(self, error: LedgerError) -> None:
        if self.info.queues:
            log.warning("%s Trying again.", error)
        else:
            self.failure = error
            self.store.changes.announce_all()


def _key(claim: Claim) -> Key:
    return claim.run, claim.task, claim.number


def _safe(journal: Journal, outcome: Outcome) -> Outcome:
    """Whatever runner made it, an outcome is stored only cleaned and masked."""

    def safe(value: object) -> object:
        if isinstance(value, dict):
            return {key: safe(each) for key, each in value.items()}
        if isinstance(value, (list, tuple)):
            return [safe(each) for each in value]
        return journal.safe(value) if isinstance(value, str) else value

    return msgspec.convert(safe(msgspec.to_builtins(outcome)), Outcome)
