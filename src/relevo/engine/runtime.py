"""What one process shares among all its runs, and what it loads for each."""

from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from relevo.agent.roles import load_roles
from relevo.domain.errors import UsageError
from relevo.domain.remotes import Login, Remote
from relevo.domain.runs import Claim, Request
from relevo.domain.spending import NamedBudget
from relevo.domain.threads import in_thread
from relevo.engine.caller import Caller
from relevo.engine.courier import Courier
from relevo.engine.toolbox import Toolbox
from relevo.ledger import Store, sessions, views
from relevo.models import Models
from relevo.runners import Runner
from relevo.settings import Settings, load_settings
from relevo.task.instructions import read_instructions
from relevo.task.keep_warm import WarmCaches
from relevo.task.site import Site
from relevo.task.skills import load_skills
from relevo.telemetry.streams import Streams
from relevo.workspace import Workspace, read_secrets

REMEMBERED_RUNS = 256
REMEMBERED_CALLERS = 20_000  # of runs that have ended and can be retried. The others' are all kept


@dataclass(kw_only=True)
class Runtime:
    store: Store
    settings: Settings
    env: Mapping[str, str]
    models: Models
    toolbox: Toolbox
    runners: Mapping[str, Runner]
    watcher: Streams
    budgets: Mapping[str, NamedBudget]  # the program's own, beside those of the settings
    owner: str  # of the runs that are started here with no `deps`
    _callers: OrderedDict[str, Caller] = field(default_factory=OrderedDict)
    _callers_kept: int = 0  # by the last `forget_ended`
    _nobody: Caller = field(default_factory=Caller)  # has the context in which this process opened Relevo
    _runs: OrderedDict[tuple[str, int], tuple[Request, Site]] = field(default_factory=OrderedDict)

    def __post_init__(self) -> None:
        self.courier = Courier(self.store, self.settings, self.env)
        self.logins: dict[str, Login] = {}  # by URL
        self.note_login(self.settings)
        self.warm_caches = WarmCaches(self.store)

    def note_login(self, settings: Settings) -> None:
        if settings.login:
            self.logins[settings.login.url] = settings.login

    def caller(self, run: str) -> Caller:
        return self._callers.get(run, self._nobody)

    def has_caller(self, run: str) -> bool:
        return run in self._callers

    def attach(self, run: str, caller: Caller) -> None:
        if caller is not self._nobody:
            self._callers[run] = caller
            self._callers.move_to_end(run)

    async def forget_ended(self) -> None:
        """Drop the callers of older runs that have ended or are gone. The ledger is asked only now and then."""
        if len(self._callers) > max(REMEMBERED_CALLERS, self._callers_kept) * 1.25:
            self._callers_kept = len(self._callers)
            unended = await self.store.read(sessions.unended_runs)
            for run in set(list(self._callers)[:-REMEMBERED_CALLERS]) - unended:
                self.detach(run)
            self._callers_kept = len(self._callers)

    def detach(self, run: str) -> None:
        self._callers.pop(run, None)

    def toolbox_of(self, run: str) -> Toolbox:
        return self.toolbox.adding(self.caller(run).tools)

    def site(self, root: Path | None, overrides: Mapping[str, object] = {}, toolbox: Toolbox | None = None) -> Site:
        settings = load_settings(root, self.env, overrides)
        roles = load_roles(root, settings, (toolbox or self.toolbox).names)
        instructions, skills = read_instructions(root, self.env, []), load_skills(root, [])
        return Site(root, settings, roles, self.runners.keys(), read_secrets(self.env, root), instructions, skills)

    def remote_site(self, remote: Remote, settings: Settings, secrets_in: Path | None = None) -> Site:
        """Its files are those of this machine's checkout, if that is made. The repository's settings play no part."""
        from relevo.changes import mirrors

        checkout, login = mirrors.checkout_of(self, remote), self.logins.get(remote.url)
        root = checkout if checkout.is_dir() else None
        # The setup command prepares that checkout, and so no worktree.
        settings = replace(settings, setup_command=None, test_command=remote.test_command or settings.test_command)
        env = {**self.env, **({"REPO_PASSWORD": login.password or login.user} if login else {})}
        secrets, instructions = read_secrets(env, secrets_in or root), read_instructions(root, self.env, [])
        return Site(root, settings, remote.roles, self.runners.keys(), secrets, instructions, load_skills(root, []))

    def site_of(self, run: str, request: Request) -> Site:
        """The site of a run that this process is to work on, if it has all that the run needs."""
        root = Path(request.workspace) if request.workspace else None
        if root and not (request.remote or root.is_dir()):
            raise UsageError(
                f"The run's workspace, {root}, is not here. Restore it, or use a queue whose workers have it."
            )
        toolbox = self.toolbox_of(run)
        if missing := [name for name in request.own_tools if name not in toolbox.own_names]:
            raise UsageError(
                f"The run needs the Python tools {', '.join(missing)}. Go on from the program that has them, or with"
                " --detach and: relevo worker --tools MODULE"
            )
        return self.remote_site(request.remote, self.settings) if request.remote else self.site(root, {}, toolbox)

    def remember(self, run: str, revision: int, request: Request, site: Site) -> None:
        self._runs[run, revision] = request, site
        if len(self._runs) > REMEMBERED_RUNS:
            self._runs.popitem(last=False)

    async def recall(self, claim: Claim) -> tuple[Request, Site]:
        known = self._runs.get((claim.run, claim.revision))
        request = known[0] if known else await self.store.read(views.request, claim.run)
        if request.remote:  # even if it was here before, since an idle one is removed
            from relevo.changes import mirrors

            await mirrors.check_out(self, request.remote)
        site = known[1] if known else self.site_of(claim.run, request)
        self.remember(claim.run, claim.revision, request, site)
        return request, site

    def workspace(self, request: Request, site: Site, *, writes: bool) -> Workspace | None:
        if site.root is None:
            return None
        options, settings = request.options, self.settings
        return Workspace(
            root=site.root,
            secrets=site.secrets,
            env=self.env,
            cache=settings.home / "cache",
            hidden=(settings.home, settings.config_home),
            read_only=options.read_only or not writes,
            allow_network=options.allow_network,
            allow_write=tuple(map(Path, options.allow_write)),
            allow_read=tuple(map(Path, options.allow_read)),
            allow_port=options.allow_port,
            pass_env=options.pass_env,
            no_sandbox=options.no_sandbox,
        )

    async def close(self) -> None:
        await self.warm_caches.close()
        await self.courier.close()
        await self.watcher.aclose()
        await self.toolbox.close()
        await self.models.aclose()
        await self.store.close()
        with suppress(OSError):
            await self.expire_pool()

    async def expire_pool(self) -> None:
        if (self.settings.home / "pool").exists():
            from relevo.workspace.git import pool

            await in_thread(pool.expire, self.settings.home)
