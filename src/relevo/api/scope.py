"""What a remote caller may see and ask for: the server's workspaces, within the server's limits and permissions."""

import os
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from relevo.api import follow_ups
from relevo.api.client import Relevo
from relevo.api.follow_ups import ceiling
from relevo.api.run import Run
from relevo.domain.errors import NotFoundError, UsageError, no_such_run
from relevo.domain.lifecycle import RUN_ENDED
from relevo.domain.options import OPTIONS, Options, flag
from relevo.domain.overview import SessionScope, Sums, Wanted
from relevo.domain.remotes import parse_url
from relevo.domain.results import Question, Result
from relevo.domain.spending import added, start_of
from relevo.domain.text import clean
from relevo.ledger import overview, search, totals, views
from relevo.models.providers import locate
from relevo.settings import load_settings

FIXED = ("flow", "budget")  # where the server has one, no run has another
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

    def own(self, workspace: str, changes: Mapping[str, Any] = {}) -> Options:
        """The server's options in a workspace, whose settings file may narrow them."""
        return load_settings(Path(workspace), self.relevo.env, {**self._flags, **changes}).options

    async def run(self, given: str) -> Run:
        """A run of another workspace is answered as one that does not exist."""
        run = await self.relevo.get(given)
        if (await run.standing()).workspace not in self.workspaces:
            raise no_such_run(given)
        return run

    async def runs(self, wanted: Wanted, *, limit: int, before: str | None = None, brief: bool = False) -> list[Result]:
        """Runs, newest first, from just after the run `before`."""
        before = before and (await self.run(before)).id
        shown = overview.brief if brief else views.result
        return await self.relevo.runtime.store.read(search.results, wanted, limit, before, self.workspaces, shown)

    async def sums(self, since: date | None) -> Sums:
        runs = await self.relevo.runtime.store.read(overview.count, self.workspaces, start_of(since))
        return Sums(runs, added(await self.relevo.cost("workspace", since, workspaces=self.workspaces)))

    async def counters(self) -> dict[str, dict[str, float | None]]:
        """Of the whole ledger, by model. The setbacks are under none."""
        found = await self.relevo.runtime.store.read(totals.sums, "model")
        return {
            model: {**tally._asdict(), "cost_usd": totals.spend_in(model, tally).cost_usd}
            for model, tally in found.items()
        }

    async def session(self, given: str) -> SessionScope:
        found = await self.relevo.runtime.store.read(overview.session, given, self.relevo.workspace)
        if not found.workspaces or not set(found.workspaces) <= set(self.workspaces):
            raise NotFoundError(f"There is no session {given!r}. See the runs and sessions with: relevo list")
        return found

    async def questions(self) -> list[Question]:
        return await self.relevo.runtime.store.read(overview.questions, self.workspaces)

    async def question(self, given: str) -> tuple[Question, Run]:
        try:
            found = await self.relevo.question(given)
            return found, await self.run(found.run_id)
        except NotFoundError:
            raise NotFoundError(f"There is no question {given!r}. See the open ones at /questions.") from None

    async def answer_to(self, question: Question) -> str | None:
        return await self.relevo.runtime.store.read(overview.answer_to, question.id)

    async def to_start(
        self,
        asked: Mapping[str, Any],
        *,
        workspace: str | None,
        session: str | None,
        key: str | None,
        has_plan: bool = False,
        lift: Sequence[str] = (),
    ) -> dict[str, Any]:
        """The workspace, session and options of a new run, with all that it keeps as a follow-up."""
        earlier = await self.session(session) if session else None
        usual = str(earlier.workspaces[-1]) if earlier else self.workspaces[0]
        folder = os.path.realpath(Path(usual, workspace)) if workspace else usual
        if folder not in self.workspaces:
            raise ForbiddenError(f"{workspace!r} is not a workspace of this server. See them at /overview.")
        given = _given(asked)
        own, wanted = self.own(folder), self.own(folder, given)
        self._check_models(wanted, own)
        self._check_choices(given, own, has_plan=has_plan)
        _check_limits(given, own, None)
        if wider := _wider(wanted, own):
            raise ForbiddenError(f"{wider[0]} goes beyond this server's own. Start the server with {flag(wider[0])}.")
        if "check" in given:
            given["check"] = own.check + tuple(filter(None, wanted.check))
        if earlier:
            given |= follow_ups.applied(await self.kept(earlier.id, own, key), asked, lift, own)
        self._check_repo(given.get("repo"), own)
        return {"workspace": folder, "session": earlier and earlier.id, "queue": self.queues[0]} | given

    async def kept(self, session: str, own: Options, key: str | None = None) -> dict[str, Any]:
        """What a follow-up keeps. The server's flow and budget stand."""
        found = await self.relevo.runtime.store.read(follow_ups.kept, session, own, key and clean(key))
        return found | {name: value for name in found.keys() & FIXED if (value := getattr(own, name))}

    async def diff(self, run: Run, task: str | None) -> bytes:
        """That of a run on `--repo` is fetched with the server's own git credentials."""
        request = await run.request()
        self._check_repo(request.options.repo, self.own(str(request.workspace)))
        return await run.diff(task or None)

    async def to_write(self, run: Run, *, unchecked: bool = False) -> None:
        """Applying and undoing write files, which the server's own restrictions may rule out."""
        request = await run.request()
        own = self.own(str(request.workspace))
        self._check_repo(request.options.repo, own)
        if own.read_only or (own.branch and not request.options.branch):
            held_by = "--read-only" if own.read_only else "--branch"
            raise ForbiddenError(
                f"This server has {held_by}, so it leaves your files and their patches alone. Do this in a terminal."
            )
        if unchecked and own.flow:
            raise ForbiddenError(f"This server is held to the flow {own.flow!r}. Apply the patch in a terminal.")

    async def to_discard(self, run: Run) -> None:
        """It drops work for good, and changes what the run goes on with."""
        await self.to_write(run)
        await self.to_go_on(run)

    async def to_go_on(self, run: Run, limits: Mapping[str, float] = {}) -> dict[str, Any]:
        """The changes that hand a run to workers. Steering a run uses its permissions, so they must be the server's."""
        standing, request = await run.standing(), await run.request()
        own, has = self.own(str(standing.workspace)), request.options
        if own.flow:  # its limits are then the server's too
            own = replace(own, **{name: getattr(has, name) for name in request.narrowing.limits})
        wider = _wider(has, own)
        if has.repo not in (None, own.repo) and not self.relevo.settings.allows_repo(has.repo or ""):
            wider.append("repo")
        if standing.queue and standing.queue not in self.queues:
            wider.append("queue")
        if wider:
            raise ForbiddenError(
                f"Run {run.id} was started with other permissions than this server's ({', '.join(wider)})."
                " Go on with it in a terminal, or start the server with the same ones."
            )
        queue = standing.queue or (has.queue if has.queue in self.queues else self.queues[0])
        _check_limits(limits, own, has)
        return {**limits, "queue": queue}

    async def hand_over(self, run: Run) -> None:
        """Give workers a run that has work left and nobody to do it."""
        now = await run.standing()
        in_a_terminal = now.status == "running" and not now.unserved
        if now.status == "paused" or (now.queue is None and now.status not in RUN_ENDED and not in_a_terminal):
            await run.resume(detach=True, **await self.to_go_on(run))

    def _check_models(self, wanted: Options, own: Options) -> None:
        named = {own.model, *own.subagent_model, *self.relevo.settings.models}
        for model in filter(None, (wanted.model, *wanted.subagent_model)):
            if model not in named and locate(model, self.relevo.env).wire == "litellm":  # its names can hold an address
                raise ForbiddenError(
                    f"The model {model!r} goes through LiteLLM, so the server must name it: in its --model or"
                    " --subagent-model, or under [models] in its config.toml."
                )

    def _check_repo(self, given: str | None, own: Options) -> None:
        url, login = parse_url(given) if given else (None, None)
        if login:
            raise ForbiddenError("A repository's URL cannot hold a password here. Workers use their own credentials.")
        if url and url != own.repo and not self.relevo.settings.allows_repo(url):
            raise ForbiddenError(f"This server does not take the repository {url}. Add it to `repos` in its settings.")

    def _check_choices(self, given: Mapping[str, Any], own: Options, *, has_plan: bool) -> None:
        queue, branch, flow = given.get("queue"), given.get("branch"), given.get("flow")
        if queue and queue not in self.queues:
            raise ForbiddenError(f"The queue {queue!r} is not this server's. Use: {', '.join(self.queues)}")
        if branch and branch != own.branch and not branch.startswith(BRANCHES):
            raise ForbiddenError(f"Here a branch's name must start with {BRANCHES}, so that yours are left alone.")
        if own.flow and (flow not in (None, own.flow) or has_plan or "check" in given or "agent" in given):
            raise ForbiddenError(
                f"This server is held to the flow {own.flow!r}. Leave out flow, plan, check and agent."
            )


