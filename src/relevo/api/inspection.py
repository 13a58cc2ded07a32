"""Looking inside: a workspace's roles, flows and trust, the model and limits of a run, and a coding CLI's output."""

import os
from collections.abc import Mapping
from dataclasses import replace as replace_fields
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from relevo import settings
from relevo.agent.roles import ignored_roles
from relevo.api.client import Relevo
from relevo.api.run import Run
from relevo.domain.errors import UsageError
from relevo.domain.flows import Narrowing
from relevo.domain.messages import Memo
from relevo.domain.options import Limits
from relevo.domain.roles import Role
from relevo.domain.text import clean
from relevo.engine.limits import default_limits
from relevo.flows import Flow, load_flows, narrow
from relevo.ledger import artifacts
from relevo.workspace import read_secrets


class FlowInfo(Struct, frozen=True):
    name: str
    description: str
    triggers: str
    steps: int
    gates: int
    source: str


def ignored(relevo: Relevo) -> list[str]:
    """A line for each setting and role of the workspace that counts only after `trust`."""
    return [*relevo.settings.ignored, *ignored_roles(relevo.workspace, relevo.settings)]


def roles(relevo: Relevo) -> list[Role]:
    found = relevo.runtime.site(relevo.workspace).roles
    return [replace(found[name], source=clean(found[name].source)) for name in sorted(found)]


def flows(relevo: Relevo) -> list[FlowInfo]:
    """Every flow, validated: a broken one raises UsageError."""
    return [
        FlowInfo(
            clean(name),
            flow.description,
            flow.triggers,
            len(flow.definition.steps),
            len(flow.definition.gates),
            clean(flow.source),
        )
        for name, flow in sorted(_flows(relevo).items())
    ]


def narrowing(relevo: Relevo, text: str, flow: str | None = None) -> Narrowing:
    """What the flows would make of this request."""
    return narrow(_flows(relevo), clean(text), flow or relevo.settings.options.flow)


def trust(workspace: str | Path, env: Mapping[str, str] = os.environ) -> list[str]:
    """Trust the workspace's settings and roles as they stand. Returns a line for each thing that this allows."""
    return settings.trust(Path(workspace).expanduser().resolve(), env)


def distrust(workspace: str | Path, env: Mapping[str, str] = os.environ) -> None:
    settings.distrust(Path(workspace).expanduser().resolve(), env)


def model(relevo: Relevo, name: str | None = None) -> str:
    """The root's model: `name`, or the one that a run would choose. UsageError if it could not be called."""
    models = relevo.runtime.models
    name = name or relevo.settings.options.model or models.default_model()
    models.check(name)
    return name


async def limits(relevo: Relevo) -> Limits:
    """What a run would be held to, before any flow. UsageError if it could not start."""
    runtime = relevo.runtime
    return await default_limits(runtime, replace_fields(runtime.site(relevo.workspace), settings=relevo.settings))


async def raw_transcript(relevo: Relevo, run: Run, task: str) -> str:
    """All that a coding CLI printed for the task."""
    from relevo.runners.coding_cli.turn import RAW_TRANSCRIPT

    memos = [entry for entry in await run.transcript(task) if isinstance(entry, Memo) and entry.key == RAW_TRANSCRIPT]
    if not memos:
        raise UsageError(f"Task {task} has no raw output: only a coding CLI's task has. Use --transcript.")
    parts = [await relevo.runtime.store.read(artifacts.read, run.id, memo.value) for memo in memos]
    return "\n".join(part.rstrip("\n") for part in parts if part)


def masked(relevo: Relevo, text: str) -> str:
    """`text` without the secrets of the environment and the workspace."""
    return read_secrets(relevo.env, relevo.workspace).mask(clean(text))


def _flows(relevo: Relevo) -> Mapping[str, Flow]:
    return load_flows(relevo.workspace, relevo.settings, relevo.runtime.toolbox.names)
