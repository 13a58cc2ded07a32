"""What a program that is given a whole request, with `--agent`, knows of its session's earlier runs."""

from relevo.domain.text import ends
from relevo.runners.coding_cli.progress import Counted, Progress
from relevo.task.job import Job

MOST_RETOLD_BYTES = 100_000


async def take_over(job: Job, progress: Progress) -> None:
    """Continue the conversation of the previous run, if the same program had it."""
    if run := _followed(job):
        entries = await job.journal.earlier_transcript(run)
        progress.session = Progress.read(job, entries).session
        Counted.read(entries).save(job)


async def retold(job: Job) -> list[str]:
    """The earlier requests and answers, for a conversation that must start anew."""
    run, exchanges = _followed(job), list[str]()
    while run:
        _, _, result, run = await job.journal.earlier_run(run)
        exchanges.insert(0, f"The user asked: {result.request}\n\nThat ended as {result.status}: {result.answer}")
    return ["# Earlier in this session", ends("\n\n".join(exchanges), 0, MOST_RETOLD_BYTES)] if exchanges else []


def _followed(job: Job) -> str | None:
    return job.claim.follows if job.request.text and not job.request.has_root_agent else None
