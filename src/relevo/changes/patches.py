"""Showing a run's changes, applying a patch that was held back, and clearing them away."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from relevo.changes import checks, commit_messages, worktrees
from relevo.changes.folders import kept_in, worktrees_in
from relevo.changes.opening import is_here, open_target
from relevo.changes.recorder import edits_so_far, recover
from relevo.changes.spares import Spares
from relevo.changes.target import Host, Landing, Target, in_thread
from relevo.domain.changes import Change, Work
from relevo.domain.errors import RelevoError, UsageError
from relevo.domain.lifecycle import TASK_ENDED
from relevo.domain.lock_files import installs_needed
from relevo.domain.results import Caveat
from relevo.domain.runs import Outcome
from relevo.domain.text import line
from relevo.ledger import changes, runs, views
from relevo.task.transcript import MOST_EVIDENCE
from relevo.workspace import read_secrets
from relevo.workspace.filelock import file_lock
from relevo.workspace.git.merging import by_file, merge, net
from relevo.workspace.git.repository import Repository
from relevo.workspace.ignored import is_rebuilt
from relevo.workspace.mirror import remove
from relevo.workspace.overlay import Overlay


class Summary(NamedTuple):
    """What one task has changed."""

    evidence: list[str]
    patch: str  # empty if no file is different
    caveats: tuple[Caveat, ...] = ()


async def summary(target: Target, task: str, named: Collection[str] = ()) -> Summary:
    """`named` are the files that its file tools wrote."""
    repo = target.repo
    made = [edit for change in await target.store.read(changes.made, target.run, task) for edit in change.edits]
    work = (await target.store.read(changes.work, target.run, task)).get(task)
    held = work.patch if work else ()
    await target.gather()
    edits = await in_thread(net, repo, [*made, *held])
    lines = ["its patch is kept, not merged"] if held else []
    if work and work.too_large:
        lines.append(f"too large for a patch, so not kept: {checks.some(sorted(set(map(repo.name, work.too_large))))}")
    if (kept := worktrees.ignored_of(target, task)).exists():
        lines.append(f"files that git ignores are not merged: they are in {line(str(kept), 1000)}")
    if work:  # in place, its own install has changed the checkout
        lines += installs_needed(repo.name(edit.path) for edit in made if edit.after)
    for edit in edits[:MOST_EVIDENCE]:
        lines.append(f"{'deleted' if edit.after is None else 'changed'} {repo.name(edit.path)}")
    if len(edits) > MOST_EVIDENCE:
        lines.append(f"and {len(edits) - MOST_EVIDENCE:,} more files")
    patch = await in_thread(repo.patch, edits, binary=False) if edits else b""
    caveats = await in_thread(_left_out, repo, kept, named) if kept.exists() else ()
    return Summary(lines, patch.decode(errors="backslashreplace"), caveats)


def _left_out(repo: Repository, kept: Path, named: Collection[str]) -> tuple[Caveat, ...]:
    """What a task wrote that no patch can hold, apart from build output."""
    names = {path: repo.name(os.fsencode(path)) for path in Overlay(kept).files()}
    own = sorted(name for path, name in names.items() if name in named or not is_rebuilt(kept, Path(path)))
    text = f"not merged, since git ignores it or it is in a submodule: {checks.some(own)}. Its version is in {kept}"
    return (Caveat("left-out", line(text, 2000)),) if own else ()


async def diff(host: Host, run: str, task: str | None) -> bytes:
    """The run's changes as a patch, with secrets masked. A task's include what was held back. It only reads."""
    if (target := await _target_of(host, run)) is None:
        return b""
    async with file_lock(target.repo.root):
        edits = [edit for change in await target.store.read(changes.made, run, task) for edit in change.edits]
        unfinished = [each for each in await _unfinished(host, run) if task in (None, each.task)]
        for change in unfinished:
            edits += (await edits_so_far(target, change))[0]
    if task and not unfinished and (work := (await _work(host, run)).get(task)):
        edits += work.patch
    await target.gather()
    patch = await in_thread(lambda: target.repo.patch(net(target.repo, edits), binary=True))
    text = read_secrets(host.env, target.repo.root).mask(patch.decode(errors="surrogateescape"))
    return text.encode(errors="surrogateescape")


async def has_changes(host: Host, run: str) -> bool:
    """Whether `diff` would show anything, as far as the ledger alone can tell."""
    edits = [edit for change in await host.store.read(changes.made, run) for edit in change.edits]
    return any(steps[0].before != steps[-1].after for steps in by_file(edits).values())


async def held_back(host: Host, run: str) -> list[str]:
    """The tasks whose patch is kept, not merged."""
    return sorted(task for task, work in (await _work(host, run)).items() if work.patch)


async def settled(host: Host, run: str) -> Target | None:
    """The run's target, with what killed processes left of its changes recorded. None if it has no changes."""
    if target := await _target_of(host, run):
        working = await host.store.read(changes.being_worked_on, run)
        await recover(target, lambda task: task not in working)
        await worktrees.sweep(target)
    return target


