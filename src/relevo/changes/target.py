"""Where a run's changes go: the user's files, or a branch. A merge gets there whole and once."""

import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from relevo.changes import modes
from relevo.domain import threads
from relevo.domain.changes import Change, Edit
from relevo.domain.results import Check
from relevo.domain.runs import Request
from relevo.domain.text import line, start
from relevo.domain.threads import P, T, to_the_end
from relevo.ledger import Store, changes
from relevo.settings import Settings
from relevo.workspace.filelock import file_lock
from relevo.workspace.git import branches, writing
from relevo.workspace.git.merging import Merged, carry, reverted
from relevo.workspace.git.program import GitError
from relevo.workspace.git.repository import Repository
from relevo.workspace.git.snapshots import snapshot


class Host(Protocol):
    """What this package needs of the process that it runs in."""

    store: Store
    settings: Settings
    env: Mapping[str, str]


async def in_thread(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Work on files, whose failures are told in the user's words."""
    try:
        return await threads.in_thread(work, *args, **kwargs)
    except OSError as error:
        raise GitError(
            f"{error.filename2 or error.filename or 'Files could not be used'}: {error.strerror}."
        ) from error


async def open_target(host: Host, run: str, request: Request, private: bool | None = None) -> "Target":
    assert request.workspace is not None
    repo = await in_thread(Repository, Path(request.workspace), host.settings.home, host.env, private)
    return (
        Branch(host.store, repo, run, branch) if (branch := request.options.branch) else Target(host.store, repo, run)
    )


@dataclass(frozen=True)
class Target:
    """The user's files."""

    store: Store
    repo: Repository
    run: str
    branch: str | None = None

    @property
    def folder(self) -> Path | None:
        """What a merge must lock against those who write in place."""
        return self.repo.root

    def change(self, task: str) -> Change:
        return Change(id=secrets.token_hex(6), run=self.run, task=task, kind="merge", private=not self.repo.shared)

    async def keep(self, *objects: str) -> None:
        await in_thread(self.repo.keep, self.run, objects)

    async def current(self, also: Collection[bytes] = ()) -> str:
        """Its tree, never with half a merge in it."""
        async with file_lock(self.repo.root):
            return await self.current_under_lock(also)

    async def current_under_lock(self, also: Collection[bytes] = ()) -> str:
        await self.finish_merges()
        return await in_thread(snapshot, self.repo, also)

    async def obstructed(self, edits: Sequence[Edit]) -> list[bytes]:
        return await in_thread(writing.obstructed, self.repo, edits)

    async def message(self, task: str, about: str, report: str, evidence: Sequence[str]) -> str:
        """A commit message, with the task's report and cost."""
        usage = await self.store.read(changes.usage, self.run, task)
        money = "unknown" if usage.cost_usd is None else f"${usage.cost_usd:.4f}"
        trailers = f"Relevo-Run: {self.run}\nRelevo-Task: {task}\nRelevo-Cost: {money}, {usage.total_tokens:,} tokens\n"
        parts = line(f"{task}: {about}", 72), start(report, 20_000), "\n".join(f"- {each}" for each in evidence)
        return "\n\n".join([*filter(None, parts), trailers])

    async def land(
        self, task: str, merged: Merged, message: str, checks: tuple[Check, ...] = (), evidence: tuple[str, ...] = ()
    ) -> bool:
        """Record the intent, then write. The caller holds the file lock. False if the target moved meanwhile."""
        planned = replace(self.change(task), edits=merged.edits, checks=checks, evidence=evidence, branch=self.branch)
        if (change := await self._prepared(planned, merged, message)) is None:
            return False
        await self.keep(merged.tree)
        change = replace(change, modes=modes.to_be_deleted(self.repo, merged.edits))

        async def record_and_write() -> bool:
            await self.store.write(changes.begin, str(self.repo.root), change)
            return await self._write(change)

        return await to_the_end(record_and_write())

    async def finish_merges(self) -> None:
        """Finish what a killed process of any run left half written. The caller holds the file lock."""
        for change in await self.store.read(changes.unfinished, str(self.repo.root)):
            if change.kind == "merge":
                await to_the_end(self._write(change))

    async def _prepared(self, change: Change, merged: Merged, message: str) -> Change | None:
        return change

    async def _write(self, change: Change) -> bool:
        try:
            written = await in_thread(self._write_files if change.branch is None else self._commit, change)
        except GitError:
            await self.store.write(changes.end, replace(change, edits=()))
            raise
        await self.store.write(changes.end, written)
        return bool(written.edits)

    def _commit(self, change: Change) -> Change:
        return change if branches.advance(self.repo, change.branch or "", change.commit) else replace(change, edits=())

    def _write_files(self, change: Change) -> Change:
        """After a kill some are written already. If the user's changes since clash with any, all come back out."""
        repo, edits = self.repo, change.edits
        now = {edit.path: repo.version(edit.path) for edit in edits}
        wanted = {edit.path: carry(repo, edit, now[edit.path]) for edit in edits}
        if not (whole := all(clean for _, clean in wanted.values()) and not writing.obstructed(repo, edits)):
            wanted = {edit.path: reverted(repo, [edit], now[edit.path]) for edit in edits}
        left = {path: Edit(path, now[path], version) for path, (version, _) in wanted.items() if version != now[path]}
        blocked = writing.obstructed(repo, list(left.values()))
        writing.write(repo, [edit for edit in left.values() if edit.path not in blocked])
        return replace(change, edits=tuple(left.get(edit.path, edit) for edit in edits if whole))


@dataclass(frozen=True)
class Branch(Target):
    """The branch of `--branch`."""

    branch: str = ""

    @property
    def folder(self) -> None:
        return None

    async def current_under_lock(self, also: Collection[bytes] = ()) -> str:
        await self.finish_merges()
        return await in_thread(lambda: branches.tree_of(self.repo, branches.tip(self.repo, self.branch)))

    async def obstructed(self, edits: Sequence[Edit]) -> list[bytes]:
        return []

    async def _prepared(self, change: Change, merged: Merged, message: str) -> Change | None:
        """With its commit. None if the branch has moved, as it can: the lock is one checkout's."""
        parent = await in_thread(branches.tip, self.repo, self.branch)
        if await in_thread(self.repo.edits, parent, merged.tree) != merged.edits:
            return None
        await in_thread(branches.check_unfiltered, self.repo, [edit.path for edit in merged.edits if edit.after])
        commit = await in_thread(branches.commit, self.repo, merged.tree, parent, message, as_user=True)
        return replace(change, commit=commit)
