"""Turning what a user asks for into a run. Everything that can be refused is refused here, before anything is spent."""

import asyncio
import hashlib
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from relevo.agent import last_call
from relevo.agent.briefing import REPORT_TOKENS
from relevo.agent.delegation import cast
from relevo.domain.budget import Call
from relevo.domain.errors import UsageError
from relevo.domain.options import DEFAULT_COST, DEFAULT_TOKENS, Options
from relevo.domain.plan import OWN_AGENT, ROOT, TaskSpec
from relevo.domain.runs import Request
from relevo.domain.text import clean, line
from relevo.engine.changes.target import in_thread
from relevo.engine.flows import load_flows, narrow, narrowed
from relevo.engine.runtime import Runtime, Site
from relevo.ledger import holds, runs, sessions, transcripts, views
from relevo.ledger.store import Tx
from relevo.runners import check_runner
from relevo.settings import amended
from relevo.workspace import read_secrets
from relevo.workspace.git.branches import check_usable
from relevo.workspace.git.repository import Repository

MOST_TEXT = 4_000_000  # characters: about the largest context window
Plan = Path | str | Sequence[Mapping[str, object]]


async def submit(
    runtime: Runtime,
    root: Path | None,
    text: str,
    overrides: Mapping[str, object],
    *,
    plan: Plan | None,
    schema: dict[str, Any] | None,
    session: str | None,
    key: str | None,
    detach: bool,
) -> str:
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
    site = runtime.site(root, overrides)
    options, text = site.settings.options, site.secrets.mask(clean(text)).strip()
    tasks = await _tasks(runtime, site, text, plan)
    request = Request(
        text=text,
        workspace=None if root is None else str(root),
        options=options,
        has_root_agent=bool(text) and (plan is not None or not tasks),
        own_tools=runtime.own_tools,
        narrowing=narrow(load_flows(root, site.settings, runtime.toolbox.names), text, options.flow),
        output_schema=schema,
    )
    _check(request, tasks)
    for agent in () if detach else dict.fromkeys(task.agent for task in tasks if task.agent):
        check_runner(agent, runtime.env, runtime.runners)
    if options.branch is not None:
        await _check_branch(runtime, root, options)
    needs_model = request.has_root_agent or options.review or any(task.agent == OWN_AGENT for task in tasks)
    request = _limited(await _with_models(runtime, site, request) if needs_model else request)
    fingerprint = hashlib.sha256(msgspec.json.encode([text, request.workspace, tasks, options, schema, session]))
    if session := session and await runtime.store.read(views.resolve_session, session):
        request = await _in_session(runtime, request, session)
    new = secrets.token_hex(6)

    async def create(tx: Tx) -> str:
        run = await runs.create(
            tx, new, request, tasks, fingerprint=fingerprint.hexdigest(), session=session, key=key, detach=detach
        )
        if tasks:
            await _hold_for_root(tx, run, request)
        return run

    if (run := await runtime.store.write(create)) == new:
        runtime.remember(run, 0, request, site)
    return run


async def reopen(
    runtime: Runtime, run: str, changes: Mapping[str, object], *, retry: bool, task: str | None, detach: bool
) -> None:
    request = await _amended(runtime, run, changes, here=not detach)

    async def write(tx: Tx) -> None:
        await runs.reopen(tx, run, request, retry=retry, task=task, detach=detach)
        await _hold_for_root(tx, run, request)

    await runtime.store.write(write)


async def default_limits(runtime: Runtime, site: Site) -> Options:
    """What a run would be held to, before any flow. UsageError if it could not start."""
    options = site.settings.options
    request = Request(text="", workspace=None, options=options, has_root_agent=options.agent in (None, OWN_AGENT))
    return _limited(await _with_models(runtime, site, request) if request.has_root_agent else request).options


async def _hold_for_root(tx: Tx, run: str, request: Request) -> None:
    if request.has_root_agent and (model := request.options.model):
        answer = last_call.hold_for_root(request, await transcripts.read(tx, run, ROOT))
        await holds.hold_for_root(tx, run, answer, Call.to(model, request.facts[model], REPORT_TOKENS, 0).amount)


async def _in_session(runtime: Runtime, request: Request, session: str) -> Request:
    """A cost limit that an earlier run gave the session binds this one too."""
    if not await runtime.store.read(sessions.has_cost_limit, session):
        return request
    _need_prices(request)
    return replace(request, cost_given=True)


async def _amended(runtime: Runtime, run: str, changes: Mapping[str, object], *, here: bool) -> Request:
    """The run's request with the user's changes. `here` means that this process will do the work."""
    request = await runtime.store.read(views.request, run)
    options = amended(request.options, changes, runtime.env)
    root = Path(request.workspace) if request.workspace else None
    site = runtime.site_of(request) if here else runtime.site(root if root and root.is_dir() else None)
    cost_given = request.cost_given or any(changes.get(name) is not None for name in ("max_cost", "session_max_cost"))
    request = replace(request, options=options, cost_given=cost_given)
    if request.facts and (here or changes.get("model") or changes.get("subagent_model")):
        request = await _with_models(runtime, site, request)
    if cost_given or options.max_tokens is None:
        _need_prices(request)
    return request