async def tidy(host: Host, run: str) -> None:
    """A task that was killed, and never claimed again, leaves its worktree or half its merge to the root."""
    await settled(host, run)
    with suppress(OSError):
        worktrees_in(host.settings.home, run).rmdir()


async def apply(host: Host, run: str, task: str) -> tuple[str, ...]:
    """Write a patch that was held back, with no check, and return the files that it changed."""
    (part,) = await host.store.read(views.parts, run, [task])
    if part.status not in TASK_ENDED:
        raise UsageError(f"Task {task} is {part.status}. Let it end, or first: relevo cancel {run} {task}")
    if (target := await settled(host, run)) is None or task not in await held_back(host, run):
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
        seen = checks.noting(Outcome("succeeded"), [Caveat("unchecked", "applied by hand, with no check")])
        about = part.spec.command or part.spec.objective or (await host.store.read(views.request, run)).text
        message = await in_thread(commit_messages.from_objective, repo, about) if target.branch else ""
        await target.keep(current)
        if not merged.edits:
            await target.store.write(changes.save_work, run, task, Work(work.claim, current, current))
        elif not await target.land([Landing(task, merged, message, seen)]):
            raise RelevoError("Nothing was applied, because the files changed meanwhile. Try again.")
    return tuple(repo.name(edit.path) for edit in merged.edits)


async def discard_task(host: Host, run: str, task: str) -> None:
    """Drop the task's held-back patch, and take it off the dead letters."""
    if await _has_workspace(host, run):
        await settled(host, run)  # or the worktree of a killed process would bring the patch back
    await host.store.write(runs.discard, run, task)


async def has_unmerged_patch(host: Host, run: str) -> bool:
    if await _has_workspace(host, run):
        await settled(host, run)
    home = host.settings.home
    return bool(await held_back(host, run)) or any(worktrees_in(home, run).glob("*/start"))


async def discard(host: Host, run: str) -> None:
    """Remove the run's refs, worktrees, kept files and records. The user's files and branches stay."""
    if await _has_workspace(host, run) and (target := await settled(host, run)):
        if not await worktrees.sweep(target):
            raise UsageError(f"A worktree of run {run} is still in use. Let the run end first.")
        await in_thread(Spares(target.repo, run).discard)
        await in_thread(target.repo.release, run)
    for folder in worktrees_in(host.settings.home, run), kept_in(host.settings.home, run):
        await in_thread(remove, folder)
    await host.store.write(changes.forget, run)


async def _target_of(host: Host, run: str) -> Target | None:
    request = await host.store.read(views.request, run)
    recorded = [*await host.store.read(changes.made, run), *await _unfinished(host, run)]
    work = await host.store.read(changes.work, run)
    if not (recorded or work):
        return None
    if not (request.remote or is_here(host, request)):
        raise UsageError(f"The workspace of run {run}, {request.workspace}, is not here. Use the machine that has it.")
    return await open_target(host, run, request, private=bool(recorded) and recorded[0].private)


async def _unfinished(host: Host, run: str) -> list[Change]:
    workspace = (await host.store.read(views.request, run)).workspace
    return [each for each in await host.store.read(changes.unfinished, workspace or "") if each.run == run]


async def _work(host: Host, run: str) -> dict[str, Work]:
    """Each task's work as it was saved or, after a kill, as its worktree has it."""
    work = await host.store.read(changes.work, run)
    left_here = any(worktrees_in(host.settings.home, run).glob("*/start"))
    if left_here and await _has_workspace(host, run) and (target := await _target_of(host, run)):
        found = await worktrees.unsaved(target)
        work |= {task: each for task, each in found.items() if each.claim >= work.get(task, each).claim}
    return work


async def _has_workspace(host: Host, run: str) -> bool:
    return is_here(host, await host.store.read(views.request, run))
