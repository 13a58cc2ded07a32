"""The subject and body of a task's commit, in the project's own style."""

import re
import textwrap
import zlib
from collections.abc import Sequence

from relevo.agent.model_calls import ask_aside
from relevo.changes.target import Target, in_thread
from relevo.domain.changes import Edit
from relevo.domain.messages import Memo
from relevo.domain.schemas import unfenced
from relevo.domain.text import start
from relevo.task.briefing import prompt
from relevo.task.job import Job
from relevo.workspace.git.repository import Repository

WIDTH = 72
MOST_DIFF_BYTES = 12_000
_CONVENTIONAL = re.compile(r"[a-z]+(?:\([^)]*\))?!?: \S")
_RULES = re.compile(r"\.commitlintrc(?:\.\w+)?|commitlint\.config\.\w+|\.gitlint|\.gitmessage")


async def write(job: Job, target: Target, patch: Sequence[Edit]) -> str:
    """A model sees the task and the whole diff, and not the last report, which may speak only of a repair."""
    about = job.request.text if job.is_root else job.spec.command or job.spec.objective
    subjects, rules = await in_thread(_style, target.repo)
    diff = (await in_thread(target.repo.patch, patch, binary=False)).decode(errors="replace")
    key = f"commit message {zlib.crc32(diff.encode())}"
    if (text := job.journal.memo(key)) is None and not job.spec.command:
        sections = {
            "The task": start(about, 2000),
            "Recent subjects": "\n".join(subjects),
            "The project's rules": start(rules, 2000),
            "The files": start("\n".join(target.repo.name(edit.path) for edit in patch), 2000),
            "The diff": start(job.journal.safe(diff), MOST_DIFF_BYTES),
        }
        asked = "\n\n".join(f"# {title}\n\n{body}" for title, body in sections.items() if body)
        job.journal.add(Memo(key, text := await ask_aside(job, prompt("commit"), asked) or ""))
    return _shaped(unfenced(text) if text else job.journal.safe(about), subjects, rules)


def from_objective(repo: Repository, about: str) -> str:
    """For a commit that no model is there to describe."""
    return _shaped(about, *_style(repo))


def _style(repo: Repository) -> tuple[list[str], str]:
    """The recent subjects, and the text of the project's rules for messages, as they are committed."""
    subjects = (repo.refs.lookup("log", "-10", "--no-merges", "--no-show-signature", "--format=%s") or "").splitlines()
    names = filter(_RULES.fullmatch, (repo.refs.lookup("ls-tree", "--name-only", "HEAD") or "").splitlines())
    rules = [f"{name}:\n{repo.refs.lookup('cat-file', 'blob', f'HEAD:{name}')}" for name in names]
    if found := re.search(
        r'"@commitlint/config-[\w-]+"', repo.refs.lookup("cat-file", "blob", "HEAD:package.json") or ""
    ):
        rules.append(f"package.json uses {found[0]}")
    return subjects, "\n\n".join(rules)


def _shaped(text: str, subjects: Sequence[str], rules: str) -> str:
    """With the form that commitlint asks for, where the project keeps to it and the text does not."""
    first, _, body = start(text, 20_000).strip().partition("\n")
    subject = first.strip().rstrip(".")
    usual = sum(bool(_CONVENTIONAL.match(each)) for each in subjects) * 2 > len(subjects)
    if ("conventional" in rules or usual) and not _CONVENTIONAL.match(subject):
        subject = f"chore: {subject[:1].lower()}{subject[1:]}"
    if len(subject) > WIDTH:
        subject, body = textwrap.wrap(subject, WIDTH)[0].rstrip(".,:;"), f"{first}\n{body}"
    lines = [textwrap.fill(each, WIDTH, break_on_hyphens=False) for each in body.strip().splitlines()]
    return "\n".join([subject, "", *lines]).strip()
