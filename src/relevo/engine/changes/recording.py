"""Recording what is written in place, around each call, so that it can be told from the user's own changes."""

import math
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from relevo.agent.job import Job
from relevo.agent.transcript import open_calls
from relevo.domain.changes import Change, Edit
from relevo.engine.changes.target import Target, in_thread, to_the_end
from relevo.engine.runtime import Runtime
from relevo.ledger import changes
from relevo.workspace.filelock import file_lock
from relevo.workspace.files import MAX_WHOLE_BYTES
from relevo.workspace.git.program import GitError
from relevo.workspace.git.repository import Repository
from relevo.workspace.git.snapshots import Unrecordable
from relevo.workspace.git.survey import survey
from relevo.workspace.sandbox.policy import real

BRIEF_SECONDS = 1  # what changes during a longer command may be the user's doing
_WRITES = re.compile(r"(?:>|\b(?:rm|mv|cp|ln|tee|touch|chmod|sed -i)\b)[^;&|\n\\]*")


class Recorder:
    """One claim's writes to the user's folder. It does nothing until the first of them."""

    def __init__(self, runtime: Runtime, job: Job) -> None:
        self._runtime, self._job = runtime, job
        self._target: Target | None = None
        self._unrecordable = False

    async def target(self) -> Target:
        self._target = self._target or await Target.open(self._runtime, self._job.claim.run, self._job.request)
        return self._target

    async def recover(self) -> None:
        """End the record of a call that an earlier claim did not live to see the end of."""
        claim, store = self._job.claim, self._job.journal.store
        if claim.number == 1:
            return
        unfinished = await store.read(changes.unfinished, self._job.request.workspace or "")
        if any(change.run == claim.run for change in unfinished):
            await recover(await self.target(), lambda task: task == claim.task)

    @asynccontextmanager
    async def around(self, path: Path) -> AsyncIterator[None]:
        target = await self.target()
        if (change := await self._before(target, path)) is None:
            yield
            return
        await target.store.write(changes.begin, str(target.repo.root), change)
        try:
            yield
        finally:
            await to_the_end(_end(target, change, watched=True))

    async def vouch(self, evidence: Collection[str]) -> None:
        """A coding CLI's whole turn is one long call, but it says which files its tools changed."""
        if target := self._target:

            def vouched(edit: Edit) -> Edit:
                return replace(edit, sure=edit.sure or f"changed {target.repo.name(edit.path)}" in evidence)

            made = await target.store.read(changes.made, target.run, self._job.claim.task)
            await target.store.write(
                changes.amend, [replace(each, edits=(*map(vouched, each.edits),)) for each in made]
            )

    async def close(self) -> None:
        if self._target:
            with suppress(GitError):  # without git there is no `git gc` to keep them from
                await to_the_end(_keep_files(self._target, self._job.claim.task))

    async def _before(self, target: Target, path: Path) -> Change | None:
        job, repo = self._job, target.repo
        change = replace(target.change(job.claim.task), started=time.time())
        if path != repo.root:
            edits = await in_thread(self._file_before, repo, path)
            return replace(change, kind="file", edits=edits) if edits else None
        if self._unrecordable:
            return None
        try:
            async with file_lock(repo.root):
                await target.finish_merges()
                follows = await target.store.read(changes.count, target.run)
                found = await in_thread(survey, repo)
        except GitError as error:
            job.journal.event("unrecorded", reason=f"diff and undo will not cover commands: {error}")
            self._unrecordable = True
            return None
        calls = open_calls(job.journal.entries)
        command = job.journal.safe(job.spec.command or (calls[0].arguments if calls else ""))
        named = tuple(re.findall(r"[\w./-]+", " ".join(_WRITES.findall(command))))
        return replace(
            change,
            kind="command",
            tree=found.tree,
            unseen=found.unseen,
            named=named,
            follows=follows,
            started=time.time(),
        )

    def _file_before(self, repo: Repository, file: Path) -> tuple[Edit, ...]:
        assert self._job.workspace is not None
        with suppress(OSError):  # here, as with a protected or huge file, the tool itself will refuse
            if not (
                self._job.workspace.is_protected(file) or (file.exists() and file.stat().st_size > MAX_WHOLE_BYTES)
            ):
                return (Edit(repo.path(file), repo.version(repo.path(file)), None),)
        return ()


async def recover(target: Target, is_over: Callable[[str], bool]) -> None:
    """Finish the merges that a kill cut short, and end the open records of the tasks that `is_over` picks."""
    async with file_lock(target.repo.root):
        await target.finish_merges()
    for change in await target.store.read(changes.unfinished, str(target.repo.root)):
        if change.run == target.run and change.kind != "merge" and is_over(change.task):
            await _end(target, change, watched=False)
            await _keep_files(target, change.task)


async def _end(target: Target, change: Change, *, watched: bool) -> None:
    repo = target.repo
    if change.kind == "file":
        edits = await in_thread(_file_edits, repo, change, watched)
        await target.store.write(changes.end, replace(change, edits=edits))
        return
    ended = time.time() if watched else math.inf
    async with file_lock(repo.root):
        try:
            tree = (await in_thread(survey, repo)).tree
        except Unrecordable:
            tree = change.tree
        meanwhile = await target.store.read(changes.made, target.run, None, change.follows)
        if edits := await in_thread(_command_edits, repo, change, tree, meanwhile, ended):
            await target.keep(change.tree, tree)
        await target.store.write(changes.end, replace(change, edits=edits, unseen=(), named=()))


def _file_edits(repo: Repository, change: Change, watched: bool) -> tuple[Edit, ...]:
    (edit,) = change.edits
    if (after := repo.version(edit.path)) == edit.before:
        return ()
    sure = watched or _at_either_end(repo.file(edit.path), change.started, math.inf)
    return (replace(edit, after=after, sure=sure),)


def _command_edits(
    repo: Repository, change: Change, tree: str, meanwhile: Collection[Change], ended: float
) -> tuple[Edit, ...]:
    """What differs since the command began, less what overlapping calls have recorded as theirs."""
    recorded = {edit.path: edit.after for other in meanwhile for edit in other.edits}
    named = {Path(os.path.normpath(repo.root / word)) for word in change.named} - {repo.root}
    unseen, edits = {repo.file(path) for path in change.unseen}, []
    for edit in repo.edits(change.tree, tree):
        file, before = repo.file(edit.path), recorded.get(edit.path, edit.before)
        places = (file, *(folder for folder in file.parents if repo.root in folder.parents))
        # A file that comes into sight or goes out of it, as when .gitignore changes, is neither made nor deleted.
        came = before is None and not unseen.isdisjoint(places)
        went = edit.after is None and file.is_file() and real(file) == file
        if before != edit.after and file.is_relative_to(repo.root) and not (came or went):
            as_named = not named.isdisjoint(places) and _at_either_end(file, change.started, ended)
            edits.append(Edit(edit.path, before, edit.after, as_named or ended - change.started < BRIEF_SECONDS))
    return tuple(edits)


def _at_either_end(file: Path, started: float, ended: float) -> bool:
    """Whether the file was last written just as the call began or ended. A later write could be the user's."""
    return not (os.path.lexists(file) and started + BRIEF_SECONDS < file.lstat().st_ctime < ended - BRIEF_SECONDS)


async def _keep_files(target: Target, task: str) -> None:
    made = await target.store.read(changes.made, target.run, task)
    edits = [edit for change in made if change.kind == "file" for edit in change.edits]
    await target.keep(*(version[7:] for edit in edits for version in (edit.before, edit.after) if version))
