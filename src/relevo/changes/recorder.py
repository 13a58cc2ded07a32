"""Recording what is written in place, around each call, so that it can be told from the user's own changes."""

import asyncio
import shutil
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from relevo.changes.masks import MaskCheck
from relevo.changes.opening import open_target
from relevo.changes.spares import Spares
from relevo.changes.target import Host, Target, in_thread
from relevo.domain.changes import Change, Edit, object_of
from relevo.domain.errors import NotFoundError, ToolError
from relevo.domain.lifecycle import RUN_ACTIVE
from relevo.domain.plan import OWN_AGENT
from relevo.domain.results import Approval
from relevo.domain.threads import to_the_end
from relevo.ledger import changes, views
from relevo.task import approvals, transcript
from relevo.task.job import Job
from relevo.workspace.filelock import file_lock
from relevo.workspace.files import MAX_WHOLE_BYTES
from relevo.workspace.git.program import GitError
from relevo.workspace.git.repository import Repository

# No system says who wrote a file. What changes during a longer command may be the user's doing.
BRIEF_SECONDS = 1
ROOMY_BYTES = 1_000_000_000


class Recorder:
    """One claim's writes to the user's folder. It does nothing until the first of them."""

    def __init__(self, host: Host, job: Job) -> None:
        self._host, self._job = host, job
        self._target: Target | None = None
        self._has_failed = self.may_go_unrecorded = self._left_open = False
        self._between: Change | None = None  # open from call to call while a background process runs
        self._turning = asyncio.Lock()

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
            await recover(await self.target(), lambda task: task == claim.task, self._job)

    async def prepare(self, path: Path) -> None:
        """Ask before a command that could not be recorded. Once a call has begun, it is too late to wait."""
        assert self._job.workspace is not None
        if path != self._job.workspace.root or self.may_go_unrecorded:
            return
        try:
            target = await self.target()
            if self._has_failed or not await in_thread(_looks_recordable, target.repo):
                async with file_lock(path):
                    await self._before_command(target)
        except GitError as error:
            why = f"what they change or delete could not be brought back ({str(error).rstrip('.')})"
            asked = Approval("unrecorded", {}, "Running commands with no record", why)
            await approvals.approve(self._job, "unrecorded", asked)
            self._job.journal.event("unrecorded", reason=f"diff and undo will not cover commands: {error}")
            self.may_go_unrecorded = True

    @asynccontextmanager
    async def around(self, job: Job, path: Path) -> AsyncIterator[None]:
        """Record a write to one file or, given the workspace, a command.

        While a background process runs, each record begins before the last one ends, so that nothing falls between.
        """
        assert job.workspace is not None
        if is_command := path == job.workspace.root:
            change = await self._begin_command()
            await to_the_end(self._turn(again=False))
        else:
            if self._between:  # or the version that the process has replaced would be in no record
                await to_the_end(self._turn(again=job.workspace.has_background))
            change = await self._begin_file(path)
        started = time.monotonic()
        try:
            yield
        finally:
            sure = not is_command or time.monotonic() - started < BRIEF_SECONDS
            await to_the_end(self._end_call(change, sure=sure, goes_on=is_command and job.workspace.has_background))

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
            await to_the_end(self._turn(again=False))
            with suppress(GitError):  # without git there is no `git gc` to keep them from
                await to_the_end(_keep_files(self._target, self._job.claim.task))
                if self._left_open:
                    await to_the_end(recover(self._target, lambda task: task == self._job.claim.task, self._job))

    async def _end_call(self, change: Change | None, *, sure: bool, goes_on: bool) -> None:
        if goes_on:
            await self._turn(again=True)
        await self._finish(change, sure=sure)

    async def _turn(self, *, again: bool) -> None:
        """End the record of the time between calls, and `again` begin another. The user may have written in it too."""
        async with self._turning:
            last, self._between = self._between, None
            with suppress(ToolError):  # the next command asks first
                self._between = await self._begin_command() if again else None
            await self._finish(last, sure=False)

    async def _finish(self, change: Change | None, *, sure: bool) -> None:
        try:
            if change:
                await _end(await self.target(), change, self._job, sure=sure)
        except GitError:  # the call has run, so its result stands, and its record is ended later
            self._left_open = True

    async def _begin_file(self, file: Path) -> Change | None:
        target = await self.target()
        if not (edits := await in_thread(self._file_before, target.repo, file)):
            return None
        change = replace(target.change(self._job.claim.task), kind="file", edits=edits)
        await target.store.write(changes.begin, str(target.repo.root), change)
        return change

    async def _begin_command(self) -> Change | None:
        try:
            target = await self.target()
            async with file_lock(target.repo.root):
                change = await self._before_command(target)
                await target.store.write(changes.begin, str(target.repo.root), change)
                return change
        except GitError as error:
            if self.may_go_unrecorded:
                return None
            self._has_failed = True
            raise ToolError(f"Not run, since it could not be recorded for undo: {error} Try once more.") from error

    async def _before_command(self, target: Target) -> Change:
        """The caller holds the file lock."""
        assert self._job.workspace is not None
        from relevo.changes import around_commands

        await target.finish_merges()
        follows = await target.store.read(changes.count, target.run)
        in_use = {each.inventory for each in await target.store.read(changes.unfinished, str(target.repo.root))}
        change = replace(target.change(self._job.claim.task), kind="command", follows=follows)
        change = replace(change, may_mask=_may_mask(self._job))
        return await in_thread(around_commands.before, target.repo, self._job.workspace, change, in_use)

    def _file_before(self, repo: Repository, file: Path) -> tuple[Edit, ...]:
        assert self._job.workspace is not None
        with suppress(PermissionError, NotADirectoryError):  # as with a protected or huge file, the tool will refuse
            if not (
                self._job.workspace.is_protected(file) or (file.exists() and file.stat().st_size > MAX_WHOLE_BYTES)
            ):
                return (Edit(repo.path(file), repo.version(repo.path(file)), None),)
        return ()


