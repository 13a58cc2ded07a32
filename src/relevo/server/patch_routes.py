"""The routes that put a run's changes into the workspace, or take them out."""

from fastapi import APIRouter, Request, Response

from relevo.domain.changes import Undone
from relevo.domain.results import Result
from relevo.server.bodies import Applied, Apply, Discard, Undo
from relevo.server.routes import TheRun, Within
from relevo.server.wire import read, reply, route

router = APIRouter()


@router.post("/runs/{run_id}/apply", **route(Applied, Apply))
async def apply(request: Request, scope: Within, run: TheRun) -> Response:
    """Write a task's held-back patch with no check or, with no task, put back what `undo` took out."""
    body = await read(request, Apply)
    await scope.to_write(run, unchecked=body.task is not None)
    return reply(Applied(await run.apply(body.task)))


@router.post("/runs/{run_id}/discard", **route(Result, Discard))
async def discard(request: Request, scope: Within, run: TheRun) -> Response:
    """Drop a held-back patch or a dead letter."""
    body = await read(request, Discard)
    await scope.to_discard(run)
    await run.discard(body.task)
    return reply(await run.show())


@router.post("/runs/{run_id}/undo", **route(Undone, Undo))
async def undo(request: Request, scope: Within, run: TheRun) -> Response:
    """Revert the run's own changes."""
    body = await read(request, Undo)
    await scope.to_write(run)
    return reply(await run.undo(unsure_too=body.all))
