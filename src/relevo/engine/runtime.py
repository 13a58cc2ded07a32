"""What one process shares among all its runs, and what it loads for each."""

from collections import OrderedDict
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakValueDictionary

from relevo.agent.roles import load_roles
from relevo.domain.errors import UsageError
from relevo.domain.runs import Claim, Request
from relevo.domain.spending import NamedBudget
from relevo.domain.watcher import Watcher
from relevo.engine.courier import Courier
from relevo.engine.toolbox import Toolbox
from relevo.ledger import Store, views
from relevo.models import Models
from relevo.runners import Runner
from relevo.settings import Settings, load_settings
from relevo.task.instructions import read_instructions
from relevo.task.site import Site
from relevo.task.skills import load_skills
from relevo.workspace import Workspace, read_secrets

REMEMBERED_RUNS = 256


@dataclass(kw_only=True)
class Runtime:
    store: Store
    settings: Settings
    env: Mapping[str, str]
    models: Models
    toolbox: Toolbox
    runners: Mapping[str, Runner]
    watcher: Watcher
    budgets: Mapping[str, NamedBudget]  # the program's own, beside those of the settings
    # By run, for as long as its caller keeps the handle.
    output_faults: MutableMapping[str, Callable[[str], str | None]] = field(default_factory=WeakValueDictionary)
    _runs: OrderedDict[tuple[str, int], tuple[Request, Site]] = field(default_factory=OrderedDict)

    def __post_init__(self) -> None:
        self.courier = Courier(self.store, self.settings, self.env)

    def site(self, root: Path | None, overrides: Mapping[str, object] = {}) -> Site:
        settings = load_settings(root, self.env, overrides)
        roles = load_roles(root, settings, self.toolbox.names)
        instructions, skills = read_instructions(root, self.env, []), load_skills(root, [])
        return Site(root, settings, roles, self.runners.keys(), read_secrets(self.env, root), instructions, skills)

    def site_of(self, request: Request) -> Site:
        """The site of a run that this process is to work on, if it has all that the run needs."""
        root = Path(request.workspace) if request.workspace else None
        if root and not root.is_dir():
            raise UsageError(
                f"The run's workspace, {root}, is not here. Restore it, or use a queue whose workers have it."
            )
        if missing := [name for name in request.own_tools if name not in self.toolbox.own_names]:
            raise UsageError(
                f"The run needs the Python tools {', '.join(missing)}. Go on from the program that has them, or with"
                " --detach and: relevo worker --tools MODULE"
            )
        return self.site(root)

    def remember(self, run: str, revision: int, request: Request, site: Site) -> None:
        self._runs[run, revision] = request, site
        if len(self._runs) > REMEMBERED_RUNS:
            self._runs.popitem(last=False)

    async def recall(self, claim: Claim) -> tuple[Request, Site]:
        if (claim.run, claim.revision) not in self._runs:
            request = await self.store.read(views.request, claim.run)
            self.remember(claim.run, claim.revision, request, self.site_of(request))
        return self._runs[claim.run, claim.revision]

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
        await self.courier.close()
        await self.watcher.aclose()
        await self.toolbox.close()
        await self.models.aclose()
        await self.store.close()
