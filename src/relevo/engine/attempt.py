"""One claim, from its job to its outcome: choose the placement, run, check and land, report."""

from contextlib import AbstractAsyncContextManager, nullcontext

from msgspec.structs import replace

from relevo.agent import reports
from relevo.changes.folders import spares_in, worktrees_in
from relevo.changes.placement import Placement, choose_placement
from relevo.domain.errors import AccountRefused, LedgerError, ProviderDown, RelevoError, UnreadableRow
from relevo.domain.plan import OWN_AGENT, ROOT
from relevo.domain.remotes import RemoteDown
from relevo.domain.runs import Outcome
from relevo.domain.text import ends, line
from relevo.engine.runtime import Runtime
from relevo.flows.gates import gate
from relevo.runners import BUILT_IN, Runner
from relevo.runners.command import run_command
from relevo.task import outages, transcript, wrong_check
from relevo.task.deadline import Deadline
from relevo.task.job import UNDONE, Job
from relevo.task.journal import Journal
from relevo.task.sandbox import in_one_sandbox

MOST_PATCH_BYTES = 4_000_000


async def attempt(runtime: Runtime, journal: Journal) -> Outcome:
    try:
        job = await _job(runtime, journal)
        placement = await choose_placement(runtime, job)
        if job.is_root:
            outcome = await _do_root(runtime, job, placement)
            await _drop_spares(runtime, job)  # not while it waits, since its next command needs the same ones
        else:
            outcome = await _do_task(runtime, job, placement)
        if not outcome.feedback:  # with it, the agent may be sent back
            await job.keep_warm.stop()
        return outcome
    except AccountRefused as refused:
        await journal.halt_run(str(refused))
        raise
    except RemoteDown as down:
        return await outages.wait_for_remote(journal, runtime.settings, down)
    except RelevoError as error:
        return _failed(error)


async def _do_root(runtime: Runtime, job: Job, placement: Placement) -> Outcome:
    if worktrees_in(runtime.settings.home, job.claim.run).exists():
        from relevo.changes import patches

        await patches.tidy(runtime, job.claim.run)
    if job.request.has_root_agent:
        outcome = await _work(runtime, job, placement, runtime.runners[OWN_AGENT])
    else:  # a plan alone: its reports are the answer, and only the gates are left to do
        job.journal.take_notes()
        outcome = Outcome("succeeded")
    if outcome.status != "failed":
        return await gate(job, outcome, placement.check_result)
    return replace(outcome, status="partial") if outcome.report else outcome  # only its patch was held back


async def _drop_spares(runtime: Runtime, job: Job) -> None:
    if job.workspace and (folder := spares_in(runtime.settings.home, job.workspace.root)).exists():
        from relevo.changes import recorder

        await recorder.drop_spares(runtime, job, folder)


async def _do_task(runtime: Runtime, job: Job, placement: Placement) -> Outcome:
    if job.spec.command:
        return await _work(runtime, job, placement, run_command)
    if (runner := runtime.runners.get(job.spec.agent or OWN_AGENT)) is None:
        raise RelevoError(f"This worker has no runner {job.spec.agent!r}. Send the run to a queue whose workers do.")
    outcome = await reports.shortened(job, await _work(runtime, job, placement, runner))
    if outcome.status != "succeeded" or not job.request.options.review:
        return outcome
    from relevo.agent.review import review

    async with placement.reading_result() as reader:
        return replace(outcome, review=await review(reader, outcome))


async def _work(runtime: Runtime, job: Job, placement: Placement, runner: Runner) -> Outcome:
    """Run the task and land its work. The evidence is what the checks, the placement, the tools and the runner saw."""
    try:
        outcome = await placement.queued_outcome() or await _run_and_land(runtime, job, placement, runner)
    except ProviderDown as down:
        outcome = await outages.wait_out(job, down)
    except RelevoError as error:
        outcome = _failed(error)
    wrong_check.note_failure(job, outcome)
    entries, changed = job.journal.entries, await placement.summary()
    seen = (*(changed.evidence if changed else ()), *transcript.evidence(entries, with_changes=changed is None))
    outcome = replace(outcome, evidence=(*outcome.evidence, *seen, *outcome.runners_evidence), runners_evidence=())
    if changed and changed.caveats:
        outcome = replace(outcome, caveats=(*outcome.caveats, *changed.caveats))
    if changed and not changed.patch and job.role:
        outcome = replace(outcome, evidence=("no files changed", *outcome.evidence), changed_nothing=True)
    if changed and changed.patch:
        patch = ends(job.journal.safe(changed.patch), MOST_PATCH_BYTES, 0)
        outcome = replace(outcome, patch=await job.journal.save("patch", patch))
    return replace(outcome, tools_used=outcome.tools_used or transcript.tools_used(entries))


async def _run_and_land(runtime: Runtime, job: Job, placement: Placement, runner: Runner) -> Outcome:
    async with placement.held():
        async with (
            placement.working() as placed,
            runtime.toolbox_of(job.claim.run).serving(placed) as served,
            in_one_sandbox(served) as ready,
            _as_one_write(ready, runner),
        ):
            outcome = await runner(wrong_check.offered(ready))
        outcome = wrong_check.reported(job, replace(outcome, evidence=(), runners_evidence=outcome.evidence))
        if outcome.status != "succeeded":  # its agent is told if it goes on
            undone = job.journal.memo(UNDONE)
            return replace(outcome, evidence=(line(undone, 1000),)) if undone else outcome
        if undone := job.take_undone():
            return replace(outcome, status="failed", error=line(undone, 1000), feedback=undone)
        return await placement.land(outcome)


def _as_one_write(job: Job, runner: Runner) -> AbstractAsyncContextManager[None]:
    """A user's runner makes no calls that we see, so in place all that it does is locked and recorded as one."""
    workspace = job.workspace
    if runner in (run_command, *BUILT_IN.values()) or not workspace or workspace.read_only or workspace.checkout:
        return nullcontext()
    return job.writing(workspace.root, f"claim-{job.claim.number}")


def _failed(error: RelevoError) -> Outcome:
    if isinstance(error, (LedgerError, RemoteDown)):  # no fault of the task's
        raise error
    return Outcome("failed", error=str(error), cause="unreadable" if isinstance(error, UnreadableRow) else "error")


async def _job(runtime: Runtime, journal: Journal) -> Job:
    claim = journal.claim
    request, site = await runtime.recall(claim)
    journal.secrets = site.secrets
    if claim.number > 1:
        await journal.load()
    role = site.roles.get(claim.spec.role or "")
    if claim.spec.role and role is None:
        raise RelevoError(f"The role {claim.spec.role!r} is gone, or no longer trusted. Restore it, or: relevo trust")
    workspace = runtime.workspace(request, site, writes=role is None or role.access == "write")
    is_agent = role is not None or (claim.task == ROOT and request.has_root_agent)
    tools = (
        await runtime.toolbox_of(claim.run).grant(runtime.store, request, site.settings, workspace, role, journal)
        if is_agent
        else {}
    )
    return Job(
        request=request,
        site=site,
        role=role,
        deadline=Deadline.of(claim, request),
        journal=journal,
        workspace=workspace,
        tools=tools,
        models=runtime.models,
        watcher=runtime.watcher,
        keep_warm=runtime.warm_caches.of(claim),
        output_fault=runtime.caller(claim.run).output if claim.task == ROOT or request.maps else None,
    )
