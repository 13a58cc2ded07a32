"""A plan's `command` task: no model, and its output is its report."""

import signal

import msgspec

from relevo.domain.messages import Memo, Started, ToolResult
from relevo.domain.runs import Outcome
from relevo.domain.text import ends, line
from relevo.task.commands import approve_unconfined, feedback
from relevo.task.job import Job
from relevo.workspace import Finished

UNKNOWN = "outcome unknown: the command was interrupted. Look at what it did before you retry it"
CUT = "the command may be half done, so only `retry` starts it again"
SIGNALLED = {128 + number for number in (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)}


async def run_command(job: Job) -> Outcome:
    journal, command, workspace = job.journal, job.spec.command, job.workspace
    assert command is not None and workspace is not None
    is_new_attempt = any(note.kind == "retry" or job.spec.repeatable for note in journal.notes)
    if not is_new_attempt:
        last = next((entry for entry in reversed(journal.entries) if not isinstance(entry, Memo)), None)
        if isinstance(last, Started) and not job.spec.repeatable:
            return Outcome("failed", error=UNKNOWN)
        if kept := journal.memo("outcome"):
            return msgspec.json.decode(kept, type=Outcome)
    if not job.deadline.seconds_left:
        return Outcome("partial", cause=job.deadline.limit)
    await approve_unconfined(job, command)
    if journal.take_notes():
        journal.add(Memo("outcome", ""))
    call_id = f"attempt-{job.claim.attempt}"
    async with job.writing(workspace.root, call_id, shared=True):  # the plan's author let its commands run together
        finished = await workspace.run(command, timeout=max(job.deadline.seconds_left, 0.001))
    outcome = _outcome(job, command, finished)
    journal.add(ToolResult(call_id, finished.output))
    journal.add(Memo("outcome", journal.safe(msgspec.json.encode(outcome).decode())))
    return outcome


def _outcome(job: Job, command: str, finished: Finished) -> Outcome:
    report = ends(finished.output, 4000, 12_000).strip()
    if finished.exit_code is None:
        limit = job.deadline.limit
        return Outcome("partial", report, None if job.spec.repeatable and limit.is_of_run else CUT, cause=limit)
    evidence = (f"ran `{line(command)}`: exit {finished.exit_code}",)
    if finished.exit_code in SIGNALLED and not job.spec.repeatable:  # as when the machine shuts down
        return Outcome("failed", report, UNKNOWN, evidence=evidence)
    if finished.exit_code:
        return Outcome("failed", report, *feedback("the command", command, finished), evidence=evidence)
    return Outcome("succeeded", report, evidence=evidence)
