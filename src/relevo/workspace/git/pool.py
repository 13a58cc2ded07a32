"""Idle worktrees, kept so that a checkout is copied only once. Renaming hands one over, so there is no lock."""

import os
import secrets
import time
from contextlib import suppress
from pathlib import Path

from relevo.workspace.mirror import remove

MOST_IDLE = 8  # for each checkout
IDLE_SECONDS = 86_400


def take(pool: Path, folder: Path) -> bool:
    """Move the one that was used last to `folder`. False if there is none."""
    for idle in sorted(pool.glob("idle-*"), reverse=True):
        with suppress(FileNotFoundError):  # another process was first
            idle.rename(folder)
            return True
    return False


def give(pool: Path, folder: Path, checkout: Path) -> None:
    pool.mkdir(parents=True, exist_ok=True, mode=0o700)
    (folder / "checkout").write_bytes(bytes(checkout))
    if len(list(pool.glob("idle-*"))) < MOST_IDLE:
        folder.touch()
        folder.rename(pool / f"idle-{time.time_ns()}-{secrets.token_hex(4)}")


def pool_of(home: Path, name: str) -> Path:
    return home / "pool" / name


def expire(home: Path) -> None:
    """Remove those that have been idle for a day, and those whose checkout is gone."""
    for idle in list(home.glob("pool/*/*")):
        with suppress(FileNotFoundError):
            if time.time() - idle.stat().st_mtime > IDLE_SECONDS or not _checkout_of(idle).exists():
                remove(idle.rename(idle.with_name(f"old-{secrets.token_hex(4)}")))


def _checkout_of(idle: Path) -> Path:
    return Path(os.fsdecode((idle / "checkout").read_bytes()))
