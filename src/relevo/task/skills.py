"""Skills: folders with a SKILL.md, which an agent is told of by description and reads when it needs one."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from relevo.domain.text import clean, line
from relevo.settings.documents import child, entries_of, error_at
from relevo.settings.project_files import below, folders_up, loose_front_matter, noting, read_inside
from relevo.task.catalogue import SKILLS, listing

LISTING_BYTES = 8000  # every agent pays for it in every call
LONGEST_DESCRIPTION = 1024
REMEMBERED = 20_000  # so that a process reads a skill once, and not for each run
COARSEST_TICK_SECONDS = 2


class Skill(NamedTuple):
    address: str  # of its SKILL.md, for `read_file`
    description: str
    file: Path


def load_skills(workspace: Path | None, problems: list[str]) -> list[Skill]:
    """Of two skills with one name, the nearest to the workspace counts."""
    skills: dict[str, Skill | None] = {}
    folders = folders_up(workspace)
    for folder in folders:
        for name, file in _files(folder, problems):
            if name in skills:
                continue
            # The file tools do not reach above the workspace.
            inside = file[len(str(folder)) :].lstrip(os.sep)
            address = inside if folder is folders[0] else f"{SKILLS}/{name}/{file.rpartition(os.sep)[2]}"
            with noting(problems):
                skills[name] = _skill(file, address, folders[-1], _version(file))
    return [skill for skill in skills.values() if skill]


def described(skills: Sequence[Skill]) -> str:
    """For the system prompt."""
    shown = listing({skill.address: skill.description for skill in skills}, LISTING_BYTES, SKILLS)
    return f"# Skills\n\nWhen one fits the task, read it first and follow it. Its paths start at its folder.\n{shown}"


def _files(folder: Path, problems: list[str]) -> Iterator[tuple[str, str]]:
    """Each skill's name and file, as text: pathlib is slow for 500 skills."""
    for owner in ".claude", ".agents":
        entries = []
        with noting(problems):
            entries = entries_of(below(folder, owner, "skills"))
        for entry in entries:
            if os.path.lexists(file := f"{entry.path}{os.sep}SKILL.md"):
                yield clean(entry.name), file
                continue
            with noting(problems):
                if os.path.lexists(file := str(child(Path(entry.path), "SKILL.md"))):
                    yield clean(entry.name), file


def _version(file: str) -> object:
    """What changes when the file does. One that is new could change again within a tick of its disk's clock."""
    with suppress(OSError):
        if time.time() - (found := os.stat(file)).st_ctime > COARSEST_TICK_SECONDS:  # noqa: PTH116
            return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return object()


@lru_cache(maxsize=REMEMBERED)
def _skill(path: str, address: str, top: Path, _version: object) -> Skill | None:
    file = Path(path)
    if file.is_symlink() and not os.path.realpath(path).lower().endswith(".md"):  # or a key's line would describe it
        raise error_at(file, None, "links to a file that is not Markdown: copy the skill in")
    description = _description(file, read_inside(file, top))
    return Skill(clean(address), description, file) if description else None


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
