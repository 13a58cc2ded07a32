"""Skills: folders with a SKILL.md, which an agent is told of by description and reads when it needs one."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from relevo.domain.text import clean, line
from relevo.settings.documents import child, entries_of, error_at
from relevo.settings.project_files import below, folders_up, loose_front_matter, noting, read_inside
from relevo.task.catalogue import SKILLS, listing

LISTING_BYTES = 8000  # every agent pays for it in every call
LONGEST_DESCRIPTION = 1024


class Skill(NamedTuple):
    address: str  # of its SKILL.md, for `read_file`
    description: str
    file: Path


def load_skills(workspace: Path | None, problems: list[str]) -> list[Skill]:
    """Of two skills with one name, the nearest to the workspace counts."""
    skills: dict[str, Skill | None] = {}
    folders = folders_up(workspace)
    for folder in folders:
        for file in _files(folder, problems):
            if (name := clean(file.parent.name)) in skills:
                continue
            with noting(problems):
                # The file tools do not reach above the workspace.
                address = str(file)[len(str(folder)) :].lstrip(os.sep) if folder == folders[0] else f"{SKILLS}/{name}/"
                if Path(os.path.realpath(file)).suffix.lower() != ".md":  # or a key's first line would describe it
                    raise error_at(file, None, "links to a file that is not Markdown: copy the skill in")
                description = _description(file, read_inside(file, folders[-1]))
                address += file.name if address.endswith("/") else ""
                skills[name] = Skill(clean(address), description, file) if description else None
    return [skill for skill in skills.values() if skill]


def described(skills: Sequence[Skill]) -> str:
    """For the system prompt."""
    shown = listing({skill.address: skill.description for skill in skills}, LISTING_BYTES, SKILLS)
    return f"# Skills\n\nWhen one fits the task, read it first and follow it. Its paths start at its folder.\n{shown}"


def _files(folder: Path, problems: list[str]) -> Iterator[Path]:
    for owner in ".claude", ".agents":
        entries = []
        with noting(problems):
            entries = entries_of(below(folder, owner, "skills"))
        for entry in entries:
            with noting(problems):
                if os.path.lexists(file := child(Path(entry.path), "SKILL.md")):
                    yield file


def _description(file: Path, text: str) -> str | None:
    """None for a skill that only a person may start."""
    given, body = dict[str, str](), text
    if text.lstrip().startswith("---"):
        given, body = loose_front_matter(file, text, ("description", "disable-model-invocation"))
    if given.get("disable-model-invocation", "").lower() in ("true", "yes", "on", "1"):
        return None
    if not (description := given.get("description") or body.strip().partition("\n")[0].lstrip("# ")):
        raise error_at(file, None, "is empty: give it a description, and its instructions below")
    return line(description, LONGEST_DESCRIPTION)
