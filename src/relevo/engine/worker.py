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
from functools import partial
from traceback import format_exception

from msgspec import Struct
from msgspec.structs import replace

from relevo.domain.errors import LeaseLost, LedgerError, NotFoundError, Pending, RelevoError, Stopping, UnreadableRow
from relevo.domain.results import WorkerInfo
from relevo.domain.routes import Route
from relevo.domain.runs import Claim, Outcome
from relevo.domain.secrets import Secrets
from relevo.domain.text import line
from relevo.engine.attempt import attempt
from relevo.engine.dispatch import IDLE_SECONDS, watch_ledger
from relevo.engine.heartbeat import Heartbeat
from relevo.engine.retention import keep_house
from relevo.engine.routing import Router
from relevo.engine.runtime import Runtime
from relevo.ledger import claims, workers
from relevo.ledger.artifacts import TRACEBACK
from relevo.ledger.store import JOBS, REVOKED, ROUTES, WORK, T, outlasts_outages, wait_for
from relevo.task.journal import Journal
from relevo.workspace.sandbox.process import takeover_file

SWEEP_SECONDS = 0.5
MOST_BACKOFF_SECONDS = 5
CLOSING_SECONDS = 10
HOUSEKEEPING_SECONDS = 60
log = logging.getLogger("relevo")

Key = tuple[str, str, int]  # run, task, claim number


class _Held(Struct):
    journal: Journal
    work: asyncio.Task[Outcome]
    whole: asyncio.Task[None] | None = None  # the work, and then recording how it ended
    was_cut: bool = False

    def stop(self, *, cut: bool) -> None:
        self.journal.stopping.set()
        if cut and not self.was_cut:  # a second cancellation would break into its cleaning up
            self.was_cut = True
            self.work.cancel()


