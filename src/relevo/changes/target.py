"""Where a run's changes go: the user's files, or a branch. A merge gets there whole and once."""

import hashlib
import os
import secrets
import textwrap
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from relevo.changes import modes
from relevo.domain import threads
from relevo.domain.changes import Change, Edit, Work
from relevo.domain.remotes import Login
from relevo.domain.results import Caveat
from relevo.domain.runs import Outcome
from relevo.domain.text import line
from relevo.domain.threads import P, T, to_the_end
from relevo.ledger import Store, changes
from relevo.settings import Settings
from relevo.workspace.filelock import file_lock
from relevo.workspace.git import branches, writing
from relevo.workspace.git.merging import Merged, by_file, carry, reverted
from relevo.workspace.git.program import GitError
from relevo.workspace.git.repository import Repository
from relevo.workspace.git.snapshots import snapshot

_latest: dict[Path, tuple[float, str]] = {}  # by repository: when this process last took its files to start on


class Host(Protocol):
    """What this package needs of the process that it runs in."""

    store: Store
    settings: Settings
    env: Mapping[str, str]
    logins: dict[str, Login]


async def in_thread(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Work on files, whose failures are told in the user's words."""
    try:
        return await threads.in_thread(work, *args, **kwargs)
    except OSError as error:
        raise GitError(
            f"{error.filename2 or error.filename or 'Files could not be used'}: {error.strerror}."
        ) from error


class Landing(NamedTuple):
    """One task's patch, merged onto those before it in its batch."""

    task: str
    merged: Merged
    message: str  # a subject and body, where the target takes commits
    seen: Outcome  # what its checks showed


@dataclass(frozen=True)
class Target:
    """The user's files. The merge queue knows a target only by the public methods here."""

    store: Store
    repo: Repository
    run: str
    branch: str | None = None
    opened: float = field(default_factory=time.monotonic)

    @property
    def folder(self) -> Path | None:
        """What a merge must lock against those who write in place."""
        return self.repo.root

    @property
    def queue(self) -> Path:
        """What the mergers of all runs lock. It is no path in the workspace, so it holds up no writer."""
        return Path("merges", hashlib.sha256(os.fsencode(f"{self.repo.top} {self.branch}")).hexdigest())

    @property
    def place(self) -> str:
        """Under which the ledger has its unfinished changes."""
        return str(self.repo.root)

    def change(self, task: str) -> Change:
        repo, name = self.repo, secrets.token_hex(6)
        folder = b"" if repo.root == repo.top else repo.path(repo.root)
        return Change(id=name, run=self.run, task=task, kind="merge", private=not repo.shared, folder=folder)

    async def keep(self, *objects: str) -> None:
        await in_thread(self.repo.keep, self.run, objects)

    async def gather(self) -> None:
        """Bring here what other machines have kept."""

    async def within_limit(self, work: Work) -> Work:
        return work

    async def current(self, also: Collection[bytes] = ()) -> str:
        """Its tree, to work from."""
        return await self.latest(also)

    async def latest(self, also: Collection[bytes] = ()) -> str:
        """Its tree, to merge onto: never with half a merge in it."""
        async with file_lock(self.repo.root):
            return await self.current_under_lock(also)

    async def tree_at(self, commit: str) -> str:
        """A commit's files, as agents and checks see them."""
        from relevo.workspace.git import submodules

        return await in_thread(submodules.as_folders, self.repo, commit)

    async def starting_tree(self) -> str:
        """Its tree at some moment since it was opened, so that those who start together share one snapshot."""
        async with file_lock(self.repo.root):
            taken, tree = _latest.get(self.repo.folder, (0, ""))
            if taken < self.opened:
                _latest[self.repo.folder] = _, tree = time.monotonic(), await self.current_under_lock()
            return tree

    async def current_under_lock(self, also: Collection[bytes] = ()) -> str:
        await self.finish_merges()
        return await in_thread(snapshot, self.repo, also)

    async def obstructed(self, edits: Sequence[Edit]) -> list[bytes]:
        return await in_thread(writing.obstructed, self.repo, edits)

    async def checked_out(self) -> str | None:
        """The branch whose files these are: empty for a detached HEAD, and None where that cannot change."""
        return await in_thread(branches.checked_out, self.repo)

    async def moved(self, tried: str, also: Collection[bytes]) -> list[bytes]:
        """The files that have changed since the tree `tried`, apart from logs. The caller holds the file lock."""
        edits = await in_thread(self.repo.edits, tried, await self.current_under_lock(also))
        logs = await in_thread(_grown_logs, self.repo, [edit for edit in edits if edit.path not in also])
        return [edit.path for edit in edits if edit.path not in logs]

    async def land(self, landings: Sequence[Landing]) -> list[Change]:
        """Record the intent, then write all or none. The caller holds the file lock. None land if the target moved."""
        planned = [await self._planned(landing) for landing in landings]
        ids = tuple(change.id for change in planned)
        if not (batch := await self._prepared([replace(change, batch=ids) for change in planned], landings)):
            return []
        await self.keep(*(landing.merged.tree for landing in landings))

        async def record_and_write() -> list[Change]:
            await self.store.write(changes.begin_all, self.place, batch)
            return await self._write(batch)

        return await to_the_end(record_and_write())

    async def finish_merges(self) -> None:
        """Finish what a killed process of any run left half written. The caller holds the file lock."""
        unfinished = await self.store.read(changes.unfinished, self.place)
        merges = {change.id: change for change in unfinished if change.kind == "merge"}
        for ids in {change.batch or (change.id,) for change in merges.values()}:
            await to_the_end(self._finish([merges[each] for each in ids if each in merges]))

    async def _finish(self, batch: list[Change]) -> None:
        await self._write(batch)

    async def _planned(self, landing: Landing) -> Change:
        edits, seen = landing.merged.edits, landing.seen
        work = (await self.store.read(changes.work, self.run, landing.task))[landing.task]
        unusual = (*modes.to_be_deleted(self.repo, edits), *modes.to_be_made(edits, set(work.private)))
        change = replace(self.change(landing.task), edits=edits, modes=unusual)
        return replace(change, checks=seen.checks, evidence=seen.evidence, caveats=seen.caveats, branch=self.branch)

    async def _prepared(self, batch: list[Change], landings: Sequence[Landing]) -> list[Change]:
        return batch

    async def _write(self, batch: list[Change]) -> list[Change]:
        unwritten = [replace(change, edits=()) for change in batch]
        try:
            written = await in_thread(self._write_files if batch[0].branch is None else self._commit, batch)
        except GitError:
            await self.store.write(changes.end_all, unwritten)
            raise
        await self.store.write(changes.end_all, written or unwritten)
        return written

    def _commit(self, batch: list[Change]) -> list[Change]:
        from relevo.workspace.git import submodules

        branch, last = batch[0].branch or "", batch[-1].commit
        if not branches.advance(self.repo, branch, last, len(batch)):
            return []
        for inner, commit in submodules.moved(self.repo, f"{last}~{len(batch)}", last):
            submodules.put_on_branch(inner, branch, commit)
        return batch

    def _write_files(self, batch: list[Change]) -> list[Change]:
        """After a kill some are written already. If the user's changes since clash with any, all come back out."""
        repo, every = self.repo, [edit for change in batch for edit in change.edits]
        edits = [Edit(path, steps[0].before, steps[-1].after) for path, steps in by_file(every).items()]
        while True:
            now = {edit.path: repo.version(edit.path) for edit in edits}
            wanted = {edit.path: carry(repo, edit, now[edit.path]) for edit in edits}
            if not (whole := all(clean for _, clean in wanted.values()) and not writing.obstructed(repo, edits)):
                wanted = {edit.path: reverted(repo, [edit], now[edit.path]) for edit in edits}
            left = {path: Edit(path, now[path], new) for path, (new, _) in wanted.items() if new != now[path]}
            blocked = writing.obstructed(repo, list(left.values()))
            try:
                with modes.restoring(repo, left.values(), dict(each for change in batch for each in change.modes)):
                    writing.write(repo, [edit for edit in left.values() if edit.path not in blocked])
                break
            except writing.Moved:
                if whole and all(now[edit.path] == edit.before for edit in edits):
                    return []  # none of it is left in the files, and it has not been checked with the user's save
        # Where a file's only edit was carried onto the user's, that is what was written.
        times = Counter(edit.path for edit in every)
        actual = {path: edit for path, edit in left.items() if times[path] == 1}
        written = [replace(each, edits=tuple(actual.get(edit.path, edit) for edit in each.edits)) for each in batch]
        return written if whole else []


@dataclass(frozen=True)
class Branch(Target):
    """The branch of `--branch`."""

    branch: str = ""

    @property
    def folder(self) -> None:
        return None

    async def starting_tree(self) -> str:
        return await self.current()

    async def current_under_lock(self, also: Collection[bytes] = ()) -> str:
        await self.finish_merges()
        return await self.tree_at(await self._tip())

    async def obstructed(self, edits: Sequence[Edit]) -> list[bytes]:
        return []

    async def checked_out(self) -> None:
        return None

    async def _tip(self) -> str:
        return await in_thread(branches.tip, self.repo, self.branch)

    async def _prepared(self, batch: list[Change], landings: Sequence[Landing]) -> list[Change]:
        """With their commits. None if the branch has moved, as it can: the lock is one checkout's."""
        repo, first, prepared = self.repo, landings[0].merged, []
        parent = await self._tip()
        if await in_thread(repo.edits, current := await self.tree_at(parent), first.tree) != first.edits:
            return []
        for change in batch:
            await in_thread(branches.check_unfiltered, repo, [edit.path for edit in change.edits if edit.after])
        trees = [landing.merged.tree for landing in landings]
        if current != await in_thread(branches.tree_of, repo, parent):
            trees, batch = await in_thread(self._in_submodules, parent, batch, landings)
        for later, change, landing, tree in zip(reversed(range(len(batch))), batch, landings, trees, strict=True):
            message = await self._message(landing, later, trees[-1])
            parent = await in_thread(branches.commit_as_user, repo, tree, parent, message)
            prepared.append(replace(change, commit=parent))
        return prepared

    def _in_submodules(
        self, base: str, batch: list[Change], landings: Sequence[Landing]
    ) -> tuple[list[str], list[Change]]:
        """Commit each patch's part in submodules. Returns trees that name those commits, and changes that say so."""
        from relevo.workspace.git import submodules

        repo, trees, noted = self.repo, [base], []
        for change, landing in zip(batch, landings, strict=True):
            files = {edit.path: edit.after for edit in change.edits}
            trees.append(submodules.committed(repo, trees[-1], files, landing.message + "\n", repo))
            names = (line(repo.name(repo.path(inner.top))) for inner, _ in submodules.moved(repo, *trees[-2:]))
            texts = (
                f"the submodule {name} has new commits of its own. Push those before {self.branch}" for name in names
            )
            noted.append(replace(change, caveats=(*change.caveats, *(Caveat("submodule", text) for text in texts))))
        return trees[1:], noted

    async def _message(self, landing: Landing, later: int, tree: str) -> str:
        """With what its checks showed, and on which commit: that of its batch's last patch, `later` commits on."""
        usage = await self.store.read(changes.usage, self.run, landing.task)
        money = "unknown" if usage.cost_usd is None else f"${usage.cost_usd:.4f}"
        tested = f"{later} commit{'s' * (later > 1)} later, whose tree is {tree[:12]}" if later else "this commit"
        trailers = {
            "Relevo-Run": self.run,
            "Relevo-Task": line(landing.task, 80),
            "Relevo-Tested": tested if landing.seen.checks else "no check passed",
            "Relevo-Cost": f"{money}, {usage.total_tokens:,} tokens",
        }
        evidence = [textwrap.fill(f"- {each}", 72, subsequent_indent="  ") for each in landing.seen.evidence]
        parts = landing.message, "\n".join(evidence), "".join(f"{name}: {text}\n" for name, text in trailers.items())
        return "\n\n".join(filter(None, parts))


def _grown_logs(repo: Repository, edits: Sequence[Edit]) -> set[bytes]:
    """The files that git does not track and that were only added to. No check is run again for those."""
    grown = [edit for edit in edits if edit.before and edit.after]
    if not (grown and repo.shared):
        return set()
    tracked = set(repo.refs.records("ls-files", "-z"))
    grown = [edit for edit in grown if edit.path not in tracked]
    contents = repo.contents(version for edit in grown for version in (edit.before, edit.after))
    return {edit.path for edit in grown if contents[edit.after].startswith(contents[edit.before])}
