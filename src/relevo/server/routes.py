"""The routes that start, show and steer runs."""

from contextlib import suppress
from datetime import date
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, Header, Query, Request, Response
from starlette.requests import HTTPConnection

from relevo.api import Run, details
from relevo.api.follow_ups import STEP, ceiling
from relevo.api.scope import ForbiddenError, Scope
from relevo.domain.approvals import meaning
from relevo.domain.lifecycle import RunStatus
from relevo.domain.messages import Entry
from relevo.domain.options import OPTIONS
from relevo.domain.overview import Brief, Detail, Sums, Wanted
from relevo.domain.plan import ROOT
from relevo.domain.results import Event, Question, Result, Session
from relevo.domain.spending import Grouping, Spend, start_of
from relevo.server.bodies import LIMITS, Answer, Answered, Budget, Cancel, Diff, Overview, Plan, Retry, Start, Tell
from relevo.server.wire import paged, read, reply, route

router = APIRouter()


async def _scope(connection: HTTPConnection) -> Scope:
    found: Scope = connection.app.state.scope
    return found


Within = Annotated[Scope, Depends(_scope)]


async def _run(run_id: str, scope: Within) -> Run:
    return await scope.run(run_id)


TheRun = Annotated[Run, Depends(_run)]
Key = Annotated[
    str | None,
    Header(alias="Idempotency-Key", description="The same key has its effect once."),
]
Detailed = Annotated[bool, Query(description=Detail.__doc__)]
Since = Annotated[date | None, Query(description="The first day, in UTC.")]
Before = Annotated[str | None, Query(description="The last id of the page before.")]
After = Annotated[int, Query(ge=0, description="The last `seq` that you have.")]


@router.post("/sessions", **route(Result, Start, 202))
async def start(request: Request, scope: Within, key: Key = None) -> Response:
    """Start a run in a new session."""
    return await _start(request, scope, None, key)


@router.post("/sessions/{session_id}/runs", **route(Result, Start, 202))
async def follow_up(request: Request, scope: Within, session_id: str, key: Key = None) -> Response:
    """Start a run that continues the session's conversation."""
    return await _start(request, scope, session_id, key)


@router.get("/sessions/{session_id}", **route(Session))
async def session(scope: Within, session_id: str, detail: Detailed = False) -> Response:
    if detail:
        return reply(await details.of_session(scope, session_id))
    return reply(await scope.relevo.session((await scope.session(session_id)).id))


@router.get("/runs", **route(list[Result]))
async def runs(
    request: Request,
    scope: Within,
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
    before: Before = None,
    status: Annotated[tuple[RunStatus, ...], Query()] = (),
    dead: Annotated[bool, Query(description="Only runs with a failed task.")] = False,
    search: Annotated[str, Query(max_length=300, description="Words of its request, branch, id or plan.")] = "",
    since: Since = None,
    brief: Annotated[bool, Query(description=f"{Brief.__doc__} Adds counts and spend.")] = False,
) -> Response:
    """Runs, newest first."""
    wanted = Wanted(statuses=frozenset(status), dead=dead, words=search, since=start_of(since))
    found = await scope.runs(wanted, limit=limit, before=before, brief=brief)
    return paged(request, found, limit, before=found and found[-1].run_id)


@router.get("/runs/{run_id}", **route(Result))
async def result(scope: Within, run: TheRun, detail: Detailed = False) -> Response:
    return reply(await (details.of_run(scope, run) if detail else run.show()))


@router.get("/runs/{run_id}/events", **route(list[Event]))
async def events(
    request: Request, run: TheRun, after: After = 0, limit: Annotated[int, Query(ge=1, le=10_000)] = 1000
) -> Response:
    """Events in order. To follow them as they come, open a WebSocket to `/runs/{run_id}/stream`."""
    found = []
    async for event in run.events(after, follow=False):
        found.append(event)
        if len(found) == limit:
            break
    return paged(request, found, limit, after=after + limit)


@router.get("/runs/{run_id}/transcript", **route(list[Entry]))
async def transcript(run: TheRun, task: str = ROOT) -> Response:
    return reply(await run.transcript(task))


@router.get("/runs/{run_id}/diff", **route(Diff))
async def diff(scope: Within, run: TheRun, task: str | None = None) -> Response:
    return reply(Diff((await scope.diff(run, task)).decode(errors="backslashreplace")))


