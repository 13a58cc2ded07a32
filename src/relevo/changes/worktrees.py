"""A worktree for each claim. A task's are all at one path, and each starts from what the last one held."""

import hashlib
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace as with_fields
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from relevo.changes import builds, modes
from relevo.changes.extensions import OldBuild, not_rebuilt
from relevo.changes.folders import kept_in, worktrees_in
from relevo.changes.installs import Installs
from relevo.changes.masks import MaskCheck
from relevo.changes.target import Target, in_thread
from relevo.changes.worktree_setup import as_workspace
from relevo.domain.changes import Work
from relevo.domain.errors import LeaseLost, RelevoError
from relevo.domain.results import Caveat
from relevo.domain.text import ends, line
from relevo.domain.threads import to_the_end
from relevo.ledger import changes
from relevo.task.commands import approve_unconfined, feedback
from relevo.task.job import Job
from relevo.workspace import Finished, Workspace
from relevo.workspace.filelock import file_lock
from relevo.workspace.git.merging import has_markers, merge
from relevo.workspace.git.repository import Repository
from relevo.workspace.git.snapshots import folders_of, left_out
from relevo.workspace.git.worktree import Worktree
from relevo.workspace.mirror import Written, remove
from relevo.workspace.overlay import Overlay

READERS_BYTES = 0  # a reader writes nothing, so it is lent all that can be
_NO_WORK = Work(0, "", "")


class _Clean(NamedTuple):
    worktree: Worktree
    installs: Installs
    not_installed: Finished | None


_in_use: dict[Path, _Clean] = {}  # the clean worktrees, by root


class _Start(msgspec.Struct):
    """Kept beside a worktree, so that any process can save the work in it."""

    task: str
    work: Work
    prepared: str  # the tree after the setup command, whose output is no part of the work
    ignored: list[bytes]  # what had been written by then
    began: int = 0  # and that time


def ignored_of(target: Target, task: str) -> Path:
    return kept_in(target.repo.home, target.run) / _slug(task) / "ignored"


@asynccontextmanager
async def reusing(job: Job, target: Target) -> AsyncIterator[None]:
    """Surrounds a claim. Once its work has landed, the packages and caches that were kept for it are dropped."""
    yield
    if (kept := ignored_of(target, job.claim.task)).exists() and not (await _last_work(job, target) or _NO_WORK).patch:
        await in_thread(Overlay(kept).drop_what_tools_made, target.repo.top)


@asynccontextmanager
async def claimed(job: Job, target: Target) -> AsyncIterator[Job]:
    """The job, in a worktree. However it ends, the work is saved and the worktree goes back to the pool."""
    claim = job.claim
    worktree = _worktree(job, target, _slug(claim.task))

    @asynccontextmanager
    async def around_write(_: Job, path: Path) -> AsyncIterator[None]:
        if path != worktree.root:
            worktree.include(path)
        yield
        if job.settings.database_url:  # the next claim may be on a machine that cannot see this worktree
            async with _guarding(target, worktree):
                if worktree.is_ours:
                    await _save(target, worktree, job)

    try:
        async with _guarding(target, worktree):
            if claim.number < (await _last_work(job, target) or _NO_WORK).claim:
                raise LeaseLost
            await _clear(target, worktree, job)
            work = await _starting_work(job, target)
            await in_thread(worktree.create, work.tree, work.base, _most_bytes(job), target.opened)
        # Codex has a sandbox of its own, which mounts nothing.
        workspace, not_installed = await as_workspace(
            job, _installs_of(target), worktree, may_mount=job.spec.agent != "codex"
        )
        if not_installed:
            notice = f"The installed packages are older than the lock file. {ends(not_installed.output, 200, 800)}"
            workspace = with_fields(workspace, notice=f"{workspace.notice}\n{notice}".strip())
        if failed := await set_up(job, workspace):
            raise RelevoError(feedback("the setup command", job.settings.setup_command or "", failed)[0])
        ran_commands = bool(job.settings.setup_command) or _installs_of(target).exists()
        await in_thread(_begin, worktree, claim.task, work, Overlay(ignored_of(target, claim.task)), ran_commands)
        yield with_fields(job, workspace=workspace, around_write=around_write)
    finally:
        await to_the_end(_leave(target, worktree, job))


