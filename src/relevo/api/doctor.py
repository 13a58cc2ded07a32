"""Checking that a run could work here. It calls no model unless asked, and one broken part hides no other."""

import os
import shutil
from collections.abc import AsyncIterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

from relevo.agent.roles import load_roles
from relevo.api.client import Relevo
from relevo.domain.errors import RelevoError
from relevo.domain.text import clean
from relevo.engine.toolbox import Toolbox
from relevo.flows import load_flows
from relevo.ledger import workers
from relevo.models import Models
from relevo.models.providers import PROVIDERS
from relevo.runners import OUTSIDE, check_runner, installed_runners
from relevo.settings import Settings
from relevo.workspace.sandbox.probe import find_sandbox, sandbox_report

Health = Literal["ok", "note", "broken"]
TRIAL_SECONDS = 90
EXTRAS = {"postgres": "pgqueuer", "server": "fastapi", "litellm": "litellm", "memory": "qdrant_client", "mcp": "mcp"}


class Finding(Struct, frozen=True):
    part: str
    health: Health
    lines: tuple[str, ...]


async def examine(
    workspace: str | Path, env: Mapping[str, str] = os.environ, *, live: bool = False
) -> AsyncIterator[Finding]:
    relevo = None
    for folder in (workspace, None):  # the user's own settings may be sound where the workspace's are not
        try:
            relevo = Relevo(workspace=folder, env=env)
            break
        except RelevoError as error:
            if folder is not None:
                yield _finding("settings", "broken", str(error))
    if relevo and relevo.workspace:
        yield _settings(relevo)
    for finding in await _ledger(relevo) if relevo else [_finding("ledger", "note", "Not tried: mend the settings.")]:
        yield finding
    keys = dict.fromkeys(row.key_variable for row in PROVIDERS.values() if env.get(row.key_variable, "").strip())
    yield _finding("keys", "ok" if keys else "note", ", ".join(keys) or "None is set.")
    yield await _model(relevo.settings if relevo else None, env)
    if live and relevo:
        yield await _live(relevo)
    git = shutil.which("git", path=env.get("PATH"))
    yield _finding("git", "ok" if git else "broken", git or "Not found. Install it: worktrees, diff and undo need it.")
    sandbox = await find_sandbox(env)
    yield _finding("sandbox", "ok" if sandbox and sandbox.namespaces else "note", *await sandbox_report(env))
    yield _present("extras", {extra: find_spec(module) for extra, module in EXTRAS.items()})
    yield _present("agents", dict.fromkeys(OUTSIDE) | installed_runners(env))
    for agent in installed_runners(env):
        yield await _program(agent, relevo.settings if relevo else None, env)


def _settings(relevo: Relevo) -> Finding:
    workspace, settings, tools = relevo.workspace, relevo.settings, Toolbox((), relevo.env).names
    try:
        roles, flows = load_roles(workspace, settings, tools), load_flows(workspace, settings, tools)
        ignored = relevo.ignored()
    except RelevoError as error:
        return _finding("settings", "broken", str(error))
    about = f"{len(roles)} roles, {len(flows)} flows; your own settings go in {settings.config_home / 'config.toml'}"
    return _finding("settings", "note" if ignored else "ok", about, *ignored)


async def _ledger(relevo: Relevo) -> list[Finding]:
    try:
        async with relevo:
            serving = [worker for worker in await relevo.runtime.store.read(workers.live) if worker.queues]
    except RelevoError as error:
        return [_finding("ledger", "broken", str(error))]
    url = relevo.settings.database_url
    where = f"PostgreSQL at {urlsplit(url).netloc.rpartition('@')[2]}" if url else f"SQLite in {relevo.settings.home}"
    lines = [f"{worker.id}: {worker.slots} slots for {', '.join(worker.queues)}" for worker in serving]
    return [_finding("ledger", "ok", where), _finding("workers", "ok", *lines or ["None; only --detach needs one."])]


async def _model(settings: Settings | None, env: Mapping[str, str]) -> Finding:
    models = Models(env)
    try:
        model = (settings and settings.options.model) or models.default_model()
        await models.check(model)
        facts = await models.facts(model, settings.models.get(model) if settings else None)
    except RelevoError as error:
        return _finding("model", "broken", str(error))
    finally:
        await models.aclose()
    about = f"{model}, with a window of {facts.context_window:,} tokens"
    if not facts.prices:
        fix = f'Set input_price and output_price under [models."{model}"] in config.toml.'
        return _finding("model", "note", about, f"Its price is unknown, so runs are limited by tokens. {fix}")
    price = facts.prices[0]
    return _finding("model", "ok", about, f"${price.input:g} in and ${price.output:g} out for a million tokens")


async def _live(relevo: Relevo) -> Finding:
    from relevo.api.live_call import live_call

    try:
        async with relevo:
            return _finding("live", "ok", await live_call(relevo))
    except RelevoError as error:
        return _finding("live", "broken", str(error))


async def _program(agent: str, settings: Settings | None, env: Mapping[str, str]) -> Finding:
    """Have the program really run a command, in a folder of its own and for a scripted model."""
    from relevo.runners.coding_cli import trial

    part, no_sandbox = OUTSIDE[agent].executable, bool(settings and settings.options.no_sandbox)
    try:
        if settings:
            check_runner(agent, env, settings)
        with TemporaryDirectory(prefix="relevo-", ignore_cleanup_errors=True) as folder:
            (workspace := Path(folder, "workspace")).mkdir()
            async with trial.staged(env, Path(folder)) as staged, Relevo(workspace=workspace, env=staged) as relevo:
                task = {"name": agent, "agent": agent, "role": "developer", "objective": "Try.", "max_attempts": 1}
                result = await relevo.run(plan=[task], timeout=TRIAL_SECONDS, unattended=True, no_sandbox=no_sandbox)
            if (workspace / trial.MARK).exists():
                return _finding(part, "ok", "It ran a command, for a scripted model. Its login was not tried.")
    except RelevoError as error:
        return _finding(part, "broken", str(error))
    return _finding(part, "broken", result.tasks[0].error or "It ran no command. Update it, and see `sandbox` above.")


def _present(part: str, found: Mapping[str, object]) -> Finding:
    have, lack = [name for name in found if found[name]], [name for name in found if not found[name]]
    told = [f"{label}: {', '.join(names)}" for label, names in (("installed", have), ("not installed", lack)) if names]
    return _finding(part, "ok", "; ".join(told))


def _finding(part: str, health: Health, *lines: str) -> Finding:
    return Finding(part, health, tuple(map(clean, lines)))


async def sandbox_in_use(env: Mapping[str, str]) -> str:
    """A sentence that names the sandbox, or says how to get one."""
    return (await sandbox_report(env))[0]
