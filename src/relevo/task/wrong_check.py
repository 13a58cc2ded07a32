"""After a failed check, a writer may say that the check is wrong. That ends its attempts, and keeps its patch."""

from dataclasses import replace as with_fields

from msgspec.structs import replace

from relevo.domain.messages import Memo
from relevo.domain.runs import Outcome
from relevo.domain.text import line
from relevo.task.job import Job
from relevo.tools.tool import Tool, tool

_FAILED, _WRONG = "a check failed", "the check is wrong"


def offered(job: Job) -> Job:
    """The job, with the tool once one of its checks has failed."""
    if not job.journal.memo(_FAILED):
        return job

    async def report_wrong_check(reason: str) -> str:
        """Use only if the failed check itself is wrong, so that no right change could pass it. It ends your task."""
        job.journal.add(Memo(_WRONG, job.journal.safe(reason.strip()) or "it gave no reason"))
        return "Noted. Your work is kept for a person to look at. Change nothing more, and give your report."

    made: Tool = tool(read_only=True)(report_wrong_check)
    return with_fields(job, tools={**job.tools, made.name: made})


def reported(job: Job, outcome: Outcome) -> Outcome:
    """The outcome of an attempt, which has failed for good if the tool was used in it."""
    if not (reason := job.journal.memo(_WRONG)):
        return outcome
    job.journal.add(Memo(_WRONG, ""))  # a person may yet retry it
    error = f"its agent reports that the check is wrong: {line(reason, 600)}"
    return replace(outcome, status="failed", error=error, cause="wrong-check", feedback=None)


def note_failure(job: Job, outcome: Outcome) -> None:
    if job.role and outcome.cause == "check" and outcome.feedback and not job.journal.memo(_FAILED):
        job.journal.add(Memo(_FAILED, "yes"))
