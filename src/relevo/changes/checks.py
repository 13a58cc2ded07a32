"""Running checks on trees, and what their results say of a patch. Results are kept by tree, so none runs twice."""

import asyncio
import hashlib
import time
from collections import Counter
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import AsyncExitStack
from typing import Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from relevo.changes import worktrees
from relevo.changes.extensions import OldBuild
from relevo.changes.target import Target, in_thread
from relevo.domain.errors import LimitReached
from relevo.domain.results import Caveat
from relevo.domain.runs import Outcome
from relevo.domain.text import ends, line
from relevo.ledger import changes
from relevo.task.commands import as_check, feedback, meets_wall, run_check
from relevo.task.job import Job
from relevo.tools.suite_output import Tests, read_tests, without_passes
from relevo.tools.testing import suite_command, test_command
from relevo.workspace import Finished, Workspace

NAMES_SHOWN = 10
T = TypeVar("T")


class Ran(Struct, frozen=True):
    finished: Finished  # with the ends of its output
    tests: Tests | None = None
    began: bool = True  # or else it is the install or the setup command that failed
    caveats: tuple[Caveat, ...] = ()  # how its worktree fell short
    old_builds: tuple[OldBuild, ...] = ()

    @property
    def passed(self) -> bool:
        return self.finished.exit_code == 0


class Judgement(NamedTuple):
    """What one of the run's checks says of a tree, beside the tree without the patches."""

    command: str
    ran: Ran
    says: Literal["passes", "no worse", "broken", "nothing", "wall"]
    caveats: tuple[Caveat, ...] = ()
    newly_failing: tuple[str, ...] = ()


def of_task(job: Job) -> tuple[str, ...]:
    """A task's own checks. `--agent` gives its one task all of the run's, joined."""
    check, of_run = job.spec.check, job.request.options.check
    if not check:
        return ()
    return of_run if check == " && ".join(of_run) else (check,)


async def of_run(job: Job, target: Target) -> Sequence[str]:
    """The suite: each `--check`, or else the project's own tests."""
    if job.request.options.check:
        return job.request.options.check
    return list(filter(None, [await in_thread(suite_command, target.repo.root, job.settings)]))


async def of_patch(job: Job, target: Target) -> tuple[str, ...]:
    """A task's own checks. One that is the project's test command runs as the suite does, and so only once."""
    own, root = of_task(job), target.repo.root
    if job.request.options.check or own != (await in_thread(test_command, root, job.settings),):
        return own
    return tuple(await of_run(job, target))


def judged(outcome: Outcome, task: str, command: str, finished: Finished) -> Outcome:
    """The outcome with what one of the task's checks showed."""
    check = as_check(command, finished, task)
    seen = f"check `{line(command)}` {'passed' if check.passed else 'failed'}"
    outcome = replace(outcome, checks=(*outcome.checks, check), evidence=(seen, *outcome.evidence))
    if check.passed:
        return outcome
    error, again = feedback("the check", command, finished)
    return replace(outcome, status="failed", error=error, cause="check", feedback=again)


def noting(outcome: Outcome, caveats: Iterable[Caveat]) -> Outcome:
    """The outcome with caveats, which agents read among its evidence."""
    new = tuple(caveats)
    evidence = (*(caveat.text for caveat in new), *outcome.evidence)
    return replace(outcome, caveats=(*outcome.caveats, *new), evidence=evidence)


