"""A worktree for each claim. A task's are all at one path, and each starts from what the last one held."""

import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace as with_fields
from pathlib import Path

import msgspec
from msgspec.structs import replace

from relevo.changes.target import Target, in_thread
from relevo.domain.changes import Work
from relevo.domain.errors import LeaseLost, RelevoError
from relevo.domain.threads import to_the_end
from relevo.ledger import changes
from relevo.task.commands import approve_unconfined, feedback
from relevo.task.job import Job
from relevo.workspace import Finished, Workspace
from relevo.workspace.filelock import file_lock
from relevo.workspace.git.merging import has_markers, merge
from relevo.workspace.git.repository import Repository
from relevo.workspace.git.worktree import Worktree, move_into, remove_folder


class _Start(msgspec.Struct):
    """Kept beside a worktree, so that any process can save the work in it."""

    task: str
    work: Work
    prepared: str  # the tree after the setup command, whose output is no part of the work
    ignored: list[bytes]  # at that time


def folder_of(home: Path, run: str) -> Path:
    return home / "worktrees" / run


def kept_in(home: Path, run: str) -> Path:
    """Where a run's files are kept that are in no patch."""
    return home / "changes/runs" / run


def ignored_of(target: Target, task: str) -> Path:
    return kept_in(target.repo.home, target.run) / _slug(task) / "ignored"


@asynccontextmanager
async def reusing(job: Job, target: Target) -> AsyncIterator[None]:
    """The agent's files are kept this long for its checks, which then write only those that differ."""
    try:
        yield
    finally:
        await in_thread(Worktree(target.repo, _spare(job, target)).remove)


@asynccontextmanager
async def claimed(job: Job, target: Target) -> AsyncIterator[Job]:
    """The job, in a worktree. However it ends, the work is saved and the worktree removed."""
    claim, repo = job.claim, target.repo
    worktree = Worktree(repo, folder_of(repo.home, target.run) / _slug(claim.task))

    @asynccontextmanager
    async def around_write(path: Path) -> AsyncIterator[None]:
        if path != worktree.root:
            worktree.include(path)
        yield
        if job.settings.database_url:  # the next claim may be on a machine that cannot see this worktree
            async with _guarding(target, worktree):
                if worktree.is_ours:
                    await _save(target, worktree)

    try:
        async with _guarding(target, worktree):
            if claim.number < (await _last_work(job, target) or Work(0, "", "")).claim:
                raise LeaseLost
            await _clear(target, worktree)
            work = await _starting_work(job, target)
            await in_thread(worktree.create, work.tree, work.base, target.branch)
        workspace = _workspace(job, worktree)
        if failed := await set_up(job, workspace):
            raise RelevoError(feedback("the setup command", job.settings.setup_command or "", failed)[0])
        await in_thread(_begin, worktree, claim.task, work, bool(job.settings.setup_command))
        if (kept := ignored_of(target, claim.task)).exists():
            await in_thread(workspace.borrow)
            await in_thread(move_into, kept, worktree.top)
            await in_thread(remove_folder, kept)
        yield with_fields(job, workspace=workspace, around_write=around_write)
    finally:
        await to_the_end(_leave(target, worktree, _spare(job, target)))


@asynccontextmanager
async def clean(job: Job, target: Target, tree: str, use: str) -> AsyncIterator[Workspace]:
    """A worktree with that tree and nothing else. A task has one at a time for each `use`."""
    worktree = Worktree(target.repo, folder_of(target.repo.home, target.run) / f"{_slug(job.claim.task)}-{use}")
    try:
        async with _guarding(target, worktree):
            await in_thread(worktree.remove)
            await in_thread(worktree.create, tree, tree, target.branch, _spare(job, target))
        yield _workspace(job, worktree)
    finally:
        await to_the_end(_leave(target, worktree))


async def set_up(job: Job, workspace: Workspace) -> Finished | None:
    """Run the setup command, and return it if it failed. It runs agents' code, so it gets no more than they do."""
    if not (command := job.settings.setup_command) or workspace.read_only:
        return None
    await approve_unconfined(job, command)
    finished = await with_fields(workspace, checkout=None).run(command, timeout=job.check_seconds)
    return None if finished.exit_code == 0 else finished


async def unsaved(target: Target) -> dict[str, Work]:
    """By task, the work in the worktrees that killed processes left. It records nothing."""
    found = {}
    for marker in sorted(folder_of(target.repo.home, target.run).glob("[!o]*/start")):  # not the spares, `old-…`
        worktree = Worktree(target.repo, marker.parent)
        try:
            async with _guarding(target, worktree):
                if marker.exists() and worktree.hold():
                    start = _start_of(worktree)
                    found[start.task] = await in_thread(_work_in, worktree, start)
        finally:
            worktree.let_go()
    return found