async def safe_text(runtime: Runtime, run: str, text: str) -> str:
    """What a person adds to a run, as it may be stored."""
    if not text.strip() or len(text) > MOST_TEXT:
        raise UsageError(f"The text is blank or too long. Give 1 to {MOST_TEXT:,} characters.")
    workspace = (await runtime.store.read(views.request, run)).workspace
    return read_secrets(runtime.env, Path(workspace) if workspace else None).mask(clean(text))


async def _tasks(runtime: Runtime, site: Site, text: str, plan: Plan | None) -> tuple[TaskSpec, ...]:
    options = site.settings.options
    if options.agent is not None and options.agent not in runtime.runners:
        raise UsageError(f"There is no agent {options.agent!r}. Choose from: {', '.join(runtime.runners)}")
    if plan is not None:
        from relevo.engine.plans import load_plan

        source = Path(plan) if isinstance(plan, (str, Path)) else plan
        tasks = await asyncio.to_thread(load_plan, source, site.root, site.roles, runtime.runners)
    elif options.agent not in (None, OWN_AGENT):
        role = "researcher" if options.read_only else "developer"
        tasks = (
            TaskSpec(name=options.agent or "", objective=text, role=role, check=" && ".join(options.check) or None),
        )
    else:
        return ()
    masked = site.secrets.mask(msgspec.json.encode([cast(task, site.roles, options.agent) for task in tasks]).decode())
    return msgspec.json.decode(masked, type=tuple[TaskSpec, ...])


def _check(request: Request, tasks: Sequence[TaskSpec]) -> None:
    gates = any(gate.command for gate in request.narrowing.gates)
    commands = gates or request.options.check or any(task.command or task.check for task in tasks)
    if commands and request.workspace is None:
        raise UsageError("Commands and checks need a workspace. Give one, as in Relevo(workspace='.').")
    if request.output_schema and not request.has_root_agent:
        raise UsageError("A typed output needs a root agent to write it. Give a text as well as the plan.")


async def _check_branch(runtime: Runtime, root: Path | None, options: Options) -> None:
    if options.read_only or options.no_worktrees:
        flag = "--read-only" if options.read_only else "--no-worktrees"
        raise UsageError(f"--branch commits what agents write in worktrees, so it cannot go with {flag}. Drop one.")
    if root is None:
        raise UsageError("A branch needs a workspace. Give one, as in Relevo(workspace='.').")
    repo = await in_thread(Repository, root, runtime.settings.home, runtime.env)
    await in_thread(check_usable, repo, options.branch or "")


async def _with_models(runtime: Runtime, site: Site, request: Request) -> Request:
    """Choose the models, see that they can be called, and look up their windows and prices."""
    models, options = runtime.models, request.options
    rootless = options.subagent_model[-1] if options.subagent_model and not request.has_root_agent else None
    model = options.model or rootless or models.default_model()
    models.check(model)
    reading = options.subagent_model or models.chain(model, writes=False)
    writing = options.subagent_model or models.chain(model, writes=True)
    of_roles = [role.model for role in site.roles.values() if role.model and role.agent in (None, OWN_AGENT)]
    facts = {}
    for name in dict.fromkeys([model, *reading, *writing, *of_roles]):
        if name not in of_roles:
            models.check(name)
        facts[name] = await models.facts(name, site.settings.models.get(name))
    options = replace(options, model=model)
    return replace(request, options=options, facts=facts, reading_chain=reading, writing_chain=writing)


def _limited(request: Request) -> Request:
    """The request with a ceiling on all that it can spend: money where prices are known, and otherwise tokens."""
    options, priced = request.options, [bool(facts.prices) for facts in request.facts.values()]
    given = narrowed(options, request.narrowing)
    if cost_given := given.max_cost is not None or options.session_max_cost is not None:
        _need_prices(request)
    if options.max_cost is None and (any(priced) or not priced):
        options = replace(options, max_cost=DEFAULT_COST)
    if options.max_tokens is None and not all(priced):
        options = replace(options, max_tokens=DEFAULT_TOKENS)
    return replace(request, options=narrowed(options, request.narrowing), cost_given=cost_given)


def _need_prices(request: Request) -> None:
    for model, facts in request.facts.items():
        if not facts.prices:
            raise UsageError(
                f"A cost limit needs the price of {model}, which is unknown. Set input_price and output_price (USD per"
                f' million tokens) under [models."{model}"] in config.toml, or use --max-tokens.'
            )