async def side_by_side(steps: Iterable[Awaitable[T]]) -> list[T]:
    """As `gather`, but none goes on once one has raised."""
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class Bench:
    """Runs one claim's checks, each in a clean worktree, and as many at once as the run has agents."""

    def __init__(self, job: Job, target: Target, use: str = "check", since: float | None = None) -> None:
        self._job, self._target, self._since = job, target, since
        self._known: dict[str, Ran] = {}
        self._free = asyncio.LifoQueue[str]()  # the worktrees' names
        for number in reversed(range(job.request.options.concurrency)):
            self._free.put_nowait(f"{use}{number}")

    async def run(self, tree: str, commands: Sequence[str], *, again: bool = False) -> list[Ran]:
        """Run them in order in one worktree. A failure is believed only by the claim that saw it."""
        async with AsyncExitStack() as stack:
            workspace, unprepared, results = None, None, []
            for command in commands:
                key = self._key(tree, command)
                if not again and key not in self._known and (stored := await self._stored(key)) and stored.passed:
                    self._known[key] = stored
                if key not in self._known or (again and not self._known[key].passed):
                    if workspace is None:
                        workspace, unprepared = await self._prepare(tree, stack)
                    self._known[key] = unprepared or await self._check(key, command, workspace)
                results.append(self._known[key])
            return results

    async def baseline(self, tree: str, command: str) -> Ran:
        """The result without the patches, which is believed even if it is a failure."""
        return await self._seen(tree, command) or (await self.run(tree, [command]))[0]

    async def judge(self, before: str, after: str, suite: Sequence[str], *, again: bool = False) -> list[Judgement]:
        judgements = []
        for command, ran in zip(suite, await self.run(after, suite, again=again), strict=True):
            if ran.passed and ran.tests is None:  # not worth a run without the patches, if there has been none
                known = await self._seen(before, command)
                judgements.append(Judgement(command, ran, "passes", _removed(known.tests if known else None, None)))
            else:
                judgements.append(compare(command, await self.baseline(before, command), ran))
        return judgements

    async def _seen(self, tree: str, command: str) -> Ran | None:
        key = self._key(tree, command)
        return self._known.get(key) or await self._stored(key)

    def _key(self, tree: str, command: str) -> str:
        return hashlib.sha256(msgspec.json.encode([tree, command, self._job.claim.revision])).hexdigest()

    async def _stored(self, key: str) -> Ran | None:
        body = await self._target.store.read(changes.result, self._target.run, key)
        return msgspec.json.decode(body, type=Ran) if body else None

    async def _prepare(self, tree: str, stack: AsyncExitStack) -> tuple[Workspace, Ran | None]:
        use = await self._free.get()
        stack.callback(self._free.put_nowait, use)
        self._job.journal.heed_stop()
        workspace = await stack.enter_async_context(worktrees.clean(self._job, self._target, tree, use, self._since))
        if (failed := await worktrees.set_up(self._job, workspace)) is None:
            return await worktrees.build(self._job, self._target, workspace), None
        output = self._job.journal.safe(f"Setting up the worktree failed first:\n{failed.output}")
        return workspace, Ran(replace(failed, output=output), began=False)

    async def _check(self, key: str, command: str, workspace: Workspace) -> Ran:
        job, started = self._job, time.monotonic()
        finished = await run_check(job, command, workspace)
        if finished.exit_code is None and not job.deadline.seconds_left:
            raise LimitReached(job.deadline.limit)
        output = job.journal.safe(finished.output)
        tests = None if finished.exit_code is None else await in_thread(read_tests, output)
        if finished.exit_code:
            output = await in_thread(without_passes, output)
        caveats, old_builds = await in_thread(worktrees.shortfalls, workspace)
        ran = Ran(replace(finished, output=ends(output, 2000, 5900)), tests, caveats=caveats, old_builds=old_builds)
        body, seconds = msgspec.json.encode(ran).decode(), time.monotonic() - started
        await self._target.store.write(changes.save_result, self._target.run, key, ran.passed, body, seconds)
        return ran


def can_judge(baseline: Ran) -> bool:
    """Whether a patch that breaks something would show beside this result."""
    return baseline.passed or bool(baseline.tests and baseline.tests.failed and baseline.tests.passes)


def compare(command: str, before: Ran, after: Ran) -> Judgement:
    old, new = before.tests, after.tests
    if after.passed:
        return Judgement(command, after, "passes", _removed(old, new))
    if not can_judge(before):
        return Judgement(command, after, "wall" if meets_wall(after.finished) else "nothing")
    if before.passed or old is None or new is None or not (new.passes and new.failed):
        return Judgement(command, after, "broken")
    if newly_failing := tuple(Counter(new.failed) - Counter(old.failed)):
        return Judgement(command, after, "broken", newly_failing=newly_failing)
    text = f"`{line(command)}` fails only where it did without the patch: {some(new.failed)}"
    return Judgement(command, after, "no worse", (Caveat("old-failures", text), *_removed(old, new)))


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(line(name, 100) for name in names[:NAMES_SHOWN]) + more


def _removed(old: Tests | None, new: Tests | None) -> tuple[Caveat, ...]:
    if old is None or not old.passes:
        return ()
    if new is None:
        return (Caveat("removed-tests", f"the suite reports no tests now, and {old.passes:,} passed before"),)
    if old.passed is not None and new.passed is not None:
        gone = some(tuple(Counter(old.passed) - Counter(new.passed)))
    else:  # what failed before, and no longer does, should be among the passes
        fewer = old.passes + len(set(old.failed) - set(new.failed)) - new.passes
        gone = f"{fewer:,}, which the runner does not name" if fewer > 0 else ""
    return (Caveat("removed-tests", f"tests were removed or skipped: {gone}"),) if gone else ()
