"""What an agent is told: its system prompt, its task, and other tasks' reports."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from pathlib import Path

from relevo.domain.messages import User
from relevo.domain.runs import Note
from relevo.domain.text import BYTES_PER_TOKEN, start
from relevo.domain.verdict import Part
from relevo.ledger.artifacts import REPORT
from relevo.task import situation, skills
from relevo.task.instructions import INSTRUCTIONS, within_limit
from relevo.task.job import Job

REPORT_TOKENS = 1500
REPORT_BYTES = REPORT_TOKENS * BYTES_PER_TOKEN
SHORTEST_REPORT_BYTES = 200
LEAST_ROOM = 8000  # bytes for all the reports, however little the budget has left


@cache
def prompt(name: str) -> str:
    return (Path(__file__).parent / "prompts" / f"{name}.md").read_text(encoding="utf-8").strip()


def system_prompt(job: Job) -> str:
    parts = _opening(job)
    if surroundings := situation.surroundings(job):
        parts.append(surroundings)
    if job.workspace and job.workspace.notice:
        parts.append(job.workspace.notice)
    if job.request.options.unattended:
        parts.append(prompt("unattended"))
    if job.site.instructions:
        parts.append(f"# The project's instructions\n\n{within_limit(job.site.instructions, INSTRUCTIONS)}")
    if job.site.skills:
        parts.append(skills.described(job.site.skills))
    if steps := job.request.narrowing.instructions:
        parts += ["# Instructions for this run", *steps]
    return "\n\n".join([*parts, time.strftime("Today is %Y-%m-%d.")])


def _opening(job: Job) -> list[str]:
    """Who the agent is, which the user's instructions may replace, and then the rules that they may not."""
    own = job.request.options.instructions
    if job.role is None:
        delegating = [prompt("delegating")] if job.allows("delegate") else []
        return [own or prompt("root"), prompt("working"), *delegating, prompt("honesty")]
    if job.request.maps:
        return [own or prompt("item"), prompt("honesty")]
    return [job.role.prompt, prompt("subagent")]


async def assignment(job: Job, affordable: int | None = None) -> str:
    """A task's first message. A subagent gets its own fields and its dependencies' reports, and nothing else."""
    spec = job.spec
    if job.is_root:
        earlier = (await job.journal.parts())[1:]
    else:
        earlier = await job.journal.parts(spec.depends_on) if spec.depends_on else []
    schema = f"JSON alone, matching this schema:\n{json.dumps(spec.output_schema)}" if spec.output_schema else ""
    sections = {
        "Context": await _context(job),
        "Output format": "\n\n".join(filter(None, [spec.output_format, schema])),
        "Boundaries": spec.boundaries,
        "Check": spec.check and f"Your work counts only if this command then exits 0: {spec.check}",
        "Where things stand": await situation.terms(job),
        "Reports of the tasks that ran before you": earlier and await reports(job, earlier, affordable),
    }
    task = job.request.text if job.is_root else spec.objective
    return "\n\n".join([task, *(f"# {title}\n\n{text}" for title, text in sections.items() if text)])


async def reassignment(job: Job) -> User:
    return User(f"Your task has changed. It is now:\n\n{await assignment(job)}")


def from_person(note: Note) -> User:
    return User(f"The user adds: {note.text}", "person")


async def reports(job: Job, parts: Sequence[Part], affordable: int | None = None) -> str:
    """The tasks' reports, each clipped so that together they fit the window and `affordable` bytes."""
    windows = (job.request.facts[model].context_window for model in job.chain if model in job.request.facts)
    most = min(windows, default=100_000) * BYTES_PER_TOKEN // 2
    room = most if affordable is None else min(most, affordable)
    clipped = "\n\n".join(_report(part, max(room // len(parts), SHORTEST_REPORT_BYTES)) for part in parts)
    room = max(room, min(most, LEAST_ROOM))
    if len(parts) == 1 or len(clipped.encode()) <= room:
        return clipped
    missing_first = sorted(parts, key=lambda part: part.status == "succeeded")
    whole = "\n\n".join(_report(part, REPORT_BYTES) for part in missing_first)
    address = await job.journal.save("reports", whole)
    counts = ", ".join(f"{count:,} {status}" for status, count in Counter(part.status for part in parts).items())
    rest = f"[There are {len(parts):,} reports ({counts}). Read them all with read_file: {address}]"
    return f"{start(whole, room // 2)}\n{rest}"


def _report(part: Part, size: int) -> str:
    name, outcome = part.spec.name, part.outcome
    lines = [f"## {name}"]
    if part.status != "succeeded":
        lines.append(f"NOT AVAILABLE ({part.status}): {start(str(part.reason or ''), size // 2)}")
    if outcome is None:
        return "\n".join(lines)
    text = start(outcome.summary or outcome.report, min(REPORT_BYTES, size * 2 // 3))
    if text:
        lines.append(text if part.status == "succeeded" else f"What it had, unfinished:\n{text}")
    if text != outcome.report:
        lines.append(f"[Shortened. Read the whole report with read_file: {REPORT}{name}]")
    if outcome.review:
        lines.append(f"A reviewer's notes, which only advise: {start(outcome.review, min(REPORT_BYTES, size) // 3)}")
    if outcome.evidence:
        lines.append(f"Seen by the engine: {_first(outcome.evidence, min(REPORT_BYTES, size) // 4)}")
    if outcome.patch:
        lines.append(f"Its patch: {outcome.patch}")
    return "\n".join(lines)


def _first(evidence: Sequence[str], size: int) -> str:
    """As many whole entries as fit, since a command that is cut short loses how it ended."""
    fitting = sum(total <= size for total in accumulate(len(each.encode()) + 2 for each in evidence))
    shown = evidence[:fitting] or [start(evidence[0], size)]
    return "; ".join(shown) + (f"; and {more} more" if (more := len(evidence) - len(shown)) else "")


async def _context(job: Job) -> str:
    context = job.spec.context
    shown = start(context, job.settings.context_tokens * BYTES_PER_TOKEN)
    if shown == context:
        return context
    address = await job.journal.save("context", context)
    return f"{shown}\n[The context goes on. Read all of it with read_file: {address}]"
