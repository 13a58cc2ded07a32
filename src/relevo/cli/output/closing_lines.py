"""What is said when a run stops: its gaps, its cost, and what to do next."""

import shlex
from collections.abc import Sequence
from contextlib import suppress

from relevo.api import Relevo
from relevo.cli.output import wording
from relevo.domain.errors import RelevoError
from relevo.domain.lifecycle import RUN_ACTIVE
from relevo.domain.lock_files import installs_needed
from relevo.domain.options import DEFAULT_TOKENS
from relevo.domain.plan import ROOT
from relevo.domain.reasons import OWN_LIMITS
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


async def next_steps(relevo: Relevo, result: Result) -> list[Advice]:
    run, status, steps = result.run_id, result.status, []
    failed = [task.name for task in result.tasks if task.status == "failed"]
    cancelled = any(task.status == "cancelled" for task in result.tasks)
    if status == "paused" or (status in RUN_ACTIVE and result.unserved and result.queue is None):
        steps.append(("Go on", f"relevo resume {run}"))
    elif status in RUN_ACTIVE:
        steps.append(("Wait for it", f"relevo wait {run}"))
    elif status == "partial" and (more := await _higher_limits(relevo, result)):
        steps.append(("Go on with more", f"relevo resume {run} {more}"))
    elif status == "partial" and any(gap.limit == "budget" for gap in result.gaps):
        steps.append(("Raise the budget, or wait for its next period; then", f"relevo resume {run}"))
    elif status == "partial" and _can_go_on(result):
        steps.append(("Go on", f"relevo resume {run}"))
    if status in ("failed", "aborted", "cancelled") or (status == "partial" and (failed or cancelled)):
        steps.append(("Try again", f"relevo retry {run}"))
    if status == "partial" and not steps and result.model:
        steps.append(("Follow up", f'relevo run --session {result.session_id} "TEXT"'))
    if failed:
        steps.append(("See what failed", f"relevo show {run} {shlex.quote(failed[0])}"))
    only_talked = status == "complete" and result.usage.model_calls <= 1 and not (result.tasks or result.checks)
    if status not in RUN_ACTIVE and not only_talked:
        with suppress(RelevoError):  # such as a workspace that is on another machine
            handle = await relevo.get(run)
            if await handle.has_changes():
                steps.append(("See the changes", f"relevo diff {run}"))
            if deleted := await handle.count_deleted():
                files = wording.count(deleted, "ignored or large file")
                steps.append((f"It deleted {files}. To undo the run", f"relevo undo {run} --all"))
            if lost := await handle.lost():
                steps.append(("Changed while a command ran, with no copy", line(", ".join(lost), 500)))
            if held := await handle.held_back():
                steps.append(("See a held-back patch", f"relevo diff {run} {shlex.quote(held[0])}"))
                steps.append(("Take it unchecked", f"relevo apply {run} {shlex.quote(held[0])}"))
                steps.append(("Drop it", f"relevo discard {run} {shlex.quote(held[0])}"))
    return steps


def laid_out(steps: list[Advice]) -> list[str]:
    width = max((len(why) for why, _ in steps), default=0) + 1
    return [f"{why + ':':<{width}} {command}" for why, command in steps]


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(line(name, 80) for name in names[:MOST_NAMES]) + more


def _can_go_on(result: Result) -> bool:
    """Whether a plain `resume` could get further. A task at a limit of its own would only pay to stop again."""
    statuses = {task.name: task.status for task in result.tasks}
    return any(statuses.get(gap.task, "partial") == "partial" and gap.limit not in OWN_LIMITS for gap in result.gaps)


async def _higher_limits(relevo: Relevo, result: Result) -> str:
    """Flags that double each limit that stopped an agent, or raise a tiny one to a useful size."""
    reached, given, flags = {gap.limit for gap in result.gaps}, result.limits, []
    if given.max_cost is not None and reached & {"cost", "share"}:
        flags.append(f"--max-cost {_more_money(given.max_cost)}")
    if reached & {"tokens", "unpriced-tokens"} or ("share" in reached and given.max_tokens is not None):
        flags.append(f"--max-tokens {_more_tokens(DEFAULT_TOKENS if given.max_tokens is None else given.max_tokens)}")
    if "turns" in reached:
        flags.append(f"--max-turns {max(given.max_turns * 2, 20)}")
    if "time" in reached:
        flags.append(f"--timeout {max(given.timeout * 2, 60):.0f}")
    if "session" in reached:
        session = await relevo.session(result.session_id)
        if session.max_cost is not None:
            flags.append(f"--session-max-cost {_more_money(max(session.max_cost, session.usage.cost_usd or 0))}")
        if session.max_tokens is not None:
            flags.append(f"--session-max-tokens {_more_tokens(max(session.max_tokens, session.usage.total_tokens))}")
    return " ".join(flags)


def _more_money(usd: float) -> str:
    return f"{max(usd * 2, 0.5):g}"


def _more_tokens(count: int) -> int:
    return max(count * 2, 50_000)
