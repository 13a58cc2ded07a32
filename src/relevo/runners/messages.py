"""What a runner with a conversation of its own is told."""

from relevo.domain.messages import User
from relevo.domain.schemas import report_fault
from relevo.task import briefing
from relevo.task.job import Job

GO_ON = "You were interrupted. Look at what is already done before you repeat anything, and go on with the task."


async def read_news(job: Job) -> list[User]:
    """Record and return what the runner has not been told yet: at first its task, and then the waiting notes."""
    journal = job.journal
    is_new = not any(isinstance(entry, User) for entry in journal.entries)
    news = []
    if is_new:
        news.append(User(await briefing.assignment(job)))
    elif any(note.kind == "reassigned" for note in journal.notes):
        news.append(await briefing.reassignment(job))
    for note in journal.take_notes():
        if note.kind == "person":
            news.append(briefing.from_person(note))
        elif note.kind in ("retry", "conflict"):
            news.append(User(note.text, "news"))
        elif note.kind == "resume" and not is_new:
            news.append(User(GO_ON, "resume"))
    for message in news:
        journal.add(message)
    return news


def all_told(job: Job) -> str:
    """All that a conversation must hear if it starts now."""
    told = (entry for entry in job.journal.entries if isinstance(entry, User))
    return "\n\n".join(entry.text for entry in told if entry.kind in ("task", "person", "news"))


def fault_in(job: Job, report: str) -> str | None:
    if not report.strip():
        return "its report was blank"
    fault = report_fault(report, job.spec.output_schema) if job.spec.output_schema else None
    return fault and f"its report did not match the schema: {fault}"


def correction(fault: str) -> str:
    return f"Your work was not accepted, because {fault.replace('its', 'your', 1)}. Give your whole report again."