@router.post("/runs/{run_id}/resume", **route(Result, Budget))
async def resume(request: Request, scope: Within, run: TheRun) -> Response:
    """Go on after a pause or a limit."""
    body = await read(request, Budget)
    await run.resume(detach=True, **await scope.to_go_on(run, body.options()))
    return reply(await run.show())


@router.post("/runs/{run_id}/retry", **route(Result, Retry))
async def retry(request: Request, scope: Within, run: TheRun) -> Response:
    """Try the failed tasks again, or one of them, with what they blocked."""
    body = await read(request, Retry)
    await run.retry(body.task, detach=True, **await scope.to_go_on(run, body.options()))
    return reply(await run.show())


@router.post("/runs/{run_id}/cancel", **route(Result, Cancel))
async def cancel(request: Request, scope: Within, run: TheRun) -> Response:
    """Cancel the run, or one task."""
    await run.cancel((await read(request, Cancel)).task)
    if (await run.standing()).status != "paused":  # cancelling must not start any spending
        with suppress(ForbiddenError):
            await scope.hand_over(run)
    return reply(await run.show())


@router.post("/runs/{run_id}/tell", **route(Result, Tell))
async def tell(request: Request, scope: Within, run: TheRun, key: Key = None) -> Response:
    """Add a message before an agent's next model call."""
    body = await read(request, Tell)
    await scope.to_go_on(run)
    await run.tell(body.text, body.task or ROOT, key=key)
    await scope.hand_over(run)
    return reply(await run.show())


@router.get("/questions", **route(list[Question]))
async def questions(
    request: Request, scope: Within, limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000, before: Before = None
) -> Response:
    """Open questions and approvals, oldest first."""
    found = await scope.questions()
    if before:
        last, _ = await scope.question(before)
        found = [each for each in found if (each.asked, each.id) > (last.asked, last.id)]
    found = found[:limit]
    return paged(request, found, limit, before=found and found[-1].id)


@router.get("/questions/{question_id}", **route(Answered))
async def question(scope: Within, question_id: str) -> Response:
    """What became of a question."""
    asked, _ = await scope.question(question_id)
    given = await scope.answer_to(asked)
    return reply(Answered(asked, given, meaning(given) != "no" if given and asked.kind == "approval" else None))


@router.post("/questions/{question_id}/answer", **route(Result, Answer))
async def answer(request: Request, scope: Within, question_id: str) -> Response:
    asked, run = await scope.question(question_id)
    text = (await read(request, Answer)).to(asked)
    await scope.to_go_on(run)
    await scope.relevo.answer(question_id, text, detach=True)
    await scope.hand_over(run)
    return reply(await run.show())


@router.get("/cost", **route(list[Spend]))
async def cost(scope: Within, by: Grouping = "day", since: Since = None) -> Response:
    """What the runs of this server's workspaces have spent. Days are in UTC."""
    return reply(await scope.relevo.cost(by, since, workspaces=scope.workspaces))


@router.get("/totals", **route(Sums))
async def totals(scope: Within, since: Since = None) -> Response:
    return reply(await scope.sums(since))


@router.get("/overview", **route(Overview))
async def glance(scope: Within) -> Response:
    """Workers, queues, and what this server allows."""
    own = scope.own(scope.workspaces[0])
    limits = {name: getattr(own, name) for name in LIMITS}
    most = {name: ceiling(name, own, None) for name in LIMITS}
    return reply(Overview(*await scope.relevo.fleet(), scope.workspaces, limits, Budget(**STEP), own.model, most))


async def _start(request: Request, scope: Scope, session: str | None, key: str | None) -> Response:
    body = await read(request, Start)
    plan = msgspec.to_builtins(body.plan.tasks if isinstance(body.plan, Plan) else body.plan)
    key, session = body.key if key is None else key, session or body.session
    options = await scope.to_start(
        body.options(), workspace=body.workspace, session=session, key=key, has_plan=bool(body.plan), lift=body.lift
    )
    attach = [(file.name, file.data) for file in body.attach]
    options["lift"] = OPTIONS  # what it keeps is among them already
    run = await scope.relevo.start(
        body.task, plan=plan, output=body.output_schema, attach=attach, key=key, detach=True, **options
    )
    return reply(await run.show(), 202, {"Location": f"/runs/{run.id}"})
