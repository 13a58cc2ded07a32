"""What is said when a run stops: its gaps, its cost, and what to do next."""

import re
import shlex
from contextlib import suppress

from relevo.api import Run
from relevo.cli import wording
from relevo.cli.printing import exact
from relevo.domain.errors import RelevoError
from relevo.domain.results import RUN_ACTIVE, Question, Result

EXIT = {"complete": 0, "queued": 0, "running": 0, "partial": 3, "waiting": 4, "paused": 130}
Step = tuple[str, str]  # why, and the command


def exit_status(result: Result) -> int:
    return EXIT.get(result.status, 1)


def gaps(result: Result) -> str:
    return "\n".join(["Gaps:", *(f"- {gap.task}: {gap.reason}" for gap in result.gaps)]) if result.gaps else ""


def delivered(result: Result) -> str:
    """The answer, with its gaps under it."""
    return "\n\n".join(filter(None, [result.answer, gaps(result)]))


def summary(result: Result) -> str:
    cost = wording.bill(result.usage, result.limits.max_cost, result.limits.max_tokens)
    return f"{cost}, {wording.duration(result.seconds)}"


def question_text(question: Question) -> str:
    return exact(question.text) if question.kind == "approval" else question.text


def open_questions(result: Result) -> list[str]:
    lines = []
    for question in result.questions:
        lines.append(f"{question.task} asks: {question_text(question)}".replace("\n", "\n    "))
        if question.kind == "approval":
            lines += [f"  Allow it:  relevo answer {question.id} yes", f"  Refuse it: relevo answer {question.id} no"]
        else:
            lines += [*(f"  - {option}" for option in question.options), f'  relevo answer {question.id} "TEXT"']
    return lines


async def next_steps(handle: Run, result: Result) -> list[Step]:
    run, steps = result.run_id, []
    failed = [task.name for task in result.tasks if task.status == "failed"]
    if result.status == "paused":
        steps.append(("Go on", f"relevo resume {run}"))
    elif result.status in RUN_ACTIVE:
        steps.append(("Wait for it", f"relevo wait {run}"))
    elif result.status == "partial" and (more := higher_limits(result)):
        steps.append(("Go on with more", f"relevo resume {run} {more}"))
    elif result.status == "partial" and (not failed or any(task.status == "partial" for task in result.tasks)):
        verb = "retry" if any(task.status == "cancelled" for task in result.tasks) else "resume"
        steps.append(("Go on", f"relevo {verb} {run}"))
    if result.status in ("failed", "aborted", "cancelled") or (failed and result.status == "partial"):
        steps.append(("Try again", f"relevo retry {run}"))
    if failed:
        steps.append(("See what failed", f"relevo show {run} {shlex.quote(failed[0])}"))
    if result.status not in RUN_ACTIVE and (
        result.tasks or result.usage.model_calls > 1 or result.status != "complete"
    ):
        with suppress(RelevoError):  # such as a workspace that is on another machine
            if await handle.diff():
                steps.append(("See the changes", f"relevo diff {run}"))
            if held := await handle.held_back():
                steps.append(("See a held-back patch", f"relevo diff {run} {shlex.quote(held[0])}"))
    return steps


def laid_out(steps: list[Step]) -> list[str]:
    width = max((len(why) for why, _ in steps), default=0) + 1
    return [f"{why + ':':<{width}} {command}" for why, command in steps]


def higher_limits(result: Result) -> str:
    """Flags that double each limit that stopped an agent, or raise a tiny one to a useful size."""
    reasons, given, flags = "\n".join(gap.reason for gap in result.gaps), result.limits, []
    share = "its share of the budget" in reasons
    if given.max_cost is not None and (share or "the limit of $" in reasons):
        flags.append(f"--max-cost {max(given.max_cost * 2, 0.5):g}")
    if given.max_tokens is not None and (share or re.search(r"the limit of [\d,]+ tokens", reasons)):
        flags.append(f"--max-tokens {max(given.max_tokens * 2, 50_000)}")
    if re.search(r"the limit of [\d,]+ turns", reasons):
        flags.append(f"--max-turns {max(given.max_turns * 2, 20)}")
    if "the time limit" in reasons:
        flags.append(f"--timeout {max(given.timeout * 2, 60):.0f}")
    if "the session's limit" in reasons:
        flags.append("--session-max-tokens N" if result.usage.cost_usd is None else "--session-max-cost USD")
    return " ".join(flags)
