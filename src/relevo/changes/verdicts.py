"""What a task is told of its patch."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from relevo.changes.checks import Judgement, Ran, judged, noting, some
from relevo.changes.extensions import OldBuild
from relevo.domain.changes import Change, Edit, Work
from relevo.domain.merges import Queued, Verdict
from relevo.domain.results import Caveat
from relevo.domain.runs import Outcome
from relevo.domain.text import line
from relevo.task.commands import as_curable, feedback, meets_wall
from relevo.workspace.git.merging import Merged
from relevo.workspace.git.repository import Repository


def landed(change: Change) -> Verdict:
    seen = Outcome("succeeded", checks=change.checks, evidence=change.evidence, caveats=change.caveats)
    return Verdict(seen, landed_files=len(change.edits), branch=change.branch)


def of_own_checks(task: str, commands: Sequence[str], results: Sequence[Ran]) -> Outcome:
    seen = Outcome("succeeded")
    for command, ran in zip(commands, results, strict=True):
        if seen.status == "succeeded":
            seen = judged(seen, task, command, ran.finished)
    return seen


def with_suite(
    patch: Queued, edits: Sequence[Edit], own: Sequence[Ran], suite: Sequence[Judgement], given: bool
) -> Verdict:
    """The verdict on a patch that passed its own checks and broke nothing. `given`: the suite is from `--check`."""
    seen = of_own_checks(patch.task, patch.checks, own)
    for each in suite:
        if each.says == "passes" and each.command not in patch.checks:
            seen = judged(seen, patch.task, each.command, each.ran.finished)
        elif each.says == "wall" and given:
            return at_wall(judged(seen, patch.task, each.command, each.ran.finished))
        elif each.says in ("nothing", "wall"):
            why = feedback("the suite", each.command, each.ran.finished)[0]
            if not (given or patch.checks):
                return _unjudged(judged(seen, patch.task, each.command, each.ran.finished), why)
            seen = noting(seen, [Caveat("unjudged", f"it was not judged, since with or without the patch {why}")])
        seen = noting(seen, each.caveats)
    ran = dict(zip(patch.checks, own, strict=True)) | {each.command: each.ran for each in suite}
    if not ran:
        return Verdict(seen)
    last, edited = suite[-1].command if suite else patch.checks[-1], {os.fsdecode(edit.path) for edit in edits}
    deciding = {*patch.checks, last} - (set() if given or not suite else {last})
    for old in {each.output: each for each in ran[last].old_builds if each.source in edited}.values():
        why = f"`{line(last)}` did not rebuild {line(old.output)}, so the change to {line(old.source)} may be untested"
        if old.is_extension and all(_tests_old_build(command, ran[command], old) for command in deciding):
            error = f"its patch is held back: {why}. Build it in `setup_command`, or in the task's `check`"
            return Verdict(Outcome("failed", error=error, cause="held-back"))
        seen = noting(seen, [Caveat("unchecked", f"{why}. Build it in `setup_command`")])
    return Verdict(noting(seen, ran[last].caveats))


def _tests_old_build(command: str, ran: Ran, old: OldBuild) -> bool:
    """A check that is a linter, or that compiles the source itself, was not meant to load the extension."""
    return old in ran.old_builds and ran.tests is not None and "cargo" not in command.split()


def breaks(task: str, broken: Judgement) -> Verdict:
    if not broken.ran.began and meets_wall(broken.ran.finished):  # such as a new dependency, and no network
        return at_wall(judged(Outcome("succeeded"), task, broken.command, broken.ran.finished))
    seen = judged(Outcome("succeeded"), task, broken.command, as_curable(broken.ran.finished))
    if names := some(broken.newly_failing):
        error = f"the check `{line(broken.command, 100)}` fails in tests that did not fail before: {names}"
        seen = replace(seen, error=error, feedback=f"{seen.feedback} Only these are your concern: {names}")
    return Verdict(seen)


def at_wall(seen: Outcome) -> Verdict:
    return Verdict(replace(seen, cause="held-back", feedback=None), "wall")


def left_branch(made_for: str | None, now: str | None) -> Verdict:
    error = f"its patch was made for {_branch(made_for)}, and the checkout is now on {_branch(now)}"
    return Verdict(Outcome("failed", error=error, cause="held-back"), "branch")


def conflict(repo: Repository, work: Work, current: str, merged: Merged, paths: tuple[bytes, ...]) -> Verdict:
    """An ignored file in the way is no news that an agent could catch up with, so that costs an attempt."""
    seen = replace(unresolved(repo, paths), overtaken=bool(merged.conflicts))
    marked = Work(work.claim, current, merged.tree, work.patch, paths, merged.tree, private=work.private)
    return Verdict(seen, conflicts=names_of(repo, paths), handed_back=marked)


def unresolved(repo: Repository, paths: Sequence[bytes]) -> Outcome:
    names = names_of(repo, paths)
    again = (
        f"Not merged: others changed the same places in {names}. Your workspace now has their changes. Read those"
        " files again. Where there are conflict markers, combine `current` with `your change` and remove the markers."
        " A file with none is their version: make your change to it again. Then report again."
    )
    error = f"its patch conflicts with other changes to {names}"
    return Outcome("failed", error=error, cause="conflict", feedback=again)


def names_of(repo: Repository, paths: Sequence[bytes]) -> str:
    return line(", ".join(map(repo.name, paths)), 2000)


def _unjudged(seen: Outcome, why: str) -> Verdict:
    error = (
        f"its patch is held back, since nothing can judge it: with or without the patch {why.rstrip('.')}."
        " Get the suite to run, give another with --check, or give the task a `check`"
    )
    return Verdict(replace(seen, error=error, cause="held-back", feedback=None))


def _branch(name: str | None) -> str:
    return f"the branch {name}" if name else "a detached HEAD"
