"""Recording what is written in place, around each call, so that it can be told from the user's own changes."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from relevo.changes import authorship
from relevo.changes.target import Target, in_thread, to_the_end
from relevo.domain.changes import Change, Edit, object_of
from relevo.domain.messages import Started
from relevo.engine.runtime import Runtime
from relevo.ledger import changes
from relevo.task.job import Job
from relevo.task.transcript import open_calls
from relevo.workspace.filelock import file_lock
from relevo.workspace.files import MAX_WHOLE_BYTES
from relevo.workspace.git.program import GitError
from relevo.workspace.git.repository import Repository
from relevo.workspace.git.snapshots import Unrecordable
from relevo.workspace.git.survey import Survey, survey, written_since
from relevo.workspace.paths import real

WATCH_SECONDS_PER_FILE = 0.0001  # a longer pause in a large folder, which takes longer to look through
Sightings = set[tuple[Path, float]]  # files, and when they were written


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
    async def around(self, path: Path, check: str = "") -> AsyncIterator[None]:
        """Record a write to one file or, given the workspace, a command: `check`, or else the one now called."""
        command = self._job.journal.safe(check or _command(self._job))
        if authorship.only_reads(command):
            yield
            return
        target = await self.target()
        repo, change, watching = target.repo, target.change(self._job.claim.task), None
        seen: Sightings = set()
        if path != repo.root and (edits := await in_thread(self._file_before, repo, path)):
            change = replace(change, kind="file", edits=edits, started=time.time())
        elif path == repo.root and (surveyed := await self._survey(target)):
            found, follows = surveyed
            change = replace(change, kind="command", tree=found.tree, unseen=found.unseen, follows=follows)
            change = replace(change, started=time.time(), named=authorship.named_by(command))
            change = replace(change, reach=authorship.reach_of(command) if command else None)
        else:
            yield
            return
        await target.store.write(changes.begin, str(repo.root), change)
        if change.reach in ("any", "formats"):
            watching = asyncio.create_task(_watch(repo, found, change.started, seen))
        try:
            yield
        finally:
            if watching:
                watching.cancel()
            await to_the_end(_end(target, change, time.time(), seen))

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
            await _end(target, change, math.inf, set())
            await _keep_files(target, change.task)


def _command(job: Job) -> str:
    """The command that is about to run, or the arguments of a tool that takes none."""
    if job.spec.command:
        return job.spec.command
    for call in open_calls(job.journal.entries):
        if job.journal.entries[-1] == Started(call.id):
            with suppress(msgspec.DecodeError, KeyError):
                return str(msgspec.json.decode(call.arguments)["command"]) if call.name == "shell" else call.arguments
    return ""


async def _watch(repo: Repository, found: Survey, started: float, seen: Sightings) -> None:
    """A file keeps only the time of its last write, which would hide a user who was saving it all along."""
    while True:
        await asyncio.sleep(authorship.BURST_SECONDS + found.files * WATCH_SECONDS_PER_FILE)
        seen.update(await asyncio.to_thread(written_since, repo, found, started))


async def _end(target: Target, change: Change, ended: float, seen: Sightings) -> None:
    """`ended` is infinite if nobody saw the call end."""
    repo = target.repo
    if change.kind == "file":
        await target.store.write(changes.end, replace(change, edits=await in_thread(_file_edits, repo, change, ended)))
        return
    async with file_lock(repo.root):
        try:
            tree = (await in_thread(survey, repo)).tree
        except Unrecordable:
            tree = change.tree
        meanwhile = await target.store.read(changes.made, target.run, None, change.follows)
        if edits := await in_thread(_command_edits, repo, change, tree, meanwhile):
            await target.keep(change.tree, tree)
            edits = await in_thread(_attributed, repo, change, edits, ended, seen)
        await target.store.write(changes.end, replace(change, edits=edits, unseen=(), named=()))


def _file_edits(repo: Repository, change: Change, ended: float) -> tuple[Edit, ...]:
    (edit,) = change.edits
    if (after := repo.version(edit.path)) == edit.before:
        return ()
    sure = ended < math.inf or authorship.at_either_end(repo.file(edit.path), change.started, ended)
    return (replace(edit, after=after, sure=sure),)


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


def _attributed(
    repo: Repository, change: Change, edits: tuple[Edit, ...], ended: float, seen: Sightings
) -> tuple[Edit, ...]:
    written = {file: {authorship.last_written(file)} for file in (repo.file(edit.path) for edit in edits)}
    for file, when in seen:
        written.get(file, set()).add(when)
    own = authorship.own_files(change, repo.root, written, ended)
    return tuple(replace(edit, sure=repo.file(edit.path) in own) for edit in edits)


async def _keep_files(target: Target, task: str) -> None:
    made = await target.store.read(changes.made, target.run, task)
    edits = [edit for change in made if change.kind == "file" for edit in change.edits]
    await target.keep(*(object_of(version) for edit in edits for version in (edit.before, edit.after) if version))
