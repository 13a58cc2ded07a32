"""What a request may see and ask for: the server's workspaces, within the server's limits and permissions."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from relevo.api import Relevo, Run, overview
from relevo.domain.errors import NotFoundError, UsageError, no_such_run
from relevo.domain.options import DEFAULT_COST, DEFAULT_TOKENS, Options
from relevo.domain.overview import SessionScope
from relevo.domain.text import clean
from relevo.server.bodies import Budget, Several, Start

STEP = Budget(max_cost=DEFAULT_COST, max_tokens=DEFAULT_TOKENS)
BRANCHES = "relevo/"


class ForbiddenError(UsageError):
    """The request asks for more than the server was given."""


class Scope:
    def __init__(
        self, relevo: Relevo, flags: Mapping[str, Any], workspaces: Sequence[Path | str], queues: Sequence[str]
    ) -> None:
        """`flags` are the options that `relevo` was made with. The first workspace and queue are the usual ones."""
        self.relevo, self.queues, self._flags = relevo, queues, flags
        self.workspaces = list(dict.fromkeys(str(Path(folder).expanduser().resolve()) for folder in workspaces))
        for workspace in self.workspaces:
            if clean(workspace) != workspace:
                raise UsageError(f"The workspace's path, {clean(workspace)}, is not valid UTF-8. Rename the folder.")
            self.own(workspace)

    def own(self, workspace: str) -> Options:
        """The server's options in a workspace, whose settings file may narrow them."""
        return Relevo(workspace=workspace, env=self.relevo.env, **self._flags).settings.options

    async def run(self, given: str) -> Run:
        """A run of another workspace is answered as one that does not exist."""
        run = await self.relevo.get(given)
        if (await overview.standing(self.relevo, run.id)).workspace not in self.workspaces:
            raise no_such_run(given)
        return run

    async def session(self, given: str) -> SessionScope:
        found = await overview.session(self.relevo, given)
        if not found.workspaces or not set(found.workspaces) <= set(self.workspaces):
            raise NotFoundError(f"There is no session {given!r}. See the runs and sessions with: relevo list")
        return found

    async def to_start(self, body: Start, given: str | None) -> dict[str, Any]:
        """The workspace, session and options of a new run. `given` names the session that it follows up."""
        session = await self.session(given) if given else None
        usual = str(session.workspaces[-1]) if session else self.workspaces[0]
        workspace = os.path.realpath(Path(usual, body.workspace)) if body.workspace else usual
        if workspace not in self.workspaces:
            raise ForbiddenError(f"{body.workspace!r} is not a workspace of this server. See them at /overview.")
        own = self.own(workspace)
        self._check_choices(body, own)
        options = _within(body, own, None) | _sandbox(body, own)
        for name, limit in session.limits.items() if session else ():  # or the server's would replace a lower one
            if limit is not None and getattr(own, name) is not None:
                options.setdefault(name, min(limit, getattr(own, name)))
        for name in ("model", "agent", "flow", "branch", "read_only", "no_worktrees", "unattended", "review"):
            options[name] = getattr(body, name) or None  # so `false` never switches off what the server has on
        return options | {
            "workspace": workspace,
            "session": session and session.id,
            "queue": body.queue or self.queues[0],
            "subagent_model": _names(body.subagent_model) or None,
            "check": own.check + _listed(body.check),
        }

    async def to_go_on(self, run: Run, budget: Budget) -> dict[str, Any]:
        """The changes that hand a run to workers. Steering a run uses its permissions, so they must be the server's."""
        standing, request = await overview.standing(self.relevo, run.id), await overview.request(self.relevo, run.id)
        own, has = self.own(str(standing.workspace)), request.options
        if own.flow:  # its limits are then the server's too
            own = replace(own, **{name: getattr(has, name) for name in request.narrowing.limits})
        wider = _wider(has, own)
        if standing.queue and standing.queue not in self.queues:
            wider.append("queue")
        if wider:
            raise ForbiddenError(
                f"Run {run.id} was started with other permissions than this server's ({', '.join(wider)})."
                " Go on with it in a terminal, or start the server with the same ones."
            )
        queue = standing.queue or (has.queue if has.queue in self.queues else self.queues[0])
        return _within(budget, own, has) | {"queue": queue}

    def _check_choices(self, body: Start, own: Options) -> None:
        named = {own.model, *own.subagent_model, *self.relevo.settings.models}
        for model in filter(None, (body.model, *_names(body.subagent_model))):
            if model not in named and overview.uses_litellm(self.relevo, model):  # whose names can hold an address
                raise ForbiddenError(
                    f"The model {model!r} goes through LiteLLM, so the server must name it: in its --model or"
                    " --subagent-model, or under [models] in its config.toml."
                )
        if body.queue and body.queue not in self.queues:
            raise ForbiddenError(f"The queue {body.queue!r} is not this server's. Use: {', '.join(self.queues)}")
        if body.branch not in (None, own.branch) and not str(body.branch).startswith(BRANCHES):
            raise ForbiddenError(f"Over HTTP a branch's name must start with {BRANCHES}, so that yours are left alone.")
        if own.flow and (body.flow not in (None, own.flow) or body.plan or body.check or body.agent):
            raise ForbiddenError(
                f"This server is held to the flow {own.flow!r}. Leave out flow, plan, check and agent."
            )