@asynccontextmanager
async def clean(job: Job, target: Target, tree: str, use: str, since: float | None = None) -> AsyncIterator[Workspace]:
    """A worktree with that tree and nothing of any task's. A task has one at a time for each `use`."""
    worktree = _worktree(job, target, f"{_slug(job.claim.task)}-{use}")
    try:
        async with _guarding(target, worktree):
            await in_thread(worktree.remove)
            await in_thread(worktree.create, tree, tree, _most_bytes(job), since)
        workspace, not_installed = await as_workspace(job, _installs_of(target), worktree)
        _in_use[workspace.root] = _Clean(worktree, Installs(_installs_of(target), worktree), not_installed)
        yield workspace
    finally:
        _in_use.pop(worktree.root, None)
        await to_the_end(_leave(target, worktree))


async def set_up(job: Job, workspace: Workspace) -> Finished | None:
    """Run the setup command, and return it, or an install before it, if that failed. Both run agents' code."""
    if (made := _in_use.get(workspace.root)) and made.not_installed:
        return made.not_installed
    if not (command := job.settings.setup_command) or workspace.read_only:
        return None
    await approve_unconfined(job, command)
    finished = await workspace.run(command, timeout=job.check_seconds)
    return None if finished.exit_code == 0 else finished


async def build(job: Job, target: Target, workspace: Workspace) -> Workspace:
    """Bring a clean worktree's builds up to date, and return it as checks are to have it."""
    return await builds.refresh(job, target, workspace, _in_use[workspace.root].worktree)


def shortfalls(workspace: Workspace) -> tuple[tuple[Caveat, ...], tuple[OldBuild, ...]]:
    """What a check that has just run in a clean worktree cannot have shown."""
    made, caveats = _in_use[workspace.root], []
    for path in made.installs.lacking_scripts():
        text = f"an install script failed with no network, so the checks had {line(path)} installed without scripts"
        caveats.append(Caveat("unchecked", text))
    return tuple(caveats), tuple(not_rebuilt(made.worktree))


async def unsaved(target: Target) -> dict[str, Work]:
    """By task, the work in the worktrees that killed processes left. It records nothing."""
    found = {}
    for marker in sorted(worktrees_in(target.repo.home, target.run).glob("[!o]*/start")):  # not those being removed
        worktree = Worktree(target.repo, marker.parent, target.branch)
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
    folder, free = worktrees_in(target.repo.home, target.run), True
    for path in sorted(folder.glob("*")):
        worktree = Worktree(target.repo, path, target.branch)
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
    return Work(work.claim, work.base, tree, patch, too_large=work.too_large)


async def _last_work(job: Job, target: Target) -> Work | None:
    return (await target.store.read(changes.work, target.run, job.claim.task)).get(job.claim.task)


async def _starting_work(job: Job, target: Target) -> Work:
    """Unmerged work goes on where it was. It moves to the current files only when the agent is told of news."""
    current, number = await target.starting_tree(), job.claim.number
    work = await _last_work(job, target)
    too_large = work.too_large if work else ()
    await target.gather()
    if work is None or not work.patch:
        work = Work(number, current, current)
    elif (job.is_root or job.claim.notes) and not work.conflicts:
        merged = await in_thread(merge, target.repo, work.patch, current)
        work = work if merged.conflicts else Work(number, current, merged.tree, merged.edits, private=work.private)
    await target.keep(work.base, work.tree)
    work = replace(work, claim=number, too_large=too_large)
    await target.store.write(changes.save_work, target.run, job.claim.task, work)
    return work


def _begin(worktree: Worktree, task: str, work: Work, kept: Overlay, ran_commands: bool) -> None:
    """Note how the worktree was handed over, then give the task back the ignored files that it had."""
    prepared, given = work.tree, [*worktree.aimed, *worktree.lent]
    if ran_commands:
        prepared, given = worktree.snapshot(), worktree.written().made
    kept.delete_from(worktree.top)
    start = _Start(task, work, prepared, list(map(os.fsencode, given)), worktree.now())
    draft = worktree.folder / "draft"
    draft.write_bytes(msgspec.json.encode(start))
    draft.replace(worktree.folder / "start")
    kept.lay_over(worktree.top, paths=worktree.not_indexed(kept.files()))
    remove(kept.folder)


def _start_of(worktree: Worktree) -> _Start:
    return msgspec.json.decode((worktree.folder / "start").read_bytes(), type=_Start)


