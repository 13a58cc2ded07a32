"""What surrounds any runner: a worktree and a checked merge, or a record of what it writes in place."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import replace as with_fields
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from relevo.changes import checks, worktrees
from relevo.changes.in_place import Recorder, recover
from relevo.changes.merge_queue import merge_work
from relevo.changes.patch_checks import UNCHECKED, check_branch
from relevo.changes.target import Target, in_thread
from relevo.domain.errors import LedgerError, Pending, RelevoError
from relevo.domain.plan import OWN_AGENT
from relevo.domain.runs import Outcome
from relevo.domain.text import ends, line
from relevo.engine.runtime import Runtime
from relevo.ledger import changes
from relevo.runners import Runner
from relevo.task.job import Job
from relevo.task.transcript import MOST_EVIDENCE, open_calls
from relevo.workspace import Finished
from relevo.workspace.git.merging import net
from relevo.workspace.git.program import GitError

MOST_PATCH_BYTES = 4_000_000


async def run_task(runtime: Runtime, job: Job, runner: Runner) -> Outcome:
    options, workspace = job.request.options, job.workspace
    if workspace is None or (workspace.read_only and not options.branch):
        return await checks.check_in_place(job, await runner(job), partial(_check_in_place, runtime, job))
    if options.branch or (job.role and not options.no_worktrees and _may_write(job)):
        target = await Target.open(runtime, job.claim.run, job.request)
        if target.repo.shared:
            return await _described(job, target, await _in_worktree(job, target, runner))
        if options.branch:
            raise RelevoError(f"--branch needs a git repository, and {workspace.root} is no longer in one.")
    return await _in_place(runtime, job, runner)


async def gate(runtime: Runtime, job: Job, outcome: Outcome) -> Outcome:
    if not job.request.options.branch:
        return await checks.gate(job, outcome, partial(_check_in_place, runtime, job))
    target = await Target.open(runtime, job.claim.run, job.request)
    return await checks.gate(job, outcome, partial(check_branch, job, target))


@asynccontextmanager
async def for_review(runtime: Runtime, job: Job) -> AsyncIterator[Job]:
    """The job, where its merged work can be read."""
    if not (job.request.options.branch and job.request.options.review):
        yield job
        return
    target = await Target.open(runtime, job.claim.run, job.request)
    async with worktrees.clean(job, target, await target.current(), "review") as workspace:
        yield with_fields(job, workspace=workspace)


async def tidy(runtime: Runtime, job: Job) -> None:
    """A task that was killed, and never claimed again, leaves its worktree or half its merge to the root."""
    folder = worktrees.folder_of(runtime.settings.home, job.claim.run)
    if folder.exists():
        target = await Target.open(runtime, job.claim.run, job.request)
        running = await runtime.store.read(changes.being_worked_on, job.claim.run)
        await recover(target, lambda task: task not in running)
        await worktrees.sweep(target)
        with suppress(OSError):
            folder.rmdir()


def _may_write(job: Job) -> bool:
    """False where a flow has left a writing role only tools that read."""
    is_ours = job.spec.agent in (None, OWN_AGENT)
    return not is_ours or bool(job.spec.check) or not all(tool.read_only for tool in job.tools.values())


async def _in_place(runtime: Runtime, job: Job, runner: Runner) -> Outcome:
    recorder = Recorder(runtime, job)
    try:
        await recorder.recover()
        outcome = await runner(with_fields(job, around_write=recorder.around))
        if job.spec.agent not in (None, OWN_AGENT):
            await recorder.vouch(outcome.evidence)
    finally:
        await recorder.close()
    if job.is_root:
        return outcome
    outcome = await checks.check_in_place(job, outcome, partial(_check_in_place, runtime, job))
    if not await runtime.store.read(changes.made, job.claim.run, job.claim.task):
        return outcome
    if job.role and not job.spec.check:
        outcome = replace(outcome, evidence=(UNCHECKED, *outcome.evidence))
    try:
        return await _described(job, await recorder.target(), outcome)
    except GitError:  # the files are written, and need no git
        return outcome


async def _check_in_place(runtime: Runtime, job: Job, command: str) -> Finished:
    """Others who share the folder must not write while a check reads it. What it writes itself is recorded."""
    workspace, recorder = job.workspace, Recorder(runtime, job)
    assert workspace is not None
    await recorder.recover()
    recorded = nullcontext() if workspace.read_only else recorder.around(workspace.root, command)
    async with job.locked(workspace.root, shared=True), recorded:
        return await checks.run_check(job, command, workspace)


async def _in_worktree(job: Job, target: Target, runner: Runner) -> Outcome:
    # On a branch, subagents start only when the root has committed what it wrote before it delegated.
    handover = Path("handover", target.run) if target.branch else None
    if handover and not job.is_root:
        async with job.locked(handover, shared=True):
            pass
        await job.journal.flush()
    async with worktrees.reusing(job, target), job.locked(handover) if job.is_root else nullcontext():
        try:
            async with worktrees.claimed(job, target) as inside:
                outcome = await runner(inside)
            return await merge_work(job, target, outcome) if outcome.status == "succeeded" else outcome
        except Pending:
            if any(call.name == "delegate" for call in open_calls(job.journal.entries)):
                await merge_work(job, target, Outcome("succeeded", "Written before delegating."), checked=False)
            raise
        except LedgerError:
            raise
        except RelevoError as error:
            return Outcome("failed", error=str(error))


async def _described(job: Job, target: Target, outcome: Outcome) -> Outcome:
    """The outcome with its patch, and with the files that really changed in place of those that tools named."""
    repo, task = target.repo, job.claim.task
    made = [edit for change in await target.store.read(changes.made, target.run, task) for edit in change.edits]
    work = (await target.store.read(changes.work, target.run, task)).get(task)
    held = work.patch if work else ()
    edits = await in_thread(net, repo, [*made, *held])
    verbs = [("deleted" if edit.after is None else "changed", repo.name(edit.path)) for edit in edits]
    files = [f"{verb} {name}" for verb, name in verbs[:MOST_EVIDENCE]]
    if len(verbs) > MOST_EVIDENCE:
        files.append(f"and {len(verbs) - MOST_EVIDENCE:,} more files")
    notes = ["its patch is kept, not merged"] if held else []
    if (kept := worktrees.ignored_of(target, task)).exists():
        notes.append(f"files that git ignores are not merged: they are in {line(str(kept), 1000)}")
    rest = [each for each in outcome.evidence if not each.startswith("changed ")]
    verdicts = [each for each in rest if each.startswith(("check `", UNCHECKED))]
    outcome = replace(outcome, evidence=(*verdicts, *notes, *files, *(each for each in rest if each not in verdicts)))
    if not edits:
        return outcome
    patch = job.journal.safe((await in_thread(repo.patch, edits, binary=False)).decode(errors="backslashreplace"))
    return replace(outcome, patch=await job.journal.save("patch", ends(patch, MOST_PATCH_BYTES, 0)))
