"""A run or a session as a remote reviewer sees it, with the steps that this server would take."""

from collections.abc import Awaitable
from typing import Any

from msgspec.structs import asdict, replace

from relevo.api.advice import next_steps
from relevo.api.follow_ups import ceiling
from relevo.api.run import Run
from relevo.api.scope import ForbiddenError, Scope
from relevo.domain.advice import SPENDING, Raise, Step
from relevo.domain.errors import NotFoundError
from relevo.domain.options import Options
from relevo.domain.overview import Detail, SessionDetail
from relevo.domain.spending import spend_of
from relevo.ledger import details, overview, views
from relevo.ledger.store import Tx


async def of_run(scope: Scope, run: Run) -> Detail:
    request = await run.request()
    own = scope.own(str(request.workspace))
    found = await scope.relevo.runtime.store.read(_read, run.id)
    steps, locked = await next_steps(scope.relevo, found), await _refusal(scope.to_go_on(run))
    if locked:
        steps = [step for step in steps if step.kind not in SPENDING]
    if await _refusal(scope.to_write(run)):
        steps = [step for step in steps if step.kind not in ("undo", "redo")]
    may_apply = not await _refusal(scope.to_write(run, unchecked=True))
    steps = [_within(step, own, request.options) for step in steps]
    follow_up = await _follow_up(scope, found.session_id)
    may = {"may_apply": may_apply, "may_discard": not await _refusal(scope.to_discard(run))}
    return replace(found, steps=tuple(steps), locked=locked, follow_up=follow_up, **may)


async def of_session(scope: Scope, given: str) -> SessionDetail:
    session = await scope.relevo.session((await scope.session(given)).id)
    runs = tuple([await of_run(scope, await scope.run(run.run_id)) for run in session.runs])
    spend = spend_of(usage for run in runs for usage in run.usage_by_model.values())
    return SessionDetail(**asdict(replace(session, runs=runs)), spend=spend, seconds=sum(run.seconds for run in runs))


async def _read(tx: Tx, run: str) -> Detail:
    result = await views.result(tx, run)
    return Detail(
        **asdict(replace(result, seconds=await overview.seconds_worked(tx, result))),
        spend=spend_of(result.usage_by_model.values()),
        root=await views.root(tx, run),
        task_details=await details.tasks(tx, run),
        patches=tuple(await details.patches(tx, run)),
    )


async def _follow_up(scope: Scope, session: str) -> dict[str, Any]:
    """A follow-up keeps the options of the session's last run, whichever run is being looked at."""
    try:
        workspace = (await scope.session(session)).workspaces[-1]
    except NotFoundError:  # part of the session is in another workspace, so it cannot be followed up here
        return {}
    return await scope.kept(session, scope.own(str(workspace)))


async def _refusal(asking: Awaitable[object]) -> str | None:
    try:
        await asking
    except ForbiddenError as error:
        return str(error)
    return None


def _within(step: Step, own: Options, has: Options) -> Step:
    def capped(limit: Raise) -> Raise:
        most = ceiling(limit.option, own, has)
        return limit if most is None else replace(limit, suggested=min(limit.suggested, most), most=most)

    return replace(step, limits=tuple(map(capped, step.limits)))
