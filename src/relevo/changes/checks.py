"""A task's checks, in place or on its patch. A patch's results are kept by tree, so nothing that passed runs twice."""

import hashlib
from collections.abc import Sequence
from contextlib import AsyncExitStack

import msgspec
from msgspec.structs import replace

from relevo.changes import worktrees
from relevo.changes.target import Target, in_thread
from relevo.domain.runs import Outcome
from relevo.domain.text import ends, line
from relevo.ledger import changes
from relevo.task.commands import as_check, feedback, run_check
from relevo.task.job import Job
from relevo.tools.testing import test_command
from relevo.workspace import Finished, Workspace

UNCHECKED = "the patch had no check"


def of_task(job: Job) -> tuple[str, ...]:
    """A task's own checks. `--agent` gives its one task all of the run's, joined."""
    check, of_run = job.spec.check, job.request.options.check
    if not check:
        return ()
    return of_run if check == " && ".join(of_run) else (check,)


def judged(outcome: Outcome, task: str, command: str, finished: Finished) -> Outcome:
    """The outcome with what one of the task's checks showed."""
    check = as_check(command, finished, task)
    seen = f"check `{line(command)}` {'passed' if check.passed else 'failed'}"
    outcome = replace(outcome, checks=(*outcome.checks, check), evidence=(seen, *outcome.evidence))
    if check.passed:
        return outcome
    error, again = feedback("the check", command, finished)
    return replace(outcome, status="failed", error=error, cause="check", feedback=again)


class _Bench(AsyncExitStack):
    """Runs checks on one tree. Its worktree is made when the first has to run."""

    def __init__(self, job: Job, target: Target, tree: str, use: str = "check") -> None:
        super().__init__()
        self._job, self._target, self._tree, self._use = job, target, tree, use
        self._workspace: Workspace | None = None
        self._unprepared: Finished | None = None

    async def run(self, command: str, *, trust_failure: bool = False) -> Finished:
        job, store = self._job, self._target.store
        key = hashlib.sha256(msgspec.json.encode([self._tree, command, job.claim.revision])).hexdigest()
        if (known := await store.read(changes.result, job.claim.run, key)) and (known[0] or trust_failure):
            return Finished(0 if known[0] else 1, known[1])
        if self._workspace is None:
            self._workspace = await self.enter_async_context(worktrees.clean(job, self._target, self._tree, self._use))
            self._unprepared = await worktrees.set_up(job, self._workspace)
        if failed := self._unprepared:
            return replace(failed, output=f"The setup command failed first:\n{failed.output}")
        finished = await run_check(job, command, self._workspace)
        output = ends(job.journal.safe(finished.output), 1000, 3000)
        await store.write(changes.save_result, job.claim.run, key, finished.exit_code == 0, output)
        return finished


async def check_patch(job: Job, target: Target, before: str, after: str) -> Outcome:
    """The task's own checks must pass, and each of the run's that passes without the patch."""
    own, outcome = of_task(job), Outcome("succeeded")
    shared = [] if before == after else [each for each in await of_run(job, target) if each not in own]
    async with _Bench(job, target, after) as patched, _Bench(job, target, before, "baseline") as unpatched:
        for command in (*own, *shared):
            finished = await patched.run(command)
            excused = finished.exit_code != 0 and command in shared
            excused = excused and (await unpatched.run(command, trust_failure=True)).exit_code != 0
            if (excused or finished.exit_code is None) and not job.deadline.seconds_left:
                return replace(outcome, status="partial", cause=job.deadline.limit)
            if excused:
                seen = f"check `{line(command)}` fails with and without the patch"
                outcome = replace(outcome, evidence=(seen, *outcome.evidence))
            elif (outcome := judged(outcome, job.claim.task, command, finished)).status != "succeeded":
                return outcome
    if before != after and not outcome.checks:
        return replace(outcome, evidence=(f"{UNCHECKED} that passes" if shared else UNCHECKED, *outcome.evidence))
    return outcome


async def check_branch(job: Job, target: Target, command: str) -> Finished:
    async with _Bench(job, target, await target.current()) as bench:
        return await bench.run(command)


async def of_run(job: Job, target: Target) -> Sequence[str]:
    if job.request.options.check:
        return job.request.options.check
    return list(filter(None, [await in_thread(test_command, target.repo.root, job.settings)]))
