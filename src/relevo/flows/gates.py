"""Judging a run's result by `--check` and the flows' gates. They mark the answer, and never hold it back."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from relevo.domain import verdict
from relevo.domain.errors import ToolError
from relevo.domain.flows import Gate
from relevo.domain.options import OPTIONS
from relevo.domain.results import Check
from relevo.domain.runs import Outcome
from relevo.domain.schemas import report_fault
from relevo.domain.text import line
from relevo.flows.patterns import regex_found
from relevo.task.commands import approve_command, as_check, check_or_ask, feedback
from relevo.task.job import Job
from relevo.workspace import Finished

RunCheck = Callable[[str], Awaitable[Finished]]


async def gate(job: Job, outcome: Outcome, run: RunCheck) -> Outcome:
    """Evaluate `--check` and the flows' gates on the result. A root that finished may repair what they find."""
    gates = [*(Gate(command=command) for command in job.request.options.check), *job.request.narrowing.gates]
    if not gates:
        return outcome
    parts = await job.journal.parts()
    answer, passed = outcome.report or verdict.answer(parts, ended=True), _just_passed(job, parts[1:])
    results = [
        (passed[each.command], None) if each.command in passed else await _evaluate(job, each, answer, run)
        for each in gates
    ]
    outcome = replace(outcome, checks=tuple(check for check, _ in results))
    failed = [(check, again) for check, again in results if not check.passed]
    if not failed or outcome.status != "succeeded":
        return outcome
    error = "; ".join(f"the check `{line(check.name, 100)}` failed" for check, _ in failed)
    repairs = [again for _, again in failed if again] if job.request.has_root_agent else []
    return replace(outcome, status="partial", error=error, cause="check", feedback="\n\n".join(repairs) or None)


def _just_passed(job: Job, tasks: list[verdict.Part]) -> dict[str | None, Check]:
    """Where one task is the whole run, what it passed was checked on the result."""
    if job.request.has_root_agent or len(tasks) != 1 or tasks[0].status != "succeeded" or not tasks[0].outcome:
        return {}
    return {check.name: replace(check, task=None) for check in tasks[0].outcome.checks}


async def _evaluate(job: Job, gate: Gate, answer: str, run: RunCheck) -> tuple[Check, str | None]:
    """The gate's verdict, and what to tell the root if a repair could help."""
    if gate.command is not None:
        return await _evaluate_command(job, gate.command, run)
    if gate.contains is not None:
        name = f"contains {gate.contains}"
        fault = None if gate.contains in answer else f"it lacks {gate.contains!r}"
    elif gate.regex is not None:
        name = f"regex {gate.regex}"
        fault = None if regex_found(gate.regex, answer) else f"nothing matches {gate.regex}"
    else:
        name = "json_schema"
        fault = report_fault(answer, gate.json_schema or {})
    again = f"Your answer fails a check: {fault}. Give your whole answer again, corrected."
    return Check(name, fault is None, fault or ""), again


async def _evaluate_command(job: Job, command: str, run: RunCheck) -> tuple[Check, str | None]:
    options = job.request.options
    widened = any(getattr(options, name) for name, option in OPTIONS.items() if option.kind == "grant")
    try:
        if widened and command not in options.check and not job.settings.trusted:
            await approve_command(job, command, "a flow would run it in the sandbox that you widened")
        finished = await check_or_ask(job, command, run)
    except ToolError as refusal:
        return Check(command, False, str(refusal)), None
    return as_check(command, finished, None), feedback("the check", command, finished)[1]
