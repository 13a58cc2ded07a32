"""One claim, from its job to its outcome: run it, check it, and prepare its report."""

from msgspec.structs import replace

from relevo.agent import reports
from relevo.changes import placement
from relevo.domain.errors import LedgerError, RelevoError
from relevo.domain.plan import OWN_AGENT, ROOT
from relevo.domain.runs import Outcome
from relevo.engine.runtime import Runtime
from relevo.ledger import transcripts
from relevo.runners.command import run_command
from relevo.task.job import Deadline, Job
from relevo.task.journal import Journal


async def attempt(runtime: Runtime, journal: Journal) -> Outcome:
    try:
        job = await _job(runtime, journal)
        return await (_run_root(runtime, job) if job.is_root else _run_task(runtime, job))
    except LedgerError:
        raise
    except RelevoError as error:
        return Outcome("failed", error=str(error))


async def _run_root(runtime: Runtime, job: Job) -> Outcome:
    await placement.tidy(runtime, job)
    if job.request.has_root_agent:
        outcome = await placement.run_task(runtime, job, runtime.runners[OWN_AGENT])
    else:  # a plan alone: its reports are the answer, and only the gates are left to do
        job.journal.take_notes()
        outcome = Outcome("succeeded")
    if outcome.status != "failed":
        return await placement.gate(runtime, job, outcome)
    return replace(outcome, status="partial") if outcome.report else outcome  # only its patch was held back


async def _run_task(runtime: Runtime, job: Job) -> Outcome:
    runner = run_command if job.spec.command else runtime.runners.get(job.spec.agent or OWN_AGENT)
    if runner is None:
        raise RelevoError(f"This worker has no runner {job.spec.agent!r}. Send the run to a queue whose workers do.")
    outcome = await placement.run_task(runtime, job, runner)
    if job.spec.command:
        return outcome
    async with placement.for_review(runtime, job) as reviewed:
        return await reports.prepare(reviewed, outcome)


async def _job(runtime: Runtime, journal: Journal) -> Job:
    claim = journal.claim
    request, site = await runtime.recall(claim)
    journal.secrets = site.secrets
    if claim.number > 1:
        journal.entries += await runtime.store.read(transcripts.read, claim.run, claim.task)
    role = site.roles.get(claim.spec.role or "")
    if claim.spec.role and role is None:
        raise RelevoError(f"The role {claim.spec.role!r} is gone, or no longer trusted. Restore it, or: relevo trust")
    workspace = runtime.workspace(request, site, writes=role is None or role.access == "write")
    is_agent = role is not None or (claim.task == ROOT and request.has_root_agent)
    return Job(
        claim=claim,
        request=request,
        settings=site.settings,
        journal=journal,
        deadline=Deadline.of(claim, request),
        role=role,
        roles=site.roles,
        agents=runtime.runners.keys(),
        workspace=workspace,
        instructions=site.instructions,
        tools=await runtime.toolbox.grant(request, site.settings, workspace, role) if is_agent else {},
        models=runtime.models,
        cooldowns=runtime.cooldowns,
        watcher=runtime.watcher,
        output_fault=runtime.output_faults.get(claim.run) if claim.task == ROOT else None,
    )
