"""A task's way through the merge queue: join it, wait there holding nothing, and take the verdict."""

from msgspec.structs import replace

from relevo.changes import checks, commit_messages, verdicts
from relevo.changes.merger import merge_for_all
from relevo.changes.target import Landing, Target, in_thread
from relevo.domain.changes import Work
from relevo.domain.errors import LimitReached, Pending
from relevo.domain.merges import Queued, Verdict
from relevo.domain.remotes import MOST_PATCH_BYTES
from relevo.domain.results import Caveat
from relevo.domain.runs import Outcome
from relevo.ledger import changes, merges
from relevo.task.commands import CHECK_AGAIN, ask_about
from relevo.task.job import Job
from relevo.workspace.git.merging import merge

LAND_HERE = "land it here"


async def join(job: Job, target: Target, reported: Outcome, made_for: str | None) -> Outcome | None:
    """Queue the task's patch. If there is none that could land, return how the task ends."""
    work = await _work_of(job, target)
    if refused := await _refusal(job, target, work):
        return _with(job, reported, refused)
    if not work.patch:
        return _with(job, reported, await _without_patch(job, target))
    message = await commit_messages.write(job, target, work.patch) if target.branch else ""
    reported, own = job.journal.masked(reported), await checks.of_patch(job, target)
    claim = job.claim
    patch = Queued(
        task=claim.task, claim=claim.number, reported=reported, checks=own, message=message, made_for=made_for
    )
    await _add(job, target, patch)
    return None


async def wait(job: Job, target: Target) -> Outcome:
    """How the task ends. Until that is known it raises Pending, unless it is this task's turn to merge."""
    while True:
        await job.journal.leave_slot()
        await merge_for_all(job, target)
        place = await target.store.read(merges.place, target.run, job.claim.task)
        if place is None or place.verdict is None:
            raise Pending("a merge")
        if (again := await _past_obstacle(job, target, place.patch, place.verdict)) is None:
            return _with(job, place.patch.reported, place.verdict.seen)
        await _add(job, target, again)


async def commit_unchecked(job: Job, target: Target) -> str | None:
    """Commit what the root has written so far, for its subagents. Returns what it must mend first, if anything."""
    work = await _work_of(job, target)
    if refused := await _refusal(job, target, work):
        return refused.feedback
    if not work.patch:
        return None
    seen = checks.noting(Outcome("succeeded"), [Caveat("unchecked", "it was committed for subagents, with no check")])
    message = await commit_messages.write(job, target, work.patch)
    async with job.fence():
        while True:  # only another checkout can move the branch meanwhile
            current = await target.current_under_lock()
            merged = await in_thread(merge, target.repo, work.patch, current)
            if merged.conflicts:
                verdict = verdicts.conflict(target.repo, work, current, merged, merged.conflicts)
                assert verdict.handed_back is not None
                await target.keep(current, merged.tree)
                await target.store.write(changes.save_work, target.run, job.claim.task, verdict.handed_back)
                job.journal.event("conflict", files=verdict.conflicts)
                return verdict.seen.feedback
            if not merged.edits or await target.land([Landing(job.claim.task, merged, message, seen)]):
                job.journal.event("merged", files=len(merged.edits), branch=target.branch)
                return None


async def check_unchecked(job: Job, target: Target, outcome: Outcome) -> Outcome:
    """What the root's unchecked commit broke was an old failure to later patches, so compare with what was before."""
    made = await target.store.read(changes.made, target.run, job.claim.task)
    first = next((change for change in made if any(each.kind == "unchecked" for each in change.caveats)), None)
    if first is None or job.request.options.check or not (suite := await checks.of_run(job, target)):
        return outcome  # a --check must pass on the run's result anyway
    await job.journal.leave_slot()
    before = await target.tree_at(f"{first.commit}^")
    try:
        (found,) = await checks.Bench(job, target).judge(before, await target.current(), suite)
    except LimitReached as reached:
        return replace(outcome, status="partial", cause=reached.limit)
    if found.says == "broken":
        return _with(job, outcome, verdicts.breaks(job.claim.task, found).seen)
    if found.says == "passes" and all(check.name != found.command for check in outcome.checks):
        outcome = checks.judged(outcome, job.claim.task, found.command, found.ran.finished)
    return checks.noting(outcome, found.caveats)


