"""A workspace as this process finds it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from relevo.domain.roles import Role
from relevo.domain.secrets import Secrets
from relevo.settings import Settings


@dataclass(frozen=True)
class Site:
    root: Path | None
    settings: Settings
    roles: Mapping[str, Role]
    agents: Collection[str]  # the runners that a task may name
    secrets: Secrets
    instructions: str  # the workspace's own, from AGENTS.md or CLAUDE.md