def _work_in(worktree: Worktree, start: _Start, written: Written | None = None) -> Work:
    repo, tree = worktree.repo, worktree.snapshot(written)
    if start.prepared != start.work.tree:
        tree = repo.tree(start.work.tree, {edit.path: edit.after for edit in repo.edits(start.prepared, tree)})
    work = progressed(repo, start.work, tree)
    return replace(work, private=modes.private_in(worktree.top, work.patch, start.work.private))


def _without_masks(worktree: Worktree, start: _Start, written: Written | None, masks: MaskCheck) -> Work:
    repo, work = worktree.repo, _work_in(worktree, start, written)
    if not masks:
        return work
    changed = {edit.path for edit in repo.edits(start.work.tree, work.tree)}
    ignored = chain(*worktree.outside_the_tree(written)) if written else []

    def held_before(path: bytes) -> bytes | None:
        if (held := masks.in_tree(path)) is None and left_out(repo, [path]):
            return repo.file(path).read_bytes()
        return held

    return _work_in(worktree, start) if masks.mend(changed, map(os.fsencode, ignored), held_before) else work


async def _save(target: Target, worktree: Worktree, job: Job | None, written: Written | None = None) -> _Start:
    start = _start_of(worktree)
    masks = MaskCheck(target, job, start.task, worktree.top, start.work.tree)
    work = await target.within_limit(await in_thread(_without_masks, worktree, start, written, masks))
    await in_thread(Installs(_installs_of(target), worktree).note, [edit.path for edit in work.patch])
    await target.keep(work.tree)
    await target.store.write(changes.save_work, target.run, start.task, work)
    await masks.tell()
    return start


async def _clear(target: Target, worktree: Worktree, job: Job | None = None) -> None:
    """Save and remove a worktree that another claim left. Its process may live, so it is not used again."""
    await _rescue(target, worktree, job)
    await in_thread(worktree.remove)


async def _leave(target: Target, worktree: Worktree, job: Job | None = None) -> None:
    try:
        async with _guarding(target, worktree):
            if worktree.is_ours:
                await in_thread(worktree.give_back, await _rescue(target, worktree, job))
    finally:
        worktree.let_go()


async def _rescue(target: Target, worktree: Worktree, job: Job | None) -> Written | None:
    """Save the work, if a task has had this worktree, and return all that was written in it."""
    if worktree.folder.name.startswith("old-") or not (worktree.folder / "start").exists():
        return None
    written = await in_thread(worktree.written)
    await in_thread(_set_aside, worktree, await _save(target, worktree, job, written), target, written)
    return written


def _set_aside(worktree: Worktree, start: _Start, target: Target, written: Written) -> None:
    """Keep what no patch holds: what the task did to ignored files, and its commits."""
    kept, given = ignored_of(target, start.task), set(start.ignored)
    kept.parent.mkdir(parents=True, exist_ok=True)
    if worktree.has_commits():
        remove(commits := kept.with_name(f"commits-{start.work.claim}.git"))
        shutil.move(worktree.top / ".git", commits)

    def is_own(path: str) -> bool:
        name = os.fsencode(path)
        if given.isdisjoint((name, *folders_of(name))):
            return True
        return 0 < start.began <= (worktree.top / path).lstat().st_ctime_ns

    outside = worktree.outside_the_tree(written)
    Overlay(kept).take(worktree.top, outside._replace(made=list(filter(is_own, outside.made))))


@asynccontextmanager
async def _guarding(target: Target, worktree: Worktree) -> AsyncIterator[None]:
    """Only one process at a time makes, saves or removes the worktree at one path."""
    folder = kept_in(target.repo.home, target.run) / worktree.folder.name
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    async with file_lock(folder):
        yield


def _worktree(job: Job, target: Target, name: str) -> Worktree:
    assert job.workspace is not None
    folder = worktrees_in(target.repo.home, target.run) / name
    return Worktree(target.repo, folder, target.branch, for_reader=job.workspace.read_only)


def _most_bytes(job: Job) -> float:
    assert job.workspace is not None
    return READERS_BYTES if job.workspace.read_only else job.settings.worktree_gigabytes * 10**9


def _installs_of(target: Target) -> Path:
    return kept_in(target.repo.home, target.run) / "installs"


def _slug(task: str) -> str:
    return hashlib.sha256(task.encode()).hexdigest()[:10]
