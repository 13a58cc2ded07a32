"""Where in Relevo's home a run's files are kept."""

import hashlib
from pathlib import Path


def worktrees_in(home: Path, run: str) -> Path:
    return home / "worktrees" / run


def kept_in(home: Path, run: str) -> Path:
    """For files that are in no patch."""
    return home / "changes/runs" / run


def spares_in(home: Path, root: Path) -> Path:
    """Holds a folder for each run that has spares of this workspace."""
    return home / "changes/spares" / hashlib.sha256(bytes(root)).hexdigest()[:16]
