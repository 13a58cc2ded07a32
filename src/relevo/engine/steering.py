"""Changing a run that exists: reopening it with new options, and taking a person's text for it."""

from collections.abc import Mapping
from dataclasses import replace as with_fields
from pathlib import Path

from msgspec.structs import replace

from relevo.domain.errors import UsageError
from relevo.domain.routes import Checkout, Place
from relevo.domain.runs import Request
from relevo.domain.text import clean
from relevo.domain.threads import in_thread
from relevo.engine import limits, routing
from relevo.engine.runtime import Runtime
from relevo.engine.submit import MOST_TEXT
from relevo.ledger import routes, runs, views
from relevo.ledger.store import Tx
from relevo.settings import amended
from relevo.task.site import Site
from relevo.workspace import read_secrets


async def reopen(
    runtime: Runtime, run: str, changes: Mapping[str, object], *, retry: bool, task: str | None, detach: bool
) -> None:
    request, site = await _amended(runtime, run, changes, here=not detach)
    place = await _place(runtime, run, request, detach)

    async def write(tx: Tx) -> None:
        await runs.reopen(tx, run, request, retry=retry, task=task, detach=detach, roles=site.roles, place=place)
        await limits.hold_for_root(tx, run, request)

    await runtime.store.write(write)


async def _place(runtime: Runtime, run: str, request: Request, detach: bool) -> Place | None:
    """A run with no place gets one when it goes to workers. To work on it here takes that place's objects."""
    place = await runtime.store.read(routes.place_of, run)
    if detach:
        return place or await in_thread(routing.place_for, runtime, request)
    if isinstance(place, Checkout) and (why := await in_thread(routing.lacks_objects, runtime, place)):
        raise UsageError(f"This process cannot work on {place}: {why}. Go on where the run began, or add --detach.")
    return place


async def _amended(runtime: Runtime, run: str, changes: Mapping[str, object], *, here: bool) -> tuple[Request, Site]:
    """The run's request with the user's changes. `here` means that this process will do the work."""
    request = await runtime.store.read(views.request, run)
    options = amended(request.options, changes, runtime.env)
    site = runtime.site_of(run, request) if here else site_from_afar(runtime, request)
    cost_given = request.cost_given or any(changes.get(name) is not None for name in ("max_cost", "session_max_cost"))
    request = limits.with_budget(runtime, site, request)
    cost_given |= request.budget is not None and request.budget.max_cost is not None
    request = replace(request, options=options, cost_given=cost_given)
    if request.facts and (here or changes.get("model") or changes.get("subagent_model")):
        request = await limits.with_models(runtime, site, request)
    if cost_given or options.max_tokens is None:
        limits.need_prices(request)
    return request, site


def site_from_afar(runtime: Runtime, request: Request) -> Site:
    """What can be known of a run's site by a process that does not work on it."""
    root = Path(request.workspace) if request.workspace else None
    site = runtime.site(root if root and root.is_dir() else None)
    return with_fields(site, roles=request.remote.roles) if request.remote else site


async def safe_text(runtime: Runtime, run: str, text: str) -> str:
    """What a person adds to a run, as it may be stored."""
    if not isinstance(text, str):
        raise UsageError(f'An answer or a message must be text, not {type(text).__name__}. To approve, give "yes".')
    if not text.strip() or len(text) > MOST_TEXT:
        raise UsageError(f"The text is blank or too long. Give 1 to {MOST_TEXT:,} characters.")
    workspace = (await runtime.store.read(views.request, run)).workspace
    return read_secrets(runtime.env, Path(workspace) if workspace else None).mask(clean(text))
