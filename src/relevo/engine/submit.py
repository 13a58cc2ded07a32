"""Turning what a user asks for into a run. Everything that can be refused is refused here, before anything is spent."""

import hashlib
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from relevo.agent.delegation import cast
from relevo.domain.errors import UsageError
from relevo.domain.options import Options
from relevo.domain.plan import OWN_AGENT, TaskSpec
from relevo.domain.results import plain
from relevo.domain.runs import PRIVATE, SHARED, Request, owner_of
from relevo.domain.text import clean, line
from relevo.engine import attachments, limits, routing
from relevo.engine.caller import Caller
from relevo.engine.courier import digest
from relevo.engine.runtime import Runtime
from relevo.flows import load_flows, narrow
from relevo.ledger import artifacts, runs, sessions, stalls, views
from relevo.ledger.store import Tx
from relevo.runners import check_runner
from relevo.task.site import Site

MOST_TEXT = 4_000_000  # characters: about the largest context window
MOST_DEPS = 1_000_000
Plan = Path | str | Sequence[Mapping[str, object]]


async def submit(
    runtime: Runtime,
    root: Path | None,
    text: str,
    overrides: Mapping[str, object],
    *,
    plan: Plan | None,
    schema: dict[str, Any] | None = None,
    session: str | None = None,
    key: str | None,
    detach: bool,
    caller: Caller,
    deps: object = None,
    maps: bool = False,
    attach: attachments.File | Sequence[attachments.File] = (),
) -> str:
    _check_given(root, text, plan, key)
    toolbox = runtime.toolbox.adding(caller.tools)
    site = runtime.site(root, overrides, toolbox)
    remote = place = None
    if site.settings.options.repo:
        from relevo.engine.remote_start import remote_start

        remote, site = await remote_start(runtime, site, toolbox, detach)
    options, text = site.settings.options, site.secrets.mask(clean(text)).strip()
    if options.instructions:
        options = replace(options, instructions=site.secrets.mask(clean(options.instructions)))
    tasks = await _tasks(runtime, site, text, plan)
    attached, images = await attachments.attached(attach, site.secrets.mask) if attach else (None, {})
    request = Request(
        text=text,
        workspace=None if root is None else str(root),
        options=options,
        remote=remote,
        has_root_agent=bool(text) and (plan is not None or not tasks),
        model_given=options.model is not None,
        own_tools=toolbox.own_names,
        deps=(deps := storable(deps)),
        owner=owner_of(deps) or runtime.owner,
        maps=maps,
        task_models=tuple({task.model: None for task in tasks if task.model and task.agent == OWN_AGENT}),
        narrowing=narrow(load_flows(site.root, site.settings, toolbox.names), text, options.flow),
        output_schema=schema,
        attached=attached,
    )
    _check_request(request, tasks)
    if not detach:  # a worker may have programs that this machine lacks
        for agent in dict.fromkeys(task.agent for task in tasks if task.agent):
            check_runner(agent, runtime.env, site.settings, runtime.runners)
    if options.branch is not None:
        await _check_branch(runtime, site.root, options)
    if request.has_root_agent or options.review or any(task.agent == OWN_AGENT for task in tasks):
        request = await limits.with_models(runtime, site, request)
    request = limits.limited(limits.with_budget(runtime, site, request, must_exist=True))
    asked = [text, request.workspace, tasks, options, schema, session, *([] if deps is None else [deps])]
    fingerprint = hashlib.sha256(msgspec.json.encode(asked))
    if attached:
        fingerprint.update(msgspec.json.encode(attached))
    if session is not None:
        session = await runtime.store.read(views.resolve_session, session, root)
        await _check_owner(runtime, request, session)
        request = await limits.in_session(runtime, request, session)
    new = secrets.token_hex(6)
    if detach or runtime.settings.database_url:  # another machine may go on with it
        from relevo.changes.target import in_thread

        place = await in_thread(routing.place_for, runtime, request)

    async def create(tx: Tx) -> str:
        run = await runs.create(
            tx,
            new,
            request,
            tasks,
            fingerprint=fingerprint.hexdigest(),
            session=session,
            key=key,
            detach=detach,
            place=place,
        )
        for address, data in images.items() if run == new else ():
            await artifacts.put(tx, run, address, data)
        if tasks:
            await limits.hold_for_root(tx, run, request)
        if run == new and site.settings.notify:
            await stalls.subscribe(tx, run, digest(*site.settings.notify))
        return run

    await runtime.forget_ended()
    runtime.attach(new, caller)  # first, since a worker of this process may claim it at once
    run = None
    try:
        run = await runtime.store.write(create)
    finally:
        if run != new:
            runtime.detach(new)
    if run == new and not remote:
        runtime.remember(run, 0, request, site)
    return run


