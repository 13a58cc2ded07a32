"""Merging for a whole queue: apply the waiting patches in order, check the result once, and land it."""

import time
from collections.abc import Sequence
from dataclasses import replace as with_fields
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from relevo.changes import baseline, checks, verdicts
from relevo.changes.check_definitions import changed_definitions
from relevo.changes.checks import Bench, Judgement, Ran, side_by_side
from relevo.changes.target import Landing, Target, in_thread
from relevo.domain.changes import Work
from relevo.domain.errors import LimitReached
from relevo.domain.merges import Queued, Verdict
from relevo.domain.results import Caveat
from relevo.domain.runs import Outcome
from relevo.domain.text import line
from relevo.domain.verdict import UNCHECKED
from relevo.ledger import changes, merges
from relevo.task.commands import as_curable, meets_wall
from relevo.task.job import Job
from relevo.workspace.git.merging import Merged, merge
from relevo.workspace.git.program import GitError

MOST_IN_BATCH = 32
ROUNDS = 3  # of checks, while the user keeps saving other files
MOST_QUIET_SECONDS = 2


class _Step(NamedTuple):
    """A patch, applied to the tree `base`, which holds those before it."""

    patch: Queued
    work: Work
    base: str
    merged: Merged

    @property
    def as_met(self) -> Work:
        """The next attempt works on the files that the patch met, or it could not see what went wrong."""
        return Work(self.work.claim, self.base, self.merged.tree, self.merged.edits, private=self.work.private)


async def merge_for_all(job: Job, target: Target) -> None:
    """Merge batches for as long as it is this task's turn. All that it decides is in the ledger, or is done again."""
    assert job.workspace is not None
    # It works for the run, so its own role and time limit do not hold.
    workspace = with_fields(job.workspace, read_only=job.request.options.read_only)
    job = with_fields(job, workspace=workspace, deadline=job.deadline.of_run or job.deadline)
    while await target.store.write(merges.is_merger, job.claim):
        await baseline.wait_for_it(job)
        await _let_more_come(job, target)
        async with job.locked(target.queue):
            batch = await target.store.read(merges.next_batch, target.run, MOST_IN_BATCH)
            await _Batch(job, target, await checks.of_run(job, target)).merge(batch)
        await job.journal.flush()


async def _let_more_come(job: Job, target: Target) -> None:
    """While patches keep coming much faster than they can be checked, a moment's wait saves a run of the suite."""
    store, seen = target.store, 0
    quiet = min(await store.read(changes.slowest_check, target.run) / 2, MOST_QUIET_SECONDS)
    until = time.monotonic() + quiet
    while time.monotonic() < until and seen < MOST_IN_BATCH and await store.read(merges.more_may_come, target.run):
        await job.journal.rest(min(quiet, 0.1))
        if (waiting := await store.read(merges.waiting, target.run)) > seen:
            seen, until = waiting, time.monotonic() + quiet