async def recover(target: Target, is_over: Callable[[str], bool], job: Job | None = None) -> None:
    """Finish the merges that a kill cut short, and end the open records of the tasks that `is_over` picks."""
    async with file_lock(target.repo.root):
        await target.finish_merges()
    for change in await target.store.read(changes.unfinished, str(target.repo.root)):
        if change.run == target.run and change.kind != "merge" and is_over(change.task):
            await _end(target, change, job, sure=False)
            await _keep_files(target, change.task)


async def drop_spares(host: Host, job: Job, folder: Path) -> None:
    """Drop the run's spares, and those left by runs that were killed, cancelled or paused."""
    from relevo.changes import around_commands

    own = job.claim.run
    with suppress(GitError, OSError):  # the next run here tries again
        repo = (await open_target(host, own, job.request)).repo
        async with file_lock(repo.root):
            needed = {change.run for change in await host.store.read(changes.unfinished, str(repo.root))}
            for run in {each.name for each in folder.iterdir()} - needed:
                with suppress(NotFoundError):  # it is another ledger's
                    if run == own or await host.store.read(views.status, run) not in RUN_ACTIVE:
                        await in_thread(around_commands.let_go, repo, run)


async def edits_so_far(target: Target, change: Change) -> tuple[tuple[Edit, ...], str]:
    """What an open change has come to, and for a command the tree that holds it. It records nothing."""
    repo = target.repo
    if change.kind == "merge":
        return change.edits, ""
    if change.kind == "file":
        (edit,) = change.edits
        after = await in_thread(repo.version, edit.path)
        return () if after == edit.before else (replace(edit, after=after),), ""
    from relevo.changes import around_commands

    meanwhile = await target.store.read(changes.made, target.run, None, change.follows)
    ended = await in_thread(around_commands.after, repo, change, meanwhile)
    return ended.edits, ended.tree


async def _end(target: Target, change: Change, job: Job | None, *, sure: bool) -> None:
    if change.kind == "file":
        edits = tuple(replace(edit, sure=sure) for edit in (await edits_so_far(target, change))[0])
        await target.store.write(changes.end, replace(change, edits=edits))
        return
    from relevo.changes import around_commands

    async with file_lock(target.repo.root):
        change = await in_thread(around_commands.after_kill, target.repo, change)
        meanwhile = await target.store.read(changes.made, target.run, None, change.follows)
        masks = MaskCheck(target, job, change.task, target.repo.top, change.tree, may_undo=sure or change.may_mask)
        ended = await in_thread(around_commands.after, target.repo, change, meanwhile, masks)
        ended = replace(ended, caveats=(*ended.caveats, *masks.caveats()))
        if ended.edits:
            await target.keep(change.tree, ended.tree)
        await target.keep(*await in_thread(_trees_of, target.repo, ended.staged))
        await in_thread(Spares(target.repo, target.run).keep, ended.swaps)
        edits = tuple(replace(edit, sure=sure) for edit in ended.edits)
        swaps = tuple(replace(swap, sure=sure and swap.sure) for swap in ended.swaps)
        chmods = tuple(replace(chmod, sure=sure) for chmod in ended.chmods)
        refs = tuple(replace(ref, sure=sure) for ref in ended.deleted_refs)
        staged = tuple(replace(edit, sure=sure) for edit in ended.staged)
        ended = replace(ended, edits=edits, swaps=swaps, chmods=chmods, deleted_refs=refs, staged=staged, unseen=())
        await target.store.write(changes.end, ended)
    await masks.tell()


def _may_mask(job: Job) -> bool:
    calls = transcript.open_calls(job.journal.entries)
    return job.spec.agent not in (None, OWN_AGENT) or any(job.site.secrets.has_mask(call.arguments) for call in calls)


def _trees_of(repo: Repository, edits: Collection[Edit]) -> list[str]:
    sides = {edit.path: edit.before for edit in edits}, {edit.path: edit.after for edit in edits}
    return [repo.tree(None, files) for files in sides if files]


def _looks_recordable(repo: Repository) -> bool:
    """A quick look, since trying costs as much as recording."""
    roomy = all(shutil.disk_usage(folder).free > ROOMY_BYTES for folder in (repo.objects, repo.folder))
    return roomy and shutil.which("git", path=repo.env.get("PATH")) is not None


async def _keep_files(target: Target, task: str) -> None:
    made = await target.store.read(changes.made, target.run, task)
    edits = [edit for change in made if change.kind == "file" for edit in change.edits]
    await target.keep(*(object_of(version) for edit in edits for version in (edit.before, edit.after) if version))
