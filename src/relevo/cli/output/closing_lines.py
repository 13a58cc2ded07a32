"""What is said when a run stops: its gaps, its cost, and what to do next."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from relevo.api import Relevo, advice
from relevo.cli.output import wording
from relevo.domain.advice import Step, StepKind
from relevo.domain.lifecycle import RUN_ACTIVE
from relevo.domain.lock_files import installs_needed
from relevo.domain.options import flag
from relevo.domain.plan import ROOT
from relevo.domain.results import Result
from relevo.domain.text import line

EXIT = {"complete": 0, "queued": 0, "running": 0, "partial": 3, "waiting": 4, "paused": 130}
MOST_NAMES, MOST_CAVEATS = 8, 12
_CAVEATS = {"unchecked": "Unchecked", "unjudged": "Unjudged"}
Advice = tuple[str, str]  # why, and the command


def exit_status(result: Result) -> int:
    return EXIT.get(result.status, 1)


def gaps(result: Result) -> str:
    return "\n".join(["Gaps:", *(f"- {gap.task}: {gap.reason}" for gap in result.gaps)]) if result.gaps else ""


def delivered(result: Result) -> str:
    """The answer, with its gaps under it, unless all that it says is why the root failed."""
    said = result.status == "failed" and not result.tasks and result.error and result.error in result.answer
    return "\n\n".join(filter(None, [result.answer, "" if said else gaps(result)]))


def about_changes(result: Result) -> list[str]:
    """The files that changed, the checks that passed or failed, and all that went unchecked."""
    failed = [check for check in result.checks if not (check.passed or check.task) and check.output.strip()]
    lines = [f"`{line(check.name, 60)}` failed: {check.error or line(check.output)}" for check in failed]
    if result.status in RUN_ACTIVE:
        return lines
    if files := result.changed_files:
        where = f" on {result.branch} ({result.commit[:10]})" if result.commit else ""
        lines.append(f"Changed{where}: {_some(files)}")
    if result.tasks or result.branch:  # the root alone installs in the checkout itself
        lines += installs_needed(result.changed_files)
    if idle := [task.name for task in result.tasks if task.status == "succeeded" and task.changed_nothing]:
        lines.append(f"{_some(idle)}: no files changed")
    landed = {None, *(task.name for task in result.tasks if task.status == "succeeded")}
    refuted = {check.name for check in result.checks if not (check.passed or check.task)}
    passed = [f"`{line(c.name, 60)}`" for c in result.checks if c.passed and c.task in landed and c.name not in refuted]
    if passed:
        lines.append(f"Checks passed: {_some(list(dict.fromkeys(passed)))}")
    by_caveat: dict[tuple[str, str], list[str]] = {}
    for caveat in result.caveats:
        by_caveat.setdefault((caveat.kind, caveat.text), []).append(caveat.task or ROOT)
    for (kind, text), tasks in list(by_caveat.items())[:MOST_CAVEATS]:
        lines.append(f"{_CAVEATS.get(kind, 'Note')} ({_some(tasks)}): {text}")
    if len(by_caveat) > MOST_CAVEATS:
        lines.append(f"{len(by_caveat) - MOST_CAVEATS:,} more notes: relevo show {result.run_id} --json")
    return lines


def summary(result: Result) -> str:
    cost = wording.bill(result.usage, result.limits.max_cost, result.limits.max_tokens)
    return f"{cost}, {wording.duration(result.seconds)}"


async def next_steps(relevo: Relevo, result: Result, *, in_chat: bool = False) -> list[Advice]:
    steps = [step for step in await advice.next_steps(relevo, result) if not (in_chat and step.kind == "follow-up")]
    later_patches = [step for step in steps if step.kind == "judge-patch"][1:]
    return [each for step in steps[: len(steps) - len(later_patches)] for each in _worded(step, result)]


def _worded(step: Step, result: Result) -> list[Advice]:
    run, task = result.run_id, shlex.quote(step.task or "")
    flags = " ".join(f"{flag(limit.option)} {round(limit.suggested, 6):.15g}" for limit in step.limits)
    deleted = wording.count(step.deleted, "ignored or large file")
    folder = f" -C {shlex.quote(result.workspace)}" if result.workspace not in (None, str(Path.cwd())) else ""
    again = " ".join(filter(None, [run, shlex.quote(step.commands[0]) if len(step.commands) == 1 else "", flags]))
    words: dict[StepKind, list[Advice]] = {
        "wait": [("Wait for it", f"relevo wait {run}")],
        "resume": [("Go on", f"relevo resume {run}")],
        "pass-check": [("Go on", f"relevo resume {run}")],
        "raise-limits": [("Go on with more", f"relevo resume {run} {flags}")],
        "raise-budget": [("Raise the budget, or wait for its next period; then", f"relevo resume {run}")],
        "retry": [("Try again", f"relevo retry {run}")],
        "start-again": [(f"Check on {_some(step.commands)} before you start over", f"relevo retry {again}")],
        "follow-up": [("Follow up", f'relevo run{folder} --session {result.session_id} "TEXT"')],
        "see-failure": [("See what failed", f"relevo show {run} {task}")],
        "see-changes": [("See the changes", f"relevo diff {run}")],
        "undo": [(f"It deleted {deleted}. To undo the run", f"relevo undo {run} --all")] if step.deleted else [],
        "redo": [("Put back what was undone", f"relevo apply {run}")],
        "see-lost": [("Changed while a command ran, with no copy", line(", ".join(step.files), 500))],
        "judge-patch": [
            ("See a held-back patch", f"relevo diff {run} {task}"),
            ("Take it unchecked", f"relevo apply {run} {task}"),
            ("Drop it", f"relevo discard {run} {task}"),
        ],
    }
    return words[step.kind]


def laid_out(steps: list[Advice]) -> list[str]:
    width = max((len(why) for why, _ in steps), default=0) + 1
    return [f"{why + ':':<{width}} {command}" for why, command in steps]


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(line(name, 80) for name in names[:MOST_NAMES]) + more
