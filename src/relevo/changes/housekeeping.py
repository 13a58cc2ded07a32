"""Clearing away what a run that has ended can no longer use. `diff`, `undo`, `apply` and `retry` lose nothing."""

from contextlib import suppress

from relevo.changes import worktrees
from relevo.changes.folders import kept_in, worktrees_in
from relevo.changes.opening import is_here
from relevo.changes.patches import settled
from relevo.changes.target import Host, Target, in_thread
from relevo.domain.changes import object_of
from relevo.ledger import changes, views
from relevo.workspace.git import clone, kept_objects
from relevo.workspace.mirror import remove


async def tidy_ended(host: Host, run: str) -> bool:
    """Save and remove the run's worktrees, and leave it one ref at most. False if a process is still at work there."""
    request = await host.store.read(views.request, run)
    if request.remote and not is_here(host, request):  # the machines that have it see to their own mirrors
        return True
    if (target := await settled(host, run)) is None:
        return True
    if await host.store.read(changes.being_worked_on, run) or not await worktrees.sweep(target):
        return False
    with suppress(OSError):
        worktrees_in(host.settings.home, run).rmdir()
    refs = await in_thread(kept_objects.refs_of, target.repo, run)
    may_go_on = await host.store.read(views.status, run) != "complete"
    needed = set(refs.values()) if may_go_on else await _named_by_records(target)
    await in_thread(kept_objects.fold, target.repo, run, refs, needed)
    return True


async def expire_mirrors(host: Host) -> None:
    """Each machine clears its own, since `gc` may run on another."""
    home = host.settings.home
    for run in await clone.expire(home, host.env, host.settings.retention_days * 86_400):
        for folder in worktrees_in(home, run), kept_in(home, run):
            await in_thread(remove, folder)


async def _named_by_records(target: Target) -> set[str]:
    """Both versions of each file that was changed, and the work that was never merged."""
    made = await target.store.read(changes.made, target.run)
    edits = [edit for change in made for edit in (*change.edits, *change.staged)]
    unmerged = [work for work in (await target.store.read(changes.work, target.run)).values() if work.patch]
    edits += [edit for work in unmerged for edit in work.patch]
    files = {object_of(version) for edit in edits for version in (edit.before, edit.after) if version}
    return files | {tree for work in unmerged for tree in (work.base, work.tree)}