def _given(asked: Mapping[str, Any]) -> dict[str, Any]:
    """`false` or an empty list takes back a grant, but never switches off anything else that the server has on."""
    for name in asked:
        if name not in OPTIONS or not OPTIONS[name].remote:
            raise ForbiddenError(f"A remote caller cannot set {name!r}. Leave it out.")
    return {
        name: value
        for name, value in asked.items()
        if value or (value is not None and OPTIONS[name].kind in ("limit", "grant"))
    }


def _check_limits(given: Mapping[str, Any], own: Options, has: Options | None) -> None:
    """`has` are the options of a run that goes on."""
    for name, value in given.items():
        most = ceiling(name, own, has) if OPTIONS[name].kind == "limit" else None
        if most is not None and value > most * (1 + 1e-12):
            raise ForbiddenError(
                f"{name} may be at most {most:,.15g} here. For more, start the server with {flag(name)}."
            )


def _wider(has: Options, own: Options) -> list[str]:
    """The options by which a run may do more than one that this server starts."""
    wider = []
    for name, option in OPTIONS.items():
        theirs, ours = getattr(has, name), getattr(own, name)
        if option.kind == "grant" and (set(theirs) - set(ours) if option.entries else theirs and theirs != ours):
            wider.append(name)
        if option.kind == "restriction" and ours and not theirs:
            wider.append(name)
    chosen = [name for name in FIXED if getattr(own, name) not in (None, getattr(has, name))]
    return list(dict.fromkeys(wider + chosen))