class Worker:
    """With `queues` it serves them until stopped; without, it works only on the runs that are added to `runs`."""

    def __init__(self, runtime: Runtime, slots: int, queues: Sequence[str] = ()) -> None:
        host = re.sub(r"[^\w-]", "", socket.gethostname().partition(".")[0])[:20]
        name = f"{host}-{os.getpid()}-{secrets.token_hex(2)}"
        self.info = WorkerInfo(name, tuple(queues), slots, runtime.settings.lease_seconds)
        self.store, self.runs = runtime.store, set[str]()
        self.routes = frozenset(map(Route, queues))
        self.failure: RelevoError | None = None  # a worker with no queue has a caller to tell
        self.crashed = asyncio.Event()  # a fault of ours has stopped it for good; `failure` tells which
        loop = asyncio.get_running_loop()
        self._runtime, self._secrets = runtime, Secrets(runtime.env)
        self._heartbeat = Heartbeat(
            runtime.settings, self.store, self.info, lambda fault: loop.call_soon_threadsafe(self._crash, fault)
        )
        self._has_jobs = bool(queues and runtime.settings.database_url)  # PGQueuer runs it
        self._held: dict[Key, _Held] = {}
        self._in_slots: set[Key] = set()  # those of them that do more than check or merge
        self.taking = asyncio.Lock()  # held from asking for claims until they have begun
        self._draining = False
        self._workspaces = set[str]()  # where it has worked
        self._loops: list[asyncio.Task[None]] = []
        self._closing: asyncio.Task[None] | None = None

    @property
    def free_slots(self) -> int:
        return 0 if self._draining else self.info.slots - len(self._in_slots)

    async def start(self) -> None:
        try:
            if self.info.queues:
                await self.store.write(workers.beat, self.info)
            await self.sweep()  # before any claim, which would count a dead worker's time as the run's
        except LedgerError as error:
            self._report(error)
        if self.info.queues and self._runtime.settings.notify:
            self._runtime.courier.start()
        loops = [self._dispatch, self._heartbeat.keep, self._supervise, self._stop_revoked, self._keep_house]
        if self.info.queues:
            loops.append(self._follow_routes)
        self._loops = [asyncio.create_task(self.persist(loop)) for loop in loops]

    async def until(self, stop: asyncio.Event) -> None:
        """Wait for `stop`. Raises if a fault stops the worker first."""
        either = [asyncio.create_task(event.wait()) for event in (stop, self.crashed)]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in either:
                task.cancel()
        if self.crashed.is_set() and self.failure:
            raise self.failure

    def adopt(self, run: str) -> None:
        self.runs.add(run)
        if not self.crashed.is_set():
            self.failure = None
        self.store.changes.announce([WORK])

    def begin(self, claimed: Sequence[Claim]) -> list[asyncio.Task[None]]:
        """Start work on the claims. Each task that is returned ends with its claim."""
        begun = []
        for claim in claimed:
            context, journal = self._runtime.caller(claim.run).context.copy(), Journal(self.store, claim, self._secrets)
            context.run(outlasts_outages.set, bool(self.info.queues))
            held = _Held(journal, asyncio.create_task(self._attempt(journal), context=context))
            held.whole = asyncio.create_task(self._see_through(held), context=context.copy())
            self._held[_key(claim)] = held
            self.store.tasks_at_work += 1
            self._in_slots.add(_key(claim))
            journal.on_leaving_slot = partial(self._free_slot, _key(claim))
            begun.append(held.whole)
        return begun

    async def let_go(self, run: str | None = None, *, cut: bool = False) -> None:
        """Hand back one run's tasks, or all: once their calls in flight have finished or, with `cut`, at once."""
        self._draining |= run is None
        self.runs.discard(run or "")
        self._stop(run, cut)
        async with self.taking:  # a claim may have been on its way
            stopped = self._stop(run, cut)
        if stopped:
            await asyncio.wait(stopped)

    async def close(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._close())
        await self._closing

    async def _close(self) -> None:
        """What cannot be recorded in time is left for the next sweep, which finds this worker gone."""
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSING_SECONDS):
                await self.let_go(cut=True)
        left = [*self._loops, *self._stop(None, cut=True)]
        for task in left:
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)
        if not (self.failure or self.store.is_away):
            with suppress(LedgerError, TimeoutError):
                async with asyncio.timeout(CLOSING_SECONDS):
                    await keep_house(self._runtime, self._workspaces)
        await self._heartbeat.leave()
        with suppress(LedgerError, TimeoutError):
            async with asyncio.timeout(SWEEP_SECONDS * 4):
                await self.store.write(workers.forget, self.info.id)
            self._heartbeat.forget(self.info.id)

    async def sweep(self) -> None:
        """Take the tasks of every worker that is gone. Other runs' too, since they may hold a lock."""
        for worker, leased in (await self.store.read(workers.leases)).items():
            if worker == self.info.id:
                continue
            dead = self._heartbeat.has_died(worker)
            if not dead and (leased or self._heartbeat.has_only_slept(worker)):
                continue
            for run in {run for run, _, _ in await self.store.read(workers.held, worker)}:
                log.info("Worker %s is gone. Taking over its tasks of run %s.", worker, run)
                with suppress(NotFoundError, UnreadableRow):
                    await self.store.write(claims.expire, run, worker, dead)
                    await self._runtime.watcher.changed(run)
            await self.store.write(workers.forget, worker, unless_leased=not dead)
            if dead:
                self._heartbeat.forget(worker)
            elif not await self.store.read(workers.held, worker):  # with any, it woke in time
                self._heartbeat.end_programs_of(worker)

    def _stop(self, run: str | None, cut: bool) -> list[asyncio.Task[None]]:
        chosen = [held for key, held in self._held.items() if run in (None, key[0])]
        for held in chosen:
            held.stop(cut=cut)
        return [held.whole for held in chosen if held.whole]

    async def _attempt(self, journal: Journal) -> Outcome:
        takeover_file.set(self._heartbeat.file)
        with self._runtime.watcher.span("task", journal.claim.task, journal.claim) as seen:
            try:
                await self._attend(journal.claim)
                outcome = await attempt(self._runtime, journal)
            except (Pending, Stopping, LeaseLost, LedgerError):
                raise
            except Exception as error:  # noqa: BLE001 - a fault of ours or of a user's runner ends one task alone
                outcome = await _faulted(journal, error)
            seen["outcome"] = outcome = journal.masked(outcome)
            return outcome

    async def _attend(self, claim: Claim) -> None:
        """Take on the run's notices, and the housekeeping of its workspace."""
        try:
            request, site = await self._runtime.recall(claim)
            targets = site.settings.notify
            self._workspaces.update(filter(None, [request.workspace]))
        except RelevoError:  # the attempt will fail on it, which is worth a notice
            targets = self._runtime.settings.notify
        await self._runtime.courier.subscribe(claim.run, targets)

    async def _see_through(self, held: _Held) -> None:
        claim = held.journal.claim
        log.info("Task %s of run %s: claimed, attempt %d.", claim.task, claim.run, claim.attempt)
        try:
            await asyncio.wait([held.work])
            log.info("Task %s of run %s: %s.", claim.task, claim.run, await self._record(held))
            await self._runtime.watcher.changed(claim.run)
        except LeaseLost:
            log.info("Task %s of run %s: cancelled or taken over.", claim.task, claim.run)
        except LedgerError as error:
            self._report(error)
        except Exception as fault:  # noqa: BLE001 - in recording how the task ended
            await self._fail(held.journal, fault)
        finally:
            del self._held[_key(claim)]
            self.store.tasks_at_work -= 1
            self._free_slot(_key(claim))

    def _free_slot(self, key: Key) -> None:
        self._in_slots.discard(key)
        if self.free_slots == 1:
            self.store.changes.announce([WORK, JOBS])

    async def _record(self, held: _Held) -> str:
        """End the claim as its work ended, and say how."""
        claim, store = held.journal.claim, self.store
        stopped = Stopping() if held.work.cancelled() else held.work.exception()
        await held.journal.flush()
        if isinstance(stopped, Pending):
            await store.write(claims.suspend, claim)
            return "waiting"
        if isinstance(stopped, Stopping):
            # Work that cancelled itself would otherwise be claimed again for ever.
            await store.write(claims.hand_back, *_key(claim), lost=held.work.cancelled() and not held.was_cut)
            return "handed back"
        outcome = held.work.result()
        await store.write(claims.finish, claim, outcome, self._runtime.settings.retry_seconds)
        return f"{outcome.status} ({line(str(outcome.reason))})" if outcome.reason else outcome.status

    async def _fail(self, journal: Journal, fault: Exception) -> None:
        """End the one task that met a fault. If even that fails, it is this worker that is at fault."""
        fresh = Journal(self.store, journal.claim, journal.secrets)  # the task's own may hold the step that failed
        try:
            with suppress(LeaseLost, UnreadableRow):
                await self.store.write(claims.finish, journal.claim, fresh.masked(await _faulted(fresh, fault)), 0)
        except LedgerError as error:
            self._report(error)
        except Exception:  # noqa: BLE001
            self._crash(fault)

    async def _dispatch(self) -> None:
        if self._has_jobs:
            from relevo.engine.job_manager import JobManager  # slow to import

            await JobManager(self).run()
        else:
            await watch_ledger(self)

    async def _follow_routes(self) -> None:
        router = Router(self._runtime, self.info.queues)
        while True:
            changed = self.store.changes.watch(ROUTES)
            routes, refusals = await router.look()
            if routes != self.routes:
                self.routes = routes
                self.store.changes.announce([WORK, JOBS])
            if refusals != self.info.refusals:
                self.info = self._heartbeat.worker = replace(self.info, refusals=refusals)
                await self.store.write(workers.beat, self.info)
            await wait_for(changed, IDLE_SECONDS)

    async def _keep_house(self) -> None:
        while True:
            await asyncio.sleep(HOUSEKEEPING_SECONDS)
            await keep_house(self._runtime, list(self._workspaces))

    async def _stop_revoked(self) -> None:
        """Cut the work that is no longer ours. This only reads, so that no frozen process's lock can hold it up."""
        while True:
            revoked = self.store.changes.watch(REVOKED)
            if in_hand := dict(self._held):
                for key in in_hand.keys() - await self.store.read(workers.held, self.info.id):
                    in_hand[key].stop(cut=True)
            await wait_for(revoked, SWEEP_SECONDS)

    async def _supervise(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            # PGQueuer schedules the fleet's sweeps, but only this machine sees a death before the lease ends.
            if not self._has_jobs or self._heartbeat.sees_new_death():
                await self.sweep()
            if await self._orphans():
                async with self.taking:  # it may only have been a claim on its way
                    orphans = await self._orphans()
                for key in orphans:
                    with suppress(NotFoundError, UnreadableRow):
                        await self.store.write(claims.hand_back, *key, lost=True)

    async def _orphans(self) -> set[Key]:
        """Our claims that nothing works on, since the ledger could not be told how they ended."""
        in_hand = set(self._held)
        return await self.store.read(workers.held, self.info.id) - in_hand

    async def persist(self, step: Callable[[], Awaitable[T]]) -> T | None:
        """Try `step` until the ledger lets it through. Any other fault stops the worker, and gives None."""
        pause = 0.1
        while True:
            began = time.monotonic()
            try:
                return await step()
            except LedgerError as error:
                self._report(error)
            except Exception as fault:  # noqa: BLE001 - a worker with a dead loop would only look alive
                self._crash(fault)
                return None
            pause = 0.1 if time.monotonic() - began > 60 else min(pause * 2, MOST_BACKOFF_SECONDS)
            await asyncio.sleep(pause)

    def _crash(self, fault: Exception) -> None:
        """Take no more work, hand back all that is in hand, and say why."""
        log.error("Worker %s met a fault in Relevo, and stops.", self.info.id, exc_info=fault)
        self.failure = RelevoError(f"A fault in Relevo stopped the worker ({line(repr(fault))}). Please report it.")
        self._draining = True
        self.crashed.set()
        self.store.changes.announce_all()
        self._closing = self._closing or asyncio.create_task(self._close())

    def _report(self, error: LedgerError) -> None:
        if self.info.queues:
            log.warning("%s Trying again.", error)
        else:
            self.failure = error
            self.store.changes.announce_all()


def _key(claim: Claim) -> Key:
    return claim.run, claim.task, claim.number


async def _faulted(journal: Journal, fault: Exception) -> Outcome:
    await journal.save_at(TRACEBACK + journal.claim.task, "".join(format_exception(fault)))
    return Outcome("failed", error=f"{type(fault).__name__}: {fault}", cause="fault")
