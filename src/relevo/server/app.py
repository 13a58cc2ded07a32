"""The application: its routes, the dashboard's files, signing in, and errors as one line of JSON."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from fastapi.openapi.utils import get_openapi
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection

from relevo.api.scope import ForbiddenError, Scope
from relevo.domain.errors import LedgerError, NotFoundError, RelevoError, UsageError
from relevo.server import metrics, patch_routes, routes, stream
from relevo.server.bodies import Health, Login, Proof
from relevo.server.guard import Gate, Guard, unauthorized
from relevo.server.wire import completed, problem, read, reply, route

STATIC = Path(__file__).with_name("static")
STATUSES = ((ForbiddenError, 403), (NotFoundError, 404), (UsageError, 400), (LedgerError, 503), (RelevoError, 409))

router = APIRouter()


def create_app(scope: Scope, gate: Gate, live: stream.LiveText) -> Guard:
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda each: each.name,
        # FastAPI would export each request's address, and the sign-in link holds the token.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.scope, app.state.gate, app.state.live = scope, gate, live
    for each in (router, routes.router, patch_routes.router, stream.router, metrics.router):
        app.include_router(each)
    app.mount("/static", StaticFiles(directory=STATIC, check_dir=False))
    for kind in (RelevoError, HTTPException, RequestValidationError, WebSocketRequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, _explain)
    return Guard(app, gate)


@router.get("/health", **route(Health, public=True))
async def health() -> Response:
    return reply(Health("ok"))


@router.get("/", include_in_schema=False)
async def dashboard() -> Response:
    return FileResponse(STATIC / "index.html")


@router.post("/login", **route(Proof, Login, public=True))
async def login(request: Request) -> Response:
    """Trade the token for the dashboard's cookie, and the proof that must come with it."""
    gate: Gate = request.app.state.gate
    known = gate.knows((await read(request, Login)).token)
    return gate.sign_in(request, reply(Proof(gate.proof))) if known else unauthorized()


@router.post("/logout", **route(status=204, public=True))
async def logout(request: Request) -> Response:
    gate: Gate = request.app.state.gate
    return gate.sign_out(request, Response(status_code=204))


@router.get("/openapi.json", include_in_schema=False)
async def openapi(request: Request) -> Response:
    return reply(_document(request.app))


@cache
def _document(app: FastAPI) -> object:
    return completed(get_openapi(title="Relevo", version=version("relevo"), routes=app.routes))


async def _explain(connection: HTTPConnection, error: Exception) -> Response:
    match error:
        case HTTPException():
            return problem(error.status_code, error.detail, dict(error.headers or {}))
        case RequestValidationError() | WebSocketRequestValidationError():
            first = error.errors()[0]
            return problem(400, f"The parameter {first['loc'][1]} is wrong: {first['msg']}.")
    return problem(next((status for kind, status in STATUSES if isinstance(error, kind)), 400), str(error))