def _listed(value: Several) -> tuple[str, ...]:
    return tuple(filter(None, (value,) if isinstance(value, str) else value))


def _names(value: Several) -> tuple[str, ...]:
    """Commas part them, as they do in a flag."""
    return tuple(name.strip() for entry in _listed(value) for name in entry.split(",") if name.strip())


def _sandbox(body: Start, own: Options) -> dict[str, Any]:
    """The sandbox's options that a request gives, which may keep or narrow the server's."""
    asked: dict[str, Any] = {
        "allow_network": body.allow_network,
        "no_sandbox": body.no_sandbox,
        "allow_write": None if body.allow_write is None else _listed(body.allow_write),
        "pass_env": None if body.pass_env is None else _names(body.pass_env),
    }
    given = {name: value for name, value in asked.items() if value is not None}
    if wider := _wider(replace(own, **given), own):
        raise ForbiddenError(f"{wider[0]} goes beyond this server's own. Start the server with {_flag(wider[0])}.")
    return given


def _flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def _within(budget: Budget, own: Options, has: Options | None) -> dict[str, Any]:
    """The limits that a request gives, none above its ceiling. `has` are those of a run that goes on."""
    given = {name: value for name in Budget.__struct_fields__ if (value := getattr(budget, name)) is not None}
    for name, value in given.items():
        if (most := _ceiling(name, own, has)) is not None and value > most * (1 + 1e-12):
            raise ForbiddenError(
                f"{name} may be at most {most:,.15g} here. For more, start the server with {_flag(name)}."
            )
    return given


def _ceiling(name: str, own: Options, has: Options | None) -> float | None:
    most: float | None = getattr(own, name)
    so_far: float | None = getattr(has, name) if has else 0
    if most is not None:
        return max(most, so_far or 0)
    step: float | None = getattr(STEP, name)
    if step is None or so_far is None or (own.max_cost is not None and has is None):
        return None  # the run has no such limit, so any value narrows it
    return so_far + step


def _wider(has: Options, own: Options) -> list[str]:
    """The options by which a run may do more than one that this server starts."""
    return [
        *(name for name in ("allow_network", "no_sandbox") if getattr(has, name) > getattr(own, name)),
        *(name for name in ("allow_write", "pass_env") if set(getattr(has, name)) - set(getattr(own, name))),
        *(name for name in ("read_only", "branch") if getattr(own, name) and not getattr(has, name)),
        *(["flow"] if own.flow not in (None, has.flow) else []),
    ]
