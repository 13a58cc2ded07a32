"""Choosing the next steps for a run as it stands."""

from contextlib import suppress

from relevo.api.client import Relevo
from relevo.api.run import Run
from relevo.domain.advice import Raise, Step
from relevo.domain.errors import RelevoError
from relevo.domain.lifecycle import RUN_ACTIVE, RUN_ENDED
from relevo.domain.options import DEFAULT_TOKENS
from relevo.domain.reasons import OWN_LIMITS
from relevo.domain.results import Result
from relevo.engine.steering import site_from_afar
from relevo.ledger import changes, runs, views

LEAST_COST, LEAST_TOKENS, LEAST_TURNS, LEAST_SECONDS = 0.5, 50_000, 20, 60


async def next_steps(relevo: Relevo, result: Result) -> list[Step]:
    status = result.status
    failed = [task.name for task in result.tasks if task.status == "failed"]
    discarded = {gap.task for gap in result.gaps if gap.cause == "discarded"}
    cancelled = any(task.status == "cancelled" and task.name not in discarded for task in result.tasks)
    stopped = status in ("failed", "aborted", "cancelled") and (result.model or not discarded)
    steps = list(filter(None, [await _way_on(relevo, result)]))
    if status == "partial" and (cut := await relevo.runtime.store.read(runs.cut_commands, result.run_id)):
        if all(gap.task in cut for gap in result.gaps if gap.limit):  # `resume` would have nothing to do
            steps = [step for step in steps if step.kind != "raise-limits"]
        steps.append(Step("start-again", limits=await _higher_limits(relevo, result), commands=tuple(cut)))
    if stopped or (status in RUN_ENDED and status != "complete" and (failed or cancelled)):
        steps.append(Step("retry"))
    if status == "partial" and not steps and result.model:
        steps.append(Step("follow-up"))
    if failed:
        steps.append(Step("see-failure", failed[0]))
    only_talked = status == "complete" and result.usage.model_calls <= 1 and not (result.tasks or result.checks)
    if status not in RUN_ACTIVE and not (only_talked and not result.changed_files):
        with suppress(RelevoError):  # such as a workspace that is on another machine
            steps += await _about_changes(relevo, await relevo.get(result.run_id), result)
    return steps


async def _way_on(relevo: Relevo, result: Result) -> Step | None:
    status = result.status
    if status == "paused" or (status in RUN_ACTIVE and result.unserved and result.queue is None):
        return Step("resume")
    if status in RUN_ACTIVE:
        return Step("wait")
    if status != "partial":
        return None
    if limits := await _higher_limits(relevo, result):
        return Step("raise-limits", limits=limits)
    if any(gap.limit == "budget" for gap in result.gaps):
        return Step("raise-budget")
    statuses = {task.name: task.status for task in result.tasks}
    # A task at a limit of its own would only pay to stop again.
    gaps = [
        gap for gap in result.gaps if statuses.get(gap.task, "partial") == "partial" and gap.limit not in OWN_LIMITS
    ]
    if not gaps:
        return None
    return Step("pass-check" if any(gap.cause == "check" for gap in gaps) else "resume")


async def _about_changes(relevo: Relevo, run: Run, result: Result) -> list[Step]:
    made = await relevo.runtime.store.read(changes.made, run.id)
    undone = {edit.undone for change in made for edit in change.edits}
    has_changes, deleted, steps = await run.has_changes(), await run.count_deleted(), []
    if has_changes:
        steps.append(Step("see-changes"))
    if deleted or (has_changes and False in undone and not result.branch):
        steps.append(Step("undo", deleted=deleted))
    if True in undone or any(swap.undone for change in made for swap in change.swaps):
        steps.append(Step("redo"))
    if lost := await run.lost():
        steps.append(Step("see-lost", files=lost))
    return steps + [Step("judge-patch", task) for task in await run.held_back()]


async def _higher_limits(relevo: Relevo, result: Result) -> tuple[Raise, ...]:
    """Twice each limit that stopped an agent, or a useful size for a tiny one."""
    reached, given, found = {gap.limit for gap in result.gaps}, result.limits, []
    with suppress(RelevoError):  # such as a role's file that cannot be read
        if await _has_roots_cap(relevo, result):
            reached.add("share")
    if given.max_cost is not None and reached & {"cost", "share"}:
        found.append(("max_cost", given.max_cost, LEAST_COST))
    if reached & {"tokens", "unpriced-tokens"} or ("share" in reached and given.max_tokens is not None):
        found.append(("max_tokens", DEFAULT_TOKENS if given.max_tokens is None else given.max_tokens, LEAST_TOKENS))
    if "turns" in reached:
        found.append(("max_turns", given.max_turns, LEAST_TURNS))
    if "time" in reached:
        found.append(("timeout", given.timeout, LEAST_SECONDS))
    if "session" in reached:
        session = await relevo.session(result.session_id)
        if session.max_cost is not None:
            found.append(("session_max_cost", max(session.max_cost, session.usage.cost_usd or 0), LEAST_COST))
        if session.max_tokens is not None:
            found.append(("session_max_tokens", max(session.max_tokens, session.usage.total_tokens), LEAST_TOKENS))
    return tuple(Raise(option, value, max(2 * value, least)) for option, value, least in found)


async def _has_roots_cap(relevo: Relevo, result: Result) -> bool:
    """Whether a task stopped at a `max_tokens` that the root gave, which a higher limit lifts."""
    if not (capped := [gap.task for gap in result.gaps if gap.limit == "own-tokens"]):
        return False
    store = relevo.runtime.store
    roles = site_from_afar(relevo.runtime, await store.read(views.request, result.run_id)).roles
    for part in await store.read(views.parts, result.run_id, capped):
        role, limit = roles.get(part.spec.role or ""), part.reason and part.reason.limit
        if part.batch is not None and limit and limit.value != (role and role.max_tokens):
            return True
    return False
