"""Choosing a run's target, and finding it on this machine."""

from pathlib import Path

from relevo.changes import mirrors
from relevo.changes.remote_branch import RemoteBranch
from relevo.changes.target import Branch, Host, Target, in_thread
from relevo.domain.runs import Request
from relevo.workspace.git.repository import Repository


async def open_target(host: Host, run: str, request: Request, private: bool | None = None) -> Target:
    remote, branch = request.remote, request.options.branch
    root = await mirrors.check_out(host, remote) if remote else request.workspace
    assert root is not None
    repo = await in_thread(Repository, Path(root), host.settings.home, host.env, private)
    if not branch:
        return Target(host.store, repo, run)
    if not remote:
        return Branch(host.store, repo, run, branch)
    clone, may_push = mirrors.clone_of(host, remote.url), host.settings.push_default_branch
    target = RemoteBranch(host.store, repo, run, branch, clone=clone, remote=remote, may_push_default=may_push)
    await target.gather()
    return target


def is_here(host: Host, request: Request) -> bool:
    """Whether this machine has the run's files, with nothing fetched."""
    root = mirrors.checkout_of(host, request.remote) if request.remote else request.workspace
    return root is not None and Path(root).is_dir()
