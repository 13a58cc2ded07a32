"""What lasts from one command of a claim to the next: scratch files, and the sandboxes with their processes."""

from __future__ import annotations

import asyncio
import os
import tempfile
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from functools import cached_property
from itertools import count
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

from relevo.domain.threads import in_thread
from relevo.workspace.paths import real
from relevo.workspace.sandbox.policy import Overwrites, Policy

if TYPE_CHECKING:  # a run with no command does not import them
    from relevo.workspace.sandbox.probe import Sandbox
    from relevo.workspace.sandbox.protected_paths import ProtectedPaths
    from relevo.workspace.sandbox.running import RunningSandbox

GONE = "This is a new sandbox: background processes and files in $TMPDIR from before the pause are gone."
KILLED = "The sandbox was killed, so its background processes are gone."


class Lasting:
    """Nothing is made until a command runs. A call that opens a wall gets a second sandbox, with the same $TMPDIR."""

    def __init__(self, keep_in: Path, root: Path | None, follows_another: Callable[[], bool] = bool) -> None:
        """`root` is the user's own folder, if the commands work in that."""
        self._keep_in, self._root, self._follows_another = keep_in, root, follows_another
        self._sandboxes: dict[Hashable, RunningSandbox] = {}
        self._unguarded: dict[RunningSandbox, list[Path]] = {}
        self._between: ProtectedPaths | None = None
        self._news: list[str] = []
        self._logs, self._cleanup = count(1), ExitStack()
        self._starting, self._making = asyncio.Lock(), Lock()

    @cached_property
    def _scratch(self) -> Path:
        folder = tempfile.TemporaryDirectory(prefix="relevo-", ignore_cleanup_errors=True)
        scratch = real(self._cleanup.enter_context(folder))
        for name in "tmp", "logs":
            (scratch / name).mkdir()
        return scratch

    @property
    def temp(self) -> Path:
        with self._making:
            return self._scratch / "tmp"

    @property
    def logs(self) -> Path:
        """Commands can only read it, since the worker writes there."""
        return self.temp.with_name("logs")

    @property
    def is_busy(self) -> bool:
        return any(running.is_busy for running in self._sandboxes.values())

    def new_log(self) -> Path:
        return self.logs / f"{next(self._logs)}.log"

    def take_news(self) -> list[str]:
        """What the model has yet to be told."""
        news, self._news = [GONE] * self._follows_another() + self._news, []
        self._follows_another = bool
        return news

    async def running(
        self, key: Hashable, sandbox: Sandbox | None, policy: Policy, overwrites: Overwrites
    ) -> RunningSandbox:
        """One whose mounts are out of date is started again, unless that would end a process."""
        from relevo.workspace.sandbox.running import RunningSandbox

        async with self._starting:
            if old := self._sandboxes.get(key):
                if old.is_alive and (old.is_busy or old.enforces(policy)):
                    return old
                self._news += [] if old.is_alive else [KILLED]
                await self._sandboxes.pop(key).close()
            new = RunningSandbox(sandbox, policy)
            try:
                await new.start(overwrites)
            except BaseException:
                await new.close()
                raise
            self._sandboxes[key] = new
            return new

    def watch(self, running: RunningSandbox, protected: list[Path]) -> ProtectedPaths:
        """Watch, while a command runs, those of `protected` that its sandbox cannot guard."""
        self._end_watch_between()
        self._unguarded[running] = running.unguarded(protected)
        return self._new_watch([running])

    def end_watch(self, watch: ProtectedPaths) -> None:
        """Background processes could change the same paths, so they are watched until the next command."""
        watch.finish()
        if busy := [running for running, paths in self._unguarded.items() if paths and running.is_busy]:
            self._end_watch_between()
            self._between = self._new_watch(busy)

    def _new_watch(self, sandboxes: list[RunningSandbox]) -> ProtectedPaths:
        from relevo.workspace.sandbox.protected_paths import ProtectedPaths

        paths = {path: None for running in sandboxes for path in self._unguarded[running]}
        guarded = {path for running in sandboxes for path in running.filtered}
        return ProtectedPaths(list(paths), self._keep_in, self._root, guarded)

    def _end_watch_between(self) -> None:
        watch, self._between = self._between, None
        if watch:
            watch.finish()
            self._news += [watch.note] if watch.undone else []

    def scratch_file(self, name: str) -> Path | None:
        """The file that `name` stands for, if that is in $TMPDIR or is a log."""
        first, _, rest = name.partition("/")
        if first in ("$TMPDIR", "${TMPDIR}"):
            name = str(self.temp / rest)
        if not (self._sandboxes and os.path.isabs(name)):  # noqa: PTH117
            return None
        return file if (file := real(name)).is_relative_to(self.temp) or file.is_relative_to(self.logs) else None

    async def close(self) -> None:
        await asyncio.gather(*(running.close() for running in self._sandboxes.values()))
        if "_scratch" in vars(self):
            await in_thread(self._end_watch_between)
            await in_thread(self._cleanup.close)
