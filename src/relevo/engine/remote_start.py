"""Fixing what a run on `--repo` starts from, so that every worker runs it alike."""

from msgspec.structs import replace

from relevo.agent.roles import load_roles
from relevo.changes import mirrors
from relevo.changes.remote_branch import check_may_push
from relevo.domain.errors import RelevoError, UsageError
from relevo.domain.remotes import Remote
from relevo.engine.runtime import Runtime
from relevo.engine.toolbox import Toolbox
from relevo.task.site import Site


async def remote_start(runtime: Runtime, here: Site, toolbox: Toolbox, detach: bool) -> tuple[Remote, Site]:
    """The settings are those of where it is submitted. A role of the repository has the trust that it has there."""
    settings = here.settings
    url, branch = settings.options.repo, settings.options.branch
    if not (url and branch):
        raise UsageError("--repo needs --branch NAME, for the branch that is pushed to it.")
    runtime.note_login(settings)
    try:
        remote = await mirrors.starting_point(runtime, url, branch, settings)
        check_may_push(branch, remote.default_branch, detach or runtime.settings.push_default_branch)
        root = await mirrors.check_out(runtime, remote)
    except RelevoError as error:
        raise UsageError(str(error)) from None
    remote = replace(remote, roles=dict(load_roles(root, settings, toolbox.names)))
    return remote, runtime.remote_site(remote, settings, secrets_in=here.root)
