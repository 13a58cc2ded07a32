"""Taking a task's patch to the user's files or the branch: one at a time, and only past its checks."""

import hashlib
from pathlib import Path

from msgspec.structs import replace

from relevo.changes.checks import UNCHECKED, check_patch, of_run, of_task
from relevo.changes.target import Target, in_thread
from relevo.domain.changes import Work
from relevo.domain.runs import Outcome
from relevo.domain.text import line
from relevo.ledger import changes
from relevo.task.job import Job
from relevo.workspace.git.merging import Merged, merge

ROUNDS = 3  # of checks, while the user keeps saving other files
MOVED = "other files changed while the checks ran"


async def merge_work(job: Job, target: Target, outcome: Outcome, *, checked: bool = True) -> Outcome:
    task, store = job.claim.task, target.store
    work = (await store.read(changes.work, target.run, task))[task]
    if work.conflicts:
        return _with(outcome, _conflict(job, target, work.conflicts))
    if not work.patch:
        for change in (await store.read(changes.made, target.run, task))[-1:]:  # merged by an earlier claim
            if {check.name for check in change.checks} >= set(map(job.journal.safe, of_task(job))):
                return _with(outcome, Outcome("succeeded", checks=change.checks, evidence=change.evidence))
        if not of_task(job):
            return outcome
    if protected := [edit.path for edit in work.patch if _is_protected(job, target, edit.path)]:
        error = f"the patch changes {_names(target, protected)}, which is protected"
        return replace(outcome, status="failed", error=error, feedback=f"Not merged: {error}. Put that back as it was.")
    await job.journal.leave_slot()
    if checked and await _checks_first(job, target, work):
        merged, seen = await _try(job, target, work, await target.current([edit.path for edit in work.patch]), checked)
        if merged is None:
            return _with(outcome, seen)
    # Not a path in the workspace, so it holds up other merges and no writer. Without it, each merge would
    # send every waiting patch back to its checks.
    queue = Path("merges", hashlib.sha256(f"{target.repo.top} {target.branch}".encode()).hexdigest())
    async with job.locked(queue):
        seen = await _merge(job, target, outcome, work, checked)
    await job.journal.flush()
    return _with(outcome, seen)


async def _checks_first(job: Job, target: Target, work: Work) -> bool:
    """Whether the task's own checks run before it joins the queue, so that a slow one holds nobody up.

    The run's checks take every patch equally long, so side by side they would only run twice. A backlog of
    checks, all at once, would slow each other past their time-outs.
    """
    if not of_task(job) or (work.patch and await of_run(job, target)):
        return False
    return len(await target.store.read(changes.being_worked_on, target.run)) <= 2 * job.request.options.concurrency + 1


async def _try(job: Job, target: Target, work: Work, current: str, checked: bool) -> tuple[Merged | None, Outcome]:
    """Check the patch on the tree `current`. There is no merge to write if it failed, or changes nothing."""
    merged = await in_thread(merge, target.repo, work.patch, current)
    if conflicts := merged.conflicts or tuple(await target.obstructed(merged.edits)):
        await _hand_back(job, target, Work(work.claim, current, merged.tree, work.patch, conflicts, merged.tree))
        return None, _conflict(job, target, conflicts)
    seen = Outcome("succeeded", evidence=(UNCHECKED,))
    if checked:
        seen = await check_patch(job, target, current, merged.tree)
    if seen.status != "succeeded" or not merged.edits:
        await _hand_back(job, target, Work(work.claim, current, merged.tree, merged.edits))
        return None, seen
    return merged, seen


async def _merge(job: Job, target: Target, outcome: Outcome, work: Work, checked: bool) -> Outcome:
    repo, paths = target.repo, {edit.path for edit in work.patch}
    current, rounds = await target.current(paths), 0
    while True:
        rounds += 1
        merged, seen = await _try(job, target, work, current, checked)
        if merged is None:
            return seen
        await target.keep(current)
        async with job.locked(target.folder), job.fence():
            tried, current = current, await target.current_under_lock(paths)
            moved = await in_thread(repo.edits, tried, current)
            if moved and rounds >= ROUNDS and target.folder and paths.isdisjoint(edit.path for edit in moved):
                moved, seen = (), replace(seen, evidence=(*seen.evidence, MOVED))
            if not moved and await _land(job, target, merged, outcome, seen):
                return seen
        await job.journal.flush()


async def _land(job: Job, target: Target, merged: Merged, outcome: Outcome, seen: Outcome) -> bool:
    task, seen = job.claim.task, job.journal.masked(seen)
    about = job.request.text if job.is_root else job.spec.command or job.spec.objective
    message = job.journal.safe(await target.message(task, about, outcome.report, seen.evidence))
    landed = await target.land(task, merged, message, seen.checks, seen.evidence)
    if landed:
        job.journal.event("merged", files=len(merged.edits), branch=target.branch)
    return landed


async def _hand_back(job: Job, target: Target, work: Work) -> None:
    """The next attempt works on the files that the patch met, or it could not see what went wrong."""
    await target.keep(work.base, work.tree)
    await target.store.write(changes.save_work, target.run, job.claim.task, work)


def _conflict(job: Job, target: Target, paths: tuple[bytes, ...]) -> Outcome:
    job.journal.event("conflict", files=(names := _names(target, list(paths))))
    again = (
        f"Not merged: others changed the same places in {names}. Your workspace now has their changes. Read those"
        " files again. Where there are conflict markers, combine `current` with `your change` and remove the markers."
        " A file with none is their version: make your change to it again. Then report again."
    )
    error = f"its patch conflicts with other changes to {names}"
    return Outcome("failed", error=error, cause="conflict", feedback=None if job.spec.command else again)


def _with(outcome: Outcome, seen: Outcome) -> Outcome:
    checks, evidence = (*outcome.checks, *seen.checks), (*seen.evidence, *outcome.evidence)
    outcome = replace(outcome, status=seen.status, error=seen.error, cause=seen.cause, feedback=seen.feedback)
    return replace(outcome, checks=checks, evidence=evidence)


def _is_protected(job: Job, target: Target, path: bytes) -> bool:
    """Another program's agent, or a command with no sandbox, can write Relevo's settings in its worktree."""
    assert job.workspace is not None
    return b".relevo" in path.lower().split(b"/") and job.workspace.is_protected(target.repo.file(path))


def _names(target: Target, paths: list[bytes]) -> str:
    return line(", ".join(map(target.repo.name, paths)), 2000)