async def sweep(target: Target) -> bool:
    """Save and remove the worktrees that killed processes left. False if one is still in use."""
    folder, free = folder_of(target.repo.home, target.run), True
    for path in sorted(folder.glob("*")):
        worktree = Worktree(target.repo, path)
        try:
            async with _guarding(target, worktree):
                if worktree.hold():
                    await to_the_end(_clear(target, worktree))
                free &= not path.exists()
        finally:
            worktree.let_go()
    return free


def progressed(repo: Repository, work: Work, tree: str) -> Work:
    """The work as it is in `tree`. Its patch follows, unless a conflict is still open."""
    patch = repo.edits(work.base, tree)
    marked = [edit for edit in patch if edit.path in work.conflicts or edit.before is None]
    if work.conflicts and (tree == work.conflicted or has_markers(repo, marked, work.patch)):
        return replace(work, tree=tree)
    return Work(work.claim, work.base, tree, patch)


async def _last_work(job: Job, target: Target) -> Work | None:
    return (await target.store.read(changes.work, target.run, job.claim.task)).get(job.claim.task)


async def _starting_work(job: Job, target: Target) -> Work:
    """Unmerged work goes on where it was. It moves to the current files only when the agent is told of news."""
    current, number = await target.current(), job.claim.number
    work = await _last_work(job, target)
    if work is None or not work.patch:
        work = Work(number, current, current)
    elif (job.is_root or job.claim.notes) and not work.conflicts:
        merged = await in_thread(merge, target.repo, work.patch, current)
        work = work if merged.conflicts else Work(number, current, merged.tree, merged.edits)
    await target.keep(work.base, work.tree)
    await target.store.write(changes.save_work, target.run, job.claim.task, work := replace(work, claim=number))
    return work


def _begin(worktree: Worktree, task: str, work: Work, was_set_up: bool) -> None:
    prepared, ignored = (worktree.snapshot(), worktree.ignored()) if was_set_up else (work.tree, [])
    draft = worktree.folder / "draft"
    draft.write_bytes(msgspec.json.encode(_Start(task, work, prepared, list(map(os.fsencode, ignored)))))
    draft.replace(worktree.folder / "start")


def _start_of(worktree: Worktree) -> _Start:
    return msgspec.json.decode((worktree.folder / "start").read_bytes(), type=_Start)


def _work_in(worktree: Worktree, start: _Start) -> Work:
    repo, tree = worktree.repo, worktree.snapshot()
    if start.prepared != start.work.tree:
        tree = repo.tree(start.work.tree, {edit.path: edit.after for edit in repo.edits(start.prepared, tree)})
    return progressed(repo, start.work, tree)


async def _save(target: Target, worktree: Worktree) -> _Start:
    start = _start_of(worktree)
    work = await in_thread(_work_in, worktree, start)
    await target.keep(work.tree)
    await target.store.write(changes.save_work, target.run, start.task, work)
    return start


async def _clear(target: Target, worktree: Worktree, spare: Path | None = None) -> None:
    if not worktree.folder.name.startswith("old-") and (worktree.folder / "start").exists():
        await in_thread(_set_aside, worktree, await _save(target, worktree), target)
    await in_thread(worktree.remove, spare)


def _set_aside(worktree: Worktree, start: _Start, target: Target) -> None:
    """Keep what no patch holds: ignored files that commands made, and commits."""
    kept = ignored_of(target, start.task)
    for path in worktree.ignored():
        if {os.fsencode(each) for each in (path, *path.parents)}.isdisjoint(start.ignored):
            move_into(worktree.top / path, kept / path)
    if worktree.has_commits():
        move_into(worktree.top / ".git", kept.with_name(f"commits-{start.work.claim}.git"))


async def _leave(target: Target, worktree: Worktree, spare: Path | None = None) -> None:
    try:
        async with _guarding(target, worktree):
            if worktree.is_ours:
                await _clear(target, worktree, spare)
    finally:
        worktree.let_go()


@asynccontextmanager
async def _guarding(target: Target, worktree: Worktree) -> AsyncIterator[None]:
    """Only one process at a time makes, saves or removes the worktree at one path."""
    folder = kept_in(target.repo.home, target.run) / worktree.folder.name
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    async with file_lock(folder):
        yield


def _workspace(job: Job, worktree: Worktree) -> Workspace:
    assert job.workspace is not None
    return with_fields(job.workspace, root=worktree.root, checkout=worktree.repo.root, history=worktree.repo.shared)


def _spare(job: Job, target: Target) -> Path:
    return folder_of(target.repo.home, target.run) / f"old-{_slug(job.claim.task)}-{job.claim.number}"


def _slug(task: str) -> str:
    return hashlib.sha256(task.encode()).hexdigest()[:10]
