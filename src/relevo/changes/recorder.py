"""Recording what is written in place, around each call, so that it can be told from the user's own changes."""

import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path

from msgspec.structs import replace

from relevo.changes.target import Host, Target, in_thread, open_target
from relevo.domain.changes import Change, Edit, object_of
from relevo.domain.threads import to_the_end
from relevo.ledger import changes
from relevo.task.job import Job
from relevo.workspace.filelock import file_lock
from relevo.workspace.files import MAX_WHOLE_BYTES
from relevo.workspace.git.program import GitError
from relevo.workspace.git.repository import Repository
from relevo.workspace.git.snapshots import Unrecordable
from relevo.workspace.git.survey import Survey, survey
from relevo.workspace.paths import real

# No system says who wrote a file. What changes during a longer command may be the user's doing.
BRIEF_SECONDS = 1


class Recorder:
    """One claim's writes to the user's folder. It does nothing until the first of them."""

    def __init__(self, host: Host, job: Job) -> None:
        self._host, self._job = host, job
        self._target: Target | None = None
        self._unrecordable = False

    async def target(self) -> Target:
        self._target = self._target or await open_target(self._host, self._job.claim.run, self._job.request)
        return self._target

    async def recover(self) -> None:
        """End the record of a call that an earlier claim did not live to see the end of."""
        claim, store = self._job.claim, self._host.store
        if claim.number == 1:
            return
        unfinished = await store.read(changes.unfinished, self._job.request.workspace or "")
        if any(change.run == claim.run for change in unfinished):
            await recover(await self.target(), lambda task: task == claim.task)

    @asynccontextmanager
    async def around(self, path: Path) -> AsyncIterator[None]:
        """Record a write to one file or, given the workspace, a command."""
        target = await self.target()
        repo, change = target.repo, target.change(self._job.claim.task)
        if path != repo.root and (edits := await in_thread(self._file_before, repo, path)):
            change = replace(change, kind="file", edits=edits)
        elif path == repo.root and (surveyed := await self._survey(target)):
            found, follows = surveyed
            change = replace(change, kind="command", tree=found.tree, unseen=(*found.ignored, *found.large), follows=follows)
        else:
            yield
            return
        await target.store.write(changes.begin, str(repo.root), change)
        started = time.monotonic()
        try:
            yield
        finally:
            sure = change.kind == "file" or time.monotonic() - started < BRIEF_SECONDS
            await to_the_end(_end(target, change, sure=sure))

    async def vouch(self, files: Collection[str]) -> None:
        """A coding CLI's whole turn is one long call, but it says which files its tools changed."""
        if files and (target := self._target):

            def vouched(edit: Edit) -> Edit:
                return replace(edit, sure=edit.sure or target.repo.name(edit.path) in files)

            made = await target.store.read(changes.made, target.run, self._job.claim.task)
            await target.store.write(
                changes.amend, [replace(each, edits=(*map(vouched, each.edits),)) for each in made]
            )

    async def close(self) -> None:
        if self._target:
            with suppress(GitError):  # without git there is no `git gc` to keep them from
                await to_the_end(_keep_files(self._target, self._job.claim.task))

    async def _survey(self, target: Target) -> tuple[Survey, int] | None:
        """The files before a command, and how many of the run's changes they hold."""
        if self._unrecordable:
            return None
        try:
            async with file_lock(target.repo.root):
                await target.finish_merges()
                follows = await target.store.read(changes.count, target.run)
                return await in_thread(survey, target.repo), follows
        except GitError as error:
            self._job.journal.event("unrecorded", reason=f"diff and undo will not cover commands: {error}")
            self._unrecordable = True
            return None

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
            await _end(target, change, sure=False)
            await _keep_files(target, change.task)


async def edits_so_far(target: Target, change: Change) -> tuple[tuple[Edit, ...], str]:
    """What an open change has come to, and for a command the tree that holds it. It records nothing."""
    repo = target.repo
    if change.kind == "merge":
        return change.edits, ""
    if change.kind == "file":
        (edit,) = change.edits
        after = await in_thread(repo.version, edit.path)
        return () if after == edit.before else (replace(edit, after=after),), ""
    try:
        tree = (await in_thread(survey, repo)).tree
    except Unrecordable:
        tree = change.tree
    meanwhile = await target.store.read(changes.made, target.run, None, change.follows)
    return await in_thread(_command_edits, repo, change, tree, meanwhile), tree


async def _end(target: Target, change: Change, *, sure: bool) -> None:
    async with file_lock(target.repo.root) if change.kind == "command" else nullcontext():
        edits, tree = await edits_so_far(target, change)
        if edits and tree:
            await target.keep(change.tree, tree)
        edits = tuple(replace(edit, sure=sure) for edit in edits)
        await target.store.write(changes.end, replace(change, edits=edits, unseen=()))


def _command_edits(repo: Repository, change: Change, tree: str, meanwhile: Collection[Change]) -> tuple[Edit, ...]:
    """What differs since the command began, less what overlapping calls have recorded as theirs."""
    recorded = {edit.path: edit.after for other in meanwhile for edit in other.edits}
    unseen, edits = {repo.file(path) for path in change.unseen}, []
    for edit in repo.edits(change.tree, tree):
        file, before = repo.file(edit.path), recorded.get(edit.path, edit.before)
        places = (file, *(folder for folder in file.parents if repo.root in folder.parents))
        # A file that comes into sight or goes out of it, as when .gitignore changes, is neither made nor deleted.
        came = before is None and not unseen.isdisjoint(places)
        went = edit.after is None and file.is_file() and real(file) == file
        if before != edit.after and file.is_relative_to(repo.root) and not (came or went):
            edits.append(Edit(edit.path, before, edit.after))
    return tuple(edits)


async def _keep_files(target: Target, task: str) -> None:
    made = await target.store.read(changes.made, target.run, task)
    edits = [edit for change in made if change.kind == "file" for edit in change.edits]
    await target.keep(*(object_of(version) for edit in edits for version in (edit.before, edit.after) if version))