async def _work_of(job: Job, target: Target) -> Work:
    return (await target.store.read(changes.work, target.run, job.claim.task))[job.claim.task]


async def _add(job: Job, target: Target, patch: Queued) -> None:
    files = [edit.path for edit in (await _work_of(job, target)).patch]
    await job.journal.flush()
    await target.store.write(merges.join, job.claim, patch, files)
    await job.journal.leave_slot()


async def _refusal(job: Job, target: Target, work: Work) -> Outcome | None:
    if work.too_large:
        await target.store.write(changes.save_work, target.run, job.claim.task, replace(work, too_large=()))
        names = verdicts.names_of(target.repo, tuple(dict.fromkeys(work.too_large)))
        error = f"its patch is over the limit of {MOST_PATCH_BYTES // 10**6} MB for --repo, so {names} was not kept"
        return Outcome("failed", error=error, feedback=f"Not merged: {error}. Do without it, or have git ignore it.")
    if work.conflicts:
        job.journal.event("conflict", files=verdicts.names_of(target.repo, work.conflicts))
        return verdicts.unresolved(target.repo, work.conflicts)
    if protected := [edit.path for edit in work.patch if _is_protected(job, target, edit.path)]:
        error = f"the patch changes {verdicts.names_of(target.repo, protected)}, which is protected"
        return Outcome("failed", error=error, feedback=f"Not merged: {error}. Put that back as it was.")
    return None


async def _without_patch(job: Job, target: Target) -> Outcome:
    """With nothing to merge, only the task's own checks are left, and they need no place in the queue."""
    task, own = job.claim.task, await checks.of_patch(job, target)
    for change in (await target.store.read(changes.made, target.run, task))[-1:]:  # merged by an earlier claim
        if {check.name for check in change.checks} >= set(map(job.journal.safe, own)):
            return verdicts.landed(change).seen
    if not own:
        return Outcome("succeeded")
    await job.journal.leave_slot()
    try:
        return verdicts.of_own_checks(task, own, await checks.Bench(job, target).run(await target.current(), own))
    except LimitReached as reached:
        return Outcome("partial", cause=reached.limit)


async def _past_obstacle(job: Job, target: Target, patch: Queued, verdict: Verdict) -> Queued | None:
    """The patch as it joins the queue again, if a person says so."""
    if verdict.obstacle is None:
        return None
    choices = (CHECK_AGAIN, LAND_HERE) if verdict.obstacle == "branch" else (CHECK_AGAIN,)
    choice = await ask_about(job, f"held back {patch.claim}", f"Not merged: {verdict.seen.error}", choices)
    if choice is None:
        return None
    await target.store.write(changes.forget_failures, target.run)
    made_for = await target.checked_out() if choice == LAND_HERE else patch.made_for
    return replace(patch, claim=job.claim.number, made_for=made_for)


def _with(job: Job, outcome: Outcome, seen: Outcome) -> Outcome:
    can_mend = not (job.spec.command and seen.cause == "conflict")
    return replace(
        outcome,
        status=seen.status,
        error=seen.error,
        cause=seen.cause,
        feedback=seen.feedback if can_mend else None,
        overtaken=seen.overtaken,
        checks=(*outcome.checks, *seen.checks),
        caveats=seen.caveats,
        evidence=(*seen.evidence, *outcome.evidence),
    )


def _is_protected(job: Job, target: Target, path: bytes) -> bool:
    """Another program's agent, or a command with no sandbox, can write Relevo's settings in its worktree."""
    assert job.workspace is not None
    return b".relevo" in path.lower().split(b"/") and job.workspace.is_protected(target.repo.file(path))