class _Batch:
    """A patch that gets no verdict here stays in the queue, for the next batch."""

    def __init__(self, job: Job, target: Target, suite: Sequence[str]) -> None:
        self._job, self._target, self._suite = job, target, suite
        self._store, self._bench = target.store, Bench(job, target)
        self._work: dict[str, Work] = {}
        self._flaky: dict[str, Caveat] = {}  # by task

    async def merge(self, patches: Sequence[Queued]) -> None:
        for patch in patches:
            self._work |= await self._store.read(changes.work, self._target.run, patch.task)
        paths = {edit.path for work in self._work.values() for edit in work.patch}
        for rounds in count(1):
            await self._target.keep(current := await self._target.latest(paths))
            try:
                passed = await self._passing(await self._still_to_land(patches), current)
            except LimitReached as reached:
                return await self._judge(dict.fromkeys(patches, Verdict(Outcome("partial", cause=reached.limit))))
            patches = [step.patch for step, _ in passed]
            try:
                if not passed or await self._land(passed, current, paths, rounds):
                    return None
            except GitError as error:
                if len(patches) == 1:
                    return await self._judge({patches[0]: Verdict(Outcome("failed", error=str(error)))})
                patches = patches[: len(patches) // 2]  # it may be one patch that cannot be written
        return None

    async def _still_to_land(self, patches: Sequence[Queued]) -> list[Queued]:
        target, checked_out, rest = self._target, await self._target.checked_out(), []
        for patch in patches:
            if not await self._store.read(merges.are_queued, target.run, [patch]):
                continue
            self._work |= await self._store.read(changes.work, target.run, patch.task)
            is_used_up = not self._work[patch.task].patch  # as when a merger was killed, and its write was finished
            if is_used_up and (made := await self._store.read(changes.made, target.run, patch.task)):
                await self._judge({patch: verdicts.landed(made[-1])})
            elif patch.made_for not in (None, checked_out):
                await self._judge({patch: verdicts.left_branch(patch.made_for, checked_out)})
            else:
                rest.append(patch)
        return rest

    async def _passing(self, patches: Sequence[Queued], current: str) -> list[tuple[_Step, Outcome]]:
        """Those that pass every check together, with what the checks showed of each."""
        while steps := await self._apply(patches, current):
            tree = steps[-1].merged.tree
            own = await self._own_checks(steps, tree)
            if failed := [step for step in steps if not all(ran.passed for ran in own[step.patch.checks])]:
                patches = await self._without_failed(steps, failed, current)
                continue
            suite = await self._bench.judge(current, tree, self._suite) if tree != current else []
            if _broken(suite):
                patches = await self._before_first_bad(steps, current)
                continue
            given = bool(self._job.request.options.check)
            found = [
                verdicts.with_suite(step.patch, step.merged.edits, own[step.patch.checks], suite, given)
                for step in steps
            ]
            held = {step: each for step, each in zip(steps, found, strict=True) if each.seen.status != "succeeded"}
            if not held:
                return [(step, await self._noted(step, each.seen)) for step, each in zip(steps, found, strict=True)]
            await self._hand_back(held)
            await self._store.write(changes.forget_failures, self._target.run)  # the user may mend the cause
            patches = [step.patch for step in steps if step not in held]
        return []

    async def _apply(self, patches: Sequence[Queued], current: str) -> list[_Step]:
        """Each on top of the last. One that meets another of the batch waits to see whether that lands."""
        target, steps, tree = self._target, list[_Step](), current
        changed, resolving = set[bytes](), set[bytes]()
        for patch in patches:
            work = self._work[patch.task]
            paths = {edit.path for edit in work.patch}
            if not resolving.isdisjoint(paths):
                continue
            merged = await in_thread(merge, target.repo, work.patch, tree)
            conflicts = merged.conflicts or tuple(await target.obstructed(merged.edits))
            if not conflicts:
                steps.append(_Step(patch, work, tree, merged))
                tree, changed = merged.tree, changed | paths
            elif changed.isdisjoint(paths):
                merged = await in_thread(merge, target.repo, work.patch, current) if steps else merged
                if merged.conflicts or await target.obstructed(merged.edits):
                    await target.keep(merged.tree)
                    await self._judge({patch: verdicts.conflict(target.repo, work, current, merged, conflicts)})
                    resolving.update(conflicts)
        return steps

    async def _own_checks(self, steps: Sequence[_Step], tree: str) -> dict[tuple[str, ...], list[Ran]]:
        """Side by side, and once where several tasks have the same."""
        distinct = list({step.patch.checks: None for step in steps})
        return dict(zip(distinct, await side_by_side(self._bench.run(tree, each) for each in distinct), strict=True))

    async def _without_failed(self, steps: Sequence[_Step], failed: Sequence[_Step], current: str) -> list[Queued]:
        """Hand back the patches whose check also fails without the others. If none does, two of them clash."""
        found = await side_by_side(self._fails_alone(step, current) for step in failed)
        await self._hand_back(alone := dict(filter(None, found)))
        rest = [step.patch for step in steps if all(step.patch != other.patch for other in alone)]
        return rest if alone else rest[: len(rest) // 2]

    async def _fails_alone(self, step: _Step, current: str) -> tuple[_Step, Verdict] | None:
        patch, merged = step.patch, await in_thread(merge, self._target.repo, step.work.patch, current)
        if merged.conflicts:
            return None
        results = await self._bench.run(merged.tree, patch.checks)
        step = _Step(patch, step.work, current, merged)
        for number, (command, ran) in enumerate(zip(patch.checks, results, strict=True)):
            if ran.passed:
                continue
            # A wall that only the patch runs into is one that its agent can avoid.
            walled = ran.began and meets_wall(ran.finished)
            if walled and not meets_wall((await self._bench.baseline(current, command)).finished):
                results[number] = replace(ran, finished=as_curable(ran.finished))
            seen = verdicts.of_own_checks(patch.task, patch.checks, results)
            return step, verdicts.at_wall(seen) if meets_wall(results[number].finished) else Verdict(seen)
        return None

    async def _before_first_bad(self, steps: Sequence[_Step], current: str) -> list[Queued]:
        """Search for the first patch with which the suite fails, and try that once more in case a test is flaky."""
        good, bad = -1, len(steps) - 1
        while bad - good > 1:
            middle = (good + bad) // 2
            broken = _broken(await self._bench.judge(current, steps[middle].merged.tree, self._suite))
            good, bad = (good, middle) if broken else (middle, bad)
        step = steps[bad]
        if broken_by := _broken(await self._bench.judge(current, step.merged.tree, self._suite, again=True)):
            await self._hand_back({step: verdicts.breaks(step.patch.task, broken_by)})
            return [each.patch for each in steps[:bad]]
        text = f"`{line(' && '.join(self._suite))}` failed, then passed on the same files: a test may be flaky"
        self._flaky[step.patch.task] = Caveat("flaky", text)
        return [each.patch for each in steps[: bad + 1]]

    async def _noted(self, step: _Step, seen: Outcome) -> Outcome:
        commands = (*step.patch.checks, *self._suite)
        caveats = await in_thread(changed_definitions, self._target.repo, commands, step.merged.edits)
        if step.merged.edits and not (seen.checks or seen.caveats):
            caveats.append(Caveat("unchecked", UNCHECKED))
        return checks.noting(seen, [*caveats, *filter(None, [self._flaky.get(step.patch.task)])])

    async def _land(self, passed: Sequence[tuple[_Step, Outcome]], tried: str, paths: set[bytes], rounds: int) -> bool:
        """False if the files, the user's branch or the queue are no longer as they were when the checks ran."""
        job, target, patches = self._job, self._target, [step.patch for step, _ in passed]
        async with job.locked(target.folder), job.fence():
            moved = await target.moved(tried, paths)
            if moved and rounds >= ROUNDS and target.folder and paths.isdisjoint(moved):
                caveat = Caveat("files-moved", "other files changed while the checks ran")
                moved, passed = [], [(step, checks.noting(seen, [caveat])) for step, seen in passed]
            if moved or {patch.made_for for patch in patches} - {None, await target.checked_out()}:
                return False
            if not await self._store.read(merges.are_queued, target.run, patches):
                return False
            landings = [
                Landing(step.patch.task, step.merged, step.patch.message, job.journal.masked(seen))
                for step, seen in passed
                if step.merged.edits
            ]
            landed = await target.land(landings) if landings else []
        if landings and not landed:
            return False
        by_task = {change.task: verdicts.landed(change) for change in landed}
        await self._judge(
            {
                step.patch: by_task.get(step.patch.task) or Verdict(seen, handed_back=step.as_met)
                for step, seen in passed
            }
        )
        return True

    async def _hand_back(self, found: dict[_Step, Verdict]) -> None:
        await self._target.keep(*(tree for step in found for tree in (step.base, step.merged.tree)))
        await self._judge({step.patch: replace(verdict, handed_back=step.as_met) for step, verdict in found.items()})

    async def _judge(self, found: dict[Queued, Verdict]) -> None:
        journal = self._job.journal
        await journal.flush()
        safe = {(patch.task, patch.claim): replace(v, seen=journal.masked(v.seen)) for patch, v in found.items()}
        await self._store.write(merges.judge, journal.claim, safe)


def _broken(suite: Sequence[Judgement]) -> Judgement | None:
    return next((each for each in suite if each.says == "broken"), None)
