"""Code, not the model, says how a run ended and what is missing from it."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from relevo.domain.changes import Change
from relevo.domain.lifecycle import TASK_MISSING, RunStatus, TaskStatus
from relevo.domain.plan import ROOT, TaskSpec
from relevo.domain.reasons import Reason
from relevo.domain.results import Caveat, Gap
from relevo.domain.runs import Outcome

UNCHECKED = "the patch had no check"
UNCHECKED_IN_PLACE = "its changes were made in place, with no check"


class Part(Struct, frozen=True):
    """One task as it stands, with its latest outcome."""

    spec: TaskSpec
    status: TaskStatus
    reason: Reason | None
    outcome: Outcome | None
    batch: str | None  # the `delegate` call that made it; None for a plan file's

    @property
    def report(self) -> str:
        return self.outcome.report if self.outcome else ""


def run_status(root: TaskStatus, missing: int) -> RunStatus:
    if root == "failed":
        return "failed"
    return "complete" if root == "succeeded" and not missing else "partial"


def gaps(parts: Sequence[Part]) -> tuple[Gap, ...]:
    missing = [part for part in parts if part.status in TASK_MISSING]
    missing.sort(key=lambda part: part.spec.name == ROOT)
    return tuple(gap(part.spec.name, part.status, part.reason) for part in missing)


def gap(task: str, status: TaskStatus, reason: Reason | None) -> Gap:
    return Gap.of(task, reason) if reason and str(reason) else Gap(task, status)


def caveats(parts: Sequence[Part], made: Sequence[Change]) -> tuple[Caveat, ...]:
    """All that went unchecked in the run's changes."""
    outcomes = [(part, part.outcome) for part in parts if part.outcome]
    noted = [(change.task, change.caveats) for change in made]
    noted += [(part.spec.name, outcome.caveats) for part, outcome in outcomes if part.status == "succeeded"]
    checked = {check.task for _, outcome in outcomes for check in outcome.checks}
    if None not in checked:  # which stands for a check on the whole result
        wrote = {change.task for change in made if change.kind != "merge" and change.edits} - checked
        noted += [
            (part.spec.name, (Caveat("unchecked", UNCHECKED_IN_PLACE),))
            for part, _ in outcomes
            if part.spec.name in wrote
        ]
    return tuple(dict.fromkeys(replace(caveat, task=task) for task, each in noted for caveat in each))


def answer(parts: Sequence[Part], ended: bool) -> str:
    """The root's answer, or else one made of the reports, so that an ended run always has one."""
    root, *tasks = parts
    if root.report or not ended:
        return root.report
    if len(tasks) == 1 and tasks[0].status == "succeeded":
        return tasks[0].report
    sections = [f"## {task.spec.name}\n\n{_section(task)}" for task in tasks]
    return "\n\n".join(sections) or f"No answer: {root.reason}"


def _section(task: Part) -> str:
    if task.status == "succeeded":
        return task.report.strip() or "Done."
    return f"NOT AVAILABLE ({task.status}): {task.reason}\n\n{task.report}".strip()