async def _check_owner(runtime: Runtime, request: Request, session: str) -> None:
    """A follow-up is shown the whole conversation. The terminal and the server may go on with anyone's."""
    owners = await runtime.store.read(sessions.owners, session)
    is_own = request.owner in owners or (request.owner == PRIVATE and owners == {SHARED})
    if not is_own and request.owner != SHARED:
        raise UsageError("That session was begun with other deps. Give the same ones, or start a new session.")


def storable(deps: object) -> Any:
    try:
        body = msgspec.json.encode(plain(deps))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(
            f"deps is stored with the run, so it must be JSON ({error}). Give an id in its place."
        ) from None
    if len(body) > MOST_DEPS:
        raise UsageError(f"deps is over {MOST_DEPS:,} bytes. Give an id, and have your tools look up the rest.")
    return msgspec.json.decode(body)


def _check_given(root: Path | None, text: str, plan: Plan | None, key: str | None) -> None:
    if len(text) > MOST_TEXT:
        raise UsageError(
            f"The request is over {MOST_TEXT:,} characters. Put it in a file of the workspace, and name it."
        )
    if not text.strip() and plan is None:
        raise UsageError('There is nothing to do. Say what you want, as in: relevo run "explain this repository"')
    if key is not None and (not 0 < len(key) <= 300 or line(clean(key), 300) != key):
        raise UsageError("The key must be one line of 1 to 300 characters.")
    if root is not None and clean(str(root)) != str(root):
        raise UsageError(f"The workspace's path, {clean(str(root))}, is not valid UTF-8. Rename the folder.")


async def _tasks(runtime: Runtime, site: Site, text: str, plan: Plan | None) -> tuple[TaskSpec, ...]:
    options = site.settings.options
    if options.agent is not None and options.agent not in runtime.runners:
        raise UsageError(f"There is no agent {options.agent!r}. Choose from: {', '.join(runtime.runners)}")
    if plan is not None:
        from relevo.changes.target import in_thread
        from relevo.plans.loading import load_plan

        source = Path(plan) if isinstance(plan, (str, Path)) else plan
        tasks = await in_thread(load_plan, source, site.root, site.roles, runtime.runners, runtime.env)
    elif options.agent not in (None, OWN_AGENT):
        role = "researcher" if options.read_only else "developer"
        tasks = (
            TaskSpec(name=options.agent or "", objective=text, role=role, check=" && ".join(options.check) or None),
        )
    else:
        return ()
    masked = site.secrets.mask(msgspec.json.encode([cast(task, site.roles, options.agent) for task in tasks]).decode())
    return msgspec.json.decode(masked, type=tuple[TaskSpec, ...])


def _check_request(request: Request, tasks: Sequence[TaskSpec]) -> None:
    gates = any(gate.command for gate in request.narrowing.gates)
    commands = gates or request.options.check or any(task.command or task.check for task in tasks)
    if commands and not (request.workspace or request.remote):
        raise UsageError("Commands and checks need a workspace. Give one, as in Relevo(workspace='.').")
    if request.attached and not request.has_root_agent:
        raise UsageError("Only Relevo's own root agent reads attached files. Put them in the workspace, and name them.")
    if request.output_schema and not request.has_root_agent:
        raise UsageError("A typed output needs a root agent to write it. Give a text as well as the plan.")


async def _check_branch(runtime: Runtime, root: Path | None, options: Options) -> None:
    if options.no_worktrees:
        raise UsageError(
            "--branch commits what agents write in worktrees, so it cannot go with --no-worktrees."
            " Drop one: in a follow-up, with --lift branch."
        )
    if root is None:
        raise UsageError("A branch needs a workspace. Give one, as in Relevo(workspace='.').")
    if not options.repo:
        from relevo.changes.target import in_thread
        from relevo.workspace.git.branches import check_usable
        from relevo.workspace.git.repository import Repository

        repo = await in_thread(Repository, root, runtime.settings.home, runtime.env)
        await in_thread(check_usable, repo, options.branch or "")
