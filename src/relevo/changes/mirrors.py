"""A run on `--repo` on this machine: where it starts, its checkout here, and preparing that once."""

from dataclasses import replace as with_fields
from pathlib import Path

from relevo.changes.target import Host, Target, in_thread
from relevo.changes.worktree_setup import NO_HOOKS
from relevo.domain.errors import RelevoError, UsageError
from relevo.domain.remotes import Remote
from relevo.settings import Settings
from relevo.task.commands import approve_unconfined, feedback
from relevo.task.job import Job
from relevo.workspace.filelock import file_lock
from relevo.workspace.git import branches
from relevo.workspace.git.clone import Clone
from relevo.workspace.git.program import Git
from relevo.workspace.git.remote import Origin


def clone_of(host: Host, url: str) -> Clone:
    return Clone(host.settings.home, Origin(url, host.env, host.logins.get(url)))


async def starting_point(host: Host, url: str, branch: str, settings: Settings) -> Remote:
    """The branch's tip or, for a new branch, that of the default one."""
    heads = await clone_of(host, url).origin.heads()
    await in_thread(branches.check_name, Git.inside(Path("/"), host.env), branch, heads.branches)
    if (base := heads.branches.get(branch) or heads.branches.get(heads.default or "")) is None:
        raise UsageError(f"{url} has no default branch to start {branch} from. Push a commit, or name a branch of it.")
    setup, test = settings.setup_command, settings.test_command
    return Remote(url=url, base=base, default_branch=heads.default, setup_command=setup, test_command=test)


def checkout_of(host: Host, remote: Remote) -> Path:
    """It may not be there yet."""
    return clone_of(host, remote.url).checkout(remote.base, _setup_command(host, remote))


async def check_out(host: Host, remote: Remote) -> Path:
    try:
        return await clone_of(host, remote.url).check_out(remote.base, _setup_command(host, remote))
    except OSError as error:
        raise RelevoError(f"The mirror of {remote.url} cannot be written in {host.settings.home}: {error}") from None


async def set_up(host: Host, job: Job, target: Target) -> None:
    """Run the setup command in the checkout, unless it has passed there. Worktrees get what it made by copy."""
    top, remote = target.repo.top, job.request.remote
    if not (remote and job.workspace and (command := _setup_command(host, remote))):
        return
    async with file_lock(top.parent):
        if (done := top.with_name(".set-up")).exists():
            return
        await approve_unconfined(job, command)
        await in_thread(target.repo.refs, "clean", "-qffdx")  # what an earlier try left
        workspace = with_fields(job.workspace, read_only=False, env={**job.workspace.env, **NO_HOOKS})
        finished = await workspace.run(command, timeout=job.check_seconds)
        if finished.exit_code != 0:
            raise RelevoError(feedback("the setup command", command, finished)[0])
        done.touch()


def _setup_command(host: Host, remote: Remote) -> str | None:
    return remote.setup_command or host.settings.setup_command
