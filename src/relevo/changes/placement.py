"""Where a task writes, and how its work gets from there to the user."""

from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Protocol

from relevo.changes.in_place import InPlace
from relevo.domain.errors import RelevoError
from relevo.domain.plan import OWN_AGENT
from relevo.domain.runs import Outcome
from relevo.task.job import Job
from relevo.workspace import Finished

if TYPE_CHECKING:
    from relevo.changes.patches import Summary
    from relevo.changes.target import Host


class Placement(Protocol):
    """One claim's. Its methods are called in this order."""

    async def queued_outcome(self) -> Outcome | None:
        """How work ends that an earlier claim left in the merge queue. If there is any, none is done in this claim."""

    def held(self) -> AbstractAsyncContextManager[None]:
        """Surrounds `working` and `land`."""

    def working(self) -> AbstractAsyncContextManager[Job]:
        """Surrounds the runner, and gives it the job with the folder to work in."""

    async def land(self, outcome: Outcome) -> Outcome:
        """Check work that succeeded, and bring it to the user if it is not there yet."""

    async def summary(self) -> "Summary | None":
        """What the task has changed, if more is known of that than its tools said."""

    async def check_result(self, command: str) -> Finished:
        """Run a check on what the user now has."""

    def reading_result(self) -> AbstractAsyncContextManager[Job]:
        """The job, with a folder in which what the user now has can be read."""


async def choose_placement(host: "Host", job: Job) -> Placement:
    options, workspace = job.request.options, job.workspace
    if workspace is None or not (options.branch or _wants_worktree(job)):
        return InPlace(host, job)
    from relevo.changes import mirrors
    from relevo.changes.in_worktree import InWorktree, OnBranch
    from relevo.changes.opening import open_target
    from relevo.changes.remote_branch import check_may_push

    target = await open_target(host, job.claim.run, job.request)
    if options.branch and not target.repo.shared:
        raise RelevoError(f"--branch needs a git repository, and {workspace.root} is no longer in one.")
    if remote := job.request.remote:
        check_may_push(options.branch, remote.default_branch, host.settings.push_default_branch)
        await mirrors.set_up(host, job, target)
    if options.branch:
        return OnBranch(host, job, target)
    return InWorktree(host, job, target) if target.repo.shared else InPlace(host, job)


def _wants_worktree(job: Job) -> bool:
    """Subagents that write do. A flow can leave a writing role only tools that read."""
    if job.role is None or job.request.options.no_worktrees or job.workspace is None or job.workspace.read_only:
        return False
    is_ours = job.spec.agent in (None, OWN_AGENT)
    return not is_ours or bool(job.spec.check) or not all(tool.read_only for tool in job.tools.values())
