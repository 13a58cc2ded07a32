"""Showing a run's changes, applying a patch that was held back, and clearing them away."""

from pathlib import Path

from relevo.changes import worktrees
from relevo.changes.in_place import recover
from relevo.changes.target import Target, in_thread
from relevo.domain.changes import Work
from relevo.domain.errors import RelevoError, UsageError
from relevo.domain.results import TASK_ENDED
from relevo.engine.runtime import Runtime
from relevo.ledger import changes, views
from relevo.workspace import read_secrets
from relevo.workspace.filelock import file_lock
from relevo.workspace.git.merging import merge, net
from relevo.workspace.git.worktree import remove_folder


async def settled(runtime: Runtime, run: str) -> Target | None:
    """The run's target, with what killed processes left of its changes recorded. None if it has no changes."""
    store = runtime.store
    request = await store.read(views.request, run)
    unfinished = [each for each in await store.read(changes.unfinished, request.workspace or "") if each.run == run]
    recorded = [*await store.read(changes.made, run), *unfinished]
    work = await store.read(changes.work, run)
    if not (recorded or work):
        return None
    if not Path(request.workspace or "").is_dir():
        raise UsageError(f"The workspace of run {run}, {request.workspace}, is not here. Use the machine that has it.")
    target = await Target.open(runtime, run, request, private=bool(recorded) and recorded[0].private)
    working = await store.read(changes.being_worked_on, run)
    await recover(target, lambda task: task not in working)
    await worktrees.sweep(target)
    return target


async def diff(runtime: Runtime, run: str, task: str | None) -> bytes:
    """The run's changes as a patch, with secrets masked. A task's include what was held back."""
    if (target := await settled(runtime, run)) is None:
        return b""
    edits = [edit for change in await target.store.read(changes.made, run, task) for edit in change.edits]
    if task and (work := (await target.store.read(changes.work, run, task)).get(task)):
        edits += work.patch
    patch = await in_thread(lambda: target.repo.patch(net(target.repo, edits), binary=True))
    text = read_secrets(runtime.env, target.repo.root).mask(patch.decode(errors="surrogateescape"))
    return text.encode(errors="surrogateescape")


async def held_back(runtime: Runtime, run: str) -> list[str]:
    """The tasks whose patch is kept, not merged."""
    return sorted(task for task, work in (await runtime.store.read(changes.work, run)).items() if work.patch)


async def apply(runtime: Runtime, run: str, task: str) -> tuple[str, ...]:
    """Write a patch that was held back, with no check, and return the files that it changed."""
    (part,) = await runtime.store.read(views.parts, run, [task])
    if part.status not in TASK_ENDED:
        raise UsageError(f"Task {task} is {part.status}. Let it end, or first: relevo cancel {run} {task}")
    if (target := await settled(runtime, run)) is None or task not in await held_back(runtime, run):
        raise UsageError(f"Task {task} has no patch that was held back: it changed nothing, or is already merged.")
    repo = target.repo
    async with file_lock(repo.root):
        work = (await target.store.read(changes.work, run, task))[task]
        current = await target.current_under_lock([edit.path for edit in work.patch])
        merged = await in_thread(merge, repo, work.patch, current)
        if conflicts := merged.conflicts or await target.obstructed(merged.edits):
            names = ", ".join(map(repo.name, conflicts))
            raise RelevoError(
                f"Nothing was applied: the patch conflicts with other changes to {names}."
                f" Have its agent resolve that with: relevo retry {run} {task}"
            )
        evidence = ("applied by hand, with no check",)
        message = await target.message(task, part.spec.command or part.spec.objective, part.report, evidence)
        await target.keep(current)
        if not merged.edits:
            await target.store.write(changes.save_work, run, task, Work(work.claim, current, current))
        elif not await target.land(task, merged, message, evidence=evidence):
            raise RelevoError("Nothing was applied, because the files changed meanwhile. Try again.")
    return tuple(repo.name(edit.path) for edit in merged.edits)


async def has_unmerged_patch(runtime: Runtime, run: str) -> bool:
    if await _has_workspace(runtime, run):
        await settled(runtime, run)
    home = runtime.settings.home
    return bool(await held_back(runtime, run)) or any(worktrees.folder_of(home, run).glob("*/start"))


async def discard(runtime: Runtime, run: str) -> None:
    """Remove the run's refs, worktrees, kept files and records. The user's files and branches stay."""
    if await _has_workspace(runtime, run) and (target := await settled(runtime, run)):
        if not await worktrees.sweep(target):
            raise UsageError(f"A worktree of run {run} is still in use. Let the run end first.")
        await in_thread(target.repo.release, run)
    for folder in worktrees.folder_of(runtime.settings.home, run), worktrees.kept_in(runtime.settings.home, run):
        await in_thread(remove_folder, folder)
    await runtime.store.write(changes.forget, run)


async def _has_workspace(runtime: Runtime, run: str) -> bool:
    workspace = (await runtime.store.read(views.request, run)).workspace
    return workspace is not None and Path(workspace).is_dir()
