"""Delivering the outbox's notices, at least once. Nothing that goes wrong here reaches a run."""

import asyncio
import hashlib
import logging
import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from pathlib import Path

import msgspec

from relevo.domain.errors import LedgerError, NotFoundError, UnreadableRow, UsageError
from relevo.domain.notices import Notice
from relevo.ledger import Store, outbox, stalls
from relevo.ledger.store import NOTICES, wait_for
from relevo.settings import Settings, load_settings
from relevo.workspace import read_secrets

IDLE_SECONDS = 5  # between looks for runs that have stalled
RUNS_AT_ONCE = 8
MOST_PAUSE_SECONDS = 300
MOST_TRIES = 300  # about a day of them
RETRYING_AT_EXIT_SECONDS = 4  # room for three tries
CLOSING_SECONDS = 25
log = logging.getLogger("relevo")


def digest(*targets: str) -> str:
    """What stands for targets in the ledger."""
    return hashlib.sha256(ascii(sorted(set(targets))).encode()).hexdigest()[:8]


class Courier:
    """It delivers for the runs that this process works on, and for others that have the very same targets.

    Until it is started it costs nothing.
    """

    def __init__(self, store: Store, settings: Settings, env: Mapping[str, str]) -> None:
        self._store, self._settings, self._env = store, settings, env
        self._attended: set[str] = set()
        self._rounds: asyncio.Task[None] | None = None
        self._leaves_at: float | None = None
        self._looked = -math.inf
        self._targets: dict[str | None, tuple[str, ...]] = {}  # by workspace, as lately read

    def start(self) -> None:
        if self._rounds is None:
            self._rounds = asyncio.create_task(self._make_rounds(), context=Context())

    async def subscribe(self, run: str, targets: Sequence[str]) -> None:
        """Have a run that this process works on leave notices, whoever started it."""
        if targets and run not in self._attended:
            await self._store.write(stalls.subscribe, run, digest(*targets))
            self._attended.add(run)
            self._targets = {}
            self.start()

    async def start_if_needed(self) -> None:
        """For a process that has changed a run without working on it."""
        if await self._store.read(outbox.waiting):
            self.start()

    async def close(self) -> None:
        """Deliver what is due. What still fails is left to the next process."""
        if self._rounds:
            self._leaves_at = time.monotonic() + RETRYING_AT_EXIT_SECONDS
            self._store.changes.announce([NOTICES])
            with suppress(TimeoutError):
                await asyncio.wait_for(self._rounds, CLOSING_SECONDS)

    async def _make_rounds(self) -> None:
        while True:
            posted, leaves_at, pause = self._store.changes.watch(NOTICES), self._leaves_at, math.inf
            try:
                if time.monotonic() - self._looked >= IDLE_SECONDS:
                    self._looked, self._targets = time.monotonic(), {}
                    await self._report_stalls()
                pause = await self._deliver_due()
            except (LedgerError, UnreadableRow) as error:
                log.warning("Notices are held up. %s", error)
            except Exception:
                log.exception("Notices are held up by a fault in Relevo. Please report it.")
            if leaves_at is not None and pause > 0 and time.monotonic() + pause > leaves_at:
                return
            await wait_for(posted, min(pause, IDLE_SECONDS))

    async def _report_stalls(self) -> None:
        for run in await self._store.read(stalls.suspects):
            with suppress(NotFoundError):
                await self._store.write(stalls.report, run)

    async def _deliver_due(self) -> float:
        """Returns the seconds until the next is due."""
        waiting = await self._store.read(outbox.waiting)
        targets = self._targets
        for workspace in {each.workspace for each in waiting} - targets.keys():
            targets[workspace] = self._read_targets(workspace)
        due, pause = defaultdict[str, list[outbox.Waiting]](list), math.inf
        for each in waiting:
            if (own := targets[each.workspace]) and (each.run in self._attended or each.audience == digest(*own)):
                pause = min(pause, max(each.seconds, 0))
                if each.seconds <= 0:
                    due[each.run].append(each)

        async def in_order(notices: list[outbox.Waiting]) -> None:
            for each in notices:
                await self._deliver(each, targets[each.workspace])

        await asyncio.gather(*map(in_order, list(due.values())[:RUNS_AT_ONCE]))
        return pause

    def _read_targets(self, workspace: str | None) -> tuple[str, ...]:
        """As the settings now stand, so that a wrong address can be mended while a run goes on."""
        for root in Path(workspace) if workspace else None, None:
            with suppress(UsageError, OSError):
                return load_settings(root, self._env).notify
        return self._settings.notify

    async def _deliver(self, waiting: outbox.Waiting, targets: Sequence[str]) -> None:
        from relevo.engine import notice_targets

        if (taken := await self._store.write(outbox.take, waiting.id, notice_targets.SECONDS * 2)) is None:
            return
        secrets = read_secrets(self._env, Path(waiting.workspace) if waiting.workspace else None)
        notice = msgspec.json.decode(secrets.mask(msgspec.json.encode(taken.notice).decode()), type=Notice)

        async def reaches(number: int, target: str) -> bool:
            try:
                if digest(target) not in taken.reached:
                    await notice_targets.send(notice, target, self._env, self._settings.home)
            except notice_targets.Undelivered as error:
                if taken.tries in (1, MOST_TRIES):
                    then = "It will be tried again" if taken.tries == 1 else "It is dropped"
                    log.warning("Entry %d of notify missed the notice %s: %s. %s.", number, notice.id, error, then)
                return False
            return True

        went = await asyncio.gather(*(reaches(number, target) for number, target in enumerate(targets, 1)))
        if all(went) or taken.tries >= MOST_TRIES:
            await self._store.write(outbox.remove, notice.id)
        else:
            reached = [digest(target) for target, has_it in zip(targets, went, strict=True) if has_it]
            pause = min(2 ** (taken.tries - 1), MOST_PAUSE_SECONDS)
            await self._store.write(outbox.put_back, notice.id, reached, pause)
