"""A workspace as this process finds it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from relevo.domain.roles import Role
from relevo.domain.secrets import Secrets
from relevo.settings import Settings
from relevo.task.skills import Skill


@dataclass(frozen=True)
class Site:
    root: Path | None
    settings: Settings
    roles: Mapping[str, Role]
    agents: Collection[str]  # the runners that a task may name
    secrets: Secrets
    instructions: str  # the project's own, from AGENTS.md and CLAUDE.md
    skills: Sequence[Skill] = ()
